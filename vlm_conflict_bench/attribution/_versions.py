"""Which version of the scoring rules is in force.

Results always come from the current rules. An earlier version serves to check what an earlier release computed,
such as the numbers that a leaderboard entry states.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from vlm_conflict_bench.errors import VcbError

FIRST_RULES = 1
CURRENT_RULES = 2

_in_force = ContextVar("rules_version", default=CURRENT_RULES)


def rules_version() -> int:
    """The version of the rules in force: the current one, unless `rules_of` has chosen another."""
    return _in_force.get()


@contextmanager
def rules_of(version: int) -> Iterator[None]:
    """Label and score by one version of the rules, in this thread, until the block ends. The first release had 1."""
    if version not in range(FIRST_RULES, CURRENT_RULES + 1):
        raise VcbError(
            f"This release knows versions {FIRST_RULES} to {CURRENT_RULES} of the scoring rules, not {version!r}."
        )
    token = _in_force.set(version)
    try:
        yield
    finally:
        _in_force.reset(token)
