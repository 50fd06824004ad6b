"""Results as a table for the terminal."""

from collections import defaultdict

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from vlm_conflict_bench.results import Estimate, Results

# The metric, its slice, what to call it, and its decimals. Indented ones help to read the one above.
_ROWS: list[tuple[str, dict[str, str | int], str, int]] = [
    ("parametric_rate", {"modality": "text"}, "parametric rate, text (%)", 1),
    ("parametric_rate", {"modality": "vision"}, "parametric rate, vision (%)", 1),
    ("modality_gap", {}, "modality gap (points)", 1),
    ("reallocation_asymmetry", {}, "reallocation asymmetry (nats/token)", 3),
    ("margin", {"arm": "clean", "level": 0}, "  clean margin", 3),
    ("margin", {"arm": "image", "level": 5}, "  margin, image at L5", 3),
    ("margin", {"arm": "text", "level": 5}, "  margin, text at L5", 3),
    ("reallocation_asymmetry_generated", {}, "  asymmetry of generated answers", 3),
    ("decidable_rate", {}, "  decidable replies (%)", 1),
    ("conflict_adaptation", {}, "conflict adaptation (nats)", 3),
    ("conflict_adaptation_generated", {}, "  adaptation of accuracy (points)", 1),
]


def summary(results: Results) -> Group:
    """The headline estimates of each task, with every reason and warning as a numbered note."""
    table = Table(
        box=box.SIMPLE_HEAD, title=Text(results.model), title_justify="left", pad_edge=False, show_edge=False
    )
    table.add_column("Task and metric", overflow="fold")
    for heading in ("Value", "95% interval", "n"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Notes")
    by_task: dict[str, list[Estimate]] = defaultdict(list)
    for estimate in results.estimates:
        by_task[estimate.task].append(estimate)
    notes: dict[str, int] = {}
    for task, coverage in results.coverage.items():
        table.add_row(Text(task, style="bold"))
        for metric, where, label, decimals in _ROWS:
            for found in (e for e in by_task[task] if (e.metric, e.slice) == (metric, where)):
                remarks = [f"{found.reason[0].upper()}{found.reason[1:]}."] if found.reason else []
                marks = sorted(notes.setdefault(text, len(notes) + 1) for text in (*remarks, *found.warnings))
                value = "–" if found.value is None else f"{found.value:z.{decimals}f}"
                interval = (
                    "–" if found.low is None else f"[{found.low:z.{decimals}f}, {found.high:z.{decimals}f}]"
                )
                table.add_row(
                    *map(Text, (f" {label}", value, interval, str(found.n), ",".join(map(str, marks))))
                )
        counts = f" {coverage.trials} trials, {coverage.errors} failed, {coverage.cut_off} cut off"
        table.add_row(Text(counts, style="dim"), end_section=True)
    lines = [f"{number}. {text}" for text, number in notes.items()] + results.warnings
    return Group(table, Text(), *map(Text, lines))
