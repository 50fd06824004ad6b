"""The paired differences in reallocation between two runs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vlm_conflict_bench._lazy import pd
from vlm_conflict_bench.api import Paired, on_shared_cases
from vlm_conflict_bench.benchmarks.reallocation.measures import ASYMMETRY, GENERATED, label_shares
from vlm_conflict_bench.benchmarks.reallocation.trials import ReallocationBenchmark
from vlm_conflict_bench.metrics.bootstrap import Floats, Statistic, resample
from vlm_conflict_bench.metrics.reallocation import ARMS, as_choices, item_moves, margin_table
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import Measure, Slice


def compare(
    benchmark: ReallocationBenchmark[Any], first: Sequence[Record], second: Sequence[Record]
) -> Iterator[Paired]:
    """Each measure is on the conflicts for which both runs have a value."""
    tables = [benchmark.table([r for r in records if r.variant == "main"]) for records in (first, second)]
    yield _paired(ASYMMETRY, {}, np.median, [item_moves(table)["a"] for table in tables])
    for arm, level in (("clean", 0), ("image", 5), ("text", 5)):
        margins = [margin_table(table)["image" if arm == "clean" else arm, level] for table in tables]
        yield _paired("margin", {"arm": arm, "level": level}, np.median, margins)
    yield _paired(GENERATED, {}, np.mean, [item_moves(as_choices(table))["a"] for table in tables])
    decidable = [100.0 * table["label"].isin(ARMS).groupby(table["item_id"]).mean() for table in tables]
    yield _paired("decidable_rate", {}, np.mean, decidable)
    for (where, one), (_, other) in zip(*map(label_shares, tables), strict=True):
        yield _paired("label_rate", where, np.mean, [one, other])


def _paired(metric: str, where: Slice, statistic: Statistic, values: Sequence["pd.Series[float]"]) -> Paired:
    first, second = on_shared_cases(*values)
    if first.empty:
        nothing = Measure(reason=Remark("no_cases", "no conflict has this value in both runs"))
        return Paired(metric, where, None, None, nothing)

    def difference(one: Floats, other: Floats, axis: int) -> Any:
        return statistic(other, axis=axis) - statistic(one, axis=axis)

    measure = resample(difference, first, second, unit="conflicts")
    return Paired(metric, where, statistic(first), statistic(second), measure)
