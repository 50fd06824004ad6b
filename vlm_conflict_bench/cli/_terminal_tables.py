"""A table of the report, printed in the terminal."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vlm_conflict_bench.display import Table


def print_table(title: str, table: "Table") -> None:
    """Print it under a title and its caption, with its notes numbered below."""
    from rich.table import Table as Grid

    from vlm_conflict_bench.display.tables import shown
    from vlm_conflict_bench.progress import console

    grid = Grid(box=None, pad_edge=False)
    for heading, cell in zip(table.headings, table.rows[0].cells, strict=True):
        grid.add_column(heading, justify="left" if isinstance(cell, str) else "right", overflow="fold")
    grid.add_column("Notes" if table.notes else "")
    for row in table.rows:
        grid.add_row(*map(shown, row.cells), table.marks(row))
    notes = (f"{number}. {note}" for number, note in enumerate(table.notes, 1))
    console(stderr=False).print(f"\n{title}\n{table.caption}\n", grid, *notes, sep="\n")
