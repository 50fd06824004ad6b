"""The report's plots, with the published models beside the run."""

from collections.abc import Iterator, Sequence

import numpy as np

from vlm_conflict_bench.benchmarks.context_memory.published import POOLED
from vlm_conflict_bench.benchmarks.context_memory.terms import GLOSSARY
from vlm_conflict_bench.display import EstimateLookup, Plot, new_panels
from vlm_conflict_bench.display.plots import COLOURS, OURS, draw_dot, error_bars, name_rows, values_of
from vlm_conflict_bench.metrics.context_memory import MODALITIES

_ENTITY = {"text": "named entity", "vision": "pictured entity"}


def plots(ours: EstimateLookup, others: Sequence[EstimateLookup]) -> Iterator[Plot]:
    """The rates by relation, and under the interventions."""
    relations, models = ours.slices("relation"), [ours, *others]
    if ours.estimates[0].task == POOLED:
        for where in ({}, *({"relation": relation} for relation in relations)):
            yield from interventions(ours, where)
        return
    if ours.has("modality_gap"):
        figure, panels = new_panels(len(relations), 1.3 + 0.27 * len(models), sharey=True)
        for axes, relation in zip(panels, relations, strict=True):
            for place, figures in enumerate(models):
                rates = [figures("parametric_rate", relation=relation, modality=m) for m in MODALITIES]
                for modality, rate, shift in zip(MODALITIES, rates, (-0.14, 0.14), strict=True):
                    label = _ENTITY[modality] if (place, relation) == (0, relations[0]) else None
                    draw_dot(axes, rate, place + shift, COLOURS[modality], figures is ours, label)
            axes.set(title=relation.replace("_", " "), xlim=(-4, 104), xlabel="parametric answers (%)")
            name_rows(axes, models)
        figure.legend(loc="outside upper right", ncols=2)
        yield Plot("rates", "Answers from memory, for a named and a pictured entity.", figure, bool(others))
    yield from interventions(ours, {})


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
            f"{GLOSSARY.phrase('variant', variant)}\n{change.value:+z.1f}"
            for variant, change in zip(variants, changes, strict=True)
        ]
        axes.set_xticks(places, labels, fontsize=8)
        axes.set(title=_ENTITY[modality], ylim=(0, 102), xlim=(-0.7, len(variants) - 0.3))
    panels[0].set_ylabel("parametric answers (%)")
    caption = "Other prompts. The outline is the main prompt on the same pairs; the number is the change."
    yield Plot("interventions-visual" if where else "interventions", caption, figure)
