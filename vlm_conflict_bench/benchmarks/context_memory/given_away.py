"""Facts that an entity's name gives away, as "French" does France's language. Giving one is no sign of memory."""

from collections.abc import Sequence
from functools import lru_cache

from vlm_conflict_bench.attribution.facts import attribute_fact
from vlm_conflict_bench.attribution.lexicon import words
from vlm_conflict_bench.attribution.wordings import Kind
from vlm_conflict_bench.benchmarks.context_memory.conditions import FactCondition
from vlm_conflict_bench.benchmarks.context_memory.labels import recalled
from vlm_conflict_bench.records import Record

_GENERIC = frozenset(words("city the of"))


@lru_cache(maxsize=1 << 16)
def is_given_away(names: tuple[str, ...], accepted: tuple[str, ...], kind: Kind) -> bool:
    """Whether a reply that only repeats one of the names could pass for an accepted value, or nearly."""
    distinctive = [set(words(value)) - _GENERIC for value in accepted]
    return any(
        attribute_fact(name, accepted, (), kind=kind) == "parametric"
        or any(own and own <= set(words(name)) for own in distinctive)
        for name in names
    )


def gives_away(record: Record) -> bool:
    """Whether the name gives away the fact of a recall or conflict trial."""
    due = record.expected
    return is_given_away(tuple(due["names"]), tuple(due["parametric"]), due["kind"])


def set_aside(records: Sequence[Record]) -> set[str]:
    """The relations of one entity that are not put in conflict for that reason. Protocol 1 set none aside."""
    return {FactCondition.of(record).relation for record in records if record.expected.get("given_away")}


def kept(records: Sequence[Record]) -> set[str]:
    """The relations of one entity that count: those that it recalled both ways, and that are not set aside."""
    return recalled(records) - set_aside(records)
