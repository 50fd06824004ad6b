"""Commands that make datasets."""

from pathlib import Path
from typing import Annotated

import typer

from vlm_conflict_bench.cli.options import Entities, Limit


commands = typer.Typer()


@commands.command()
def build(
    name: Annotated[str, typer.Argument(metavar="DATASET[:CONFIG]", show_default=False)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The dataset's folder.")],
    entities: Entities = None,
    limit: Limit = None,
) -> None:
    """Write a dataset that `datasets.load_dataset(DIR, CONFIG)` opens."""
    from vlm_conflict_bench.builders.building import build

    for task, entry in build(name, out, entities=entities, limit=limit).items():
        pairs = f", {entry.pairs:,} pairs" if entry.pairs else ""
        print(
            f"{task}: {entry.rows:,} rows{pairs}, {entry.bytes / 1e6:,.1f} MB, fingerprint {entry.fingerprint[:16]}"
        )
