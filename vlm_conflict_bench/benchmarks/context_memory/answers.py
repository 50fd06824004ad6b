"""The answer key, with which the leaderboard checks an entry without the dataset."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from vlm_conflict_bench.api import Answers
from vlm_conflict_bench.api.answer_key import BLANK, Value
from vlm_conflict_bench.api.names import CONFIG_NAME
from vlm_conflict_bench.attribution.wordings import Kind
from vlm_conflict_bench.benchmarks.context_memory.rows import EntityRow, Pair
from vlm_conflict_bench.frozen import Frozen
from vlm_conflict_bench.rows import Row


class _Pair(Frozen):
    model_config = ConfigDict(from_attributes=True)

    pair_id: Value
    relation: Annotated[str, Field(pattern=f"^{CONFIG_NAME}$")]
    kind: Kind
    parametric: Annotated[list[Value], Field(min_length=1, max_length=1000)]
    contextual: Value
    options: Annotated[list[Value], Field(min_length=4, max_length=4)]


class EntityAnswers(Answers):
    """An entity's names, and the true and false values of its pairs."""

    item_id: Value
    name: Value
    aliases: Annotated[list[Value], Field(max_length=1000)]
    second_image: Annotated[bool, BeforeValidator(bool)]
    pairs: Annotated[list[_Pair], Field(max_length=200)]

    @model_validator(mode="after")
    def _distinct_pairs(self) -> Self:
        if len({pair.pair_id for pair in self.pairs}) < len(self.pairs):
            raise ValueError("two pairs have the same id")
        return self

    def row(self) -> Row:
        blanks: dict[str, Any] = dict.fromkeys(("domain", "mention", "recognition_prompt"), "")
        blanks |= dict.fromkeys(("licence", "credit", "source_page"))
        pairs = [Pair(question="", context="", pictured_context="", **dict(pair)) for pair in self.pairs]
        pictures = {"image": BLANK, "second_image": BLANK if self.second_image else None}
        return EntityRow(**dict(self) | blanks | pictures | {"pairs": pairs})
