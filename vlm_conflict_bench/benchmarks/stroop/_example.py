"""A conflict in plain words, for the report's card."""

from vlm_conflict_bench.api import Example, Trial
from vlm_conflict_bench.benchmarks.stroop.rows import StroopRow


def example(row: StroopRow, trial: Trial) -> Example | None:
    """Only of a main trial in which both words conflict with their inks."""
    if (trial.condition["variant"], row.sequence) != ("main", "II"):
        return None
    return Example(
        given={"Task": "Name the colour of the ink that each word is printed in."},
        answers={
            "By the inks": f"{row.first_ink}, {row.second_ink}",
            "By the words": f"{row.first_word}, {row.second_word}",
        },
    )
