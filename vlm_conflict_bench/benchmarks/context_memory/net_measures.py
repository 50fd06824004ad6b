"""The measures that decide whether a gap is more than hedging and lost replies."""

from __future__ import annotations

from collections.abc import Iterator

from vlm_conflict_bench._lazy import pd
from vlm_conflict_bench.api import Named
from vlm_conflict_bench.benchmarks.context_memory.pairs import by_pair
from vlm_conflict_bench.metrics._net_gap import NetGap, net_gap


def _net_gap(trials: pd.DataFrame, variant: str = "main") -> NetGap:
    """The gap, or its change under a variant, against hedges and lost replies. `trials` is a `conflict_table`."""
    gap = by_pair(trials, variant)["gap"]
    if variant != "main":
        gap = gap - by_pair(trials, "main")["gap"].reindex(gap.index)
    fair = trials[~trials["given_away"].astype(bool)].assign(label=trials["own_label"])
    own, main = (fair[fair["variant"] == each] for each in (variant, "main"))
    return net_gap(own, -1 if gap.mean() < 0 else 1, None if variant == "main" else main)


def net_measures(trials: pd.DataFrame, variant: str) -> Iterator[Named]:
    """What decides the finding on the gap, or on its change under a variant."""
    found, where = _net_gap(trials, variant), {} if variant == "main" else {"variant": variant}
    yield "net_gap" if variant == "main" else "net_gap_change", where, found.net
    yield "gap_among_answers" if variant == "main" else "gap_change_among_answers", where, found.among_answers
    for evasion, measure in found.excess.items():
        yield "evasion_excess", {**where, "evasion": evasion}, measure
