"""Every row of the board, as CSV and as JSON."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from vlm_conflict_bench.display import Table, TableRow
from vlm_conflict_bench.display.tables import Number
from vlm_conflict_bench.leaderboard.standings import Board
from vlm_conflict_bench.results import Measure

CSV, JSON = "leaderboard.csv", "leaderboard.json"
FORMAT_VERSION = 1


def downloads(boards: Sequence[Board]) -> dict[str, bytes]:
    """Both files, by name."""
    rows = [row for board in boards for row in _rows(board)]
    table = Table("leaderboard", "", [name for name in rows[0] if name != "notes"])
    table.rows = [TableRow([_cell(row[name]) for name in table.headings], row["notes"]) for row in rows]
    listing = json.dumps({"format_version": FORMAT_VERSION, "rows": rows}, indent=1, ensure_ascii=False)
    return {CSV: table.csv().encode("utf-8-sig"), JSON: f"{listing}\n".encode()}


def _rows(board: Board) -> Iterator[dict[str, Any]]:
    for group in board.groups:
        for row in group.rows:
            header, judged = row.entry and row.entry.header, row.judged or Measure()
            yield {
                "model": row.model,
                "task": board.task,
                "metric": board.metric,
                "slice": dict(board.where),
                "unit": board.term.unit,
                **row.measure.model_dump(include={"value", "low", "high", "n"}),
                "level": row.level,
                "group": group.title,
                "ranked": group.ranked,
                "first_place": row.place and row.place[0],
                "last_place": row.place and row.place[1],
                "placed_by": board.placed_by if row.place else None,
                **{
                    f"placed_by_{name}": getattr(row.placed_by, name, None)
                    for name in ("value", "low", "high")
                },
                "verdict": row.finding and row.finding.verdict,
                "finding": row.finding and row.finding.sentence,
                "listed_apart_for": list(row.apart),
                "judge": header.judge if header and row.judged else None,
                **{f"judge_{name}": getattr(judged, name) for name in ("value", "low", "high")},
                "entry": row.entry and row.entry.name,
                "revision": header and header.revision,
                "settings": header and header.label,
                "fingerprint": header and header.datasets[board.task].fingerprint,
                "notes": [*row.notes, *filter(None, [group.source])],
            }


def _cell(value: Any) -> str | Number:
    if isinstance(value, dict):
        return " ".join(f"{name}={each}" for name, each in value.items())
    if isinstance(value, list):
        return "; ".join(value)
    return value if isinstance(value, str) else Number(value)
