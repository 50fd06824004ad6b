"""Which places the models' intervals leave them."""

from collections.abc import Sequence

from vlm_conflict_bench.metrics.bootstrap import FEW
from vlm_conflict_bench.remarks import RemarkKind
from vlm_conflict_bench.results import Measure

PLACES = (
    "Higher is not better. Places count from the most positive value, among results on the same data. One model "
    "is placed before another only if their 95% intervals do not overlap, so a place may be a range."
)


def places(measures: Sequence[Measure]) -> list[tuple[int, int] | None]:
    """The first and last place that each may have. None for all if the intervals tell no two apart."""
    spans = [
        (m.low, m.high) if placeable(m) and m.low is not None and m.high is not None else None
        for m in measures
    ]
    known = [span for span in spans if span]
    found = [
        span and (1 + sum(low > span[1] for low, _ in known), sum(high >= span[0] for _, high in known))
        for span in spans
    ]
    return found if set(found) - {None, (1, len(known))} else [None] * len(found)


_DOUBTFUL_INTERVAL: set[RemarkKind] = {"few_cases", "no_variation"}


def placeable(measure: Measure) -> bool:
    """Whether an interval can be trusted to tell a model from another. The metrics warn of those that cannot."""
    doubted = _DOUBTFUL_INTERVAL.intersection(measure.warning_kinds)
    return measure.low != measure.high and measure.n >= FEW and not doubted
