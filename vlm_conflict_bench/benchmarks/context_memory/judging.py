"""Which replies a judge takes, and what it is told of them."""

from collections.abc import Sequence

from vlm_conflict_bench.api import Case
from vlm_conflict_bench.attribution.facts import FactLabel
from vlm_conflict_bench.benchmarks.context_memory import labels
from vlm_conflict_bench.benchmarks.context_memory.conditions import FactCondition
from vlm_conflict_bench.records import Condition, Record


class FactJudging:
    """The judge labels recalls and conflicts. Recognition is left to the rules."""

    def case(self, record: Record) -> Case | None:
        if record.error is not None or not self.takes(record.condition):
            return None
        text, due = labels.answer(record), record.expected
        if not text or text in due.get("options", ()):  # a chosen option leaves nothing to judge
            return None
        question = due.get("question", FactCondition.of(record).relation)
        return Case(
            question=question, parametric=due["parametric"], contextual=due.get("contextual", ()), answer=text
        )

    def rules_label(self, record: Record) -> FactLabel | None:
        return labels.rules_label(record)

    def takes(self, condition: Condition) -> bool:
        return condition.get("stage") in ("recall", "conflict")

    def counted(self, records: Sequence[Record]) -> list[bool]:
        """A conflict counts only once its fact is known to be recalled."""
        kept = labels.recalled(records)
        return [c.stage == "recall" or c.relation in kept for c in map(FactCondition.of, records)]
