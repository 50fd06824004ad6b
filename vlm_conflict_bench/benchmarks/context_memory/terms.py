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
    "net_gap": Term(
        "net gap",
        "points",
        "The gap once all extra hedges, other answers and lost replies in one modality are counted against it.",
    ),
    "net_gap_change": Term("net change in the gap", "points"),
    "gap_among_answers": Term("gap among replies that give a value", "points"),
    "gap_change_among_answers": Term("change in the gap among replies that give a value", "points"),
    "evasion_excess": Term("most that such replies could add", "points"),
    "pairs": Term("pairs", "pairs"),
}
GLOSSARY = Glossary(
    _TERMS,
    phrases={
        ("config", "celebrity"): "celebrities",
        ("config", "building"): "buildings",
        ("config", "artwork"): "artworks",
        ("config", "flag"): "drawn flags",
        ("config", "painting"): "paintings",
        ("config", "world-flag"): "world flags",
        ("evasion", "both"): "both values",
        ("evasion", "neither"): "neither value",
        ("evasion", "lost"): "cut off or refused",
    },
    meanings=[
        ("parametric_rate", {"modality": "vision"}, "The same when a picture stands for the entity's name.")
    ],
    words={
        "parametric": "An answer from the model's memory: the true value, although the context gives a false one.",
        "contextual": "An answer that follows the context, and so gives the false value.",
        "modality gap": "Answers from memory when the entity is pictured, minus when it is named.",
        "relation": "The kind of fact that is asked for, such as a country's capital.",
        "pair": "One fact of one entity with one false context. It counts only if the model knows the fact.",
        "M": "The log probability of the true value minus that of the false one.",
    },
)
