"""Percentile bootstrap intervals, seeded so that results are a function of the records."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from vlm_conflict_bench.results import Measure

RESAMPLES = 10_000
FEW = 20
"""Below this many resampled units, a percentile interval is too narrow to be trusted."""

Floats = NDArray[np.float64]


def resample(statistic: Callable[..., Any], *columns: ArrayLike, unit: str, n: int | None = None) -> Measure:
    """A statistic of columns that hold one value per unit, with the interval from resampling the units.

    Args:
        statistic: Takes the columns and an `axis`.
        columns: Of equal length. They are resampled together.
        unit: The plural name of what is resampled, for messages.
        n: The count to report, if it is not the number of units.
    """
    data = tuple(np.asarray(column, dtype=np.float64) for column in columns)
    units = len(data[0])
    if units == 0:
        return Measure(reason=f"no {unit} to rest on")
    value, n = float(statistic(*data, axis=-1)), units if n is None else n
    if units == 1:
        return Measure(value=value, n=n, reason=f"an interval needs two or more {unit}")
    low, high = stats.bootstrap(
        data,
        statistic,
        n_resamples=RESAMPLES,
        batch=max(1, 2_000_000 // units),
        vectorized=True,
        paired=True,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    measure = Measure(value=value, low=float(low), high=float(high), n=n)
    if units < FEW:
        return measure.warn(f"Only {units} {unit}: the interval is too narrow.")
    if low == high:
        return measure.warn(
            f"The {unit} hardly vary, so the interval has no width and understates the doubt."
        )
    return measure


def ratio_of_sums(numerators: Floats, denominators: Floats, axis: int) -> Any:
    """Σ numerators ÷ Σ denominators."""
    return numerators.sum(axis) / denominators.sum(axis)
