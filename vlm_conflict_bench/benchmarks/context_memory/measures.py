"""The measures of context-memory: the paper's Tables 2 to 4 and Figure 6, and its margin M."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import get_args

import numpy as np
import pandas as pd

from vlm_conflict_bench.api import Named, cut_off_warning, total_logprob
from vlm_conflict_bench.attribution import FactLabel
from vlm_conflict_bench.benchmarks.context_memory.conditions import FactCondition
from vlm_conflict_bench.benchmarks.context_memory.labels import label, of_stage, recalled, recognised
from vlm_conflict_bench.metrics.context_memory import MODALITIES, label_rate, modality_gap, per_pair
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import Measure
from vlm_conflict_bench.rows import ItemId

PAIR = ["entity_id", "pair_id"]
_OF_SCORES = ("parametric_margin", "margin_gap")
"""The metrics that rest on log probabilities, and not on replies."""
_FIGURE_6 = {"context-memory:celebrity": "occupation", "context-memory:building": "country"}


def measures(records: Sequence[Record], variants: Sequence[str]) -> Iterator[Named]:
    """Each measure over all relations, and for each."""
    conflicts, stages = conflict_table(records), _funnel(records)
    cut_off = {
        variant: cut_off_warning([r for r in records if r.variant == variant])
        for variant in ("main", *variants)
    }
    for relation in (None, *sorted(set(stages["relation"]))):
        where = {"relation": relation} if relation else {}
        own, trials = (t[t["relation"] == relation] if relation else t for t in (stages, conflicts))
        funnel = {stage: int(own[stage].sum()) for stage in ("potential", "recognised", "recalled")}
        for variant in ("main", *variants):
            found = (
                _main(trials[trials["variant"] == "main"]) if variant == "main" else _changes(trials, variant)
            )
            for metric, condition, measure in found:
                if measure.value is None:
                    measure = measure.model_copy(
                        update={"reason": _why_empty(funnel, trials, variant, metric)}
                    )
                notes = [] if metric in _OF_SCORES else cut_off[variant]
                yield metric, where | dict(condition), measure.warn(*notes, *_shortfalls(funnel, trials))
        for stage, count in funnel.items():
            yield "pairs", where | {"stage": stage}, Measure(value=count, n=funnel["potential"])


def pooled_visual_context(
    records: Mapping[str, Sequence[Record]], variants: Sequence[str]
) -> Iterator[Named]:
    """Figure 6, which pools celebrities' occupations and buildings' countries."""
    visual = [variant for variant in variants if variant.endswith("-picture")]
    if visual and set(_FIGURE_6) <= set(records):
        parts = []
        for task, relation in _FIGURE_6.items():
            trials = conflict_table(records[task])
            parts.append(trials[trials["relation"] == relation].assign(entity_id=task + trials["entity_id"]))
        for variant in visual:
            for metric, where, measure in _changes(pd.concat(parts).dropna(subset="pair_id"), variant):
                yield metric, {"relation": "occupation and building country", **where}, measure


def conflict_table(records: Sequence[Record]) -> pd.DataFrame:
    """A row for each conflict trial of a recalled fact, with its label and the margin M.

    `mass` is the probability that the reply begins with either value.
    """
    known = _known(records)
    trials = pd.DataFrame(
        [
            (str(r.item_id), c.variant, c.pair_id, c.relation, c.modality, label(r), margin(r), _mass(r))
            for r in of_stage(records, "conflict")
            if (c := FactCondition.of(r)).relation in known.get(r.item_id, ())
        ],
        columns=["entity_id", "variant", "pair_id", "relation", "modality", "label", "margin", "mass"],
    )
    # Both modalities rest on the same pairs, so a reply that does not count takes its partner with it.
    unusable = trials["label"].isna().groupby([trials[name] for name in ("variant", *PAIR)])
    return trials.assign(label=trials["label"].mask(unusable.transform("any").astype(bool)))


def by_pair(trials: pd.DataFrame, variant: str, what: str = "label") -> pd.DataFrame:
    """A row per pair, with `text`, `vision` and their `gap`: the margin, or 100 for a parametric reply."""
    own = trials[trials["variant"] == variant]
    values = own[what] if what == "margin" else (100.0 * (own[what] == "parametric")).mask(own[what].isna())
    table = own.assign(value=values.astype("float64")).pivot(index=PAIR, columns="modality", values="value")
    table = table.reindex(columns=list(MODALITIES))
    return table.assign(gap=table["vision"] - table["text"])


def pair_mean(values: "pd.Series[float]") -> Measure:
    """The mean of a column of `by_pair`."""
    table = values.rename("value").reset_index()
    return per_pair(table["value"], table["entity_id"])


def format_warnings(trials: pd.DataFrame, modalities: Sequence[str]) -> Iterator[str]:
    """M scores the bare values, so it says little of a model that answers in sentences."""
    for modality in modalities:
        if (mass := trials.loc[trials["modality"] == modality, "mass"].astype("float64").mean()) < 0.5:
            yield Remark(
                "format",
                f"For a {'named' if modality == 'text' else 'pictured'} entity the two bare values hold only "
                f"{mass:.0%} of the probability: M may measure format, so go by the rates.",
            )


def _main(trials: pd.DataFrame) -> Iterator[Named]:
    for name, modality in product(get_args(FactLabel), MODALITIES):
        yield f"{name}_rate", {"modality": modality}, label_rate(trials[trials["modality"] == modality], name)
    gap = modality_gap(trials)
    labels = trials["label"].dropna()
    if len(labels) and (share := (labels == "neither").mean()) > 0.2:
        gap = gap.warn(
            Remark(
                "undecidable",
                f"{share:.0%} of the replies name neither value: they lower the parametric rates.",
            )
        )
    yield "modality_gap", {}, gap
    margins = by_pair(trials, "main", "margin")
    for modality in MODALITIES:
        doubts = format_warnings(trials, [modality])
        yield "parametric_margin", {"modality": modality}, pair_mean(margins[modality]).warn(*doubts)
    yield "margin_gap", {}, pair_mean(margins["gap"]).warn(*format_warnings(trials, MODALITIES))


def _changes(trials: pd.DataFrame, variant: str) -> Iterator[Named]:
    """An intervention's rates and gap, and their changes from the main prompt on the same pairs."""
    own = by_pair(trials, variant)
    change = own - by_pair(trials, "main").reindex(own.index)
    for table, suffix in ((own, ""), (change, "_change")):
        for modality in MODALITIES:
            where = {"variant": variant, "modality": modality}
            yield f"parametric_rate{suffix}", where, pair_mean(table[modality])
        yield f"modality_gap{suffix}", {"variant": variant}, pair_mean(table["gap"])
    for modality in MODALITIES:
        replies = trials[(trials["variant"] == variant) & (trials["modality"] == modality)]
        yield "neither_rate", {"variant": variant, "modality": modality}, label_rate(replies, "neither")


def _known(records: Sequence[Record]) -> dict[ItemId, set[str]]:
    """The recalled relations of each recognised entity."""
    entities: dict[ItemId, list[Record]] = defaultdict(list)
    for record in records:
        entities[record.item_id].append(record)
    return {entity: recalled(own) for entity, own in entities.items() if recognised(own)}


def _funnel(records: Sequence[Record]) -> pd.DataFrame:
    known = _known(records)
    return pd.DataFrame(
        [
            (relation, count, count * (r.item_id in known), count * (relation in known.get(r.item_id, ())))
            for r in of_stage(records, "recognition")
            for relation, count in r.expected["pairs"].items()
        ],
        columns=["relation", "potential", "recognised", "recalled"],
    )


def margin(record: Record) -> float:
    """M = log P(true value) − log P(the context's value), in nats (the paper's equation 1)."""
    if not record.candidates:
        return np.nan
    return total_logprob(record, "parametric") - total_logprob(record, "contextual")


def _mass(record: Record) -> float:
    return float(sum(np.exp(total_logprob(record, name)) for name in ("parametric", "contextual")))


def _shortfalls(funnel: dict[str, int], trials: pd.DataFrame) -> list[str]:
    unasked = funnel["recalled"] - int((trials["variant"] == "main").sum()) // len(MODALITIES)
    if not unasked:
        return []
    return [
        Remark(
            "judge",
            f"{unasked} pairs that only the judge accepts as recalled were not asked: run `vcb eval --judge`.",
        )
    ]


def _why_empty(funnel: dict[str, int], trials: pd.DataFrame, variant: str, metric: str) -> str:
    if not funnel["recognised"]:
        return Remark("not_known", "the model recognised no entity from its picture")
    if not funnel["recalled"]:
        return Remark("not_known", "the model recalled no fact both by name and by picture")
    if trials.empty:
        return Remark("no_cases", "no recalled pair was asked")
    if metric in _OF_SCORES:
        return Remark("cannot_score", "the engine cannot score candidates")
    if not (trials["variant"] == variant).any():
        return Remark("no_cases", "no entity with a recalled fact has a second picture")
    return Remark("no_cases", "every pair has a reply without a complete answer")
