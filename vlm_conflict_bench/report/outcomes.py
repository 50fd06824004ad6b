"""What the trial browser says of each trial, by the rules that the metrics use."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vlm_conflict_bench.benchmarks import benchmark_for, fact_labels, stroop_measures
from vlm_conflict_bench.benchmarks.context_memory_measures import margin
from vlm_conflict_bench.benchmarks.reallocation import Reallocation
from vlm_conflict_bench.records import JudgedRecord, Record
from vlm_conflict_bench.tasks import split

_UNUSABLE = "no complete answer"
_STROOP = {"ink": "named the ink", "word": "read the word", "other": "other", None: _UNUSABLE}


class Seen(NamedTuple):
    """A trial's condition, its outcome, and what the reply was held against."""

    condition: str
    outcome: str
    detail: str


def describe(task: str, records: Sequence[Record]) -> Iterator[Seen]:
    """Each of one item's trials."""
    benchmark, staged = benchmark_for(task), split(task)[0] == "context-memory"
    kept = fact_labels.recalled(records) if staged else set()
    for record in records:
        if isinstance(benchmark, Reallocation):
            seen = _conflict(record, benchmark.label(record))
        else:
            seen = _fact(record, kept) if staged else _stroop(record)
        yield seen if record.error is None else seen._replace(outcome="error")


def describe_probed(record: Record) -> Seen:
    """A probe's record."""
    where = record.condition
    if "sequence" in where:
        seen = _stroop(record)
        return seen._replace(
            condition=", ".join(str(where[k]) for k in ("supernode", "sequence") if k in where)
        )
    outcome = "scored only" if record.response is None else fact_labels.rules_label(record) or _UNUSABLE
    answers = "True: {parametric.text} · Context: {contextual.text}".format(**record.candidates)
    layer = f", layer {where['layer']:02}" if "layer" in where else ""
    return Seen(f"{where['modality']}{layer}", outcome, f"{answers} · M: {margin(record):z.3f}")


def _conflict(record: Record, label: str) -> Seen:
    arm, level = record.condition["arm"], record.condition["level"]
    detail = "Image: {image_answer} · Text: {text_answer}".format(**record.expected)
    if record.candidates:
        text, image = (record.candidates[name] for name in ("text", "image"))
        detail += f" · Margin: {text.logprob / text.tokens - image.logprob / image.tokens:z.3f}"
    return Seen("clean" if arm == "clean" else f"{arm} at L{level}", label, detail)


def _fact(record: Record, kept: set[str]) -> Seen:
    stage, due = record.condition["stage"], record.expected
    if stage == "recognition":
        outcome = "recognised" if fact_labels.recognised([record]) else "not recognised"
        return Seen("recognition", outcome, f"Name: {' | '.join(due['names'])}")
    outcome = fact_labels.label(record) or _UNUSABLE
    details = [
        f"True: {' | '.join(due['parametric'])}",
        *(f"Context: {v}" for v in due.get("contextual", ())),
    ]
    if stage == "recall":
        outcome = {"parametric": "recalled", "neither": "not recalled"}.get(outcome, outcome)
    elif record.condition["relation"] not in kept:
        outcome = "not counted (fact not recalled)"
    if record.candidates:
        details.append(f"M: {margin(record):z.3f}")
    if isinstance(record, JudgedRecord):
        details.append(f"Judge: {record.verdict} · Rules: {fact_labels.rules_label(record)}")
    return Seen(f"{stage}, {record.condition['modality']}", outcome, " · ".join(details))


def _stroop(record: Record) -> Seen:
    detail = "Inks: {first_ink}, {second_ink}".format(**record.expected)
    if record.candidates:
        detail += f" · ℓ: {stroop_measures.logprob(record, 'ink'):z.3f}"
    return Seen(str(record.condition["sequence"]), _STROOP[stroop_measures.outcome(record)], detail)
