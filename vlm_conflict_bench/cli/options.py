"""Options that several commands take."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from vlm_conflict_bench.errors import VcbError

Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.", show_default=False)]
Entities = Annotated[
    Path | None, typer.Option(metavar="TABLE", help="An entity table for context-memory: CSV or JSON Lines.")
]
Limit = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Take N items per task, seeded and balanced.")
]

_WORDS = {"true": True, "false": False, "none": None}


def assignments(pairs: list[str] | None, option: str) -> dict[str, Any]:
    """KEY=VALUE pairs. A value is JSON if it reads as such, and otherwise text."""
    values = {}
    for pair in pairs or []:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise VcbError(f"{option} takes KEY=VALUE, not {pair!r}.")
        try:
            value = _WORDS[text.lower()] if text.lower() in _WORDS else json.loads(text)
        except (ValueError, RecursionError) as error:
            if text.startswith(("{", "[")):
                raise VcbError(f"{option} {key} is not valid JSON: put names in double quotes.") from error
            value = text
        values[key.replace("-", "_")] = value
    return values
