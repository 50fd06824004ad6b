"""Measures and comparisons for a benchmark whose metrics are means of a value that each item has."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from vlm_conflict_bench._lazy import pd
from vlm_conflict_bench.api._spec import Paired, on_shared_cases
from vlm_conflict_bench.api.benchmark import Named
from vlm_conflict_bench.metrics.bootstrap import resample
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import Measure


def item_means(values: pd.DataFrame) -> Iterator[Named]:
    """The mean of each column, with a 95% interval from resampling the items.

    Args:
        values: A row per item, and a column per metric. An item that lacks a value is left out, with a warning.
    """
    for metric in values:
        known = values[metric].dropna()
        measure = resample(np.mean, known, unit="items")
        if known.empty and len(values):
            measure = Measure(
                reason=Remark("no_cases", "no item has this value, as when the engine cannot score")
            )
        elif len(known) < len(values):
            measure = measure.warn(
                Remark("left_out", f"{len(values) - len(known)} of {len(values)} items lack this value.")
            )
        yield str(metric), {}, measure


def paired_item_means(first: pd.DataFrame, second: pd.DataFrame) -> Iterator[Paired]:
    """Each column's mean in two runs, and their paired difference. Both tables are indexed by the item's id."""
    for metric in first:
        one, other = on_shared_cases(first[metric], second[metric])
        before, after = (None if each.empty else float(each.mean()) for each in (one, other))
        yield Paired(str(metric), {}, before, after, resample(np.mean, other - one, unit="items"))
