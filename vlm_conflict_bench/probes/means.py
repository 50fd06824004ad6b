"""Means with standard errors. A sweep has thousands, so their intervals come from Student's t, not a bootstrap."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

from vlm_conflict_bench.metrics.bootstrap import FEW
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import Measure

PERCENT = (0.0, 100.0)


def mean(values: "pd.Series[float]", unit: str, bounds: tuple[float, float] = (-np.inf, np.inf)) -> Measure:
    """The mean of the known values, with a standard error over the first level of their index: the `unit`s."""
    known = values.dropna()
    if known.empty:
        return Measure(reason=Remark("no_cases", "no reply counts towards it"))
    centre, units = float(known.mean()), pd.factorize(known.index.get_level_values(0))[0]
    deviations = np.bincount(units, known.to_numpy() - centre)
    if (count := len(deviations)) == 1:
        return Measure(
            value=centre,
            n=len(known),
            reason=Remark("few_cases", f"a standard error needs two or more {unit}, and this rests on one"),
        )
    error = float(np.sqrt(count / (count - 1) * np.square(deviations).sum()) / len(known))
    measure = with_interval(centre, error, count - 1, len(known), bounds)
    if count < FEW:
        return measure.warn(Remark("few_cases", f"Only {count} {unit}: the standard errors are rough."))
    return (
        measure
        if error
        else measure.warn(
            Remark("no_variation", f"The {unit} do not vary here, so the interval understates the doubt.")
        )
    )


def with_interval(
    value: float, error: float, freedom: int, n: int, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> Measure:
    """A value with its standard error and 95% interval."""
    reach = _critical(freedom) * error
    low, high = max(value - reach, bounds[0]), min(value + reach, bounds[1])
    return Measure(value=value, low=low, high=high, n=n, standard_error=error)


@cache
def _critical(freedom: int) -> float:
    return float(stats.t.ppf(0.975, freedom))
