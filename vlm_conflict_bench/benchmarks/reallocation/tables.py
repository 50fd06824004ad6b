"""The tables of a report and of a study: the runs' rows first, then the published models'."""

from collections.abc import Iterator, Sequence
from itertools import product

from vlm_conflict_bench.benchmarks.reallocation.measures import ASYMMETRY, GENERATED
from vlm_conflict_bench.benchmarks.reallocation.terms import GLOSSARY
from vlm_conflict_bench.display import EstimateLookup, Table, TableRow, estimate_cells, listing
from vlm_conflict_bench.display.tables import CI, p_value_cells, value_cell
from vlm_conflict_bench.metrics.reallocation import ARMS, LEVELS
from vlm_conflict_bench.results import Estimate

_IN_OTHER_TABLES = {"margin", "move", "clean_source_rate", "accuracy"}
_IN_OTHER_TABLES |= {"reallocation", "reallocation_generated", "slope", "slope_difference"}


def tables(ours: EstimateLookup, others: Sequence[EstimateLookup]) -> Iterator[Table]:
    """The tables of Ghosh, Gupta and Wang, and the controls."""
    yield from study_tables([ours], others)
    yield _levels(ours)
    yield listing(
        GLOSSARY, "checks", "Other readings and controls.", [e for e in ours.estimates if _is_check(e)]
    )


def study_tables(runs: Sequence[EstimateLookup], published: Sequence[EstimateLookup]) -> Iterator[Table]:
    """The paper's tables that have a row for each model."""
    for name, caption, parts, metric in [
        (
            "likelihoods",
            "Reallocation of the margin, in nats per token (medians).",
            "reallocation",
            ASYMMETRY,
        ),
        ("answers", "Reallocation of generated answers (means).", "reallocation_generated", GENERATED),
        (
            "slopes",
            "Slopes calibrated by the loss of single-source accuracy. Unlike the paper's, a run's interval "
            "allows for the error of the accuracies.",
            "slope",
            "slope_difference",
        ),
        ("table-minus-chart", "The asymmetry with a table minus with the chart.", None, "table_minus_chart"),
        ("framing", "The asymmetry with the neutral prompt minus with the original.", None, "framing_effect"),
    ]:
        arms = ARMS if parts else ()
        tests = [] if name == "slopes" else ["p Wilcoxon", "p sign flip"]
        headings = [*(f"{arm.title()} arm" for arm in arms), "Asymmetry" if parts and tests else "Difference"]
        table = Table(name, caption, ["Model", *headings, CI, "n", *tests])
        models = [model for model in (*runs, *published) if model.has(metric)]
        for figures in models if any(run.has(metric) for run in runs) else ():
            found = figures(metric)
            cells = [
                figures.model,
                *(value_cell(figures(str(parts), arm=arm)) for arm in arms),
                *estimate_cells(found),
            ]
            table.rows.append(
                TableRow.of(
                    [*cells, *p_value_cells(found)[: len(tests)]], found, published=figures in published
                )
            )
        yield table


def _levels(ours: EstimateLookup) -> Table:
    levels = Table(
        "levels",
        "By level of degradation. The median margin, the decidable replies that follow the clean source, and with "
        "the controls the accuracy from the degraded source alone.",
        [
            *("Degraded", "Level", "Margin", f"Margin {CI}"),
            *("Follow clean (%)", f"Follow clean {CI}", "Decidable", "Accuracy (%)", f"Accuracy {CI}"),
        ],
    )
    for arm, level in product(ARMS, LEVELS):
        margin = ours("margin", arm=arm if level else "clean", level=level)
        rate, alone = (
            ours("clean_source_rate", arm=arm, level=level),
            ours("accuracy", source=arm, level=level),
        )
        cells = [
            arm,
            f"L{level}",
            *estimate_cells(margin)[:2],
            *estimate_cells(rate, 1),
            *estimate_cells(alone, 1)[:2],
        ]
        levels.rows.append(TableRow.of(cells, margin, rate, alone))
    return levels


def _is_check(estimate: Estimate) -> bool:
    own_table = {ASYMMETRY, GENERATED, "table_minus_chart", "framing_effect"}
    return (estimate.metric not in _IN_OTHER_TABLES or "variant" in estimate.slice) and bool(
        estimate.slice or estimate.metric not in own_table
    )
