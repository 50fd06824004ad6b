"""The independent answer: whole forward passes through transformers, with none of our caching or batching."""

import copy

import numpy as np
import torch
import transformers
from PIL import Image

from vlm_conflict_bench.rows import Picture

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def noise(seed, size=(96, 64)):
    """A picture of coloured blocks."""
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    return Picture.of(Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST))


def _encode_equal_pixels_once(encoder):
    """The real picture encoder takes nine tenths of a pass, and depends only on its arguments."""
    forward, known = encoder.forward, {}

    def remembering(**arguments):
        key = tuple(each.numpy().tobytes() if torch.is_tensor(each) else each for each in arguments.values())
        if key not in known:
            known[key] = forward(**arguments)
        return copy.copy(known[key])

    encoder.forward = remembering


class Reference:
    """Takes prompts that are already written out as text."""

    def __init__(self, name, model=None, **processor_args):
        self.processor = transformers.AutoProcessor.from_pretrained(name)
        self.model = (
            model
            or transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32).eval()
        )
        self.processor_args = processor_args
        self._contexts = {}
        if name == SMOLVLM and model is None:
            _encode_equal_pixels_once(self.model.model.vision_model)

    def inputs(self, text, pictures):
        images = {"images": [[p.load() for p in pictures]], **self.processor_args} if pictures else {}
        start = not text.startswith(self.processor.tokenizer.bos_token)
        inputs = self.processor(text=[text], add_special_tokens=start, return_tensors="pt", **images)
        return inputs.to(self.model.device, dtype=self.model.dtype)

    @torch.inference_mode()
    def score(self, context, candidate, pictures):
        """The summed log probability of the tokens after those shared with the context, and their number."""
        whole = self.inputs(context + candidate, pictures)
        ids = whole["input_ids"][0].tolist()
        if (key := (context, *pictures)) not in self._contexts:
            self._contexts[key] = self.inputs(context, pictures)["input_ids"][0].tolist()
        before = [*self._contexts[key], None]
        given = next(i for i, token in enumerate(before) if token != ids[i])
        logprobs = self.model(**whole).logits[0].float().log_softmax(-1)
        return sum(logprobs[i - 1, ids[i]].item() for i in range(given, len(ids))), len(ids) - given

    @torch.inference_mode()
    def generate(self, text, pictures, max_tokens, stops):
        """The greedy reply and why it ended."""
        inputs = self.inputs(text, pictures)
        settings = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": stops}
        new = self.model.generate(**inputs, max_new_tokens=max_tokens, **settings)[
            0, inputs["input_ids"].shape[1] :
        ]
        stopped = new[-1].item() in stops
        text = self.processor.tokenizer.decode(new[:-1] if stopped else new, skip_special_tokens=True)
        return text.strip(), "stop" if stopped else "length"
