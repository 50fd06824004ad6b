"""The paper's Table 6 from several models' records: is the text arm's slope steeper than the image arm's?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from vlm_conflict_bench import metrics
from vlm_conflict_bench._lazy import pd
from vlm_conflict_bench.api import Named, cut_off_warning
from vlm_conflict_bench.benchmarks.reallocation.trials import ReallocationBenchmark
from vlm_conflict_bench.metrics.bootstrap import FEW
from vlm_conflict_bench.metrics.controls import LEAST_ACCURACY
from vlm_conflict_bench.metrics.reallocation import ARMS
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import Measure

METRIC = "pooled_slope_difference"
FITS = {"items": {}, "winsorised": {"winsorise": True}, "medians": {"medians": True}}
"""The paper's three fits, with their arguments to `pooled_regression`."""

_SOURCE_ALONE = {f"{arm}-only": arm for arm in ARMS}


def pooled_measures(
    benchmark: ReallocationBenchmark,  # type: ignore[type-arg]
    records: Mapping[str, Sequence[Record]],
) -> Iterator[Named]:
    """Each fit, from the records of one task with its controls and scores, by model."""
    table = pd.concat([benchmark.table(own).assign(model=model) for model, own in records.items()])
    alone = table.assign(channel=table["variant"].map(_SOURCE_ALONE)).dropna(subset="channel")
    alone = alone.assign(accuracy=alone["label"] == alone["channel"])
    accuracy = alone.groupby(["model", "channel", "level"], as_index=False)[["accuracy"]].mean()
    weak = set(accuracy.loc[(accuracy["level"] == 0) & (accuracy["accuracy"] < LEAST_ACCURACY), "model"])
    fitted = [model for model in records if model not in weak]
    notes = [
        Remark(
            "unreadable_source",
            f"{model} is left out: it gets under {LEAST_ACCURACY:.0%} right from a clean source alone.",
        )
        for model in sorted(weak)
    ]
    notes += [note for model in fitted for note in _cut_off(model, records[model])]
    flat = _flat_ladders(accuracy[accuracy["model"].isin(fitted)])
    for fit, options in FITS.items():
        measure = metrics.pooled_regression(table[table["variant"] == "main"], accuracy, **options)
        if measure.value is not None and flat:
            text = f"every model is as accurate from the {flat[0]} at L2, L4 and L5, which leaves no slope to fit"
            measure = Measure(n=measure.n, reason=Remark("undefined", text))
        elif measure.value is not None and len(fitted) < FEW:
            measure = measure.warn(Remark("few_cases", f"Only {len(fitted)} models: the interval is rough."))
        yield METRIC, {"fit": fit}, measure.warn(*notes)


def _flat_ladders(accuracy: pd.DataFrame) -> list[str]:
    """The sources whose degraded levels no model's accuracy tells apart."""
    distinct = accuracy[accuracy["level"] > 0].groupby(["channel", "model"])["accuracy"].nunique()
    return [str(channel) for channel, most in distinct.groupby("channel").max().items() if most == 1]


def _cut_off(model: str, records: Sequence[Record]) -> Iterator[Remark]:
    """A reply that is cut off counts as wrong, and so as a loss of accuracy."""
    for variant, source in _SOURCE_ALONE.items():
        for text in cut_off_warning([record for record in records if record.variant == variant]):
            yield Remark("cut_off", f"{model}, from the {source} alone: {text}")
