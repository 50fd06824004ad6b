"""The curves of the three context-memory probes."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

import pandas as pd

from vlm_conflict_bench.api import Named
from vlm_conflict_bench.attribution import FactLabel
from vlm_conflict_bench.benchmarks.context_memory.labels import rules_label
from vlm_conflict_bench.benchmarks.context_memory.measures import margin
from vlm_conflict_bench.metrics.context_memory import MODALITIES
from vlm_conflict_bench.probes.means import PERCENT, mean
from vlm_conflict_bench.records import Record

_PAIR, _CLEAN = ["entity", "pair_id"], ("clean", -1)
_UNIT = "entities"


def measures(records: Sequence[Record]) -> Iterator[Named]:
    """Each curve over all relations and for each, on the pairs that have both modalities.

    A reply without a complete answer counts as `neither`: an intervention that breaks the model must show.
    """
    trials = pd.DataFrame(
        {
            "entity": str(r.item_id),
            "layer": _CLEAN[1],
            **r.condition,
            "margin": margin(r),
            "label": None if r.response is None else rules_label(r) or "neither",
        }
        for r in records
    )
    if trials.empty:
        return
    trials = trials[trials.groupby(_PAIR)["modality"].transform("nunique") == len(MODALITIES)]
    generated = trials["label"].notna().groupby([trials[name] for name in _PAIR]).transform("all")
    trials = trials.assign(label=trials["label"].where(generated))
    for relation in (None, *sorted(set(trials["relation"]))):
        own = trials[trials["relation"] == relation] if relation else trials
        for modality, part in own.groupby("modality"):
            where = ({"relation": relation} if relation else {}) | {"modality": str(modality)}
            yield from ((metric, where | dict(point), measure) for metric, point, measure in _curves(part))


def _curves(trials: pd.DataFrame) -> Iterator[Named]:
    margins, labels = (
        trials.pivot(index=_PAIR, columns=["variant", "layer"], values=name) for name in ("margin", "label")
    )
    labels = labels.dropna()
    columns: list[Any] = list(margins.columns)
    for column in sorted(columns, key=lambda each: (each != _CLEAN, each)):
        variant, layer = column
        point = {"variant": variant} | ({} if column == _CLEAN else {"layer": int(layer)})
        yield "parametric_margin", point, mean(margins[column], _UNIT)
        if column != _CLEAN:
            yield "margin_change", point, mean(margins[column] - margins[_CLEAN], _UNIT)
        if variant == "restored":
            yield (
                "mediated_margin",
                {"layer": int(layer)},
                mean(margins["masked", layer] - margins[column], _UNIT),
            )
        if labels.empty:
            continue
        for name in get_args(FactLabel):
            yield f"{name}_rate", point, mean(100.0 * (labels[column] == name), _UNIT, PERCENT)
        if column != _CLEAN:
            change = 100.0 * (labels[column] == "parametric") - 100.0 * (labels[_CLEAN] == "parametric")
            yield "parametric_rate_change", point, mean(change, _UNIT)
        answered = margins[column].reindex(labels.index).where(labels[column] != "neither")
        yield "margin_without_neither", point, mean(answered, _UNIT)
