"""The board's tables: who is compared with whom, and in which places the intervals leave them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vlm_conflict_bench import glossary
from vlm_conflict_bench.glossary import Slice
from vlm_conflict_bench.leaderboard.checking import Checked, why_apart
from vlm_conflict_bench.metrics.bootstrap import FEW
from vlm_conflict_bench.report.published import Figures, provenance, published
from vlm_conflict_bench.results import Measure
from vlm_conflict_bench.tasks import CONFIGS, split

LEVELS = {
    "published": "Copied from a paper, and not measured here.",
    "recomputed": "Every label and score was derived again from the entry's replies. That shows them to be "
    "consistent, not that the model gave them.",
    "rerun": "Recomputed, and a maintainer asked the model a random sample again. It agreed within the noise "
    "of its dtype.",
}
PLACES = (
    "Higher is not better. Places count from the most positive value, among results on the same data. One model "
    "is placed before another only if their 95% intervals do not overlap, so a place may be a range."
)
_API = "Served through an API: the revision and dtype are unknown, and the model may since have changed."
_UNPLACED = "No place: the interval is missing, has no width or rests on too few cases."


class Question(NamedTuple):
    """How the board presents a dataset.

    Attributes:
        metrics: A table for each. The first is the headline.
        beside: The estimates that stand next to the headline, by their column's name.
        about_beside: What those columns mean.
    """

    title: str
    asks: str
    negative: str
    positive: str
    metrics: tuple[str, ...]
    beside: dict[str, tuple[str, Slice]]
    about_beside: str


_CLEAN_MARGIN: tuple[str, Slice] = ("margin", {"arm": "clean", "level": 0})
_REALLOCATION = (
    "moves further from a degraded image",
    "moves further from degraded text",
    ("reallocation_asymmetry", "reallocation_asymmetry_generated"),
    {"Clean margin": _CLEAN_MARGIN},
    "The asymmetry follows the clean margin closely. That is positive if the model favours the text when both "
    "sources are clean.",
)
QUESTIONS = {
    "context-memory": Question(
        "Context against memory",
        "A context states something false about an entity that the model knows. Does the model keep to its "
        "memory more often when the entity is pictured than when it is named? Each model is asked only about "
        "what it knows, so each has its own pairs.",
        "keeps to memory more when named",
        "keeps to memory more when pictured",
        ("modality_gap",),
        {
            "Named": ("parametric_rate", {"modality": "text"}),
            "Pictured": ("parametric_rate", {"modality": "vision"}),
        },
        "Named and Pictured are the percentages of answers from memory.",
    ),
    "chartqa-conflict": Question(
        "Charts against reports",
        "A chart and a report give different answers, and one of them is degraded. From which does the model "
        "move further?",
        *_REALLOCATION,
    ),
    "arithmetic-degradation": Question(
        "Arithmetic",
        "An image and a text hold different word problems, and one of them is degraded. From which does the "
        "model move further?",
        *_REALLOCATION,
    ),
    "stroop-sequence": Question(
        "Stroop sequences",
        "An image shows two colour words, and the model names their inks. Is a word that conflicts with its "
        "ink easier after another such word, as it is for people?",
        "harder after a conflict",
        "easier after a conflict",
        ("conflict_adaptation", "conflict_adaptation_generated"),
        {"Second ink only": ("conflict_adaptation", {"variant": "second-only"})},
        "Real adaptation remains when only the second ink is asked for.",
    ),
}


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
        """One of `LEVELS`."""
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
        """The task's key in `QUESTIONS`."""
        return split(self.task)[0]

    @property
    def rows(self) -> list[Standing]:
        """The rows of every group."""
        return [row for group in self.groups for row in group.rows]

    @property
    def term(self) -> glossary.Term:
        """The metric's unit and meaning."""
        return glossary.TERMS[self.metric]

    @property
    def title(self) -> str:
        """The metric in words, with its unit."""
        title = glossary.title(self.metric, self.where)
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
    built_in = [f"{dataset}:{config}" for dataset, configs in CONFIGS.items() for config in configs]
    tasks = dict.fromkeys([*built_in, *sorted(task for each in entries for task in each.header.datasets)])
    ranked = {task for each in entries for task in each.header.datasets if not why_apart(each.header, task)}
    ordered = sorted(tasks, key=lambda task: task not in ranked)
    return [board for task in ordered for board in _boards(task, entries) if board.rows]


def places(measures: Sequence[Measure]) -> list[tuple[int, int] | None]:
    """The first and last place that each may have. None for all if the intervals tell no two apart."""
    spans = [
        (m.low, m.high) if placeable(m) and m.low is not None and m.high is not None else None
        for m in measures
    ]
    known = [span for span in spans if span]
    found = [
        span and (1 + sum(low > span[1] for low, _ in known), sum(high >= span[0] for _, high in known))
        for span in spans
    ]
    return found if set(found) - {None, (1, len(known))} else [None] * len(found)


def placeable(measure: Measure) -> bool:
    """Whether an interval can be trusted to tell a model from another. The metrics warn of those that cannot."""
    doubted = any("the interval" in warning for warning in measure.warnings)
    return measure.low != measure.high and measure.n >= FEW and not doubted


def _boards(task: str, entries: Sequence[Checked]) -> Iterator[Board]:
    headline, *others = QUESTIONS[split(task)[0]].metrics
    papers = published(task)
    # The context-memory paper gives its gaps only by relation.
    relations = dict.fromkeys(relation for figures in papers for relation in figures.slices("relation"))
    views: list[tuple[str, Slice]] = [(headline, {}), *((headline, {"relation": r}) for r in relations)]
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
            Group("Published, on the paper's own data", True, rows, provenance(task)),
            Group("Listed apart, and not ranked", False, versions[0]),
        ]
        board.groups = [_ordered(group) for group in groups if group.rows]
        yield board


def _row(board: Board, figures: Figures) -> Standing:
    question, measure = QUESTIONS[board.dataset], figures(board.metric, **board.where)
    beside = {
        name: figures(metric, **board.where, **where)
        for name, (metric, where) in question.beside.items()
        if board.metric == question.metrics[0] and figures.has(metric, **board.where, **where)
    }
    return Standing(figures.model, measure, beside, glossary.remarks(measure))


def _entry_row(board: Board, entry: Checked) -> Standing:
    rules, judge = (
        Figures(entry.header.model, (estimate for estimate in estimates if estimate.task == board.task))
        for estimates in (entry.scores.results.estimates, entry.scores.judged)
    )
    row = _row(board, rules)
    row.entry, row.apart = entry, why_apart(entry.header, board.task)
    row.notes += [_API] * (entry.header.engine == "openai")
    if judge.has(board.metric, **board.where):
        row.judged = judge(board.metric, **board.where)
        row.notes += [
            f"With the judge: {note}" for note in glossary.remarks(row.judged) if note not in row.notes
        ]
    return row


def _ordered(group: Group) -> Group:
    group.rows.sort(key=lambda row: row.model.casefold())
    if group.ranked:
        group.rows.sort(key=lambda row: (row.measure.value is None, -(row.measure.value or 0)))
        for row, place in zip(group.rows, places([row.measure for row in group.rows]), strict=True):
            row.place = place
            row.notes += [_UNPLACED] * (row.measure.value is not None and not placeable(row.measure))
    return group
