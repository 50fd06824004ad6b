"""The architectures that can be probed, and where their parts are."""

from typing import Any, NamedTuple

from vlm_conflict_bench.errors import VcbError


class Family(NamedTuple):
    """`layers` is the attribute of the language model that lists its layers, and `mlp` that of a layer's MLP."""

    name: str
    layers: str = "layers"
    mlp: str = "mlp"


FAMILIES = {
    "qwen2_vl": Family("Qwen2-VL"),
    "qwen2_5_vl": Family("Qwen2.5-VL"),
    "qwen3_vl": Family("Qwen3-VL"),
    "gemma3": Family("Gemma 3"),
    "mistral3": Family("Mistral 3 and Ministral 3"),
    "internvl": Family("InternVL (the -HF checkpoints)"),
    "llava": Family("LLaVA"),
    "llava_next": Family("LLaVA-NeXT"),
    "llava_onevision": Family("LLaVA-OneVision"),
    "idefics3": Family("SmolVLM and Idefics3"),
    "smolvlm": Family("SmolVLM2"),
}
"""By the `model_type` of config.json."""


def family_of(model_type: str | None) -> Family:
    """Refuses any other, with the list."""
    if model_type not in FAMILIES:
        names = ", ".join(family.name for family in FAMILIES.values())
        raise VcbError(f"The probes do not support models of type {model_type!r}. They support {names}.")
    return FAMILIES[model_type]


def parts_of(model: Any) -> tuple[list[Any], list[Any]]:
    """The layers of a model's language model, and their MLPs."""
    family = family_of(model.config.model_type)
    layers = list(getattr(model.get_decoder(), family.layers))
    return layers, [getattr(layer, family.mlp) for layer in layers]
