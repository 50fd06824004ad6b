"""Tiny, randomly initialised models of the families that users run, with their real processor classes."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CORPUS = (
    "Context information is below. What is the entity? Name the ink of each word in the image, and answer."
)


def template(image, before="", text="part.text", system="{{ turn(message) }}", images_first=False):
    """A chat template in the style of most, with the quirks asked for."""
    parts = (
        "(message.content | selectattr('type', 'eq', 'image') | list) + "
        "(message.content | selectattr('type', 'eq', 'text') | list)"
        if images_first
        else "message.content"
    )
    return (
        "{% macro turn(message) %}<|turn|>{{ message.role }}\n"
        "{% if message.content is string %}{{ message.content }}{% else %}"
        f"{{% for part in {parts} %}}{{% if part.type == 'image' %}}{image}{{% else %}}{{{{ {text} }}}}{{% endif %}}"
        "{% endfor %}{% endif %}<|end|>{{ '\\n' }}{% endmacro %}"
        f"{before}{{% for message in messages %}}{{% if message.role == 'system' %}}{system}"
        "{% else %}{{ turn(message) }}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant{{ '\\n' }}{% endif %}"
    )


def real_templates():
    """The chat templates of real models that TRL's wheel holds, by name. Importing TRL would be slow."""
    folder = Path(find_spec("trl").origin).parent / "chat_templates"
    return {path.stem: path for path in sorted(folder.glob("*.jinja")) if "training" not in path.stem}


def real_template(name):
    return real_templates()[name].read_text(encoding="utf-8")


def tokenizer(*special, **named):
    """A byte-level BPE that adds a start token, and in which " -", " 18" and runs of line breaks are one token."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    corpus = [CORPUS] + ["#### -3 18 red blue hello world\n\n\n", "\n\n"] * 9
    tokens = list(dict.fromkeys(["<pad>", "<s>", "</s>", "<|turn|>", "<|end|>", *special, *named.values()]))
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=480, special_tokens=tokens, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(corpus, trainer)
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<pad>",
        extra_special_tokens=named,
    )


def text_config(**more):
    """Weights are large enough for a wrong position or mask to move the scores."""
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "vocab_size": 512}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return sizes | heads | ids | {"initializer_range": 0.15, "max_position_embeddings": 4096} | more


def vision_config(**more):
    return {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    } | more


def _qwen(config_class, processor_class, video_class, vision, patch=14, text=None, **rope):
    names = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
    tokens = tokenizer(*names)
    keys = ["vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id"]
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]} | rope
    config = config_class(
        text_config=text_config(rope_parameters=rope, **text or {}),
        vision_config={"depth": 2, "num_heads": 2, "patch_size": patch} | vision,
        **dict(zip(keys, tokens.convert_tokens_to_ids(names), strict=True)),
    )
    images = tf.Qwen2VLImageProcessor(
        patch_size=patch, size={"shortest_edge": 56 * 56, "longest_edge": 128 * 128}
    )
    chat = template("<|vision_start|><|image_pad|><|vision_end|>")
    return config, processor_class(images, tokens, video_class(), chat_template=chat)


def qwen2_vl():
    return _qwen(
        tf.Qwen2VLConfig, tf.Qwen2VLProcessor, tf.Qwen2VLVideoProcessor, {"embed_dim": 32, "hidden_size": 64}
    )


def qwen2_5_vl():
    vision = {"hidden_size": 32, "intermediate_size": 48, "out_hidden_size": 64, "fullatt_block_indexes": [1]}
    return _qwen(tf.Qwen2_5_VLConfig, tf.Qwen2_5_VLProcessor, tf.Qwen2VLVideoProcessor, vision)


EXPERTS = {"moe_intermediate_size": 32, "num_experts": 4, "num_experts_per_tok": 2}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}


def _qwen3(config_class, text=None, **vision):
    vision |= {
        "hidden_size": 32,
        "intermediate_size": 48,
        "out_hidden_size": 64,
        "num_position_embeddings": 16,
    }
    rope = {"mrope_interleaved": True, "partial_rotary_factor": 1.0}
    return _qwen(config_class, tf.Qwen3VLProcessor, tf.Qwen3VLVideoProcessor, vision, 16, text, **rope)


def qwen3_vl():
    return _qwen3(tf.Qwen3VLConfig, deepstack_visual_indexes=[0, 1])


def qwen3_vl_moe():
    return _qwen3(tf.Qwen3VLMoeConfig, EXPERTS, deepstack_visual_indexes=[0, 1])


def qwen3_5():
    return _qwen3(tf.Qwen3_5Config, LINEAR_ATTENTION)


def qwen3_5_moe():
    return _qwen3(tf.Qwen3_5MoeConfig, LINEAR_ATTENTION | EXPERTS | {"shared_expert_intermediate_size": 32})


def _glm(config_class, prefix="Glm4v", **text):
    names = ["<|begin_of_image|>", "<|end_of_image|>", "<|image|>"]
    names += ["<|begin_of_video|>", "<|end_of_video|>", "<|video|>"]
    tokens = tokenizer(*names)
    keys = [f"{kind}{part}_token_id" for kind in ("image", "video") for part in ("_start", "_end", "")]
    rope = {
        "rope_type": "default",
        "rope_theta": 100.0,
        "mrope_section": [2, 1, 1],
        "partial_rotary_factor": 0.5,
    }
    vision = {"depth": 2, "num_heads": 2, "hidden_size": 32, "intermediate_size": 48, "out_hidden_size": 64}
    config = config_class(
        text_config=text_config(rope_parameters=rope, **text),
        vision_config=vision,
        **dict(zip(keys, tokens.convert_tokens_to_ids(names), strict=True)),
    )
    processor, images, video = (getattr(tf, f"{prefix}{kind}Processor") for kind in ("", "Image", "Video"))
    images = images(size={"shortest_edge": 56 * 56, "longest_edge": 2 * 128 * 128})
    chat = template("<|begin_of_image|><|image|><|end_of_image|>")
    return config, processor(images, tokens, video(), chat_template=chat)


def glm4v():
    return _glm(tf.Glm4vConfig)


def glm4v_moe():
    return _glm(tf.Glm4vMoeConfig, moe_intermediate_size=32, n_routed_experts=4, num_experts_per_tok=2)


def glm46v():
    return _glm(tf.Glm46VConfig, "Glm46V")


def gemma3():
    tokens = tokenizer(
        boi_token="<start_of_image>", eoi_token="<end_of_image>", image_token="<image_soft_token>"
    )
    layers = ["sliding_attention", "full_attention", "sliding_attention"]
    config = tf.Gemma3Config(
        text_config=text_config(sliding_window=12, layer_types=layers, query_pre_attn_scalar=16),
        vision_config=vision_config(image_size=64, patch_size=8),
        mm_tokens_per_image=16,
        boi_token_index=tokens.boi_token_id,
        eoi_token_index=tokens.eoi_token_id,
        image_token_index=tokens.image_token_id,
    )
    images = tf.Gemma3ImageProcessor(size={"height": 64, "width": 64})
    chat = template("<start_of_image>", before="{{ bos_token }}", text="part.text | trim")
    return config, tf.Gemma3Processor(images, tokens, chat_template=chat, image_seq_length=16)


def _gemma4(config_class, prefix, vision, chat, **text):
    named = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    named |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    tokens = tokenizer("<|video|>", "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", **named)
    usual = text_config(layer_types=["sliding_attention", "sliding_attention", "full_attention"])
    usual |= {"sliding_window": 100, "global_head_dim": 16, "hidden_size_per_layer_input": 0}
    usual |= {"final_logit_softcapping": 3.0, "use_bidirectional_attention": "vision"}
    config = config_class(
        text_config=usual | text,
        vision_config=vision | {"patch_size": 4, "pooling_kernel_size": 2},
        boi_token_id=tokens.boi_token_id,
        eoi_token_id=tokens.eoi_token_id,
        image_token_id=tokens.image_token_id,
    )
    processor, images, video = (getattr(tf, f"{prefix}{kind}Processor") for kind in ("", "Image", "Video"))
    images = images(patch_size=4, max_soft_tokens=70, pooling_kernel_size=2)
    audio = getattr(tf, f"{prefix}AudioFeatureExtractor")()
    return config, processor(audio, images, tokens, video(), chat or template("<|image|>", "{{ bos_token }}"))


def gemma4(cap=3.0, chat="gemma4_v10", **text):
    """Its logits are soft-capped, here low enough to matter."""
    vision = vision_config(num_key_value_heads=2, head_dim=16)
    chat = chat and real_template(chat)
    return _gemma4(tf.Gemma4Config, "Gemma4", vision, chat, final_logit_softcapping=cap, **text)


def gemma4_small():
    """As E2B and E4B: a token has an embedding for each layer, and the last layer uses the keys of the one before."""
    text = {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 512, "num_kv_shared_layers": 1}
    text |= {"layer_types": ["sliding_attention", "full_attention", "full_attention"], "global_head_dim": 32}
    return gemma4(30.0, None, use_bidirectional_attention=None, sliding_window=12, **text)


def gemma4_moe():
    """As 26B-A4B: experts run beside the MLP, and the global layers' keys are their values."""
    experts = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
    return gemma4(30.0, None, attention_k_eq_v=True, num_global_key_value_heads=1, **experts)


def gemma4_unified():
    """As 12B, which has no image encoder."""
    vision = {"mm_embed_dim": 32, "output_proj_dims": 32}
    return _gemma4(tf.Gemma4UnifiedConfig, "Gemma4Unified", vision, None, final_logit_softcapping=30.0)


def lfm2_vl():
    tiles = [f"<|img_row_{row}_col_{column}|>" for row in range(1, 4) for column in range(1, 4)]
    tokens = tokenizer("<image>", "<|image_start|>", "<|image_end|>", "<|img_thumbnail|>", *tiles)
    config = tf.Lfm2VlConfig(
        text_config=text_config(model_type="lfm2", layer_types=["conv", "full_attention", "conv"]),
        vision_config=vision_config(model_type="siglip2_vision_model", patch_size=8, num_patches=16),
        image_token_id=tokens.convert_tokens_to_ids("<image>"),
        projector_hidden_size=32,
    )
    sizes = {"min_image_tokens": 4, "max_image_tokens": 16, "tile_size": 64, "max_tiles": 3}
    images = tf.Lfm2VlImageProcessor(encoder_patch_size=8, **sizes)
    return config, tf.Lfm2VlProcessor(images, tokens, template("<image>"))


def llama4():
    """Its attention looks within chunks, and its queries are scaled by their place in the sequence."""
    marks = ["image", "image_start", "image_end", "patch", "tile_x_separator", "tile_y_separator"]
    tokens = tokenizer(*(f"<|{mark}|>" for mark in marks))
    text = {"intermediate_size_mlp": 96, "num_local_experts": 2, "no_rope_layer_interval": 2}
    vision = {"image_size": 32, "patch_size": 8, "intermediate_size": 128, "vision_output_dim": 32}
    config = tf.Llama4Config(
        text_config=text_config(attention_chunk_size=48, floor_scale=80, **text),
        vision_config=vision_config(projector_input_dim=32, projector_output_dim=32, **vision),
        image_token_index=tokens.convert_tokens_to_ids("<|patch|>"),
    )
    images = tf.Llama4ImageProcessor(size={"height": 32, "width": 32}, max_patches=2)
    return config, tf.Llama4Processor(images, tokens, 8, chat_template=template("<|image|>"))


def molmo2():
    """All its pictures' tokens, with their markers, attend to one another."""
    marks = [
        "im_patch",
        "im_col",
        "im_start",
        "low_res_im_start",
        "frame_start",
        "im_end",
        "frame_end",
        "im_low",
    ]
    tokens = tokenizer("<|image|>", "<|video|>", *(f"<{mark}>" for mark in marks))
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
    config = tf.Molmo2Config(
        text_config=text_config(additional_vocab_size=8),
        vision_config=vision_config(image_size=[32, 32], patch_size=8, **heads),
        adapter_config=heads
        | {"vision_feature_layer": [1], "hidden_size": 32, "intermediate_size": 48, "text_hidden_size": 64},
        image_patch_id=tokens.convert_tokens_to_ids("<im_patch>"),
    )
    sizes = {"size": {"height": 32, "width": 32}, "patch_size": 8, "max_crops": 2, "overlap_margins": [1, 1]}
    images, video = tf.Molmo2ImageProcessor(**sizes), tf.Molmo2VideoProcessor()
    return config, tf.Molmo2Processor(images, video, tokens, template("<|image|>", "{{ bos_token }}"))


def muse_glimmer():
    marks = ["patch", "image_start", "image_end", "video"]
    tokens = tokenizer(*(f"<|{mark}|>" for mark in marks))
    config = tf.MuseGlimmerConfig(
        text_config=text_config(sliding_window=12, output_multiplier=0.5),
        vision_config=vision_config(pos_emb_height=4, pos_emb_width=4),
        image_token_id=tokens.convert_tokens_to_ids("<|patch|>"),
        video_token_id=tokens.convert_tokens_to_ids("<|video|>"),
        out_hidden_size=128,
        projector_hidden_size=32,
    )
    images, video = tf.MuseGlimmerImageProcessor(max_image_tokens=16), tf.MuseGlimmerVideoProcessor()
    return config, tf.MuseGlimmerProcessor(images, video, tokens, template("<|patch|>"))


def minicpmv4_6():
    """Qwen3.5's language model, with positions on one axis."""
    parts = [f"{kind}_{end}" for kind in ("image", "slice", "image_id") for end in ("start", "end")]
    tokens = tokenizer(**{f"{name}_token": f"<{name}>" for name in ("image", "video", *parts)})
    config = tf.MiniCPMV4_6Config(
        text_config=qwen3_5()[0].text_config.to_dict(),
        vision_config=vision_config(image_size=56, patch_size=14, insert_layer_id=0),
        insert_layer_id=0,
        image_token_id=tokens.image_token_id,
    )
    images = tf.MiniCPMV4_6ImageProcessor(scale_resolution=112, max_slice_nums=2)
    return config, tf.MiniCPMV4_6Processor(
        images, tf.MiniCPMV4_6VideoProcessor(), tokens, template("<image>")
    )


def mistral3(**text):
    tokens = tokenizer("[IMG]", "[IMG_BREAK]", "[IMG_END]")
    config = tf.Mistral3Config(
        text_config=text_config(**text or {"model_type": "mistral", "sliding_window": 40}),
        vision_config=vision_config(model_type="pixtral", image_size=96, patch_size=8, head_dim=16),
        image_token_index=tokens.convert_tokens_to_ids("[IMG]"),
        spatial_merge_size=2,
    )
    images = tf.PixtralImageProcessor(size={"longest_edge": 80}, patch_size=8)
    chat = template("[IMG]", before="{{ bos_token }}")
    return config, tf.PixtralProcessor(images, tokens, patch_size=8, spatial_merge_size=2, chat_template=chat)


def ministral3():
    """Its queries are scaled by their position, here from the 64th token on."""
    rope = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 64.0, "original_max_position_embeddings": 64}
    return mistral3(model_type="ministral3", rope_parameters=rope | {"llama_4_scaling_beta": 0.3})


def _smol(config_class, processor_class, images_class, *video):
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    named = {"fake_image_token": "<fake_token_around_image>", "image_token": "<image>"}
    named |= {"end_of_utterance_token": "<end_of_utterance>", "global_image_token": "<global-img>"}
    tokens = tokenizer(*tiles, **named, video_token="<video>")
    config = config_class(
        text_config=text_config(model_type="llama"),
        # transformers 5.20 needs the patch size to divide a tile's number of tokens, as in SmolVLM-256M.
        vision_config=vision_config(image_size=16, patch_size=4),
        image_token_id=tokens.convert_tokens_to_ids("<image>"),
        scale_factor=2,
        pad_token_id=0,
    )
    images = images_class(size={"longest_edge": 32}, max_image_size={"longest_edge": 16})
    return config, processor_class(images, tokens, *video, image_seq_len=4, chat_template=template("<image>"))


def idefics3():
    return _smol(tf.Idefics3Config, tf.Idefics3Processor, tf.Idefics3ImageProcessor)


def smolvlm():
    return _smol(tf.SmolVLMConfig, tf.SmolVLMProcessor, tf.SmolVLMImageProcessor, tf.SmolVLMVideoProcessor())


def internvl():
    named = {
        "start_image_token": "<img>",
        "end_image_token": "</img>",
        "context_image_token": "<IMG_CONTEXT>",
    }
    tokens = tokenizer(**named, video_token="<video>")
    config = tf.InternVLConfig(
        text_config=text_config(model_type="qwen3"),
        vision_config=vision_config(image_size=[32, 32], patch_size=[8, 8]),
        image_token_id=tokens.context_image_token_id,
        image_seq_length=4,
    )
    images = tf.GotOcr2ImageProcessor(size={"height": 32, "width": 32}, max_patches=4)
    chat = template("<IMG_CONTEXT>{{ '\\n' }}")
    return config, tf.InternVLProcessor(images, tokens, tf.InternVLVideoProcessor(), 4, chat_template=chat)


GRID = [[32, 64], [64, 32], [64, 64]]


def llava_next():
    tokens = tokenizer("<image>")
    config = tf.LlavaNextConfig(
        text_config=text_config(model_type="llama"),
        vision_config=vision_config(model_type="clip_vision_model", image_size=32, patch_size=8),
        image_token_index=tokens.convert_tokens_to_ids("<image>"),
        image_grid_pinpoints=GRID,
    )
    images = tf.LlavaNextImageProcessor(
        size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32}, image_grid_pinpoints=GRID
    )
    chat = template("<image>{{ '\\n' }}", images_first=True, system="{{ raise_exception('no system role') }}")
    return config, tf.LlavaNextProcessor(images, tokens, 8, "default", chat, num_additional_image_tokens=1)


def llava_onevision():
    tokens = tokenizer("<image>", "<video>")
    config = tf.LlavaOnevisionConfig(
        text_config=text_config(model_type="qwen2"),
        vision_config=vision_config(model_type="siglip_vision_model", image_size=32, patch_size=8),
        image_token_index=tokens.convert_tokens_to_ids("<image>"),
        video_token_index=tokens.convert_tokens_to_ids("<video>"),
        image_grid_pinpoints=GRID,
    )
    images = tf.LlavaOnevisionImageProcessor(size={"height": 32, "width": 32}, image_grid_pinpoints=GRID)
    chat = template("<image>", images_first=True, system="")
    return config, tf.LlavaOnevisionProcessor(
        images, tokens, tf.LlavaOnevisionVideoProcessor(), 16, "full", chat
    )


def llava(model_type="llama", **text):
    """The plainest family, around any language model."""
    tokens = tokenizer("<image>")
    config = tf.LlavaConfig(
        text_config=text_config(model_type=model_type, **text),
        vision_config=vision_config(model_type="clip_vision_model", image_size=32, patch_size=8),
        image_token_index=tokens.convert_tokens_to_ids("<image>"),
        image_seq_length=16,
    )
    images = tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    return config, tf.LlavaProcessor(
        images, tokens, 8, "default", template("<image>"), num_additional_image_tokens=1
    )


FAMILIES = {
    make.__name__: make
    for make in (
        qwen2_vl,
        qwen2_5_vl,
        qwen3_vl,
        qwen3_5,
        gemma3,
        gemma4_small,
        glm4v,
        mistral3,
        internvl,
        llava_next,
        llava_onevision,
        llava,
    )
}
MORE_FAMILIES = {
    make.__name__: make
    for make in (
        ministral3,
        idefics3,
        smolvlm,
        qwen3_vl_moe,
        qwen3_5_moe,
        gemma4_moe,
        gemma4_unified,
        glm4v_moe,
        glm46v,
    )
}
"""For the probes' tests."""


def save(folder, config, processor, seed=0):
    """Write a checkpoint whose generation settings would spoil greedy decoding if they were heeded."""
    torch.manual_seed(seed)
    model = tf.AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
    for name, weights in model.named_parameters():
        if weights.ndim > 1 and not name.startswith("model.language_model"):
            # Some projectors start at zero, which would hide the picture.
            torch.nn.init.normal_(weights, std=0.15)
        if name.endswith("A_log"):  # as drawn, linear attention forgets within a token or two
            torch.nn.init.constant_(weights, -4.0)
    model.generation_config.update(do_sample=True, temperature=2.0, repetition_penalty=1.5)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def save_adapter(folder, base, merged=None, seed=0, **settings):
    """Write a LoRA adapter with large random weights, and optionally the model with it merged in."""
    import peft

    torch.manual_seed(seed)
    model = tf.AutoModelForImageTextToText.from_pretrained(base, dtype=torch.float32)
    usual = {"r": 4, "lora_alpha": 8, "target_modules": r".*language_model.*\.(q|v|up|down)_proj"}
    adapted = peft.get_peft_model(model, peft.LoraConfig(**usual | settings))
    for weights in adapted.parameters():
        if weights.requires_grad:
            torch.nn.init.normal_(weights, std=0.1)
    adapted.save_pretrained(folder)
    if merged:
        adapted.merge_and_unload().save_pretrained(merged)
        tf.AutoProcessor.from_pretrained(base).save_pretrained(merged)
    return folder


def save_for_vllm(folder):
    """Saves a LLaVA as `base`, which it gives, and again as `for-vllm`, with the older names of CLIP's weights."""
    base = save(folder / "base", *llava(head_dim=64))  # the only size of head that the CPU build has
    weights = load_file(base / "model.safetensors")
    renamed = {name.replace("vision_tower.", "vision_tower.vision_model."): t for name, t in weights.items()}
    save_file(renamed, shutil.copytree(base, folder / "for-vllm") / "model.safetensors")
    return base
