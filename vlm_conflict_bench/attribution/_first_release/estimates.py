"""The kinds of estimate that the first release made, and so that its entries state. Never add to this table."""

from collections.abc import Iterable

# For each metric, the sets of keys that its slices have. The keys of a set are in alphabetical order.
_BY_MODALITY = ("modality", "modality relation")
_BY_VARIANT = ("variant", "relation variant")
_BY_BOTH = ("modality variant", "modality relation variant")
_CONTEXT_MEMORY = {
    "both_rate": _BY_MODALITY,
    "contextual_rate": _BY_MODALITY,
    "margin_gap": ("", "relation"),
    "modality_gap": ("", "relation", *_BY_VARIANT),
    "modality_gap_change": _BY_VARIANT,
    "neither_rate": (*_BY_MODALITY, *_BY_BOTH),
    "pairs": ("stage", "relation stage"),
    "parametric_margin": _BY_MODALITY,
    "parametric_rate": (*_BY_MODALITY, *_BY_BOTH),
    "parametric_rate_change": _BY_BOTH,
}
_REALLOCATION = {
    "accuracy": ("level source",),
    "agreement": ("", "arm"),
    "agreement_baseline": ("",),
    "clean_source_rate": ("arm level",),
    "completion": ("arm", "arm observer"),
    "completion_difference": ("", "observer"),
    "decidable_rate": ("",),
    "letter_effect": ("",),
    "letter_effect_generated": ("",),
    "margin": ("arm level",),
    "move": ("arm level",),
    "reallocation": ("arm",),
    "reallocation_generated": ("arm",),
    "single_source_margin": ("source",),
    "slope": ("arm",),
    "slope_difference": ("",),
}
_ARITHMETIC = {
    "framing_effect": ("",),
    "framing_effect_generated": ("",),
    "reallocation_asymmetry": ("", "alpha", "image_source", "variant"),
    "reallocation_asymmetry_generated": ("", "image_source", "variant"),
}
_CHARTS = {
    "reallocation_asymmetry": ("", "alpha", "image_source"),
    "reallocation_asymmetry_generated": ("", "image_source"),
    "table_minus_chart": ("",),
    "table_minus_chart_generated": ("",),
}
_STROOP = {
    "accuracy": ("sequence", "sequence variant"),
    "adaptation_from_answer": ("",),
    "adaptation_from_answer_generated": ("",),
    "conflict_adaptation": ("", "variant"),
    "conflict_adaptation_generated": ("", "variant"),
    "congruency_effect": ("",),
    "congruency_effect_generated": ("",),
    "logprob": ("sequence", "sequence variant"),
    "neutral_contrast": ("contrast",),
    "neutral_contrast_generated": ("contrast",),
    "stroop_error_rate": ("sequence", "sequence variant"),
}
_KINDS: dict[str, dict[str, tuple[str, ...]]] = {
    "arithmetic-degradation": {**_REALLOCATION, **_ARITHMETIC},
    "chartqa-conflict": {**_REALLOCATION, **_CHARTS},
    "context-memory": {**_CONTEXT_MEMORY},
    "stroop-sequence": {**_STROOP},
}


def had_dataset(dataset: str) -> bool:
    """Whether the first release had a benchmark of this name."""
    return dataset in _KINDS


def had_estimate(dataset: str, metric: str, slice_keys: Iterable[str]) -> bool:
    """Whether it made estimates of this metric, sliced by just these keys."""
    return " ".join(sorted(slice_keys)) in _KINDS[dataset].get(metric, ())
