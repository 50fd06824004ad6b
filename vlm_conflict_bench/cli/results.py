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
from vlm_conflict_bench.errors import VcbError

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
    run: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="A run folder, or several for a study.", show_default=False),
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The page; by default RUN/report.html, or study.html.")
    ] = None,
    export: Annotated[
        Path | None,
        Option(metavar="DIR", help="Also write the tables as CSV and LaTeX, and the plots as PDF."),
    ] = None,
    pictures_mb: Annotated[
        float, Option(metavar="MB", min=0, help="How much of the page the trials' pictures may take.")
    ] = 30,
    plugin: Plugins = None,
    label: Annotated[
        list[str] | None, Option(metavar="RUN=TEXT", help="The name to show for a run. May be repeated.")
    ] = None,
    size: Annotated[
        list[str] | None,
        Option(metavar="RUN=SIZE", help="A model's parameters, as in runs/a=7B. May be repeated."),
    ] = None,
) -> None:
    """Write one HTML file: a run's findings, plots and trials, or a study that compares several runs."""
    from vlm_conflict_bench.report import write_report

    runs = [Path(run)] if isinstance(run, str | Path) else run
    labels, sizes = _by_run(runs, label or [], "--label"), _by_run(runs, size or [], "--size")
    print(write_report(runs, out, export=export, pictures_mb=pictures_mb, labels=labels, sizes=sizes))


def _by_run(runs: list[Path], given: list[str], flag: str) -> dict[str | Path, str]:
    """Values that each begin with their run's folder, or else one value for each run, in the runs' order."""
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
