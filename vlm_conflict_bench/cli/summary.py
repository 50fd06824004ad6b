"""Results and comparisons as tables for the terminal."""

import json
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from vlm_conflict_bench.api import key_estimates, spec_for
from vlm_conflict_bench.display import interval_text, remarks, value_text
from vlm_conflict_bench.display.formatting import judging_sentence
from vlm_conflict_bench.results import Comparison, Estimate, Judging, Measure, Results

_DISAGREEMENTS_SHOWN = 10


def summary(results: Results) -> Group:
    """The headline estimates of each task, with every reason and warning as a numbered note."""
    sheet = _Sheet(results.model, "Value")
    for task, coverage in results.coverage.items():
        sheet.table.add_row(Text(task, style="bold"))
        for estimate, headline in key_estimates(results, task):
            sheet.add(estimate, indent=" " if headline else "   ")
        counts = f" {coverage.trials} trials, {coverage.errors} failed, {coverage.cut_off} cut off"
        sheet.table.add_row(Text(counts, style="dim"), end_section=True)
    return Group(*sheet.parts(results.warnings), *(_judging(results.judge) if results.judge else ()))


def comparison_summary(comparison: Comparison) -> Group:
    """Two runs side by side, with their paired differences."""
    sheet = _Sheet(f"First: {comparison.first}\nSecond: {comparison.second}", "First", "Second", "Change")
    for task in dict.fromkeys(difference.task for difference in comparison.differences):
        sheet.table.add_row(Text(task, style="bold"))
        for difference in (each for each in comparison.differences if each.task == task):
            sheet.add(difference, [Measure(value=difference.first), Measure(value=difference.second)])
        sheet.table.add_section()
    return Group(*sheet.parts(comparison.warnings))


class _Sheet:
    """A table of estimates whose reasons and warnings become numbered notes."""

    def __init__(self, title: str, *values: str) -> None:
        self.table = _table(title)
        self.table.add_column("Task and metric", overflow="fold")
        for heading in (*values, "95% interval", "n"):
            self.table.add_column(heading, justify="right", no_wrap=True)
        self.table.add_column("Notes", overflow="fold")
        self._notes: dict[str, int] = {}

    def add(self, estimate: Estimate, beside: Sequence[Measure] = (), indent: str = " ") -> None:
        glossary = spec_for(estimate.task).glossary
        term = glossary.term(estimate.metric)
        label = glossary.title(estimate.metric, estimate.slice)
        if term.unit and (indent == " " or term.unit == "%"):
            label += f" ({term.unit})"
        marks = sorted(self._notes.setdefault(text, len(self._notes) + 1) for text in remarks(estimate))
        values = [value_text(each, term.decimals) for each in (*beside, estimate)]
        cells = (indent + label, *values, interval_text(estimate, term.decimals), str(estimate.n))
        self.table.add_row(*map(Text, cells), Text(",".join(map(str, marks))))

    def parts(self, warnings: Iterable[str]) -> list[RenderableType]:
        lines = [*(f"{number}. {text}" for text, number in self._notes.items()), *warnings]
        return [self.table, Text(), *map(Text, lines)]


def _table(title: str | None = None) -> Table:
    heading = None if title is None else Text(title)
    return Table(
        box=box.SIMPLE_HEAD,
        title=heading,
        title_justify="left",
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
    )


def _judging(judging: Judging) -> list[RenderableType]:
    parts: list[RenderableType] = [Text(), Text(judging_sentence(judging))]
    if judging.disagreements:
        table = _table()
        for heading in ("Answer", "True", "In the context", "Rules", "Judge", "Trials"):
            table.add_column(heading, overflow="fold")
        for each in judging.disagreements[:_DISAGREEMENTS_SHOWN]:
            # As JSON, a reply cannot send control codes to the terminal.
            texts = (each.answer[:80], " | ".join(each.parametric), " | ".join(each.contextual))
            quoted = (json.dumps(text, ensure_ascii=not text.isprintable()) if text else "" for text in texts)
            table.add_row(*map(Text, (*quoted, each.rules, each.judge, str(each.trials))))
        parts += [table, Text("results.json and `vcb report` list every disagreement.")]
    return parts
