"""The paper's figures, and how far they can be compared with a run's.

`published.csv` holds the results of Ghosh, Gupta and Wang (© 2026 The Authors, CC BY 4.0): their tables, and the
median margins of their released trials.
"""

from importlib.resources import files

PUBLISHED = files(__package__) / "published.csv"
_CREDIT = "Ghosh, Gupta and Wang, Which Source Wins? (arXiv 2608.17205; results CC BY 4.0)"
_ANSWERS = "The generated answers are not quite: the parser here mends the paper's"
_COMPARABILITY = {
    "arithmetic-degradation:gsm8k": "The likelihood results are comparable, but for the 15 items with equal "
    f"answers, which are left out here. {_ANSWERS}, and replies may be four times as long.",
    "arithmetic-degradation:svamp": "They are not quite comparable: the paper's SVAMP images were evidently "
    "drawn in a 10 px font, and these are drawn at 22 px.",
    "chartqa-conflict:chart": "The likelihood results are comparable, but for three items with wrong answers, "
    f"which are left out here. {_ANSWERS}.",
    "chartqa-conflict:table": "They are not quite comparable: the paper's tables had a longer prompt.",
}


def provenance(task: str) -> str:
    """Whose figures stand beside a task's, and how far the two can be compared."""
    if task not in _COMPARABILITY:
        return f"The task follows {_CREDIT}, which has no figures for this data."
    return f"Published figures are from {_CREDIT}. {_COMPARABILITY[task]}"
