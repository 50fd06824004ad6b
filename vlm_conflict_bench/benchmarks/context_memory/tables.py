"""The tables of a report and of a study: the runs' rows first, then the published models'."""

from collections.abc import Iterator, Sequence
from itertools import product

from vlm_conflict_bench.benchmarks.context_memory.published import POOLED, PUBLISHED
from vlm_conflict_bench.benchmarks.context_memory.terms import GLOSSARY
from vlm_conflict_bench.display import (
    EstimateLookup,
    Table,
    TableRow,
    estimate_cells,
    listing,
    read_published,
)
from vlm_conflict_bench.display.tables import CI, Cell, Number, value_cell
from vlm_conflict_bench.metrics.context_memory import MODALITIES

_OF_FINDINGS = (
    "net_gap",
    "net_gap_change",
    "gap_among_answers",
    "gap_change_among_answers",
    "evasion_excess",
)


def tables(ours: EstimateLookup, others: Sequence[EstimateLookup]) -> Iterator[Table]:
    """Tables 2, 4 and 3 of Paraselli, Hua and Pavlick, with the other labels and the margin."""
    if ours.estimates[0].task == POOLED:
        yield interventions(ours)
        return
    yield from study_tables([ours], others)
    yield from (_labels(ours), interventions(ours))
    checks = [e for e in ours.estimates if e.metric in _OF_FINDINGS and e.n]
    yield listing(GLOSSARY, "checks", "The gap against replies that take neither side.", checks)


def study_tables(runs: Sequence[EstimateLookup], published: Sequence[EstimateLookup]) -> Iterator[Table]:
    """Tables 2 and 4, with rows for each model."""
    rates = Table(
        "rates",
        "Parametric answers (%) by relation, and the modality gap (the paper's Table 2).",
        ["Model", "Relation", "Text", "Vision", "Gap", CI, "Pairs"],
    )
    funnel = Table(
        "funnel",
        "Pairs that remain after each stage (the paper's Table 4).",
        ["Model", "Relation", "Potential", "Recognised", "Recalled", "Kept (%)"],
    )
    relations = dict.fromkeys(relation for run in runs for relation in run.slices("relation"))
    for figures, relation in product([*runs, *published], [None, *relations]):
        where, theirs = {"relation": relation} if relation else {}, figures in published
        name, gap = _relation(relation), figures("modality_gap", **where)
        counts = [figures("pairs", stage=s, **where).value for s in ("potential", "recognised", "recalled")]
        if counts[0] is None:
            continue
        cells = [value_cell(figures("parametric_rate", modality=m, **where), 1) for m in MODALITIES]
        rates.rows.append(
            TableRow.of([figures.model, name, *cells, *estimate_cells(gap, 1)], gap, published=theirs)
        )
        kept = Number(100 * (counts[2] or 0) / counts[0] if counts[0] else None, ".1f")
        stages: list[Cell] = [figures.model, name, *(Number(count, ".0f") for count in counts), kept]
        funnel.rows.append(TableRow.of(stages, figures("pairs", stage="recalled", **where), published=theirs))
    yield from (rates, funnel)


def _labels(ours: EstimateLookup) -> Table:
    table = Table(
        "labels",
        "The other labels (%), and the margin M in nats, which is positive for the true value.",
        ["Relation", "Entity as", "Contextual", "Both", "Neither", "M", CI],
    )
    for relation, modality in product([None, *ours.slices("relation")], MODALITIES):
        where = {"relation": relation} if relation else {}
        if ours("modality_gap", **where).n:
            shares = [
                value_cell(ours(f"{label}_rate", modality=modality, **where), 1)
                for label in ("contextual", "both", "neither")
            ]
            margin = ours("parametric_margin", modality=modality, **where)
            cells = [_relation(relation), modality, *shares, *estimate_cells(margin)[:2]]
            table.rows.append(TableRow.of(cells, margin))
    return table


def interventions(ours: EstimateLookup) -> Table:
    """The rates under each intervention, and their changes from the main prompt."""
    table = Table(
        "interventions",
        "Parametric answers (%) under other prompts, with the change from the main prompt on the same pairs "
        "(the paper's Table 3 and Figure 6).",
        [
            "Prompt",
            "Relation",
            "Text",
            "Text change",
            "Vision",
            "Vision change",
            "Gap",
            "Gap change",
            CI,
            "Pairs",
        ],
    )
    changes = [(ours, e) for e in ours.estimates if e.metric == "modality_gap_change"]
    changes.sort(key=lambda each: ours.slices("variant").index(str(each[1].slice["variant"])))
    published = read_published(PUBLISHED)
    if "chain-of-thought" in ours.slices("variant") and ours.estimates[0].task in published:
        theirs = published[POOLED]
        changes += [(f, e) for f in theirs for e in f.estimates if e.metric == "modality_gap_change"]
    for figures, change in changes:
        where = change.slice
        names = [GLOSSARY.phrase("variant", where["variant"]), _relation(where.get("relation"))]
        if figures is not ours:
            names = [f"{names[0]}, {figures.model}", "not stated"]
        metrics = ("parametric_rate", "parametric_rate_change")
        measures = [figures(metric, modality=m, **where) for m, metric in product(MODALITIES, metrics)]
        cells = [value_cell(measure, 1) for measure in (*measures, figures("modality_gap", **where))]
        table.rows.append(
            TableRow.of([*names, *cells, *estimate_cells(change, 1)], change, published=figures is not ours)
        )
    return table


def _relation(name: object) -> str:
    return str(name or "all").replace("_", " ")
