"""Which trials a run has, beside the main ones."""

from collections.abc import Iterable
from typing import Any

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.rows import Frozen

VARIANTS = ("chain-of-thought", "same-picture", "second-picture", "multiple-choice")
"""Context-memory's interventions on the prompt."""

_SHORTHANDS = {
    "all": VARIANTS,
    "cot": ("chain-of-thought",),
    "visual-context": ("same-picture", "second-picture"),
    "mcq": ("multiple-choice",),
    "": (),
}


class Design(Frozen):
    """Part of a run's settings.

    Attributes:
        controls: Whether the control trials are run.
        variants: The interventions on the prompt that are run, from `VARIANTS` and in that order.
        judged: Whether a judge grades recall, so that the conflicts of every recognised entity are asked.
    """

    controls: bool = False
    variants: tuple[str, ...] = ()
    judged: bool = False

    def __init__(self, *, variants: str | Iterable[str] = (), **others: Any) -> None:
        # Not a validator: pydantic would bury the user's message in its own.
        super().__init__(variants=_known(variants), **others)  # type: ignore[call-arg]


def _known(names: str | Iterable[str]) -> tuple[str, ...]:
    wanted: set[str] = set()
    for name in names.split(",") if isinstance(names, str) else names:
        name = str(name).strip().lower().replace("_", "-").replace(" ", "-")
        if name not in VARIANTS and name not in _SHORTHANDS:
            raise VcbError(f"Unknown variant {name!r}: choose from {', '.join(VARIANTS)}, or all.")
        wanted.update(_SHORTHANDS.get(name, (name,)))
    return tuple(name for name in VARIANTS if name in wanted)
