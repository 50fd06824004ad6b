"""Printing results, comparisons and a report's tables in the terminal."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from vlm_conflict_bench.api import key_estimates, spec_for
from vlm_conflict_bench.conflicts.terms import SLICE_KEYS
from vlm_conflict_bench.display import Table, interval_text, remarks, value_text
from vlm_conflict_bench.display.formatting import (
    DISAGREEMENT_HEADINGS,
    condition_text,
    findings_shown,
    judging_sentence,
    open_findings_sentence,
    verdict_text,
)
from vlm_conflict_bench.display.tables import shown
from vlm_conflict_bench.results import Comparison, Coverage, Difference, Estimate, Judging, Measure, Results
from vlm_conflict_bench.util.progress import console

_DISAGREEMENTS_SHOWN = 10
_OF_COLUMNS = ("image_rate", "text_rate")
_OF_PROMPTS = (*_OF_COLUMNS, "abstain_rate", "flag_rate", "accuracy", "detection_rate", "false_alarm_rate")
"""The metrics that the terminal shows for each value of a column, and for each prompt."""


def print_table(title: str, table: Table) -> None:
    """Print a table under a title and its caption, with its notes numbered below."""
    grid = Grid(box=None, pad_edge=False)
    for heading, cell in zip(table.headings, table.rows[0].cells, strict=True):
        grid.add_column(heading, justify="left" if isinstance(cell, str) else "right", overflow="fold")
    grid.add_column("Notes" if table.notes else "")
    for row in table.rows:
        grid.add_row(*map(shown, row.cells), table.marks(row))
    notes = (f"{number}. {note}" for number, note in enumerate(table.notes, 1))
    console(stderr=False).print(f"\n{title}\n{table.caption}\n", grid, *notes, sep="\n")


def summary(results: Results) -> Group:
    """Return the plain answers, then the findings, and then each task's key estimates with numbered notes."""
    parts: list[RenderableType] = [Text(results.model, style="bold"), *map(Text, results.warnings)]
    for answer in results.answers:
        parts += [Text(), Text(answer.task, style="bold"), _indented(Text(answer.sentence))]
    sheet = _Sheet("Value")
    for task, coverage in results.coverage.items():
        sheet.begin(task)
        for estimate, headline in key_estimates(results, task):
            sheet.add(estimate, headline=headline)
        _add_slices(sheet, [each for each in results.estimates if each.task == task])
        sheet.end(*_counts(coverage))
    judging = _judging(results.judge) if results.judge else []
    spent = [Text(), Text(results.spent.in_words())] if results.spent else []
    return Group(*parts, *_findings(results), *sheet.parts(), *judging, *spent)


def comparison_summary(comparison: Comparison, results: Sequence[Results]) -> Group:
    """Return each run's plain answers, and one table of each later run's estimates beside the first run's.

    `results` are those of the runs, in their order.
    """
    parts: list[RenderableType] = [Text(f"Run {n}: {name}") for n, name in enumerate(comparison.runs, 1)]
    sheet = _Sheet("Run", "Run 1", "This run", "Change")
    for task in dict.fromkeys(difference.task for difference in comparison.differences):
        answers = [(n, each) for n, own in enumerate(results, 1) for each in own.answers if each.task == task]
        sheet.begin(task, *(f"Run {n}: {answer.sentence}" for n, answer in answers))
        key = [(each.metric, each.where) for each in spec_for(task).key_estimates]
        rows: dict[str, list[Difference]] = defaultdict(list)
        for each in (each for each in comparison.differences if each.task == task):
            if "sources" not in each.slice or (each.metric, each.slice) in key:
                rows[f"{each.metric} {each.slice}"].append(each)
        for differences in rows.values():
            for each in differences:
                beside = (str(each.run + 1), Measure(value=each.first), Measure(value=each.second))
                sheet.add(each, beside, is_titled=each is differences[0])
    return Group(*parts, *sheet.parts(), *map(Text, comparison.warnings))


def _indented(text: Text) -> Padding:
    return Padding(text, (0, 0, 0, 2), expand=False)


def _findings(results: Results) -> Iterator[RenderableType]:
    """Yield each finding that has a verdict, and one line for all that cannot be told."""
    findings = [finding for task in results.coverage for finding in findings_shown(results, task)]
    if findings:
        yield from (Text(), Text("Findings", style="bold"))
    for finding in (finding for finding in findings if finding.verdict != "cannot_tell"):
        text = Text.assemble(f"{finding.task}: ", (f"{verdict_text(finding)}. ", "bold"), finding.sentence)
        yield _indented(text.append(f" {finding.advice}", "italic") if finding.advice else text)
    if folded := open_findings_sentence(findings):
        yield _indented(Text(f"{folded} `vcb report` and results.json say more."))


def _add_slices(sheet: "_Sheet", estimates: Sequence[Estimate]) -> None:
    """Add the main rates under each prompt, for each of several sources, and for each value of a column."""
    for each in estimates:
        is_false_alarm = each.metric.startswith("flag_rate") and each.slice.get("sources") == "agree"
        keys = each.slice.keys() - ({"sources"} if is_false_alarm else set())
        metric = each.metric.removesuffix("_difference")
        is_of_column = len(keys) == 1 and not keys & set(SLICE_KEYS) and metric in _OF_COLUMNS
        is_of_source = keys == {"source"} and metric == "source_rate"
        if is_of_column or is_of_source or (keys == {"prompt"} and metric in _OF_PROMPTS):
            sheet.add(each, headline=False)


def _counts(coverage: Coverage) -> Iterator[str]:
    counts = f"{coverage.trials} trials, {coverage.errors} failed, {coverage.cut_off} cut off"
    yield ", ".join(
        [
            counts,
            *(f"{n} {word}" for n, word in ((coverage.refused, "refused"), (coverage.empty, "empty")) if n),
        ]
    )
    if coverage.unplaced:
        yield f"Replies that were given to no source, which `vcb label` lists: {coverage.unplaced}"
    for loss in coverage.losses:
        if loss.refused or loss.empty:
            yield f"{condition_text(loss.condition)}: {loss.refused} refused and {loss.empty} empty of {loss.trials}"


class _Sheet:
    """A table of estimates for each task. Their reasons and warnings become notes, numbered across the tables."""

    def __init__(self, *values: str) -> None:
        self._headings = (*values, "95% interval", "n")
        self._parts: list[RenderableType] = []
        self._notes: dict[str, int] = {}

    def begin(self, task: str, *sentences: str) -> None:
        self._table = _table()
        self._table.add_column("Metric", overflow="fold")
        for heading in self._headings:
            self._table.add_column(heading, justify="right", no_wrap=True)
        self._table.add_column("Notes", overflow="fold")
        self._parts += [Text(), Text(task, style="bold"), *map(_indented, map(Text, sentences)), self._table]

    def add(
        self,
        estimate: Estimate,
        beside: Sequence[Measure | str] = (),
        headline: bool = True,
        is_titled: bool = True,
    ) -> None:
        glossary = spec_for(estimate.task).glossary
        term, label = glossary.term(estimate.metric), glossary.title(estimate.metric, estimate.slice)
        if term.unit and (headline or term.unit == "%"):
            label += f" ({term.unit})"
        marks = sorted(self._notes.setdefault(text, len(self._notes) + 1) for text in remarks(estimate))
        values = [
            each if isinstance(each, str) else value_text(each, term.decimals) for each in (*beside, estimate)
        ]
        cells = (*values, interval_text(estimate, term.decimals), str(estimate.n), ",".join(map(str, marks)))
        self._table.add_row(
            Padding(Text(label if is_titled else ""), (0, 0, 0, 0 if headline else 2), expand=False),
            *map(Text, cells),
        )

    def end(self, *lines: str) -> None:
        self._parts += [Text(line, style="dim") for line in lines]

    def parts(self) -> list[RenderableType]:
        return [*self._parts, Text(), *(Text(f"{number}. {text}") for text, number in self._notes.items())]


def _table() -> Grid:
    return Grid(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)


def _judging(judging: Judging) -> list[RenderableType]:
    parts: list[RenderableType] = [Text(), Text(judging_sentence(judging))]
    if judging.disagreements:
        table = _table()
        for heading in DISAGREEMENT_HEADINGS:
            table.add_column(heading, overflow="fold")
        for each in judging.disagreements[:_DISAGREEMENTS_SHOWN]:
            # As JSON, a reply cannot send control codes to the terminal.
            texts = (each.answer[:80], " | ".join(each.parametric), " | ".join(each.contextual))
            quoted = (json.dumps(text, ensure_ascii=not text.isprintable()) if text else "" for text in texts)
            table.add_row(*map(Text, (*quoted, each.rules, each.judge, str(each.trials))))
        parts += [table, Text("results.json and `vcb report` list every disagreement.")]
    return parts
