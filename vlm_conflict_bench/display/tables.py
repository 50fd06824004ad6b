"""A table, and its forms: for the page, as CSV and as LaTeX."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vlm_conflict_bench.display.formatting import interval_text, remarks
from vlm_conflict_bench.display.glossary import Glossary
from vlm_conflict_bench.results import Estimate, Measure

CI = "95% interval"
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
class TableRow:
    """Cells, the notes that qualify them, and whether they are published figures."""

    cells: Sequence[Cell]
    notes: Sequence[str] = ()
    published: bool = False

    @classmethod
    def of(cls, cells: Sequence[Cell], *measures: Measure, published: bool = False) -> "TableRow":
        """A row that carries the reasons and warnings of these measures."""
        return cls(cells, list(dict.fromkeys(text for each in measures for text in remarks(each))), published)


@dataclass
class Table:
    """A table of the report, which can also be saved as CSV and LaTeX.

    Attributes:
        name: The stem of its files.
        source: The credit for any rows that are published figures.
    """

    name: str
    caption: str
    headings: Sequence[str]
    rows: list[TableRow] = field(default_factory=list)
    source: str = ""

    @property
    def notes(self) -> list[str]:
        """The rows' notes, each once. They are numbered from 1."""
        return list(dict.fromkeys(note for row in self.rows for note in row.notes))

    def marks(self, row: TableRow) -> str:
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
            if row.published != before.published:
                body.append(r"\midrule")
            body.append(" & ".join(cells) + r" \\")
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


def value_cell(measure: Measure, decimals: int = 3) -> Number:
    """A measure's value."""
    return Number(measure.value, f"z.{decimals}f")


def estimate_cells(measure: Measure, decimals: int = 3) -> list[Cell]:
    """A measure's value, interval and n. A published value may lack its n."""
    count = measure.n if measure.n or measure.value is None else None
    return [value_cell(measure, decimals), Interval(measure, decimals), Number(count, "d")]


def p_value_cells(measure: Measure) -> list[Cell]:
    """The p-values of Wilcoxon's test and of the sign-flip test."""
    return [Number(measure.p_wilcoxon, ".2g"), Number(measure.p_signflip, ".2g")]


def listing(glossary: Glossary, name: str, caption: str, estimates: Sequence[Estimate]) -> Table:
    """A table with a row for each estimate, named in words."""
    tested = any(estimate.p_wilcoxon is not None for estimate in estimates)
    table = Table(name, caption, ["Measure", "Unit", "Value", CI, "n", *(["p Wilcoxon"] if tested else [])])
    for e in estimates:
        cells = [
            glossary.title(e.metric, e.slice),
            glossary.unit(e.metric, e.slice),
            *estimate_cells(e, glossary.term(e.metric).decimals),
        ]
        table.rows.append(TableRow.of(cells + p_value_cells(e)[:1] if tested else cells, e))
    return table


def everything(estimates: Sequence[Estimate]) -> Table:
    """All of `results.json`, with a row for each estimate."""
    rows = [
        TableRow.of([e.task, e.metric, json.dumps(e.slice), *estimate_cells(e), *p_value_cells(e)], e)
        for e in estimates
    ]
    headings = ["Task", "Metric", "Slice", "Value", CI, "n", "p Wilcoxon", "p sign flip"]
    return Table("estimates", "Every estimate.", headings, rows)
