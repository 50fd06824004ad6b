"""A table, and its forms: for the page, as CSV and as LaTeX."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vlm_conflict_bench.glossary import interval_text, remarks
from vlm_conflict_bench.results import Measure

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"α": r"$\alpha$", "ℓ": r"$\ell$", "−": "$-$", "√": r"$\surd$", "–": "--", "\n": " "}
)
_SPREADSHEET_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class Number(NamedTuple):
    """A cell's number, and the format that shows it. CSV keeps all its digits."""

    value: float | None
    format: str = "z.3f"


class Interval(NamedTuple):
    """A cell that shows a measure's interval. CSV gives it two columns."""

    measure: Measure
    decimals: int = 3


Cell = str | Number | Interval


@dataclass
class Row:
    """Cells, the notes that qualify them, and whether they are published figures."""

    cells: Sequence[Cell]
    notes: Sequence[str] = ()
    published: bool = False

    @classmethod
    def of(cls, cells: Sequence[Cell], *measures: Measure, published: bool = False) -> "Row":
        """A row that carries the reasons and warnings of these measures."""
        return cls(cells, list(dict.fromkeys(text for each in measures for text in remarks(each))), published)


@dataclass
class Table:
    """`name` is the stem of its files. `source` credits any published rows."""

    name: str
    caption: str
    headings: Sequence[str]
    rows: list[Row] = field(default_factory=list)
    source: str = ""

    @property
    def notes(self) -> list[str]:
        """The rows' notes, each once. They are numbered from 1."""
        return list(dict.fromkeys(note for row in self.rows for note in row.notes))

    def marks(self, row: Row) -> str:
        """The numbers of a row's notes."""
        return ",".join(str(number) for number, note in enumerate(self.notes, 1) if note in row.notes)

    def csv(self) -> str:
        """The table with full numbers, and the notes as a last column."""
        buffer = io.StringIO()
        writer, headings = csv.writer(buffer), []
        for heading, cell in zip(self.headings, self.rows[0].cells, strict=True):
            headings += [f"{heading} low", f"{heading} high"] if isinstance(cell, Interval) else [heading]
        writer.writerow([*headings, "Notes"])
        for row in self.rows:
            notes = " ".join([self.source] if row.published else row.notes)
            writer.writerow(value for cell in (*row.cells, notes) for value in _csv_values(cell))
        return buffer.getvalue()

    def latex(self) -> str:
        """A `table` for the booktabs package."""
        body = []
        for row, before in zip(self.rows, [self.rows[0], *self.rows], strict=False):
            cells = [_latex(cell) for cell in row.cells]
            cells[0] += f"$^{{{self.marks(row)}}}$" if row.notes else ""
            body += [r"\midrule"] * (row.published != before.published) + [" & ".join(cells) + r" \\"]
        notes = [f"$^{{{number}}}${_latex(note)}" for number, note in enumerate(self.notes, 1)]
        notes += [_latex(self.source)] if any(row.published for row in self.rows) else []
        alignment = "".join("l" if isinstance(cell, str) else "r" for cell in self.rows[0].cells)
        lines = [
            r"\begin{table}",
            r"\centering\footnotesize",
            rf"\caption{{{_latex(self.caption)}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            " & ".join(map(_latex, self.headings)) + r" \\",
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            *([r"\par\smallskip\raggedright", *notes] if notes else []),
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def shown(cell: Cell) -> str:
    """A cell as it is read."""
    if isinstance(cell, Number):
        return "–" if cell.value is None else format(cell.value, cell.format)
    return interval_text(*cell) if isinstance(cell, Interval) else cell


def _csv_values(cell: Cell) -> list[str | float | None]:
    if isinstance(cell, str):
        return ["'" + cell if _SPREADSHEET_FORMULA.match(cell) else cell]
    return [cell.value] if isinstance(cell, Number) else [cell.measure.low, cell.measure.high]


def _latex(cell: Cell) -> str:
    text = shown(cell)
    if isinstance(cell, str):
        return re.sub(r"--(?=[a-z])", "-{}-", text.translate(_LATEX))  # an option, not a dash
    return "--" if text == "–" else "$" + re.sub(r"e-0?(\d+)", r"\\times 10^{-\1}", text) + "$"
