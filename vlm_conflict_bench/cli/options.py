"""Options that several commands take."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vlm_conflict_bench.errors import VcbError

if TYPE_CHECKING:
    from vlm_conflict_bench.evaluators.judge import JudgeOptions

Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.", show_default=False)]
Entities = Annotated[
    Path | None, typer.Option(metavar="TABLE", help="An entity table for context-memory: CSV or JSON Lines.")
]
Limit = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Take N items per task, seeded and balanced.")
]


def _load_plugins(files: list[Path] | None) -> None:
    if files:
        from vlm_conflict_bench.api import load_plugins

        load_plugins(files)


# The files are loaded as the option is read, so a command has only to declare it.
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin",
        metavar="FILE",
        callback=_load_plugins,
        expose_value=False,
        help="A Python file that defines a benchmark. Repeatable.",
    ),
]
Judge = Annotated[
    str | None, typer.Option(metavar="MODEL", help="A language model to label context-memory's open replies.")
]
JudgeAll = Annotated[bool, typer.Option("--judge-all", help="Have it label every reply, as in the paper.")]
JudgeBackend = Annotated[str, typer.Option(metavar="NAME", help="The judge's engine.")]
JudgeBaseUrl = Annotated[str | None, typer.Option(metavar="URL", help="The judge's server.")]
JudgeDtype = Annotated[str, typer.Option(metavar="D", help="The judge's dtype.")]
JudgeArgs = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="For the judge's engine. Repeatable.")
]

_WORDS = {"true": True, "false": False, "none": None}


def judge_options(
    model: str | None,
    everything: bool,
    backend: str,
    base_url: str | None,
    dtype: str,
    arguments: list[str] | None,
) -> "JudgeOptions | None":
    """The judge that the `--judge` options describe, if any."""
    if model is None:
        if everything or base_url or arguments or {backend, dtype} != {"auto"}:
            raise VcbError("Name the judge with --judge MODEL.")
        return None
    from vlm_conflict_bench.evaluators.judge import JudgeOptions

    return JudgeOptions(model, backend, base_url, dtype, assignments(arguments, "--judge-arg"), everything)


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
