"""A page's sections and downloads, and the default plots and tables for a benchmark that defines none."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from vlm_conflict_bench.api import BenchmarkSpec, KeyEstimate
from vlm_conflict_bench.display import DotPanel, EstimateLookup, Glossary, Plot, Table, TableRow, dot_figure
from vlm_conflict_bench.display.formatting import about_text
from vlm_conflict_bench.display.plots import CARD_WIDTH, OURS, THEIRS, draw_dots
from vlm_conflict_bench.display.tables import CI, estimate_cells, listing
from vlm_conflict_bench.util.processes import side_by_side

_NAME_LETTERS = 16
_PIXELS_AN_INCH = 122


def summary_plot(spec: BenchmarkSpec, ours: EstimateLookup) -> Plot | None:
    """Plot one run's headline estimates, with a panel for each unit. Return None if it has no values."""
    from matplotlib.figure import Figure

    by_unit: dict[str, list[KeyEstimate]] = defaultdict(list)
    for key in _headlines(spec):
        if ours.has(key.metric, **key.where):
            by_unit[spec.glossary.unit(key.metric, key.where)].append(key)
    if not (rows := [len(keys) for keys in by_unit.values()]):
        return None
    figure = Figure(figsize=(CARD_WIDTH, 0.55 * len(rows) + 0.48 * sum(rows)), layout="constrained")
    panels = figure.subplots(len(rows), squeeze=False, height_ratios=rows)[:, 0]
    for axes, (unit, keys) in zip(panels, by_unit.items(), strict=True):
        draw_dots(axes, [ours(key.metric, **key.where) for key in keys], 0, OURS, ours=True)
        names = [
            f"{textwrap.fill(spec.glossary.title(key.metric, key.where), _NAME_LETTERS)}\n"
            f"n = {ours(key.metric, **key.where).n:,}"
            for key in keys
        ]
        axes.set_yticks(range(len(keys)), names)
        axes.set(xlabel=f"{unit or 'value'}, with 95% interval", ylim=(len(keys) - 0.5, -0.5))
        axes.axvline(0, color=THEIRS, linewidth=0.8)
    return Plot("summary", "The headlines, with 95% intervals.", figure)


def study_plots(
    spec: BenchmarkSpec, runs: Sequence[EstimateLookup], published: Sequence[EstimateLookup]
) -> Iterator[Plot]:
    """Yield a plot of all the models, with a panel for each headline estimate."""
    panels = [DotPanel.of(spec.glossary, key.metric, key.where) for key in _headlines(spec)]
    if figure := dot_figure(panels, runs, published):
        yield Plot("headlines", "The headlines by model, with 95% intervals.", figure, bool(published))


def study_tables(
    spec: BenchmarkSpec, runs: Sequence[EstimateLookup], published: Sequence[EstimateLookup]
) -> Iterator[Table]:
    """Yield a table of all the models for each headline estimate, and for each key estimate that is published."""
    for key in spec.key_estimates:
        if not (key.headline or any(each.has(key.metric, **key.where) for each in published)):
            continue
        title = spec.glossary.title(key.metric, key.where)
        quantity = spec.glossary.quantity(key.metric, key.where)
        caption = f"By model: {quantity}. {spec.glossary.meaning(key.metric, key.where)}"
        table = Table(title, caption.strip(), ["Model", "Value", CI, "n"])
        for model in (*runs, *(each for each in published if each.has(key.metric, **key.where))):
            measure = model(key.metric, **key.where)
            cells = [model.model, *estimate_cells(measure, spec.glossary.term(key.metric).decimals)]
            table.rows.append(TableRow.of(cells, measure, published=model in published))
        yield table


def run_tables(
    spec: BenchmarkSpec, ours: EstimateLookup, published: Sequence[EstimateLookup]
) -> Iterator[Table]:
    """Yield one run's values beside any published figures, and then all its estimates."""
    beside = study_tables(spec, [ours], published)
    yield from (table for table in beside if any(row.published for row in table.rows))
    yield listing(spec.glossary, "estimates", "Every estimate.", ours.estimates)


def _headlines(spec: BenchmarkSpec) -> list[KeyEstimate]:
    return [key for key in spec.key_estimates if key.headline]


@dataclass
class Files:
    """The files that a page offers for download, by name. `--export` writes the same files.

    Attributes:
        undrawn: The plots that wait for `drawing_plots`, each with its section.
    """

    contents: dict[str, bytes] = field(default_factory=dict)
    undrawn: list[tuple["Section", Plot]] = field(default_factory=list)

    @contextmanager
    def drawing_plots(self) -> Iterator[None]:
        """Render the waiting plots while the block runs, and give each to its section. It needs `plots.style()`."""
        waiting, self.undrawn = self.undrawn, []
        with side_by_side([partial(section.drawn, plot) for section, plot in waiting]) as results:
            yield
            for (section, _), (drawn, pdfs) in zip(waiting, results, strict=True):
                section.plots.append(drawn)
                self.contents |= pdfs

    def add_csv(self, table: Table) -> None:
        """Add a table's CSV file, if it has rows. Without the byte-order mark, Excel misreads α and ℓ."""
        if table.rows:
            self.contents[f"{table.name}.csv"] = table.csv().encode("utf-8-sig")


class Drawn(NamedTuple):
    """A plot as SVG, with its width in pixels, all the text in it, and any separate SVG for narrow screens."""

    name: str
    caption: str
    words: str
    svg: bytes
    width: int
    narrow_svg: bytes | None


@dataclass
class Section:
    """A part of a page, with its plots and tables.

    Attributes:
        name: The source of the section's anchor, which is also the prefix of its files' names.
        about: Facts that each exported file states, such as the model and the task.
        warnings: Warnings that each exported file gives. The page shows them elsewhere.
        source: The credit for any published figures.
    """

    files: Files
    title: str
    name: str
    glossary: Glossary = field(default_factory=Glossary)
    about: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    source: str = ""
    plots: list[Drawn] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    _explained: set[str] = field(default_factory=set)

    @property
    def anchor(self) -> str:
        """The section's id on the page."""
        return anchor_of(self.name)

    def add_plots(self, plots: Iterable[Plot]) -> None:
        """Add plots. They are in `plots` once `Files.drawing_plots` has rendered them."""
        self.files.undrawn += [(self, plot) for plot in plots]

    def drawn(self, plot: Plot) -> tuple[Drawn, dict[str, bytes]]:
        """Return one of the section's plots as SVG, and its PDFs for two columns and for one, by name."""
        name, svg = anchor_of(f"{self.name}-{plot.name}"), plot.svg()
        credit = [self.source] if plot.published else []
        footnotes = [f"{plot.caption} {about_text(self.about)}", *self.warnings, *credit]
        pdfs = {f"{name}.pdf": plot.pdf(footnotes)}
        width = round(plot.figure.get_size_inches()[0] * _PIXELS_AN_INCH)
        drawn = Drawn(name, plot.caption, plot.words, svg, width, plot.narrow_svg())
        if drawn.narrow_svg:
            pdfs[f"{name}-one-column.pdf"] = plot.pdf(footnotes)
        return drawn, pdfs

    def add_tables(self, tables: Iterable[Table]) -> None:
        """Add the tables that have rows, with their CSV and LaTeX files."""
        for table in (table for table in tables if table.rows):
            table.name, table.source = anchor_of(f"{self.name}-{table.name}"), self.source
            table.about, table.warnings = self.about, self.warnings
            self.files.add_csv(table)
            self.files.contents[f"{table.name}.tex"] = table.latex().encode()
            self.tables.append(table)

    def key(self, *texts: str, terms: Mapping[str, str] | None = None) -> dict[str, str]:
        """Return the meanings of `terms` and of the technical words in these texts, except any already returned."""
        found = {**self.glossary.explained(*texts), **(terms or {})}
        new = {word: meaning for word, meaning in found.items() if word not in self._explained}
        self._explained |= new.keys()
        return new


def anchor_of(name: str) -> str:
    """Return a name in a form that can be an HTML id or a file's stem."""
    return re.sub(r"\W+", "-", name)
