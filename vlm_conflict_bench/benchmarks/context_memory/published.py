"""The paper's figures, and how far they can be compared with a run's.

`published.csv` holds Tables 2 to 4 of Paraselli, Hua and Pavlick.
"""

from importlib.resources import files

from vlm_conflict_bench.display import read_published

PUBLISHED = files(__package__) / "published.csv"
POOLED = "context-memory"
"""The bare dataset is the task of the figures that pool domains."""

_CREDIT = "Paraselli, Hua and Pavlick, Slow to See, Slow to Suppress"


def provenance(task: str) -> str:
    """Whose figures stand beside a task's, and how far the two can be compared."""
    if task == POOLED:
        return (
            f"Other prompts are pooled over the run's domains as in Table 3 of {_CREDIT}. Visual contexts are pooled "
            "over the relations of its Figure 6, which gives the values only as a plot."
        )
    if task not in read_published(PUBLISHED):
        return f"The task follows {_CREDIT}, which has no figures for this data."
    return (
        f"Published figures are from {_CREDIT}. They are not quite comparable: the entities here are not the "
        "paper's, and each model keeps other pairs. A run's intervals resample entities, so they are wider than "
        "the published ones."
    )
