"""The report's plots."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vlm_conflict_bench.benchmarks.stroop.conditions import SEQUENCES
from vlm_conflict_bench.benchmarks.stroop.terms import GLOSSARY
from vlm_conflict_bench.display import EstimateLookup, Plot, new_panels
from vlm_conflict_bench.display.plots import PICTURE, TEXT, THEIRS, error_bars, values_of


def plots(ours: EstimateLookup, others: Sequence[EstimateLookup]) -> Iterator[Plot]:
    """Figures 2 and 3 of Hu, with the controls."""
    cells = [e.slice for e in ours.estimates if e.metric == "accuracy"]
    readings = {"logprob": "ℓ, right second ink (nats)", "accuracy": "accuracy (%)"}
    metrics = [metric for metric in readings if any(ours.has(metric, **cell) for cell in cells)]
    if not metrics:
        return
    figure, panels = new_panels(len(metrics), 3)
    variants = [cell.get("variant") for cell in cells]
    places = np.arange(len(cells)) + 0.6 * ((np.arange(len(cells))) // len(SEQUENCES))
    for axes, metric in zip(panels, metrics, strict=True):
        for variant, colour in {None: TEXT, "second-only": PICTURE, "neutral": THEIRS}.items():
            if own := [index for index, each in enumerate(variants) if each == variant]:
                means = [ours(metric, **cells[index]) for index in own]
                label = GLOSSARY.phrase("variant", variant) if variant else "both inks"
                axes.bar(places[own], values_of(means), color=colour, yerr=error_bars(means), label=label)
        axes.set_xticks(places, [str(cell["sequence"]) for cell in cells])
        axes.set(ylabel=readings[metric], xlim=(-0.7, places[-1] + 0.7))
        if metric == "accuracy":
            axes.set_ylim(0, 102)
        for place, cell in zip(places, cells, strict=True):
            if not ours.has(metric, **cell):  # or it would look like a zero
                look: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "center", "color": THEIRS}
                axes.text(place, 0.5, "no data", transform=axes.get_xaxis_transform(), **look)
    if any(variants):
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    yield Plot(
        "conditions",
        "By condition (C congruent, I incongruent, N neutral). Adaptation is II above CI.",
        figure,
    )
