"""The leaderboard. Its entries are kept in `entries/`."""

from pathlib import Path

ENTRIES = Path(__file__).resolve().parent / "entries"
