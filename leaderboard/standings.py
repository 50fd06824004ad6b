"""The board's tables: which rows each has, and who is compared with whom."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from vlm_conflict_bench.api import BenchmarkSpec, Listing, built_in_specs, spec_for, split
from vlm_conflict_bench.api.answer_key import listing_of
from vlm_conflict_bench.display import EstimateLookup, Term, remarks
from vlm_conflict_bench.leaderboard.checking import Checked, why_apart
from vlm_conflict_bench.leaderboard.places import placeable, places
from vlm_conflict_bench.results import Measure, Slice

VERIFICATION_LEVELS = {
    "published": "Copied from a paper, and not measured here.",
    "recomputed": "Every label and score was derived again from the entry's replies. That shows them to be "
    "consistent, not that the model gave them.",
    "rerun": "Recomputed, and a maintainer asked the model a random sample again. It agreed within the noise "
    "of its dtype.",
}
_API = "Served through an API: the revision and dtype are unknown, and the model may since have changed."
_UNPLACED = "No place: the interval is missing, has no width or rests on too few cases."


@dataclass
class Standing:
    """A row of a table. `entry` is None for a published figure. `place` is the first and last that it may have."""

    model: str
    measure: Measure
    beside: dict[str, Measure]
    notes: list[str]
    entry: Checked | None = None
    judged: Measure | None = None
    apart: Sequence[str] = ()
    place: tuple[int, int] | None = None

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
            Group("Published, on the paper's own data", True, rows, spec.provenance(task)),
            Group("Listed apart, and not ranked", False, versions[0]),
        ]
        board.groups = [_ordered(group) for group in groups if group.rows]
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
    if entry.header.engine == "openai":
        row.notes.append(_API)
    if judge.has(board.metric, **board.where):
        row.judged = judge(board.metric, **board.where)
        row.notes += [f"With the judge: {note}" for note in remarks(row.judged) if note not in row.notes]
    return row


def _ordered(group: Group) -> Group:
    group.rows.sort(key=lambda row: row.model.casefold())
    if group.ranked:
        group.rows.sort(key=lambda row: (row.measure.value is None, -(row.measure.value or 0)))
        for row, place in zip(group.rows, places([row.measure for row in group.rows]), strict=True):
            row.place = place
            if row.measure.value is not None and not placeable(row.measure):
                row.notes.append(_UNPLACED)
    return group
