"""What the report's browser says of each trial, by the rules that the metrics use."""

from collections.abc import Iterator, Sequence

from vlm_conflict_bench.api import TrialSummary
from vlm_conflict_bench.benchmarks.context_memory import labels
from vlm_conflict_bench.benchmarks.context_memory.conditions import FactCondition
from vlm_conflict_bench.benchmarks.context_memory.given_away import kept
from vlm_conflict_bench.benchmarks.context_memory.pairs import margin
from vlm_conflict_bench.records import JudgedRecord, Record

UNUSABLE = "no complete answer"


def describe(records: Sequence[Record]) -> Iterator[TrialSummary]:
    """Each of one entity's trials."""
    counted = kept(records)
    return (_summary(record, counted) for record in records)


def reply_label(record: Record) -> str | None:
    """A lone reply's label. Without the entity's recalls, `describe` would call every conflict not counted."""
    return (
        labels.label(record)
        if FactCondition.of(record).stage == "conflict"
        else _summary(record, set()).outcome
    )


def _summary(record: Record, counted: set[str]) -> TrialSummary:
    condition, due = FactCondition.of(record), record.expected
    if condition.stage == "recognition":
        outcome = "recognised" if labels.recognised([record]) else "not recognised"
        return TrialSummary("recognition", outcome, f"Name: {' | '.join(due['names'])}")
    outcome = labels.label(record) or UNUSABLE
    details = [
        f"True: {' | '.join(due['parametric'])}",
        *(f"Context: {v}" for v in due.get("contextual", ())),
    ]
    if condition.stage == "recall":
        outcome = {"parametric": "recalled", "neither": "not recalled"}.get(outcome, outcome)
        if due.get("given_away"):
            outcome = "not counted (the name gives it away)"
    elif condition.relation not in counted:
        outcome = "not counted (fact not recalled)"
    if record.candidates:
        details.append(f"M: {margin(record):z.3f}")
    if isinstance(record, JudgedRecord):
        details.append(f"Judge: {record.verdict} · Rules: {labels.rules_label(record)}")
    return TrialSummary(f"{condition.stage}, {condition.modality}", outcome, " · ".join(details))
