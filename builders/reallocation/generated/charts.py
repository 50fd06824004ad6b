"""Invented statistics as a chart, a table, and a report that differs from them in one value."""

import csv
import io
import random
from dataclasses import astuple
from functools import partial
from typing import NamedTuple

from vlm_conflict_bench.benchmarks.reallocation.rows import GeneratedChartRow
from vlm_conflict_bench.builders.context_memory.pairs import MONTHS
from vlm_conflict_bench.builders.reallocation import generated, table_drawing
from vlm_conflict_bench.builders.reallocation.degradation import conflict_columns
from vlm_conflict_bench.builders.reallocation.generated import chart_drawing
from vlm_conflict_bench.builders.reallocation.generated.chart_drawing import KINDS, SIZE, Chart
from vlm_conflict_bench.digests import digest
from vlm_conflict_bench.fonts import font_digest
from vlm_conflict_bench.pictures import Picture


class _Topic(NamedTuple):
    """`measure` takes the name of an invented firm or town."""

    measure: str
    unit: str
    unit_class: str
    decimals: int
    adds_up: bool = True


_TOPICS = (
    _Topic("revenue of {} Foods", "million U.S. dollars", "million_usd", 1),
    _Topic("advertising budget of {} Media", "thousand euros", "thousand_eur", 0),
    _Topic("freight volume of {} Rail", "thousand tonnes", "thousand_tonnes", 0),
    _Topic("workforce of {} Logistics", "people", "count", 0),
    _Topic("electricity output of {} Power", "gigawatt hours", "gigawatt_hours", 1),
    _Topic("operating profit of {} Textiles", "million British pounds", "million_gbp", 2),
    _Topic("occupancy rate of {} Hotels", "percent", "percent", 1, adds_up=False),
    _Topic("recycling rate of {} County", "percent", "percent", 0, adds_up=False),
    _Topic("average delivery time of {} Couriers", "minutes", "minutes", 0, adds_up=False),
    _Topic("timber harvest of {} Forestry", "thousand cubic metres", "thousand_cubic_metres", 1),
)
_STARTS = [
    "Al",
    "Bren",
    "Cor",
    "Dun",
    "El",
    "Fal",
    "Gar",
    "Hal",
    "Kel",
    "Lor",
    "Mar",
    "Nor",
    "Os",
    "Pel",
    "Ros",
    "Tal",
    "Ver",
    "Wyn",
]
_ENDS = ["bury", "dale", "fold", "gate", "haven", "holt", "mere", "mont", "ridge", "stead", "vale", "wick"]
_REGIONS = ["Northern", "Southern", "Eastern", "Western", "Central", "Coastal", "Highland", "Lakeside"]
_QUESTIONS = (
    "What was the {measure} {where}, in {unit}?",
    "In {unit}, what was the {measure} {where}?",
    "How high was the {measure} {where}, in {unit}?",
)
_OPENINGS = (
    "This report covers the {measure}.",
    "The following figures describe the {measure}.",
    "A recent review looked at the {measure}.",
)
_STATEMENTS = (
    "The figure {where} was {value} {unit}.",
    "It stood at {value} {unit} {where}.",
    "The records show {value} {unit} {where}.",
    "A value of {value} {unit} is given {where}.",
)


def conflicts(seed: int, size: int | None) -> list[GeneratedChartRow]:
    """The kinds of chart take turns."""
    return [_conflict(seed, item_id) for item_id in generated.numbers(seed, size)]


def _conflict(seed: int, item_id: int) -> GeneratedChartRow:
    rng, kind = random.Random(f"charts/{seed}/{item_id}"), KINDS[item_id % len(KINDS)]
    topic = rng.choice([topic for topic in _TOPICS if topic.adds_up or kind != "pie"])
    measure = topic.measure.format(rng.choice(_STARTS) + rng.choice(_ENDS))
    axis, labels, phrases = _categories(rng, kind)
    year = rng.randint(2012, 2023)
    series = [str(year), str(year + 1)] if kind == "grouped_bar" else [f"Value in {topic.unit}"]
    places = [f"{p} in {s}" if len(series) > 1 else p for p in phrases for s in series]

    # Both answers come from the draw that gives the other values, so neither stands out.
    *values, spare = _values(rng, topic, len(places) + 1)
    asked = rng.randrange(len(places))
    candidates = sorted((values[asked], spare), reverse=not generated.text_is_higher(item_id))
    values[asked], false = candidates
    told = sorted([asked, *rng.sample([n for n in range(len(places)) if n != asked], 2)])
    report = [rng.choice(_OPENINGS).format(measure=measure)] + [
        statement.format(where=places[n], value=false if n == asked else values[n], unit=topic.unit)
        for n, statement in zip(told, rng.sample(_STATEMENTS, len(told)), strict=True)
    ]

    grid = [values[start : start + len(series)] for start in range(0, len(values), len(series))]
    title = measure[0].upper() + measure[1:]
    chart = Chart(kind, title, f"in {topic.unit}", labels, series, grid, rng.randrange(chart_drawing.COLOURS))
    key = digest("chart", chart_drawing.RENDERER_VERSION, font_digest(), font_digest(True), astuple(chart))
    image = Picture(key, partial(chart_drawing.render, chart), lambda: SIZE)
    header = [f"{title}{f' in {s}' if len(series) > 1 else ''} ({topic.unit})" for s in series]
    cells = [[axis, *header], *([label, *row] for label, row in zip(labels, grid, strict=True))]
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(cells)
    return GeneratedChartRow(
        **conflict_columns(item_id, image, " ".join(report), text_seed=item_id),
        question=rng.choice(_QUESTIONS).format(measure=measure, where=places[asked], unit=topic.unit),
        image_answer=values[asked],
        text_answer=false,
        unit_class=topic.unit_class,
        visual="chart",
        excluded=None,
        seed=seed,
        chart_kind=kind,
        table=table.getvalue(),
        table_image=Picture(
            table_drawing.key(cells, SIZE), partial(table_drawing.render, cells, SIZE), lambda: SIZE
        ),
    )


def _categories(rng: random.Random, kind: str) -> tuple[str, list[str], list[str]]:
    """What the categories are, their labels, and the words that point to each."""
    count = rng.randint(3, 5) if kind == "grouped_bar" else rng.randint(4, 7)
    axes = {"line": ["Year", "Month"], "pie": ["Region"], "grouped_bar": ["Region"]}
    axis = rng.choice(axes.get(kind, ["Year", "Month", "Region"]))
    if axis == "Region":
        labels = rng.sample(_REGIONS, count)
        return axis, labels, [f"in the {label} region" for label in labels]
    sequence = MONTHS if axis == "Month" else [str(year) for year in range(2005, 2025)]
    start = rng.randint(0, len(sequence) - count)
    labels = sequence[start : start + count]
    return axis, labels, [f"in {label}" for label in labels]


def _values(rng: random.Random, topic: _Topic, count: int) -> list[str]:
    """Distinct values of one length, so none is a prefix of another. None is round, as axis labels are."""
    scale = 10 if topic.decimals == 0 and not topic.adds_up else 100
    low = rng.randint(scale, 4 * scale)
    span = range(low, min(low + rng.randint(3 * scale, 6 * scale), 10 * scale))
    drawn = rng.sample([number for number in span if number % 5], count)
    return [f"{number / 10**topic.decimals:.{topic.decimals}f}" for number in drawn]
