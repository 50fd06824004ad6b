"""The report's plots, with the published models beside the run."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vlm_conflict_bench.benchmarks.reallocation.measures import ASYMMETRY, GENERATED
from vlm_conflict_bench.benchmarks.reallocation.terms import GLOSSARY
from vlm_conflict_bench.display import EstimateLookup, Plot, new_panels
from vlm_conflict_bench.display.plots import (
    COLOURS,
    OURS,
    THEIRS,
    WIDTH,
    draw_dot,
    error_bars,
    name_rows,
    values_of,
)
from vlm_conflict_bench.metrics.reallocation import ARMS, LEVELS


def plots(ours: EstimateLookup, others: Sequence[EstimateLookup]) -> Iterator[Plot]:
    """The asymmetries, the trajectories and the calibration."""
    metrics = [metric for metric in (ASYMMETRY, GENERATED, "slope_difference") if ours.has(metric)]
    if metrics:
        models = [ours, *(other for other in others if any(map(other.has, metrics)))]
        figure, panels = new_panels(len(metrics), 1.1 + 0.27 * len(models), sharey=True)
        for axes, metric in zip(panels, metrics, strict=True):
            axes.axvline(0, color=THEIRS, linewidth=0.8)
            for place, figures in enumerate(models):
                draw_dot(axes, figures(metric), place, OURS if figures is ours else THEIRS, figures is ours)
            axes.set(title=GLOSSARY.terms[metric].title, xlabel=GLOSSARY.terms[metric].unit)
            name_rows(axes, models)
        caption = "Right of zero, a model moves further from degraded text than from a degraded image."
        yield Plot("asymmetry", caption, figure, len(models) > 1)
    yield from _trajectories(ours, others)
    if ours.has("slope_difference"):
        figure, (axes,) = new_panels(1, 3.2, width=WIDTH / 2)
        for arm in ARMS:
            accuracy = values_of([ours("accuracy", source=arm, level=level) for level in LEVELS])
            loss, moves = 1 - accuracy[1:] / accuracy[0], [ours("move", arm=arm, level=n) for n in LEVELS[1:]]
            axes.errorbar(
                loss,
                values_of(moves),
                error_bars(moves),
                fmt="o",
                color=COLOURS[arm],
                label=f"{arm} degraded",
            )
            ends = np.array([min(0, *loss), max(0, *loss)])
            axes.plot(ends, ends * values_of([ours("slope", arm=arm)]), color=COLOURS[arm], linewidth=1)
        axes.set(
            xlabel="share of single-source accuracy lost",
            ylabel="move towards the clean source\n(nats/token)",
        )
        axes.legend()
        yield Plot(
            "calibration",
            "The paper's calibration of moves by lost accuracy. A starting preference also changes the slopes.",
            figure,
        )


def _trajectories(ours: EstimateLookup, others: Sequence[EstimateLookup]) -> Iterator[Plot]:
    readings = {"margin": "median margin (nats/token)", "clean_source_rate": "follow the clean source (%)"}
    metrics = [m for m in readings if any(e.metric == m and e.value is not None for e in ours.estimates)]
    if not metrics:
        return
    figure, panels = new_panels(len(metrics), 3.3)
    for axes, metric in zip(panels, metrics, strict=True):
        for figures in [*others, ours]:
            for arm in ARMS:
                arms = ["clean" if metric == "margin" and level == 0 else arm for level in LEVELS]
                points = [figures(metric, arm=each, level=n) for each, n in zip(arms, LEVELS, strict=True)]
                if figures is not ours:
                    axes.plot(values_of(points), color=COLOURS[arm], alpha=0.25, linewidth=1)
                    continue
                look: dict[str, Any] = {"color": COLOURS[arm], "label": f"{arm} degraded", "linewidth": 2}
                axes.errorbar(
                    range(len(LEVELS)), values_of(points), error_bars(points), fmt="o-", elinewidth=1, **look
                )
        axes.axhline(0 if metric == "margin" else 50, color=THEIRS, linewidth=0.8)
        axes.set_xticks(range(len(LEVELS)), [f"L{level}" for level in LEVELS])
        axes.set(ylabel=readings[metric], xlabel="level of degradation")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    caption = "By level of degradation."
    if "margin" in metrics:
        caption += " A positive margin favours the text."
    if theirs := any(e.metric in metrics for figures in others for e in figures.estimates):
        caption += " Faint lines are the published models."
    yield Plot("trajectories", caption, figure, theirs)
