"""Writes a checkpoint in the shape of Qwen2.5-VL-7B with random weights, for a GPU that cannot reach the Hub.

It costs as much to run as the real one, and its replies mean nothing. It needs 17 GB on disk.
"""

import json
from pathlib import Path
from typing import Annotated

import torch
import transformers as tf
import typer
from tokenizers import Tokenizer

TEXT = {
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 152064,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
}
VISION = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16}
PIXELS = {"shortest_edge": 4 * 28 * 28, "longest_edge": 16384 * 28 * 28}
MARKERS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role + '\\n' }}"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}{% endif %}<|im_end|>{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)


def filled(source: str) -> tf.PreTrainedTokenizerFast:
    """The source's tokenizer with a made-up word for each spare id, so that other tokens give another text."""
    core = json.loads(tf.AutoTokenizer.from_pretrained(source).backend_tokenizer.to_str())
    words = core["model"]["vocab"]
    words |= {f"Ġw{n}": n for n in range(len(words), TEXT["vocab_size"] - len(MARKERS))}
    core["added_tokens"] = [token for token in core["added_tokens"] if token["content"] in words]
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(core)),
        bos_token="<|endoftext|>",
        pad_token="<|endoftext|>",
        eos_token="<|im_end|>",
        extra_special_tokens=list(MARKERS.values()),
    )


def main(
    out: Path,
    tokenizer: Annotated[
        str, typer.Option(help="This one, or a folder that holds its tokenizer.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
) -> None:
    """The weights are seeded, and drawn as transformers draws them."""
    tokens = filled(tokenizer)
    ids = {f"{name}_token_id": getattr(tokens, f"{name}_token_id") for name in ("bos", "pad", "eos")}
    config = tf.Qwen2_5_VLConfig(
        text_config=TEXT | ids,
        vision_config=VISION | {"out_hidden_size": TEXT["hidden_size"]},
        **{name: tokens.convert_tokens_to_ids(marker) for name, marker in MARKERS.items()},
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = tf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(out, max_shard_size="4GB")
    images = tf.Qwen2VLImageProcessor(size=PIXELS)
    processor = tf.Qwen2_5_VLProcessor(images, tokens, tf.Qwen2VLVideoProcessor(), chat_template=TEMPLATE)
    processor.save_pretrained(out)
    print(f"{model.num_parameters():,} parameters in {out}")


if __name__ == "__main__":
    typer.run(main)
