"""Plots with a row for each model, and a dot with its interval for each of its values."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from vlm_conflict_bench.display.glossary import Glossary
from vlm_conflict_bench.display.lookup import EstimateLookup
from vlm_conflict_bench.display.plots import OURS, THEIRS, WIDTH, draw_dots, name_rows, new_panels, row_height
from vlm_conflict_bench.results import Slice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLE_LETTERS = 24
_ROUNDING = 1e-9


class Dots(NamedTuple):
    """One estimate of every model. Without a `colour`, a run's is dark and a published one grey."""

    metric: str
    where: Slice
    label: str | None = None
    colour: str | None = None


class DotPanel(NamedTuple):
    """One panel. Its axis runs over `span` if that is given, and otherwise shows zero with a line."""

    title: str
    unit: str
    series: Sequence[Dots]
    span: tuple[float, float] | None = None

    @classmethod
    def of(cls, glossary: Glossary, metric: str, where: Slice) -> "DotPanel":
        """The panel of one estimate."""
        return cls(glossary.title(metric, where), glossary.unit(metric, where), [Dots(metric, where)])

    def shows(self, model: EstimateLookup) -> bool:
        """Whether the model has a dot here."""
        return any(model.has(each.metric, **each.where) for each in self.series)


def dot_figure(
    panels: Sequence[DotPanel], runs: Sequence[EstimateLookup], published: Sequence[EstimateLookup] = ()
) -> "Figure | None":
    """The panels that some run has a value for, or None. A model without any value gets no row."""
    if not (panels := [panel for panel in panels if any(map(panel.shows, runs))]):
        return None
    models = [model for model in (*runs, *published) if any(panel.shows(model) for panel in panels)]
    own, most = sum(model in runs for model in models), max(len(panel.series) for panel in panels)
    height = 1.0 + 0.3 * (most > 1) + len(models) * max(row_height(models), 0.13 * most)
    figure, made = new_panels(len(panels), height, 6.5 if len(panels) == 1 else WIDTH, sharey=True)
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
        axes.set(title=textwrap.fill(panel.title, _TITLE_LETTERS), xlabel=panel.unit)
        axes.locator_params("x", nbins=5)
        name_rows(axes, models, own)
    if own < len(models):
        figure.supxlabel("† published", x=0.01, ha="left", fontsize=8.5)
    if most > 1:
        figure.legend(*made[0].get_legend_handles_labels(), loc="outside upper right", ncols=most)
    return figure
