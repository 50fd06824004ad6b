"""Commands that read finished runs."""

from typing import TYPE_CHECKING

import typer

from vlm_conflict_bench.cli.options import Run

if TYPE_CHECKING:
    from vlm_conflict_bench.results import Results


commands = typer.Typer()


@commands.command()
def score(run: Run) -> None:
    """Recompute a run's results from its records. Needs no model."""
    from vlm_conflict_bench import scoring

    show(scoring.score(run))


def show(results: "Results") -> None:
    """Print the table, and exit with 1 unless every trial has a reply."""
    from vlm_conflict_bench.progress import console, say
    from vlm_conflict_bench.summary import summary

    console(stderr=False).print(summary(results))
    if not results.complete:
        say("The run is incomplete: repeat its `vcb eval` command to run the failed and missing trials.")
        raise typer.Exit(1)
