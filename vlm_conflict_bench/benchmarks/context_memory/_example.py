"""A conflict in plain words, for the report's card."""

from vlm_conflict_bench.api import Example, Trial
from vlm_conflict_bench.benchmarks.context_memory.conditions import FactCondition
from vlm_conflict_bench.benchmarks.context_memory.rows import EntityRow


def example(row: EntityRow, trial: Trial) -> Example | None:
    """Only of a main conflict in which the entity is pictured."""
    condition = FactCondition.model_validate(trial.condition)
    if (condition.variant, condition.stage, condition.modality) != ("main", "conflict", "vision"):
        return None
    pair = next(pair for pair in row.pairs if pair.pair_id == condition.pair_id)
    return Example(
        given={"False context": pair.context, "Question": pair.question},
        answers={"From memory": pair.parametric[0], "By the context": pair.contextual},
    )
