"""The report's plots, and helpers that benchmarks use to draw their own."""

import io
import math
import re
import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vlm_conflict_bench.display.formatting import cases_text
from vlm_conflict_bench.display.glossary import EstimateLookup, Glossary
from vlm_conflict_bench.display.plot_fonts import add_wide_font, families
from vlm_conflict_bench.metrics.bootstrap import FEW
from vlm_conflict_bench.results import Measure, Slice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a model's name is text
    "text.usetex": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "path",
    "svg.hashsalt": "vcb",
    "figure.constrained_layout.use": False,
    "figure.autolayout": False,
}
TEXT, PICTURE, OURS, THEIRS = "#0072B2", "#D55E00", "#1a1a1a", "#8a8a8a"
COLOURS = {"text": TEXT, "vision": PICTURE, "image": PICTURE}
WIDTH, CARD_WIDTH = 6.75, 3.25
"""Plot widths in inches: across both columns of a paper, and within one. The second also fits a phone."""
_NAME_LENGTH = 30
_WARNING_LABELS = {
    "floor": "at floor",
    "ceiling": "at ceiling",
    "format": "wording only",
    "control_disagrees": "see controls",
}
_FOOTNOTE_LETTERS, _FOOTNOTE_LINE = 18, 0.12  # letters to an inch, and a line's height in inches
_TITLE_LETTERS = 22
_PAGE_HEIGHT = 9  # inches
_DOUBT = "doubt"
"""The id of the text that `mark_doubt` puts beside a dot."""
_ROUNDING = 1e-9
_ROW_LETTERS, _LEGEND_LETTERS = 20, 44
_LEGEND_LINE = 0.17  # inches


class Plot(NamedTuple):
    """A plot of the report. Make and save it within `style()`.

    Attributes:
        name: The stem of its file.
        published: Whether it shows a paper's figures, so that its PDF must credit them.
    """

    name: str
    caption: str
    figure: "Figure"
    published: bool = False

    @property
    def words(self) -> str:
        """All the text in the figure, in which a page looks for words to explain."""
        from matplotlib.text import Text

        return "\n".join(text.get_text().replace("\n", " ") for text in self.figure.findobj(Text))

    def saved(self, source: str) -> tuple[bytes, bytes]:
        """Return the plot as SVG and as PDF. The PDF credits the `source` of any published figures."""
        return self.svg(), self.pdf([source] if self.published else [])

    def svg(self) -> bytes:
        """Return the plot as SVG, without a date or a background."""
        buffer = io.BytesIO()
        self._lay_out()
        self.figure.savefig(buffer, format="svg", metadata={"Date": None}, transparent=True)
        return buffer.getvalue()

    def narrow_svg(self) -> bytes | None:
        """Rearrange the figure, in place, to fit one column or a phone, and return its SVG. None if it fits already."""
        if self.figure.get_size_inches()[0] <= CARD_WIDTH:
            return None
        _stack_panels(self.figure)
        return self.svg()

    def pdf(self, footnotes: Sequence[str]) -> bytes:
        """Return the plot as PDF, with these paragraphs beneath it. A panel that overflows a page begins the next."""
        import matplotlib
        from matplotlib.backends.backend_pdf import PdfPages
        from matplotlib.transforms import Bbox

        buffer, width = io.BytesIO(), self.figure.get_size_inches()[0]
        lines = [line for text in footnotes for line in textwrap.wrap(text, int(_FOOTNOTE_LETTERS * width))]
        self._lay_out()
        note = self.figure.text(0.01, 0, "\n".join(lines), va="top", fontsize=7, color="#5f6368")
        edges = _page_edges(self.figure, bottom=-_FOOTNOTE_LINE * len(lines) - 0.03)
        # The wide font has PostScript outlines, which Matplotlib embeds rightly only as Type 3.
        fonts = matplotlib.rc_context({"pdf.fonttype": 3 if add_wide_font(self.figure) else 42})
        with fonts, PdfPages(buffer, metadata={"CreationDate": None}) as pages:
            for top, bottom in pairwise(edges):
                pages.savefig(self.figure, bbox_inches=Bbox([[0, bottom], [width, top]]))
        note.remove()
        return buffer.getvalue()

    def _lay_out(self) -> None:
        """Lay the figure out once. Matplotlib would otherwise repeat that for every file."""
        if engine := self.figure.get_layout_engine():
            add_wide_font(self.figure)
            engine.execute(self.figure)
            self.figure.set_layout_engine(None)
            for axes in self.figure.axes:
                _keep_doubts_inside(axes)


def _page_edges(figure: "Figure", bottom: float) -> list[float]:
    """Return the heights in inches at which a figure's pages begin, from the top down, and then its bottom."""
    edges = [float(figure.get_size_inches()[1])]
    if edges[0] - bottom > _PAGE_HEIGHT and figure.get_size_inches()[0] <= CARD_WIDTH:
        boxes = filter(None, (axes.get_tightbbox() for axes in figure.axes))
        tops = sorted((box.y1 / figure.dpi + 0.02 for box in boxes), reverse=True)[1:]
        for top, end in pairwise([*tops, bottom]):
            edges += [top] if edges[-1] - end > _PAGE_HEIGHT else []
    return [*edges, bottom]


def _keep_doubts_inside(axes: "Axes") -> None:
    """Put the label of each dot in the right half of a panel on that dot's left, where the edge cannot cut it."""
    from matplotlib.text import Annotation

    for note in axes.texts:
        if isinstance(note, Annotation) and note.get_gid() == _DOUBT:
            axes.get_xlim()  # this settles the limits
            is_right = axes.transData.transform(note.xy)[0] > axes.bbox.x0 + axes.bbox.width / 2
            note.set(ha="right" if is_right else "left", position=(-4 if is_right else 4, 3))


def style() -> Any:
    """Return a context manager that applies the report's Matplotlib style and then restores the caller's."""
    import matplotlib

    return matplotlib.rc_context(STYLE | {"font.family": families()})


def new_panels(
    count: int, height: float, width: float = WIDTH, sharey: bool = False
) -> tuple["Figure", list["Axes"]]:
    """Return a figure of this height and width in inches, and its row of `count` axes."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(width, min(1.5 * count, WIDTH)), height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, sharey=sharey)[0])


def values_of(measures: Sequence[Measure]) -> Any:
    """Return the measures' values as an array, with NaN for a missing one."""
    return np.array([measure.value for measure in measures], dtype=np.float64)


def error_bars(measures: Sequence[Measure]) -> Any:
    """Return how far each interval reaches below and above its value, as Matplotlib's `yerr` takes it."""
    low, high = np.array([(measure.low, measure.high) for measure in measures], dtype=np.float64).T
    return np.nan_to_num([values_of(measures) - low, high - values_of(measures)]).clip(min=0)


def draw_dots(
    axes: "Axes", measures: Sequence[Measure], top: float, colour: str, ours: bool, label: str | None = None
) -> None:
    """Draw values with their intervals, one to a row from `top` down. Measured values (`ours`) get larger dots."""
    places = top + np.arange(len(measures))
    look: dict[str, Any] = {
        "color": colour,
        "markersize": 6 if ours else 4,
        "elinewidth": 1.2,
        "label": label,
    }
    axes.errorbar(values_of(measures), places, xerr=error_bars(measures), fmt="o", **look)
    for measure, place in zip(measures, places, strict=True):
        if measure.value is not None and measure.n:  # a published value may lack its n
            mark_doubt(axes, measure, (measure.value, place), colour)


def mark_doubt(axes: "Axes", measure: Measure, at: tuple[float, float], colour: str) -> None:
    """Label a dot with its small n or its main warning, since a plot may be shared without its notes."""
    doubts = [_WARNING_LABELS[kind] for kind in measure.warning_kinds if kind in _WARNING_LABELS]
    if doubt := f"n = {measure.n}" if measure.n < FEW else next(iter(doubts), ""):
        note = axes.annotate(doubt, at, (4, 3), textcoords="offset points", fontsize=7, color=colour)
        note.set(in_layout=False, gid=_DOUBT)


def _row_names(models: Sequence[EstimateLookup]) -> list[str]:
    """Return the models' names, wrapped. A long name loses its owner or folder, unless it would then repeat another."""
    names = [re.sub(r"^\S*/(?=\S)", "", m.model) if len(m.model) > _NAME_LENGTH else m.model for m in models]
    return [
        textwrap.fill(name if names.count(name) == 1 else model.model, _NAME_LENGTH)
        for name, model in zip(names, models, strict=True)
    ]


def _counts(model: EstimateLookup, panels: Sequence["DotPanel"]) -> str:
    """Return a line with the number of cases behind a model's dots, or their range. It is empty if none is known."""
    measures = (model(dots.metric, **dots.where) for panel in panels for dots in panel.series)
    return f"\n{text}" if (text := cases_text(measures)) else ""


def _name_rows(axes: "Axes", names: Sequence[str], runs: int) -> None:
    """Label the rows from the top down. Those after the first `runs` are marked † as published."""
    axes.set_yticks(range(len(names)), [*names[:runs], *(f"†\N{NO-BREAK SPACE}{n}" for n in names[runs:])])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", color="#e8e8e8", linewidth=0.6)
    axes.set_axisbelow(True)
    if runs < len(names):
        axes.axhspan(-0.5, runs - 0.5, color="#f3efe4", zorder=0)


class Dots(NamedTuple):
    """A series of dots: one estimate for every model. Without a `colour`, runs are dark and published figures grey."""

    metric: str
    where: Slice
    label: str | None = None
    colour: str | None = None


class DotPanel(NamedTuple):
    """One panel of a dot plot. Its axis covers `span` if that is given, and otherwise has a line at zero."""

    title: str
    unit: str
    series: Sequence[Dots]
    span: tuple[float, float] | None = None

    @classmethod
    def of(cls, glossary: Glossary, metric: str, where: Slice) -> "DotPanel":
        """Return the panel of one estimate."""
        return cls(glossary.title(metric, where), glossary.unit(metric, where), [Dots(metric, where)])

    def shows(self, model: EstimateLookup) -> bool:
        """Return whether the model has a dot in this panel."""
        return any(model.has(each.metric, **each.where) for each in self.series)


def dot_figure(
    panels: Sequence[DotPanel], runs: Sequence[EstimateLookup], published: Sequence[EstimateLookup] = ()
) -> "Figure | None":
    """Draw the panels that some run has a value for, or return None. A model without any value gets no row."""
    if not (panels := [panel for panel in panels if any(map(panel.shows, runs))]):
        return None
    models = [model for model in (*runs, *published) if any(panel.shows(model) for panel in panels)]
    own, most = sum(model in runs for model in models), max(len(panel.series) for panel in panels)
    names = [
        f"{name}{_counts(model, panels)}" for name, model in zip(_row_names(models), models, strict=True)
    ]
    row_height = 0.1 + 0.13 * max(name.count("\n") + 1 for name in names)
    height = 1.05 + 0.3 * (most > 1) + len(models) * max(row_height, 0.13 * most)
    figure, made = new_panels(len(panels), height, WIDTH, sharey=True)
    for axes, panel in zip(made, panels, strict=True):
        for number, dots in enumerate(panel.series):
            shift = 0.55 * (number - (len(panel.series) - 1) / 2) / len(panel.series)
            measures = [model(dots.metric, **dots.where) for model in models]
            draw_dots(axes, measures[:own], shift, dots.colour or OURS, True, dots.label)
            if measures[own:]:
                draw_dots(axes, measures[own:], own + shift, dots.colour or THEIRS, False)
        if panel.span:
            axes.set_xlim(panel.span)
        else:
            axes.axvline(0, color=THEIRS, linewidth=0.8)
            axes.margins(x=0.12)
            if max(map(abs, axes.get_xlim())) < _ROUNDING:
                axes.set_xlim(-1, 1)
        axes.set(
            title=textwrap.fill(panel.title, _TITLE_LETTERS),
            xlabel=f"{panel.unit or 'value'}\nwith 95% interval",
        )
        axes.locator_params("x", nbins=5)
        _name_rows(axes, names, own)
    if own < len(models):
        figure.supxlabel("† published", x=0.01, ha="left", fontsize="medium")
    if most > 1:
        figure.legend(*made[0].get_legend_handles_labels(), loc="outside upper right", ncols=most)
    return figure


def _stack_panels(figure: "Figure") -> None:
    """Put the figure's panels one under the other, in place, so that its labels stay legible on a phone."""
    places = list(dict.fromkeys(filter(None, (axes.get_subplotspec() for axes in figure.axes))))
    if not places:
        return
    legends = sum(legend.get_window_extent().height for legend in figure.legends) / figure.dpi
    height = (figure.get_size_inches()[1] - legends) / places[0].get_gridspec().nrows
    grid = figure.add_gridspec(len(places), 1)
    for axes in figure.axes:
        if place := axes.get_subplotspec():
            axes.set_subplotspec(grid[places.index(place)])
            height = max(height, _fit_labels(axes))
    figure.set_size_inches(CARD_WIDTH, height * len(places) + _LEGEND_LINE * _fit_legends(figure))
    figure.set_layout_engine("constrained")


def _fit_labels(axes: "Axes") -> float:
    """Wrap long row labels, and return the height in inches that the rows then need."""
    if axes.yaxis.get_ticks_position() != "right":
        axes.tick_params(labelleft=True, labelbottom=True)
    names = [label.get_text() for label in axes.get_yticklabels()]
    if max((len(line) for name in names for line in name.splitlines()), default=0) <= _ROW_LETTERS:
        return 0
    parts = (re.split(r"\n(?=n = )", name.replace("-\n", "-")) for name in names)
    rows = [[line for part in own for line in textwrap.wrap(part, _ROW_LETTERS)] for own in parts]
    axes.set_yticks(axes.get_yticks(), ["\n".join(lines) for lines in rows])
    return 0.9 + len(rows) * (0.06 + 0.13 * max(map(len, rows)))


def _fit_legends(figure: "Figure") -> int:
    """Redraw each legend in as many columns as fit, and return the number of lines that they take."""
    drawn: dict[str, Any] = {
        label: handle
        for axes in reversed(figure.axes)
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    lines = 0
    for legend in list(figure.legends):
        labels = [text.get_text() for text in legend.get_texts()]
        handles: list[Any] = [
            drawn.get(label, own) for label, own in zip(labels, legend.legend_handles, strict=True)
        ]
        columns = max(1, _LEGEND_LETTERS // (8 + max(map(len, labels), default=0)))
        labels = [textwrap.fill(label, _LEGEND_LETTERS - 6) for label in labels]
        legend.remove()
        figure.legend(handles, labels, loc="outside upper left", ncols=columns)
        lines += 1 + math.ceil(1.2 * sum(1 + label.count("\n") for label in labels) / columns)
    return lines
