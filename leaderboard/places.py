"""Which places the models' intervals leave them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from vlm_conflict_bench.metrics.bootstrap import FEW
from vlm_conflict_bench.remarks import RemarkKind
from vlm_conflict_bench.results import Measure

Place = tuple[int, int] | None
"""The first and the last place that a model may have, or None if it has none."""

PLACES = (
    "Higher is not better. Places count from the most positive, among runs on the same data, and go by a quantity "
    "that depends neither on a model's tokenizer nor on which entities it knows. One model is placed before another "
    "only if a 95% interval tells them apart. So a place may be a range, and models whose ranges overlap may be tied."
)
_DOUBTFUL_INTERVAL: set[RemarkKind] = {"few_cases", "no_variation"}


class Ranking(NamedTuple):
    """How some models compare. Each matrix has a row and a column for each model.

    Attributes:
        compared: Whether there is enough to compare the row's model with the column's.
        ahead: Whether the row's model is clearly above the column's.
        leads: Each model's mean difference from those that it was compared with, where they share cases.
    """

    compared: NDArray[np.bool_]
    ahead: NDArray[np.bool_]
    leads: Sequence[Measure] = ()

    @property
    def places(self) -> list[Place]:
        """None for a model that is compared with no other, and for all if no two are told apart."""
        placed = (self.compared.sum(axis=1) > 0) & self.ahead.any()
        first, last = 1 + self.ahead.sum(axis=0), placed.sum() - self.ahead.sum(axis=1)
        return [(int(a), int(b)) if has else None for a, b, has in zip(first, last, placed, strict=True)]

    def tied_with(self, model: int) -> list[int]:
        """Those that a model was compared with, and not told from."""
        return list(
            map(int, np.flatnonzero(self.compared[model] & ~self.ahead[model] & ~self.ahead[:, model]))
        )


def places(measures: Sequence[Measure]) -> list[Place]:
    """One model is ahead of another if their intervals do not overlap. None for all if no two are told apart."""
    return by_intervals(measures).places


def placeable(measure: Measure) -> bool:
    """Whether an interval can be trusted to tell a model from another. The metrics warn of those that cannot."""
    doubted = _DOUBTFUL_INTERVAL.intersection(measure.warning_kinds)
    return measure.low != measure.high and measure.n >= FEW and not doubted


def by_intervals(measures: Sequence[Measure]) -> Ranking:
    """Compare models that were asked the same, by whether their intervals overlap."""
    usable = np.array([placeable(measure) for measure in measures], bool)
    low, high = (np.array([getattr(each, end) for each in measures], np.float64) for end in ("low", "high"))
    compared = np.outer(usable, usable) & ~np.eye(len(measures), dtype=bool)
    return Ranking(compared, compared & (low[:, None] > high))


def on_shared_cases(cases: Sequence["pd.Series[float]"]) -> Ranking:
    """Compare models that were asked about different cases, each two on those that they share.

    One is ahead if the 95% t interval of their mean difference excludes zero, with errors clustered by the first
    level of the index. Two that share too few such units are not compared.
    """
    units, mean, error = np.zeros((3, len(cases), len(cases)))
    if len(cases) > 1:
        table = pd.concat(cases, axis=1).sort_index()
        values = table.to_numpy(np.float64).T
        starts = np.flatnonzero(~table.index.get_level_values(0).duplicated())
        for model, own in enumerate(values):
            units[model], mean[model], error[model] = _clustered_means(own - values, starts)
    compared = (units >= FEW) & ~np.eye(len(cases), dtype=bool)
    ahead = compared & (mean > stats.t.ppf(0.975, np.maximum(units, FEW) - 1) * error)
    leads = [
        Measure(value=differences[others].mean(), n=others.sum()) if others.any() else Measure()
        for differences, others in zip(mean, compared, strict=True)
    ]
    return Ranking(compared, ahead, leads)


def _clustered_means(rows: NDArray[np.float64], starts: NDArray[np.intp]) -> NDArray[np.float64]:
    """Each row's number of clusters, its mean, and that mean's standard error. A cluster begins at each start."""
    counts, sums = (
        np.add.reduceat(part, starts, axis=1, dtype=np.float64)
        for part in (~np.isnan(rows), np.nan_to_num(rows))
    )
    clusters, cases = np.count_nonzero(counts, axis=1), np.maximum(counts.sum(axis=1), 1)
    mean = sums.sum(axis=1) / cases
    squares = np.square(sums - counts * mean[:, None]).sum(axis=1)
    return np.array([clusters, mean, np.sqrt(clusters / np.maximum(clusters - 1, 1) * squares) / cases])
