"""A plot, and the parts that the benchmarks draw theirs with. Matplotlib is imported only when one is drawn."""

import io
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vlm_conflict_bench.display.lookup import EstimateLookup
from vlm_conflict_bench.metrics.bootstrap import FEW
from vlm_conflict_bench.results import Measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

STYLE: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a model's name is text
    "text.usetex": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "path",
    "svg.hashsalt": "vcb",
}
TEXT, PICTURE, OURS, THEIRS = "#0072B2", "#D55E00", "#1a1a1a", "#8a8a8a"
COLOURS = {"text": TEXT, "vision": PICTURE, "image": PICTURE}
WIDTH, _NAME_LENGTH = 9, 32
_CREDIT_LETTERS, _CREDIT_LINE = 17, 0.13  # to an inch, and in inches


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

    def saved(self, source: str) -> tuple[bytes, bytes]:
        """The plot as SVG and PDF, without a date. A PDF travels alone, so it names the `source` of others' figures."""
        from matplotlib.transforms import Bbox

        svg, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(svg, format="svg", metadata={"Date": None})
        self.figure.set_layout_engine(None)
        width, height = self.figure.get_size_inches()
        lines = textwrap.wrap(source, int(_CREDIT_LETTERS * width)) if self.published else []
        self.figure.text(0.01, 0, "\n".join(lines), va="top", fontsize=7, color="#5f6368")
        box = Bbox([[0, -_CREDIT_LINE * len(lines)], [width, height]])
        self.figure.savefig(pdf, format="pdf", bbox_inches=box, metadata={"CreationDate": None})
        return svg.getvalue(), pdf.getvalue()


def style() -> Any:
    """A context with our look, which leaves the caller's own settings as they were."""
    import matplotlib

    return matplotlib.rc_context(STYLE)


def new_panels(
    count: int, height: float, width: float = WIDTH, sharey: bool = False
) -> tuple["Figure", list["Axes"]]:
    """A figure of this height and width in inches, and its row of `count` axes."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(width, 2 * count), height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, sharey=sharey)[0])


def values_of(measures: Sequence[Measure]) -> Any:
    """The measures' values as an array, with NaN for a missing one."""
    return np.array([measure.value for measure in measures], dtype=np.float64)


def error_bars(measures: Sequence[Measure]) -> Any:
    """How far each interval reaches below and above its value, as Matplotlib's `yerr` takes it."""
    low, high = np.array([(measure.low, measure.high) for measure in measures], dtype=np.float64).T
    return np.nan_to_num([values_of(measures) - low, high - values_of(measures)]).clip(min=0)


def draw_dot(
    axes: "Axes", measure: Measure, place: float, colour: str, ours: bool, label: str | None = None
) -> None:
    """Draw a value with its interval across the row at `place`. The run's own (`ours`) is drawn larger."""
    look: dict[str, Any] = {
        "color": colour,
        "markersize": 6 if ours else 4,
        "elinewidth": 1.2,
        "label": label,
    }
    axes.errorbar(values_of([measure]), [place], xerr=error_bars([measure]), fmt="o", **look)
    if ours and measure.value is not None and measure.n < FEW:  # a plot may travel without its warnings
        beside: dict[str, Any] = {"xytext": (5, 2), "textcoords": "offset points", "fontsize": 7}
        axes.annotate(f"n = {measure.n}", (measure.value, place), color=colour, **beside)


def name_rows(axes: "Axes", models: Sequence[EstimateLookup]) -> None:
    """Label a row for each model from the top down, and shade the first, which is the run's own."""
    names = [f.model if len(f.model) <= _NAME_LENGTH else f.model.rstrip("/").split("/")[-1] for f in models]
    names = [name if len(name) <= _NAME_LENGTH else f"…{name[-_NAME_LENGTH:]}" for name in names]
    axes.set_yticks(range(len(models)), names)
    axes.set_ylim(len(models) - 0.5, -0.5)
    axes.axhspan(-0.5, 0.5, color="#f3efe4", zorder=0)
