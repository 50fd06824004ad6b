"""The plots and tables of a benchmark whose spec has none of its own: they show its headlines."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from vlm_conflict_bench.api import BenchmarkSpec, KeyEstimate
from vlm_conflict_bench.display import (
    DotPanel,
    EstimateLookup,
    Plot,
    Table,
    TableRow,
    dot_figure,
    estimate_cells,
)
from vlm_conflict_bench.display.plots import CARD_WIDTH, OURS, THEIRS, draw_dots
from vlm_conflict_bench.display.tables import CI

_NAME_LETTERS = 16


def summary_plot(spec: BenchmarkSpec, ours: EstimateLookup) -> Plot | None:
    """A panel for each unit, with a row for each headline."""
    from matplotlib.figure import Figure

    by_unit: dict[str, list[KeyEstimate]] = defaultdict(list)
    for key in _headlines(spec):
        if ours.has(key.metric, **key.where):
            by_unit[spec.glossary.unit(key.metric, key.where)].append(key)
    if not (rows := [len(keys) for keys in by_unit.values()]):
        return None
    figure = Figure(figsize=(CARD_WIDTH, 0.6 * len(rows) + 0.5 * sum(rows)), layout="constrained")
    panels = figure.subplots(len(rows), squeeze=False, height_ratios=rows)[:, 0]
    for axes, (unit, keys) in zip(panels, by_unit.items(), strict=True):
        draw_dots(axes, [ours(key.metric, **key.where) for key in keys], 0, OURS, ours=True)
        names = [textwrap.fill(spec.glossary.title(key.metric, key.where), _NAME_LETTERS) for key in keys]
        axes.set_yticks(range(len(keys)), names)
        axes.set(xlabel=unit, ylim=(len(keys) - 0.5, -0.5))
        axes.axvline(0, color=THEIRS, linewidth=0.8)
    return Plot("summary", "The headlines, with 95% intervals.", figure)


def study_plots(
    spec: BenchmarkSpec, runs: Sequence[EstimateLookup], published: Sequence[EstimateLookup]
) -> Iterator[Plot]:
    """A panel for each headline."""
    panels = [DotPanel.of(spec.glossary, key.metric, key.where) for key in _headlines(spec)]
    if figure := dot_figure(panels, runs, published):
        yield Plot("headlines", "The headlines by model, with 95% intervals.", figure, bool(published))


def study_tables(
    spec: BenchmarkSpec, runs: Sequence[EstimateLookup], published: Sequence[EstimateLookup]
) -> Iterator[Table]:
    """A table for each headline."""
    for key in _headlines(spec):
        title, quantity = (
            spec.glossary.title(key.metric, key.where),
            spec.glossary.quantity(key.metric, key.where),
        )
        caption = f"By model: {quantity}. {spec.glossary.meaning(key.metric, key.where)}"
        table = Table(title, caption.strip(), ["Model", "Value", CI, "n"])
        for model in (*runs, *(each for each in published if each.has(key.metric, **key.where))):
            measure = model(key.metric, **key.where)
            cells = [model.model, *estimate_cells(measure, spec.glossary.term(key.metric).decimals)]
            table.rows.append(TableRow.of(cells, measure, published=model in published))
        yield table


def _headlines(spec: BenchmarkSpec) -> list[KeyEstimate]:
    return [key for key in spec.key_estimates if key.headline]
