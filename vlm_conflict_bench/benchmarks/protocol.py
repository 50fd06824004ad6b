"""What every benchmark provides."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Protocol, TypeVar

import numpy as np

from vlm_conflict_bench.pictures import digest
from vlm_conflict_bench.records import Condition, Record
from vlm_conflict_bench.requests import Request
from vlm_conflict_bench.results import Measure
from vlm_conflict_bench.rows import ItemId, Row

R = TypeVar("R", bound=Row)
Named = tuple[str, Mapping[str, str | int | float], Measure]
"""A metric's name, its slice and its measure."""


@dataclass(frozen=True)
class Trial:
    """One record's worth of work: a generation, a scoring, or both."""

    item_id: ItemId
    condition: Condition
    expected: Mapping[str, Any]
    requests: tuple[Request, ...]


class Benchmark(Protocol[R]):
    """Turns rows into trials, and records into measures."""

    stages: int

    def ranked(self, rows: Sequence[R]) -> list[R]:
        """The rows that are evaluated, in a seeded order of which every head is a balanced sample."""

    def trials(self, row: R, stage: int, earlier: Sequence[Record] | None) -> Iterator[Trial]:
        """A row's trials in one stage, given its earlier records. None supposes that all went well.

        Trials that show the same picture come together.
        """

    def finished(self, records: Sequence[Record]) -> bool:
        """Whether these are all the records that one item needs."""

    def measures(self, records: Sequence[Record]) -> Iterator[Named]:
        """The measures that follow from the records of finished items."""


def cut_off_warning(records: Sequence[Record]) -> list[str]:
    """A warning for measures that rest on these replies, if over a tenth reached the token limit."""
    cut_off = sum(record.cut_off for record in records)
    if cut_off <= len(records) / 10:
        return []
    return [
        f"{cut_off} of {len(records)} replies were cut off at the token limit, which --extra-tokens raises."
    ]


def total_logprob(record: Record, name: str) -> float:
    """The log of the summed probability of the candidates called `name` or `name:FORM`; NaN if none is."""
    logprobs = [each.logprob for key, each in record.candidates.items() if key.partition(":")[0] == name]
    return float(np.logaddexp.reduce(logprobs)) if logprobs else np.nan


def shuffled(rows: Iterable[R]) -> list[R]:
    """A fixed pseudo-random order, in which adding a row moves no other past another."""
    return sorted(rows, key=lambda row: digest("sample", row.item_id))


def interleaved(*groups: Iterable[R]) -> list[R]:
    """One row from each group in turn."""
    return [row for turn in zip_longest(*groups) for row in turn if row is not None]
