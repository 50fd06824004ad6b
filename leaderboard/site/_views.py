"""The board's rows arranged for the pages that cut across its tables."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from vlm_conflict_bench.display import remarks
from vlm_conflict_bench.leaderboard._profiles import ORIGINS, Profile, origin
from vlm_conflict_bench.leaderboard.standings import Board, Group, Standing
from vlm_conflict_bench.remarks import kind_of
from vlm_conflict_bench.results import Measure


class Axis(NamedTuple):
    """The scale on which a table's intervals are drawn. It always shows zero."""

    ticks: list[float]

    @classmethod
    def of(cls, board: Board) -> "Axis":
        """Round numbers that span the table."""
        return cls.over(row.measure for row in board.rows)

    @classmethod
    def over(cls, measures: Iterable[Measure]) -> "Axis":
        """Round numbers that span these values and their intervals."""
        ends = [end for each in measures for end in (each.low, each.value, each.high) if end]
        low, high = (min(0, *ends), max(0, *ends)) if ends else (-1, 1)
        return cls([float(tick) for tick in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high)])

    def at(self, value: float) -> str:
        """Where a value lies, leaving room for the outer labels."""
        return f"{7 + 86 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}%"


def headlines(profile: Profile, dataset: str) -> list[Standing]:
    """A cell of the front page: for each task, the first metric that has a value. An API has none of scores."""
    return [
        next((row for row in rows if row.measure.value is not None), rows[0]) for rows in profile.on(dataset)
    ]


def doubts(measure: Measure) -> list[str]:
    """A measure's remarks, without those that only say how it was worked out."""
    routine = [text for text in measure.warnings if kind_of(text) in ("derived", "upper_bound")]
    return [text for text in remarks(measure) if text not in routine]


def tables_by_model(boards: Sequence[Board]) -> dict[str, list[Board]]:
    """Each model's rows again, in a table for each benchmark and metric, with a group for each origin and settings."""
    found: dict[str, dict[tuple[str, str], dict[tuple[int, str], Group]]] = {}
    for board in boards:
        for row in (row for row in board.rows if len(row.pooled) != 1):
            groups = found.setdefault(row.identity, {}).setdefault((board.dataset, board.metric), {})
            kind = origin(row)
            group = Group(ORIGINS[kind], kind == "measured", [])
            groups.setdefault((list(ORIGINS).index(kind), row.settings), group).rows.append(row)
    return {
        model: [Board(*key, {}, [groups[each] for each in sorted(groups)]) for key, groups in tables.items()]
        for model, tables in found.items()
    }
