"""The plots of a report and of a study, with the published models beside the runs."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from vlm_conflict_bench.benchmarks.context_memory.published import POOLED
from vlm_conflict_bench.benchmarks.context_memory.terms import GLOSSARY
from vlm_conflict_bench.display import DotPanel, Dots, EstimateLookup, Plot, dot_figure, new_panels
from vlm_conflict_bench.display.plots import CARD_WIDTH, COLOURS, OURS, error_bars, values_of
from vlm_conflict_bench.metrics.context_memory import MODALITIES

_ENTITY = {"text": "named entity", "vision": "pictured entity"}
_LABELS = {
    "parametric": ("from memory", "#8E4585"),
    "both": ("both", "#E6C229"),
    "neither": ("neither", "#C4C4C4"),
    "contextual": ("by the context", "#2A9D8F"),
}


def plots(ours: EstimateLookup, others: Sequence[EstimateLookup]) -> Iterator[Plot]:
    """The rates by relation, and under the interventions."""
    if ours.estimates[0].task == POOLED:
        for where in ({}, *({"relation": relation} for relation in ours.slices("relation"))):
            yield from interventions(ours, where)
        return
    yield from _rates([ours], others)
    yield from interventions(ours, {})


def summary_plot(ours: EstimateLookup) -> Plot | None:
    """All the replies to a false context, by their label."""
    if not ours.has("modality_gap"):
        return None
    figure, (axes,) = new_panels(1, 2.5, CARD_WIDTH)
    left, names = np.zeros(len(MODALITIES)), [_ENTITY[each].replace(" ", "\n") for each in MODALITIES]
    for label, (words, colour) in _LABELS.items():
        rates = [ours(f"{label}_rate", modality=modality) for modality in MODALITIES]
        axes.barh(names, values_of(rates), 0.55, left, color=colour, label=words)
        left += values_of(rates)
    kept = [ours("parametric_rate", modality=modality) for modality in MODALITIES]
    axes.errorbar(values_of(kept), names, xerr=error_bars(kept), fmt="none", color=OURS, capsize=3)
    axes.set(
        xlim=(0, 100), ylim=(1.5, -0.5), xlabel=f"replies to {ours('modality_gap').n} false contexts (%)"
    )
    figure.legend(loc="outside upper right", ncols=2)
    return Plot("summary", "The replies by their source, with the 95% interval of those from memory.", figure)


def study_plots(runs: Sequence[EstimateLookup], published: Sequence[EstimateLookup]) -> Iterator[Plot]:
    """Each model's gap, and its rates by relation."""
    panels = [_rate_panel("all relations", {}), DotPanel.of(GLOSSARY, "modality_gap", {})]
    if figure := dot_figure(panels, runs, published):
        caption = "Answers from memory, and the modality gap, by model. Each model has its own pairs."
        yield Plot("gap", caption, figure, any(map(panels[1].shows, published)))
    yield from _rates(runs, published)


def _rates(runs: Sequence[EstimateLookup], published: Sequence[EstimateLookup]) -> Iterator[Plot]:
    relations = dict.fromkeys(relation for run in runs for relation in run.slices("relation"))
    panels = [_rate_panel(relation.replace("_", " "), {"relation": relation}) for relation in relations]
    if figure := dot_figure(panels, runs, published):
        caption = "Answers from memory by relation, for a named and a pictured entity."
        yield Plot("rates", caption, figure, bool(published))


def _rate_panel(title: str, where: dict[str, str]) -> DotPanel:
    series = [Dots("parametric_rate", where | {"modality": m}, _ENTITY[m], COLOURS[m]) for m in MODALITIES]
    return DotPanel(title, "answers from memory (%)", series, (-4, 104))


def interventions(ours: EstimateLookup, where: dict[str, str]) -> Iterator[Plot]:
    """Figure 6 of Paraselli, Hua and Pavlick, for every intervention that was run."""
    variants = [v for v in ours.slices("variant") if ours.has("modality_gap_change", variant=v, **where)]
    if not variants:
        return
    figure, panels = new_panels(2, 3, sharey=True)
    for axes, modality in zip(panels, MODALITIES, strict=True):
        rates, changes = (
            [ours(metric, variant=variant, modality=modality, **where) for variant in variants]
            for metric in ("parametric_rate", "parametric_rate_change")
        )
        places = np.arange(len(variants))
        axes.bar(places, values_of(rates), 0.6, color=COLOURS[modality], alpha=0.8, yerr=error_bars(rates))
        axes.bar(places, values_of(rates) - values_of(changes), 0.6, fill=False, edgecolor=OURS)
        labels = [
            f"{textwrap.fill(GLOSSARY.phrase('variant', variant), 9)}\n{change.value:+z.1f}"
            for variant, change in zip(variants, changes, strict=True)
        ]
        axes.set_xticks(places, labels, fontsize=8)
        axes.set(title=_ENTITY[modality], ylim=(0, 102), xlim=(-0.7, len(variants) - 0.3))
    panels[0].set_ylabel("parametric answers (%)")
    caption = "Other prompts. The outline is the main prompt on the same pairs; the number is the change."
    yield Plot("interventions-visual" if where else "interventions", caption, figure)
