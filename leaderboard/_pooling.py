"""Pooling results that are known only by their values, intervals and counts."""

from collections.abc import Mapping

import numpy as np

from vlm_conflict_bench.leaderboard._tables import capitalised
from vlm_conflict_bench.remarks import Remark, kind_of
from vlm_conflict_bench.results import Measure

_POOLED = Remark(
    "derived",
    "Pooled here, with each part weighted by its n. The interval holds however the parts are correlated, so it is "
    "on the wide side.",
)


_POSSIBLE = {"%": (0, 100), "points": (-100, 100)}


def pooled(parts: Mapping[str, Measure], unit: str = "") -> Measure:
    """The mean over all the cases of several means, which are given by their names.

    A weighted sum's standard error is at most the weighted sum of its terms' errors. So the ends of the interval are
    pooled like the values, which needs no independence: the parts may share their entities. A part that
    is too small for an interval counts with the whole range that its `unit` allows.
    """
    known = {name: part for name, part in parts.items() if part.value is not None}
    if len(known) < 2:
        return next(iter((known or parts).values()))
    if unit in _POSSIBLE and any(part.low is not None for part in known.values()):
        widest = dict(zip(("low", "high"), _POSSIBLE[unit], strict=True))
        known |= {name: part.model_copy(update=widest) for name, part in known.items() if part.low is None}
    counts = [part.n for part in known.values()]
    ends = {end: [getattr(part, end) for part in known.values()] for end in ("value", "low", "high")}
    means = {end: np.average(own, weights=counts) for end, own in ends.items() if None not in own}
    warnings = (
        text
        if all(text in other.warnings for other in known.values())
        else Remark(kind_of(text), f"{capitalised(name)}: {text}")
        for name, part in known.items()
        for text in part.warnings
        if kind_of(text) != "derived" or all(text in other.warnings for other in known.values())
    )
    reason = next((part.reason for part in known.values() if part.low is None), None)
    return Measure(**means, n=sum(counts), reason=reason).warn(*dict.fromkeys([*warnings, _POOLED]))
