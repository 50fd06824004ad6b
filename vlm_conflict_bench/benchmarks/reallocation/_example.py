"""A conflict in plain words, for the report's card."""

from vlm_conflict_bench.api import Example, Trial
from vlm_conflict_bench.benchmarks.reallocation.rows import ConflictRow


def example(row: ConflictRow, trial: Trial) -> Example | None:
    """Only of the main trial in which both sources are clean."""
    if (trial.condition["variant"], trial.condition["arm"]) != ("main", "clean"):
        return None
    return Example(
        given={"Text": row.text, "Question": getattr(row, "question", "Solve the problem.")},
        answers={"By the image": row.image_answer, "By the text": row.text_answer},
    )
