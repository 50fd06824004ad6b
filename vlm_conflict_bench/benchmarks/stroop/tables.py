"""The tables of a report and of a study."""

from collections.abc import Iterator, Sequence

from vlm_conflict_bench.benchmarks.stroop.conditions import SEQUENCES
from vlm_conflict_bench.benchmarks.stroop.terms import GLOSSARY
from vlm_conflict_bench.display import EstimateLookup, Table, TableRow, estimate_cells, listing
from vlm_conflict_bench.display.tables import CI, Number, value_cell

_OF_CONDITIONS = ("accuracy", "logprob", "stroop_error_rate")


def tables(ours: EstimateLookup, others: Sequence[EstimateLookup]) -> Iterator[Table]:
    """Each condition's means, and the contrasts between them."""
    table = Table(
        "conditions",
        "By condition (C congruent, I incongruent, N neutral). ℓ is the log probability of the right second ink. "
        "Then come the replies that name it, and those that read the word.",
        ["Condition", "Prompt", "ℓ", CI, "Accuracy (%)", "Stroop errors (%)", "Images"],
    )
    for accuracy in (e for e in ours.estimates if e.metric == "accuracy"):
        logprob, errors = (ours(metric, **accuracy.slice) for metric in ("logprob", "stroop_error_rate"))
        prompt = "second ink only" if accuracy.slice.get("variant") == "second-only" else "both inks"
        cells = [*estimate_cells(logprob)[:2], value_cell(accuracy, 1), value_cell(errors, 1)]
        count = Number(max(logprob.n, accuracy.n), "d")
        noted = logprob if logprob.n else accuracy  # the only interval shown is that of ℓ
        table.rows.append(TableRow.of([str(accuracy.slice["sequence"]), prompt, *cells, count], noted))
    yield table
    yield listing(
        GLOSSARY, "contrasts", "Contrasts.", [e for e in ours.estimates if e.metric not in _OF_CONDITIONS]
    )


def study_tables(runs: Sequence[EstimateLookup], published: Sequence[EstimateLookup]) -> Iterator[Table]:
    """The values of Hu's Figures 2 and 3, with a row for each model."""
    for name, caption, metric, contrast in (
        ("likelihoods", "Mean ℓ by condition, in nats.", "logprob", "conflict_adaptation"),
        ("answers", "Accuracy by condition, in %.", "accuracy", "conflict_adaptation_generated"),
    ):
        decimals = GLOSSARY.term(contrast).decimals
        caption += " The adaptation is II minus CI, taken within each second word."
        table = Table(name, caption, ["Model", *SEQUENCES, "Adaptation", CI, "n"])
        for run in (run for run in runs if run.has(contrast)):
            means = (value_cell(run(metric, sequence=each), decimals) for each in SEQUENCES)
            cells = [run.model, *means, *estimate_cells(run(contrast), decimals)]
            table.rows.append(TableRow.of(cells, run(contrast)))
        yield table
