"""The metrics in words."""

from vlm_conflict_bench.display import Glossary, Term

_TERMS = {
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
}
GLOSSARY = Glossary(
    _TERMS,
    meanings=[
        ("parametric_rate", {"modality": "vision"}, "The same when a picture stands for the entity's name.")
    ],
)
