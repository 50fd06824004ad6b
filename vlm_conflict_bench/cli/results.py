"""The commands that read finished runs or data, such as `vcb score`, `compare` and `report`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from vlm_conflict_bench.cli.parameters import AsJson, OnlyTasks, Require, Run, Runs, command
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.options import JudgeOptions
from vlm_conflict_bench.runs.existing import require_run

if TYPE_CHECKING:
    from vlm_conflict_bench.results import Results
    from vlm_conflict_bench.runs.requirements import Requirement


commands = typer.Typer()


@command(commands, "score", JudgeOptions, "plugins")
def score(run: Run, as_json: AsJson = False, require: Require = None, **judge: Any) -> None:
    """Recompute a run's results from its records.

    This needs no model, unless you name a judge.
    """
    from vlm_conflict_bench.runs import scoring
    from vlm_conflict_bench.runs.folder import RunFolder

    folder, required = RunFolder(run), requirements(require)
    tasks = folder.manifest().datasets  # before the lock, which would make the folder
    for requirement in required:
        requirement.check_names(tasks)
    judging = JudgeOptions.from_keywords(judge)
    if judging is None:
        show(scoring.score(run), as_json, required, run)
        return
    from vlm_conflict_bench.evaluators.judge import judge_run

    with folder.locked():
        judge_run(run, judging)
        results = scoring.score(run)
    show(results, as_json, required, run)


@command(commands, "compare", "plugins")
def compare(
    first: Annotated[
        Path, Argument(metavar="FIRST", callback=require_run, help="The baseline run's folder.")
    ],
    others: Annotated[
        list[Path], Argument(metavar="RUN...", help="The folders of the runs to compare with it.")
    ],
    as_json: AsJson = False,
) -> None:
    """Print the differences between two runs or more, in one table.

    Each is a later run's estimate minus the first's, paired on the items that both finished.
    """
    from vlm_conflict_bench.cli.summary import comparison_summary
    from vlm_conflict_bench.runs.comparison import comparison_and_results
    from vlm_conflict_bench.util.progress import console

    found, results = comparison_and_results(first, others)
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
    else:
        console(stderr=False).print(comparison_summary(found, results))


@command(commands, "trials", "plugins")
def trials(
    run: Run,
    out: Annotated[Path, Option(metavar="FILE", help="Write to this .csv, .parquet or .jsonl file.")],
) -> None:
    """Write a table with one row for each trial.

    A row has the case's id and columns, the whole prompt, the reply, the outcome and the cost.
    """
    from vlm_conflict_bench.runs.trial_files import write_trials

    print(f"{out} has {write_trials(run, out):,} trials.")


@command(commands, "label", "plugins")
def label(
    run: Run,
    sheet: Annotated[
        Path | None, Argument(metavar="[SHEET]", help="The sheet, with your corrections.")
    ] = None,
) -> None:
    """Check and correct how a run's replies were read.

    Without a sheet, this writes RUN/labels.csv. With one, it takes your labels and scores the run with them.
    """
    from vlm_conflict_bench.conflicts.answer import percent
    from vlm_conflict_bench.runs import labelling, scoring

    if sheet is None:
        path, unplaced, sampled = labelling.write_sheet(run)
        print(
            f"{path} has the {unplaced:,} replies that the rules gave to no source, and a sample of {sampled:,} "
            "others. Correct its columns label and flags, and empty the label of any row that you do not check. "
            f"Then run `vcb label {run} {path}`."
        )
        return
    agreement = labelling.take_sheet(run, sheet)
    show(scoring.score(run))
    kinds = {
        "placed": "that they gave to a source",
        "unplaced": "that they gave to none",
        "flags": "on flagging a conflict",
    }
    for kind, words in kinds.items():
        if (rate := getattr(agreement, kind)).value is not None:
            print(
                f"The rules agree with you in {percent(rate, with_interval=True)} of {rate.n:,} replies {words}."
            )


@command(commands, "report", "plugins")
def report(
    run: Runs,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Write the page to this file. The default is RUN/report.html, or study.html."
        ),
    ] = None,
    export: Annotated[
        Path | None,
        Option(metavar="DIR", help="Also write the tables as CSV and LaTeX, and the plots as PDF."),
    ] = None,
    pictures_mb: Annotated[
        float, Option(metavar="MB", min=0, help="Limit the trials' pictures in the page to this size.")
    ] = 30,
    label: Annotated[
        list[str] | None, Option(metavar="RUN=TEXT", help="Show a run under this name. May be repeated.")
    ] = None,
    size: Annotated[
        list[str] | None,
        Option(
            metavar="RUN=SIZE", help="State a model's number of parameters, as in runs/a=7B. May be repeated."
        ),
    ] = None,
) -> None:
    """Write an HTML report of one run, or a study of several.

    A report shows the run's findings, plots and trials. A study compares the runs.
    """
    from vlm_conflict_bench.report import write_report

    labels, sizes = _by_run(run, label or [], "--label"), _by_run(run, size or [], "--size")
    print(write_report(run, out, export=export, pictures_mb=pictures_mb, labels=labels, sizes=sizes))


@command(commands, "pool", "plugins")
def pool(runs: Runs, tasks: OnlyTasks = None, as_json: AsJson = False) -> None:
    """Regress reallocation on lost accuracy across models.

    One regression is fitted to all the runs, each of which must have its controls.
    """
    from vlm_conflict_bench import analyses
    from vlm_conflict_bench.analyses.tables import pool_tables
    from vlm_conflict_bench.cli.summary import print_table
    from vlm_conflict_bench.util.progress import say

    found = analyses.pool(runs, tasks)
    if as_json:
        print(found.model_dump_json(indent=2, ensure_ascii=True))
        return
    for task, table in pool_tables(found):
        print_table(task, table)
    for warning in found.warnings:
        say(warning)


@command(commands, "survival", "data", "seed", "size", "plugins")
def survival(tasks: OnlyTasks = None, as_json: AsJson = False, **data: Any) -> None:
    """Measure how much of each text survives degradation.

    This counts the characters, numerals and answers that are left at each level. By default it takes the paper's
    reallocation tasks.
    """
    from vlm_conflict_bench import analyses
    from vlm_conflict_bench.analyses.tables import survival_tables
    from vlm_conflict_bench.cli.summary import print_table

    estimates = analyses.survival(tasks, **data)
    if as_json:
        print(json.dumps([estimate.model_dump(mode="json") for estimate in estimates], indent=2))
        return
    for task, table in survival_tables(estimates):
        print_table(task, table)


def _by_run(runs: list[Path], given: list[str], flag: str) -> dict[str | Path, str]:
    """Return the values of a flag by run. Each is written as RUN=VALUE, or else there is one for each run, in order."""
    places, found = [run.resolve() for run in runs], []
    for text in given:
        splits = ((Path(text[:at]).resolve(), text[at + 1 :]) for at, sign in enumerate(text) if sign == "=")
        found.append(next((split for split in splits if split[0] in places), None))
    if len(given) == len(runs) and not any(found):
        return dict(zip(runs, given, strict=True))
    if None in found:
        raise VcbError(
            f"{flag} {given[found.index(None)]} names none of the runs: write it as {flag} {runs[0]}=VALUE, "
            "or give one for each run in their order."
        )
    if len(named := dict[str | Path, str](filter(None, found))) < len(found):
        raise VcbError(f"{flag} is given twice for one run.")
    return named


def requirements(conditions: list[str] | None) -> list["Requirement"]:
    """Return the parsed conditions of `--require`."""
    from vlm_conflict_bench.runs.requirements import Requirement

    return [Requirement.parse(condition) for condition in conditions or ()]


def show(
    results: "Results", as_json: bool = False, required: Sequence["Requirement"] = (), run: Path | None = None
) -> None:
    """Print the results, and test the required conditions on them and on the replies in their `run` folder.

    Exits with 1 unless every reply and verdict is there, and otherwise with 3 if a condition fails.
    """
    from vlm_conflict_bench.cli.summary import summary
    from vlm_conflict_bench.runs.requirements import ReplyCheck
    from vlm_conflict_bench.util.progress import console, say

    if as_json:
        print(results.model_dump_json(indent=2, ensure_ascii=True))
    else:
        console(stderr=False).print(summary(results))
    failures = []
    if required:
        assert run is not None
        replies = ReplyCheck(run)
        failures = [failure for requirement in required for failure in requirement.failures(results, replies)]
    for failure in failures:
        say(f"Not met: {failure}")
    if results.spent and results.spent.stopped_at is not None:
        say("The run is incomplete: repeat its command with a higher --max-cost.")
    elif any(task.finished_items < task.items for task in results.coverage.values()):
        say(
            "The run is incomplete: repeat its `vcb eval` or `vcb export` command for the failed and missing trials."
        )
    elif not results.complete:
        say("The judge has not finished: repeat the command with --judge.")
    if failures or not results.complete:
        raise typer.Exit(3 if results.complete else 1)
