"""Which places the models' intervals leave them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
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
        leads: Each model's mean difference from those that it was compared with, if that was on shared cases.
    """

    compared: NDArray[np.bool_]
    ahead: NDArray[np.bool_]
    leads: Sequence[Measure] = ()

    @property
    def in_play(self) -> NDArray[np.bool_]:
        """Whether each model is compared with any other."""
        return np.asarray(self.compared.any(axis=1))

    @property
    def unbeaten(self) -> NDArray[np.bool_]:
        """Whether each model is in play, and no other is clearly above it."""
        return self.in_play & ~self.ahead.any(axis=0)

    @property
    def places(self) -> list[Place]:
        """None for a model that is not in play, and for all if no two are told apart."""
        placed = self.in_play & self.ahead.any()
        first, last = 1 + self.ahead.sum(axis=0), placed.sum() - self.ahead.sum(axis=1)
        return [(int(a), int(b)) if has else None for a, b, has in zip(first, last, placed, strict=True)]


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


def on_shared_cases(values: NDArray[np.float64], clusters: NDArray[np.intp]) -> Ranking:
    """Compare models that were asked about different cases, each two on those that they share.

    One is ahead if the 95% t interval of their mean difference excludes zero, with clustered errors. Two that share
    too few clusters are not compared.

    Args:
        values: A row for each model and a column for each case, with NaN where the model was not asked.
        clusters: The number of each case's cluster.
    """
    units, mean, error = np.zeros((3, len(values), len(values)))
    in_order = np.argsort(clusters)
    for model, own in enumerate(values):
        known = in_order[~np.isnan(own[in_order])]
        found = _clustered_means(own[known] - values[:model, known], clusters[known])
        units[model, :model], mean[model, :model], error[model, :model] = found
    units, mean, error = units + units.T, mean - mean.T, error + error.T
    compared = units >= FEW
    ahead = compared & (mean > stats.t.ppf(0.975, np.maximum(units, FEW) - 1) * error)
    leads = [
        Measure(value=differences[others].mean(), n=others.sum()) if others.any() else Measure()
        for differences, others in zip(mean, compared, strict=True)
    ]
    return Ranking(compared, ahead, leads)


def _clustered_means(rows: NDArray[np.float64], clusters: NDArray[np.intp]) -> NDArray[np.float64]:
    """Each row's number of clusters, its mean, and that mean's standard error. `clusters` is in order."""
    starts = np.unique(clusters, return_index=True)[1]
    shared = ~np.isnan(rows)
    counts, sums = (
        np.add.reduceat(part, starts, axis=1, dtype=np.float64)
        for part in (shared, np.where(shared, rows, 0))
    )
    units, cases = np.count_nonzero(counts, axis=1), np.maximum(counts.sum(axis=1), 1)
    mean = sums.sum(axis=1) / cases
    squares = np.square(sums - counts * mean[:, None]).sum(axis=1)
    return np.array([units, mean, np.sqrt(units / np.maximum(units - 1, 1) * squares) / cases])
