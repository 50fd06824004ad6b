"""What a benchmark provides so that a language model, the judge, can label its replies."""

from collections.abc import Sequence
from typing import Literal, Protocol

from vlm_conflict_bench.attribution.facts import FactLabel
from vlm_conflict_bench.frozen import Frozen
from vlm_conflict_bench.records import Condition, Record

Verdict = FactLabel | Literal["unsure"]


class Case(Frozen):
    """All that a judge is told of a reply. A recall has no `contextual` value."""

    question: str
    parametric: tuple[str, ...]
    contextual: tuple[str, ...]
    answer: str

    @property
    def stage(self) -> str:
        """Either "recall" or "conflict". Recalls are judged first, as they decide which conflicts count."""
        return "conflict" if self.contextual else "recall"


class JudgeRules(Protocol):
    """Which of a benchmark's replies a judge takes, and what it is told of them."""

    def case(self, record: Record) -> Case | None:
        """What the judge is told of a reply, or None if there is nothing in it to judge."""

    def rules_label(self, record: Record) -> FactLabel | None:
        """The label that the reply has without a judge."""

    def takes(self, condition: Condition) -> bool:
        """Whether a trial of this condition can have a verdict."""

    def counted(self, records: Sequence[Record]) -> list[bool]:
        """For each record of one item, with the verdicts so far, whether any measure rests on its label."""
