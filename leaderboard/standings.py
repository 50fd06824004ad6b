"""The board's tables: which rows each has, and who is compared with whom."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd

from vlm_conflict_bench.api import BenchmarkSpec, Listing, built_in_specs, spec_for, split
from vlm_conflict_bench.api.answer_key import listing_of
from vlm_conflict_bench.api.design import PROTOCOL
from vlm_conflict_bench.display import EstimateLookup, Term, remarks
from vlm_conflict_bench.leaderboard.checking import Checked, why_apart
from vlm_conflict_bench.leaderboard.places import Place, by_intervals, on_shared_cases, placeable
from vlm_conflict_bench.results import Finding, Measure, Slice

VERIFICATION_LEVELS = {
    "published": "Copied from a paper, and not measured here.",
    "recomputed": "Every label and score was derived again from the entry's replies. That shows them to be "
    "consistent, not that the model gave them.",
    "rerun": "Recomputed, and a maintainer asked the model a random sample again. It agreed within the noise "
    "of its dtype.",
}
_API = "Served through an API: the revision and dtype are unknown, and the model may since have changed."
_OLDER = "Run by an earlier release, whose token limits and controls were not today's."
_NOT_MEASURED: dict[str, str] = {
    "floor": "the model is at floor",
    "ceiling": "the model is at ceiling",
    "format": "the value may measure format",
}


@dataclass
class Standing:
    """A row of a table.

    Attributes:
        entry: None for a published figure.
        place: The first and the last that it may have.
        placed_by: The value that its place goes by.
        finding: Whether its value survives the controls.
    """

    model: str
    measure: Measure
    beside: dict[str, Measure]
    notes: list[str]
    entry: Checked | None = None
    judged: Measure | None = None
    apart: Sequence[str] = ()
    place: Place = None
    placed_by: Measure | None = None
    finding: Finding | None = None

    @property
    def level(self) -> str:
        """One of `VERIFICATION_LEVELS`."""
        return self.entry.level if self.entry else "published"

    @property
    def place_text(self) -> str:
        """The place, or the range of places."""
        return "–".join(map(str, dict.fromkeys(self.place or ()))) or "–"


@dataclass
class Group:
    """Rows that are compared with one another if `ranked`, and otherwise only listed."""

    title: str
    ranked: bool
    rows: list[Standing]
    source: str = ""


@dataclass
class Board:
    """One table: a metric of a task."""

    task: str
    metric: str
    where: Slice
    groups: list[Group] = field(default_factory=list)

    @property
    def dataset(self) -> str:
        """The name of the task's dataset."""
        return split(self.task)[0]

    @property
    def spec(self) -> BenchmarkSpec:
        """The task's benchmark."""
        return spec_for(self.task)

    @property
    def listing(self) -> Listing:
        """How that benchmark is shown."""
        return listing_of(self.task)

    @property
    def rows(self) -> list[Standing]:
        """The rows of every group."""
        return [row for group in self.groups for row in group.rows]

    @property
    def term(self) -> Term:
        """The metric's unit and meaning."""
        return self.spec.glossary.term(self.metric)

    @property
    def title(self) -> str:
        """The metric in words, with its unit."""
        title = self.spec.glossary.title(self.metric, self.where)
        return title[0].upper() + title[1:] + (f" ({self.term.unit})" if self.term.unit else "")

    @property
    def placed_by(self) -> str:
        """The quantity that its places go by, in words."""
        if self.listing.cases:
            return "lead over the others on shared cases"
        return self.spec.glossary.term(self.listing.placed_by.get(self.metric, self.metric)).title

    @property
    def columns(self) -> list[str]:
        """The columns beside the value that any row fills."""
        return list(dict.fromkeys(name for row in self.rows for name in row.beside))

    @property
    def notes(self) -> list[str]:
        """The rows' notes, each once. They are numbered from 1."""
        return list(dict.fromkeys(note for row in self.rows for note in row.notes))


def boards(entries: Sequence[Checked]) -> list[Board]:
    """Every table that has a row, with the papers' figures among them. Tasks with a ranked entry come first."""
    built_in = [task for spec in built_in_specs() for task in spec.tasks]
    tasks = dict.fromkeys([*built_in, *sorted(task for each in entries for task in each.header.datasets)])
    ranked = {task for each in entries for task in each.header.datasets if not why_apart(each.header, task)}
    ordered = sorted(tasks, key=lambda task: task not in ranked)
    return [board for task in ordered for board in _boards(task, entries) if board.rows]


def _boards(task: str, entries: Sequence[Checked]) -> Iterator[Board]:
    spec, listing = spec_for(task), listing_of(task)
    (headline, *others), papers = listing.metrics, spec.published_on(task)
    views: list[tuple[str, Slice]] = [(headline, {})]
    if key := listing.split_by:
        values = dict.fromkeys(value for figures in papers for value in figures.slices(key))
        views += [(headline, {key: value}) for value in values]
    for metric, where in (*views, *((metric, {}) for metric in others)):
        board, versions = Board(task, metric, where), defaultdict(list)
        for entry in (entry for entry in entries if task in entry.header.datasets):
            row = _entry_row(board, entry)
            versions[0 if row.apart else entry.header.datasets[task].version or 0].append(row)
        rows = [_row(board, figures) for figures in papers if figures.has(metric, **where)]
        groups = [
            *(
                Group(f"Full runs on data version {v}", True, versions[v])
                for v in sorted(versions)[::-1]
                if v
            ),
            Group("Published, on the paper's own data", False, rows, spec.provenance(task)),
            Group("Listed apart, and not ranked", False, versions[0]),
        ]
        board.groups = [_ordered(board, group) for group in groups if group.rows]
        yield board


def _row(board: Board, figures: EstimateLookup) -> Standing:
    listing, measure = board.listing, figures(board.metric, **board.where)
    beside = {
        name: figures(metric, **board.where, **where)
        for name, (metric, where) in listing.beside.items()
        if board.metric == listing.metrics[0] and figures.has(metric, **board.where, **where)
    }
    return Standing(figures.model, measure, beside, remarks(measure))


def _entry_row(board: Board, entry: Checked) -> Standing:
    rules, judge = (
        EstimateLookup(
            entry.header.model, (estimate for estimate in estimates if estimate.task == board.task)
        )
        for estimates in (entry.scores.results.estimates, entry.scores.judged)
    )
    row = _row(board, rules)
    row.entry, row.apart = entry, why_apart(entry.header, board.task)
    row.placed_by = rules(board.listing.placed_by.get(board.metric, board.metric), **board.where)
    own = (
        each
        for each in entry.scores.results.findings
        if (each.task, each.metric, each.slice) == (board.task, board.metric, board.where)
    )
    row.finding = next(own, None)
    if entry.header.protocol < PROTOCOL:
        row.notes.append(_OLDER)
    if entry.header.engine == "openai":
        row.notes.append(_API)
    if judge.has(board.metric, **board.where):
        row.judged = judge(board.metric, **board.where)
        row.notes += [f"With the judge: {note}" for note in remarks(row.judged) if note not in row.notes]
    return row


def _ordered(board: Board, group: Group) -> Group:
    """Placed rows come first, in their order, and the others by their values. Those listed apart go by name."""
    group.rows.sort(key=lambda row: row.model.casefold())
    if not any(row.apart for row in group.rows):
        group.rows.sort(key=lambda row: (row.measure.value is None, -(row.measure.value or 0)))
    if group.ranked:
        _place(board, group.rows)
        group.rows.sort(
            key=lambda row: (
                (sum(row.place), -(row.placed_by.value or 0))
                if row.place and row.placed_by
                else (math.inf, 0)
            )
        )
    return group


def _place(board: Board, rows: Sequence[Standing]) -> None:
    eligible = []
    for row in rows:
        if (why := _why_unplaced(board, row)) is None:
            eligible.append(row)
        elif row.measure.value is not None:
            row.notes.append(f"No place: {why}.")
    if board.listing.cases:
        ranking = on_shared_cases([_cases(board, row.entry) for row in eligible if row.entry])
        for row in rows:
            row.placed_by = None
        for row, lead in zip(eligible, ranking.leads, strict=True):
            row.placed_by = lead
            if lead.value is None and len(eligible) > 1:
                row.notes.append("No place: it shares too few cases with any other model.")
    else:
        ranking = by_intervals([row.placed_by or Measure() for row in eligible])
    for row, place in zip(eligible, ranking.places, strict=True):
        row.place = place


def _why_unplaced(board: Board, row: Standing) -> str | None:
    assert row.entry is not None
    listing, by, results = board.listing, row.placed_by or Measure(), row.entry.scores.results
    guards = listing.placed_unless.get(board.metric, ())
    measures = [
        row.measure,
        by,
        *(e for e in results.estimates if e.task == board.task and e.metric in guards),
    ]
    kinds = [kind for measure in measures for kind in measure.warning_kinds]
    if why := next((_NOT_MEASURED[kind] for kind in kinds if kind in _NOT_MEASURED), None):
        return why
    if by.value is None:
        return f"it has no {board.placed_by}, as {by.reason or 'it was run without --controls'}"
    if not placeable(by):
        return "the interval is missing, has no width or rests on too few cases"
    # The finding on a whole task holds for its parts. A quantity that is itself the control allows for the causes.
    explained = (
        finding.verdict == "explained" and finding.control != listing.placed_by.get(board.metric)
        for finding in results.findings
        if (finding.task, finding.metric, finding.slice) == (board.task, board.metric, {})
    )
    return "the controls explain its value" if any(explained) else None


def _cases(board: Board, entry: Checked) -> "pd.Series[float]":
    cases = pd.DataFrame(dict(entry.scores.cases[board.task]))
    own = cases[cases["part"].isin(board.where.values())] if board.where else cases
    return own.set_index(["unit", "case"])[board.metric]
