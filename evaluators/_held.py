"""The engine for a model that the caller holds: an `Engine`, or a loaded transformers model."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from typing import Any

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators.engine import Engine, EngineOptions

_OF_A_LOADED_MODEL = {"processor_args", "chat_template", "engine_args", "thinking", "template_args"}


@contextmanager
def held_engine(model: Any, processor: Any, backend: str, options: EngineOptions) -> Iterator[Engine]:
    """An engine to run within the block. Afterwards the caller's own is still open, and a model is as it was."""
    unset = EngineOptions(options.model)
    given = [
        each.name for each in fields(options) if getattr(options, each.name) != getattr(unset, each.name)
    ]
    if isinstance(model, Engine):
        _refuse(
            [*given, *["processor"] * (processor is not None), *["backend"] * (backend != "auto")],
            "an Engine",
        )
        model.usage.clear()  # what it spent on other runs is not this one's
        yield model
        return
    if not hasattr(model, "named_modules"):
        raise VcbError(
            "`processor` goes with a loaded model, and not with a model's name."
            if options.model
            else f"The model must be a name, a folder, an Engine or a loaded model, not {type(model).__name__}."
        )
    if processor is None:
        raise VcbError("A loaded model needs its processor: evaluate(model, processor=processor).")
    other_backend = backend not in ("auto", "transformers")
    _refuse(
        [*(name for name in given if name not in _OF_A_LOADED_MODEL), *["backend"] * other_backend],
        "a loaded model",
    )
    from vlm_conflict_bench.evaluators.transformers_engine._loaded import LoadedEngine, borrowed

    with borrowed(model) as bare, closing(LoadedEngine(bare, processor, options)) as engine:
        yield engine


def _refuse(arguments: list[str], what: str) -> None:
    if arguments:
        raise VcbError(f"`{arguments[0]}` cannot be applied to {what}, which is run as it is: leave it out.")
