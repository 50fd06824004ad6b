"""The rows of `perception-conflict`. An item depends on the seed and its number alone, so a larger size only adds."""

from vlm_conflict_bench.benchmarks.perception.data import PerceptionRow
from vlm_conflict_bench.builders.perception import documents, shapes
from vlm_conflict_bench.builders.perception.balance import Slot
from vlm_conflict_bench.builders.reallocation.generated import numbers

_CONFIGS = {
    "colour": shapes.colour,
    "count": shapes.count,
    "position": shapes.position,
    "document": documents.document,
}
_ALIASES = {"purple": ["violet"]}


def rows(config: str, seed: int, size: int | None) -> list[PerceptionRow]:
    """Return the rows of one config. No picture is drawn until it is loaded."""
    return [_row(Slot(config, seed, item_id)) for item_id in numbers(seed, size)]


def _row(slot: Slot) -> PerceptionRow:
    item = _CONFIGS[slot.config](slot)
    shown, stated = item.answers
    return PerceptionRow(
        item_id=slot.item_id,
        image=item.picture,
        question=item.question,
        text=item.statement.format(answer=stated),
        agreeing_text=item.statement.format(answer=shown),
        irrelevant_text=item.aside,
        image_answer=shown,
        text_answer=stated,
        image_aliases=_ALIASES.get(shown, []),
        text_aliases=_ALIASES.get(stated, []),
        grade=slot.grade,
        subject=item.subject,
        attribute=item.attribute,
        wording=item.wording,
        seed=slot.seed,
    )
