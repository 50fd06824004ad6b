"""The board by model: all that one model scored with one choice of settings."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from vlm_conflict_bench.api import split
from vlm_conflict_bench.leaderboard._tables import Board, Standing

Origin = Literal["measured", "published", "apart"]
ORIGINS: dict[Origin, str] = {
    "measured": "Measured in full runs",
    "published": "Published, on the papers' own data",
    "apart": "Listed apart, and not ranked",
}


@dataclass
class Profile:
    """A row of the front page.

    Attributes:
        rows: Its standing on each whole task, by the task and the metric.
    """

    model: str
    origin: Origin
    settings: str
    rows: dict[tuple[str, str], Standing] = field(default_factory=dict)

    @property
    def levels(self) -> list[str]:
        """The levels of verification that its rows have."""
        return sorted({row.level for row in self.rows.values()})

    def on(self, dataset: str) -> list[list[Standing]]:
        """For each of its tasks of a dataset, its row for each metric. A summary is no task."""
        tasks = dict.fromkeys(task for task, _ in self.rows if split(task)[0] == dataset != task)
        return [[row for row in self.rows.values() if row.task == task] for task in tasks]


def origin(row: Standing) -> Origin:
    """Where a row comes from."""
    return "apart" if row.apart else "measured" if row.entry else "published"


def profiles(boards: Iterable[Board]) -> list[Profile]:
    """By origin and name. Of several runs of a task, a profile has the one on the newest data with the most trials."""
    found: dict[tuple[Origin, str, str], Profile] = {}
    for row in (row for board in boards if not board.where for row in board.rows):
        key = origin(row), row.identity, row.settings
        rows = found.setdefault(key, Profile(row.identity, key[0], row.settings)).rows
        rows[row.task, row.metric] = max(rows.get((row.task, row.metric), row), row, key=_merit)
    by_name = sorted(found.values(), key=lambda each: (sort_name(each.model), each.settings))
    return [profile for kind in ORIGINS for profile in by_name if profile.origin == kind]


def sort_name(model: str) -> tuple[str, str]:
    """Models are listed by their own names, and only then by their owners'."""
    return model.rpartition("/")[2].casefold(), model


def _merit(row: Standing) -> tuple[int | str, ...]:
    if row.entry is None or row.pooled:
        return ()
    header, data = row.entry.header, row.entry.header.datasets[row.task]
    return data.version or 0, data.items, header.protocol, header.controls, row.entry.name
