"""The papers' figures as the board shows them, and which names mean the same model."""

from collections.abc import Iterable, Iterator

from vlm_conflict_bench.api import BenchmarkSpec, spec_for
from vlm_conflict_bench.api.answer_key import listing_of
from vlm_conflict_bench.display import EstimateLookup
from vlm_conflict_bench.leaderboard._pooling import pooled
from vlm_conflict_bench.metrics.bootstrap import FEW
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import Estimate, Measure


def published_on(task: str) -> Iterator[EstimateLookup]:
    """Each model's figures, with those that follow from them, and with the warnings that a run's would have."""
    spec, listing = spec_for(task), listing_of(task)
    for figures in spec.published_on(task):
        own = list(listing.paper.derive(figures) if listing.paper else figures.estimates)
        wholes = _wholes(spec, own, listing.split_by) if listing.split_by and listing.rate else ()
        yield EstimateLookup(figures.model, map(_with_doubts, [*wholes, *own]))


def identities(specs: Iterable[BenchmarkSpec], names: Iterable[str]) -> dict[str, str]:
    """Each name's model. Letter case makes no other model, as on the Hub, and a paper's short name means the Hub's."""
    known = {
        name.casefold(): on_hub
        for spec in specs
        if spec.leaderboard and spec.leaderboard.paper
        for in_paper, on_hub in spec.leaderboard.paper.hub_names.items()
        for name in (in_paper, on_hub)
    }
    return {name: known.setdefault(name.casefold(), name) for name in sorted(names)}


def _wholes(spec: BenchmarkSpec, estimates: Iterable[Estimate], key: str) -> Iterator[Estimate]:
    """The figures of a whole task, from those of its parts."""
    parts: dict[tuple[str, str, tuple[tuple[str, str | float], ...]], dict[str, Measure]] = {}
    for each in (each for each in estimates if key in each.slice and each.n):
        rest = tuple((name, value) for name, value in each.slice.items() if name != key)
        parts.setdefault((each.task, each.metric, rest), {})[spec.glossary.phrase(key, each.slice[key])] = (
            each
        )
    for (task, metric, rest), own in parts.items():
        yield Estimate(**dict(pooled(own)) | {"task": task, "metric": metric, "slice": dict(rest)})


def _with_doubts(figure: Estimate) -> Estimate:
    if figure.low is None:
        return figure
    if 0 < figure.n < FEW:
        figure = figure.warn(Remark("few_cases", f"Only {figure.n} cases: the interval is too narrow."))
    if figure.low == figure.high:
        return figure.warn(
            Remark(
                "no_variation",
                "The cases hardly vary, so the interval has no width and understates the doubt.",
            )
        )
    return figure
