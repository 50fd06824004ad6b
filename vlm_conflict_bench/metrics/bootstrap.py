"""Percentile bootstrap intervals and tests, seeded so that results are a function of the records."""

import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import Measure

RESAMPLES = 10_000
FEW = 20
"""Below this many resampled units, a percentile interval is too narrow to be trusted."""

Floats = NDArray[np.float64]
Statistic = Callable[..., Any]
"""Takes columns and an `axis`."""

_BATCH = 1_000_000
_CACHED_BATCH = 50_000
"""So many resampled values fit the processor's cache."""
_MOST_KEPT = 3000


def resample(statistic: Statistic, *columns: ArrayLike, unit: str, n: int | None = None) -> Measure:
    """A statistic of columns that hold one value per unit, with the interval from resampling the units.

    Args:
        statistic: Takes the columns and an `axis`.
        columns: Of equal length. They are resampled together.
        unit: The plural name of what is resampled, for messages.
        n: The count to report, if it is not the number of units.
    """
    return resample_jointly(lambda *data, axis: [statistic(*data, axis=axis)], 1, *columns, unit=unit, n=n)[0]


def resample_jointly(
    statistics: Statistic, count: int, *columns: ArrayLike, unit: str, n: int | None = None
) -> list[Measure]:
    """As `resample`, for a function that gives `count` statistics. All come from the same resamples."""
    data = tuple(np.asarray(column, dtype=np.float64) for column in columns)
    units = len(data[0])
    if units == 0:
        return [Measure(reason=Remark("no_cases", f"no {unit} to rest on"))] * count
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # 0 ÷ 0 is dealt with below
        values = statistics(*data, axis=-1)
        draws = np.empty((count, 0))
        if units > 1:
            resampled = ([column.take(chosen) for column in data] for chosen in _resamples(units))
            draws = np.concatenate([np.stack(statistics(*each, axis=-1)) for each in resampled], axis=-1)
    n = units if n is None else n
    return [_measure(float(v), drawn, units, unit, n) for v, drawn in zip(values, draws, strict=True)]


def _resamples(units: int) -> Iterator[NDArray[np.intp]]:
    """Batches of resamples, a row of indices each. They are those of `scipy.stats.bootstrap` with the seed 0."""
    drawn = _kept(units, RESAMPLES) if units <= _MOST_KEPT else _drawn(units, RESAMPLES)
    return (batch.astype(np.intp) for batch in drawn)


def _drawn(units: int, count: int) -> Iterator[NDArray[Any]]:
    rng, rows = np.random.default_rng(0), max(1, _CACHED_BATCH // units)
    for start in range(0, count, rows):
        yield rng.integers(units, size=(min(rows, count - start), units))


@lru_cache(maxsize=4)
def _kept(units: int, count: int) -> list[NDArray[Any]]:
    """Most of a task's estimates have the same units, and drawing takes longer than a mean does."""
    return [batch.astype(np.uint16) for batch in _drawn(units, count)]


def _measure(value: float, draws: Floats, units: int, unit: str, n: int) -> Measure:
    if not np.isfinite(value):
        return Measure(n=n, reason=Remark("undefined", "its denominator is zero"))
    if units == 1:
        return Measure(
            value=value,
            n=n,
            reason=Remark("few_cases", f"an interval needs two or more {unit}, and this rests on one"),
        )
    defined = draws[np.isfinite(draws)]
    if len(defined) < 0.975 * len(draws):
        return Measure(
            value=value,
            n=n,
            reason=Remark("undefined", f"too many resamples of the {unit} have a zero denominator"),
        )
    low, high = np.percentile(defined, [2.5, 97.5])
    measure = Measure(value=value, low=float(low), high=float(high), n=n)
    if units < FEW:
        return measure.warn(Remark("few_cases", f"Only {units} {unit}: the interval is too narrow."))
    if low == high:
        return measure.warn(
            Remark(
                "no_variation",
                f"The {unit} hardly vary, so the interval has no width and understates the doubt.",
            )
        )
    return measure


def tested(statistic: Statistic, differences: ArrayLike, unit: str) -> Measure:
    """The median or mean of paired differences, with its interval and two two-sided tests against zero.

    Wilcoxon's signed-rank test drops zeros. The sign-flip test counts the random sign vectors whose statistic
    is at least as far from zero as the observed one.
    """
    values = np.asarray(differences, dtype=np.float64)
    measure = resample(statistic, values, unit=unit)
    if measure.value is None:
        return measure
    rng, as_far = np.random.default_rng(0), 0
    for batch in np.array_split(np.arange(RESAMPLES), 1 + RESAMPLES * len(values) // _BATCH):
        signs = 2 * rng.integers(2, size=(len(batch), len(values)), dtype=np.int8) - 1
        as_far += int((np.abs(statistic(signs * values, axis=-1)) >= abs(measure.value) * (1 - 1e-12)).sum())
    wilcoxon = float(stats.wilcoxon(values).pvalue) if values.any() and len(values) > 1 else 1.0
    return measure.model_copy(update={"p_wilcoxon": wilcoxon, "p_signflip": (1 + as_far) / (1 + RESAMPLES)})


def ratio_of_sums(numerators: Floats, denominators: Floats, axis: int) -> Any:
    """Σ numerators ÷ Σ denominators."""
    return numerators.sum(axis) / denominators.sum(axis)
