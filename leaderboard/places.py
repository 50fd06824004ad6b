"""Which places the models' intervals leave them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import combinations
from statistics import fmean

import numpy as np
import pandas as pd
from scipy import stats

from vlm_conflict_bench.metrics.bootstrap import FEW
from vlm_conflict_bench.remarks import RemarkKind
from vlm_conflict_bench.results import Measure

Place = tuple[int, int] | None
"""The first and the last place that a model may have, or None if it has none."""

PLACES = (
    "Higher is not better. Places count from the most positive, among runs on the same data, and go by a quantity "
    "that depends neither on a model's tokenizer nor on which entities it knows. One model is placed before another "
    "only if the 95% intervals tell them apart, so a place may be a range."
)
_DOUBTFUL_INTERVAL: set[RemarkKind] = {"few_cases", "no_variation"}


def places(measures: Sequence[Measure]) -> list[Place]:
    """One model is ahead of another if their intervals do not overlap. None for all if no two are told apart."""
    usable = {n: m for n, m in enumerate(measures) if placeable(m)}
    ahead = [
        (a, b)
        for a, one in usable.items()
        for b, other in usable.items()
        if (one.low or 0) > (other.high or 0)
    ]
    return _ranges(len(measures), usable, ahead)


def placeable(measure: Measure) -> bool:
    """Whether an interval can be trusted to tell a model from another. The metrics warn of those that cannot."""
    doubted = _DOUBTFUL_INTERVAL.intersection(measure.warning_kinds)
    return measure.low != measure.high and measure.n >= FEW and not doubted


def places_on_shared_cases(cases: Sequence["pd.Series[float]"]) -> tuple[list[Place], list[Measure]]:
    """Places for models that were asked about different cases: each two are compared on those that they share.

    One is ahead if the 95% t interval of their mean difference excludes zero, with errors clustered by the first
    level of the index. Two that share too few such units are not told apart.

    Returns:
        The places, and each model's lead: its mean difference from the others that it could be compared with.
    """
    table = pd.concat(cases, axis=1) if cases else pd.DataFrame()
    values, units = table.to_numpy(np.float64).T, pd.factorize(table.index.get_level_values(0))[0]
    differences: dict[int, list[float]] = defaultdict(list)
    ahead = []
    for a, b in combinations(range(len(cases)), 2):
        shared = ~np.isnan(gap := values[a] - values[b])
        if (count := len(np.unique(units[shared]))) < FEW:
            continue
        mean = float(gap[shared].mean())
        deviations = np.bincount(units[shared], gap[shared] - mean)
        error = np.sqrt(count / (count - 1) * np.square(deviations).sum()) / shared.sum()
        differences[a].append(mean)
        differences[b].append(-mean)
        if abs(mean) > stats.t.ppf(0.975, count - 1) * error:
            ahead.append((a, b) if mean > 0 else (b, a))
    leads = [
        Measure(value=fmean(own), n=len(own)) if (own := differences.get(n)) else Measure()
        for n in range(len(cases))
    ]
    return _ranges(len(cases), differences, ahead), leads


def _ranges(count: int, placed: Collection[int], ahead: Sequence[tuple[int, int]]) -> list[Place]:
    """`ahead` has (a, b) for each model a that is clearly ahead of b."""
    beats, beaten = (Counter(pair[side] for pair in ahead) for side in (0, 1))
    return [(1 + beaten[n], len(placed) - beats[n]) if ahead and n in placed else None for n in range(count)]
