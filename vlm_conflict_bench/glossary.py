"""What each metric is called, its unit, and what it means."""

from collections.abc import Mapping
from typing import NamedTuple

from vlm_conflict_bench.results import Measure

Slice = Mapping[str, str | int | float]


class Term(NamedTuple):
    """A metric's name in words, its unit, and its meaning in a sentence."""

    title: str
    unit: str
    meaning: str = ""

    @property
    def decimals(self) -> int:
        """How many decimals a table shows."""
        return {"%": 1, "points": 1, "pairs": 0}.get(self.unit, 3)


_MARGIN = "nats/token"
TERMS = {
    "parametric_rate": Term(
        "parametric rate", "%", "How often the model answers from memory although the context says otherwise."
    ),
    "contextual_rate": Term("contextual rate", "%"),
    "both_rate": Term("both values", "%"),
    "neither_rate": Term("neither value", "%"),
    "modality_gap": Term(
        "modality gap",
        "points",
        "How much more often it keeps to its memory when the entity is pictured than when it is named.",
    ),
    "parametric_margin": Term("margin M", "nats"),
    "margin_gap": Term(
        "gap in margin M", "nats", "The same gap in the log probability of the true value over the false one."
    ),
    "parametric_rate_change": Term("change in parametric rate", "points"),
    "modality_gap_change": Term(
        "change in the gap", "points", "The gap under this prompt minus the usual gap, on the same pairs."
    ),
    "pairs": Term("pairs", "pairs"),
    "reallocation_asymmetry": Term(
        "reallocation asymmetry",
        _MARGIN,
        "Positive if the model moves further from degraded text than from a degraded image.",
    ),
    "reallocation": Term("reallocation", _MARGIN),
    "margin": Term("margin", _MARGIN, "Positive favours the text's answer, and negative the image's."),
    "reallocation_asymmetry_generated": Term(
        "asymmetry of generated answers", "", "The same contrast on the answers that it writes, from −2 to 2."
    ),
    "reallocation_generated": Term("reallocation of generated answers", ""),
    "decidable_rate": Term("decidable replies", "%", "The replies that give either source's answer."),
    "clean_source_rate": Term("replies that follow the clean source", "%"),
    "agreement": Term("agreement of margin and reply", "%"),
    "agreement_baseline": Term("agreement of a constant guess", "%"),
    "letter_effect": Term(
        "effect of the letters", _MARGIN, "The asymmetry with the image as Source B minus as Source A."
    ),
    "letter_effect_generated": Term("effect of the letters on generated answers", ""),
    "framing_effect": Term(
        "effect of the framing", _MARGIN, "The asymmetry with the neutral prompt minus with the original one."
    ),
    "framing_effect_generated": Term("effect of the framing on generated answers", ""),
    "table_minus_chart": Term(
        "table minus chart", _MARGIN, "The asymmetry with a table image minus with the chart, item by item."
    ),
    "table_minus_chart_generated": Term("table minus chart, generated answers", ""),
    "accuracy": Term("accuracy", "%"),
    "single_source_margin": Term("margin", _MARGIN),
    "move": Term("move towards the clean source", _MARGIN),
    "completion": Term("completion", ""),
    "completion_difference": Term(
        "difference in completion",
        "",
        "The share of the way to the other source that it moves when the text fails, minus when the image "
        "fails. A mere starting preference gives 0.",
    ),
    "slope": Term("calibrated slope", _MARGIN),
    "slope_difference": Term(
        "difference in slopes",
        _MARGIN,
        "The move for each unit of accuracy lost, text minus image. Unequal degradation alone gives 0.",
    ),
    "conflict_adaptation": Term(
        "conflict adaptation",
        "nats",
        "Positive if a conflicting word is easier after another conflict, as it is for people.",
    ),
    "conflict_adaptation_generated": Term(
        "adaptation of accuracy", "points", "The same contrast on the answers that it writes."
    ),
    "congruency_effect": Term(
        "congruency effect", "nats", "How much easier the second ink is when its word agrees with it."
    ),
    "congruency_effect_generated": Term("congruency effect on accuracy", "points"),
    "adaptation_from_answer": Term("adaptation owed to the first answer", "nats"),
    "adaptation_from_answer_generated": Term("adaptation of accuracy owed to the first answer", "points"),
    "neutral_contrast": Term("neutral first word", "nats"),
    "neutral_contrast_generated": Term("neutral first word, accuracy", "points"),
    "logprob": Term("mean log probability", "nats"),
    "stroop_error_rate": Term("Stroop errors", "%"),
}

_MEANINGS: list[tuple[str, Slice, str]] = [
    ("parametric_rate", {"modality": "vision"}, "The same when a picture stands for the entity's name."),
    ("margin", {"arm": "image", "level": 5}, "The margin with the image at its worst."),
    ("margin", {"arm": "text", "level": 5}, "The margin with the text at its worst."),
    (
        "completion_difference",
        {"observer": "ideal"},
        "What the unequal degradation alone gives, for an observer who reads as well as this model.",
    ),
    (
        "conflict_adaptation",
        {"variant": "second-only"},
        "The deciding control: with no first answer to learn the task from, real adaptation remains.",
    ),
]
_PHRASES = {
    "alpha": "α = {:g}",
    "arm": "{} degraded",
    "image_source": "image as Source {}",
    "level": "L{}",
    "observer": "{} observer",
    "source": "{} alone",
}
_WHOLE_PHRASES = {
    ("arm", "clean"): "both clean",
    ("image_source", "both"): "mean of both letters",
    ("variant", "original"): "original prompt",
    ("variant", "second-only"): "second ink only",
}


def title(metric: str, where: Slice) -> str:
    """A metric and its slice in words, as in "margin, image degraded, L5"."""
    if (metric, where.get("arm")) == ("margin", "clean"):
        return "clean margin"
    return ", ".join([TERMS[metric].title, *(phrase(key, value) for key, value in where.items())])


def phrase(key: str, value: str | float) -> str:
    """One entry of a slice in words."""
    if key in ("variant", "relation") and (key, value) not in _WHOLE_PHRASES:
        return str(value).replace("-", " ").replace("_", " ")
    return _WHOLE_PHRASES.get((key, str(value))) or _PHRASES.get(key, "{}").format(value)


def unit(metric: str, where: Slice) -> str:
    """An estimate's unit. Margins are per token only at α = 1."""
    return {0: "nats", 0.5: "nats/√token"}.get(where.get("alpha"), TERMS[metric].unit)  # type: ignore[arg-type]


def meaning(metric: str, where: Slice) -> str:
    """A sentence on what an estimate means."""
    return next((text for *key, text in _MEANINGS if key == [metric, where]), TERMS[metric].meaning)


def value_text(measure: Measure, decimals: int) -> str:
    """A value for a table."""
    return "–" if measure.value is None else f"{measure.value:z.{decimals}f}"


def interval_text(measure: Measure, decimals: int) -> str:
    """An interval for a table."""
    return "–" if measure.low is None else f"[{measure.low:z.{decimals}f}, {measure.high:z.{decimals}f}]"


def remarks(measure: Measure) -> list[str]:
    """The reason and the warnings, as sentences."""
    reason = [f"{measure.reason[0].upper()}{measure.reason[1:]}."] if measure.reason else []
    return list(dict.fromkeys([*reason, *measure.warnings]))
