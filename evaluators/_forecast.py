"""How long a staged task will take. Most of its possible trials may never be asked, and stages differ in cost."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from vlm_conflict_bench.api import Benchmark, Trial
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.rows import ItemId, Row

_UNTIMED = 1 / 4
"""The cost of a later stage's request until one is timed, as a share of the first's, which encodes pictures."""


class Forecast:
    """Takes the items that are yet to come to pass each stage as often, and as fast, as the earlier ones did."""

    def __init__(self, benchmark: Benchmark[Any], rows: Sequence[Row]) -> None:
        self._benchmark, stages = benchmark, range(benchmark.stages)
        self._possible = {
            row.item_id: [_requests(benchmark.trials(row, stage, None)) for stage in stages] for row in rows
        }
        # By the first stage that is undecided, the possible requests in each stage of the items that wait there.
        self._waiting = np.zeros((len(stages) + 1, len(stages)))
        self._waiting[0] = np.sum(list(self._possible.values()), axis=0)
        self._due, self._offered, self._asked, self._seconds = np.zeros((4, len(stages)))
        self._out: set[ItemId] = set()
        self._running = 0, 0, time.monotonic()

    def seconds_left(
        self, stage: int, rows: Sequence[Row], earlier: Mapping[ItemId, Sequence[Record]]
    ) -> float | None:
        """Call it as each stage of each block of rows begins. None until a trial has been timed."""
        last, asked, began = self._running
        self._asked[last] += asked
        self._seconds[last] += time.monotonic() - began if asked else 0
        to_ask = sum(
            self._decide(stage, row, earlier[row.item_id]) for row in rows if row.item_id not in self._out
        )
        self._running = stage, to_ask, time.monotonic()
        if not self._asked.any():
            return None
        timed = self._seconds / np.maximum(self._asked, 1)
        guess = (
            _UNTIMED * timed[0]
            if self._asked[0] and not self._asked[1:].any()
            else timed[self._asked > 0][-1]
        )
        cost = np.where(self._asked > 0, timed, guess)
        passing = (self._due + 3) / (self._offered + 4)  # three in four, until something is known
        undecided = (self._waiting[n, n:] * passing[n:].cumprod() @ cost[n:] for n in range(len(cost)))
        return float(to_ask * cost[stage] + sum(undecided))

    def _decide(self, stage: int, row: Row, records: Sequence[Record]) -> int:
        """Take in what is due for a row in a stage, and give how many of those requests it lacks."""
        possible, due = self._possible[row.item_id], list(self._benchmark.trials(row, stage, records))
        self._due[stage] += _requests(due)
        self._offered[stage] += possible[stage]
        self._waiting[stage] -= possible
        if due or not possible[stage]:
            self._waiting[stage + 1] += possible
        else:
            self._out.add(row.item_id)
        done = [record.condition for record in records]
        return _requests(trial for trial in due if trial.condition not in done)


def _requests(trials: Iterable[Trial]) -> int:
    return sum(len(trial.requests) for trial in trials)
