"""Commands that read finished runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from vlm_conflict_bench.cli.options import (
    Judge,
    JudgeAll,
    JudgeArgs,
    JudgeBackend,
    JudgeBaseUrl,
    JudgeDtype,
    Plugins,
    Run,
    judge_options,
)

if TYPE_CHECKING:
    from vlm_conflict_bench.results import Results


commands = typer.Typer()


@commands.command()
def score(
    run: Run,
    judge: Judge = None,
    judge_all: JudgeAll = False,
    judge_backend: JudgeBackend = "auto",
    judge_base_url: JudgeBaseUrl = None,
    judge_dtype: JudgeDtype = "auto",
    judge_arg: JudgeArgs = None,
    plugin: Plugins = None,
) -> None:
    """Recompute a run's results from its records. Needs no model, unless you name a judge."""
    from vlm_conflict_bench.runs import scoring

    judging = judge_options(judge, judge_all, judge_backend, judge_base_url, judge_dtype, judge_arg)
    if judging is None:
        show(scoring.score(run))
        return
    from vlm_conflict_bench.evaluators.judge import judge_run
    from vlm_conflict_bench.runs.folder import RunFolder

    folder = RunFolder(run)
    folder.manifest()  # before the lock, which would make the folder
    with folder.locked():
        judge_run(run, judging)
        results = scoring.score(run)
    show(results)


@commands.command()
def compare(
    first: Run,
    second: Run,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    plugin: Plugins = None,
) -> None:
    """Give the second run's results minus the first's, paired on the items that both finished."""
    from vlm_conflict_bench.cli.summary import comparison_summary
    from vlm_conflict_bench.progress import console
    from vlm_conflict_bench.runs import comparison

    found = comparison.compare(first, second)
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        console(stderr=False).print(comparison_summary(found))


@commands.command()
def report(
    run: Run,
    out: Annotated[Path | None, Option(metavar="FILE", help="The page; by default RUN/report.html.")] = None,
    export: Annotated[
        Path | None,
        Option(metavar="DIR", help="Also write the tables as CSV and LaTeX, and the plots as PDF."),
    ] = None,
    pictures_mb: Annotated[
        float, Option(metavar="MB", min=0, help="How much of the page the trials' pictures may take.")
    ] = 30,
    plugin: Plugins = None,
) -> None:
    """Write one HTML file with a run's results, the papers' plots and a browser of its trials."""
    from vlm_conflict_bench.report import write_report

    print(write_report(run, out, export=export, pictures_mb=pictures_mb))


def show(results: "Results") -> None:
    """Print the table, and exit with 1 unless every trial has a reply and every verdict is given."""
    from vlm_conflict_bench.cli.summary import summary
    from vlm_conflict_bench.progress import console, say

    console(stderr=False).print(summary(results))
    if results.complete:
        return
    if any(task.finished_items < task.items for task in results.coverage.values()):
        say("The run is incomplete: repeat its `vcb eval` command to run the failed and missing trials.")
    else:
        say("The judge has not finished: repeat the command with --judge.")
    raise typer.Exit(1)
