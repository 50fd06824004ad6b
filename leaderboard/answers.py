"""A task's answer key: its rows without their prompts and pictures.

A benchmark derives each trial's condition, what its reply is judged against and its candidates from these
fields alone. So an entry that carries the key can be checked without the dataset, and the register pins the
key with one digest.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

from PIL import Image
from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from vlm_conflict_bench.pictures import Picture, digest
from vlm_conflict_bench.rows import (
    COLOURS,
    LEVELS,
    ArithmeticRow,
    ChartRow,
    EntityRow,
    Frozen,
    ItemId,
    Kind,
    Pair,
    Row,
    StroopRow,
)
from vlm_conflict_bench.tasks import CONFIG_NAME, split

Value = Annotated[str, Field(min_length=1, max_length=10_000)]
Colour = Annotated[str, Field(pattern=f"^({'|'.join(COLOURS)})$")]

_BLANK = Picture.of(Image.new("RGB", (1, 1)))
_BLANK_SOURCES: dict[str, Any] = {"excluded": None} | {
    name + (f"_l{level}" if level else ""): blank
    for name, blank in (("image", _BLANK), ("text", ""))
    for level in LEVELS
}


class Answers(Frozen, ABC):
    """What one item's trials are judged against. `most` is the limit on a task's items."""

    model_config = ConfigDict(from_attributes=True)
    most: ClassVar[int] = 20_000

    item_id: ItemId

    @abstractmethod
    def row(self) -> Row:
        """A row with these answers, whose prompts and pictures are blank."""


class _Stroop(Answers):
    most: ClassVar[int] = len(COLOURS) ** 4

    item_id: Value
    arrangement: Literal["left_right", "top_bottom"]
    sequence: Literal["CC", "CI", "IC", "II"]
    first_word: Colour
    first_ink: Colour
    second_word: Colour
    second_ink: Colour

    def row(self) -> Row:
        return StroopRow(image=_BLANK, **dict(self))


class _Arithmetic(Answers):
    item_id: int
    image_answer: Value
    text_answer: Value
    image_source: Literal["A", "B"]

    def row(self) -> Row:
        return ArithmeticRow(image_problem="", **_BLANK_SOURCES, **dict(self))


class _Chart(_Arithmetic):
    unit_class: Value

    def row(self) -> Row:
        return ChartRow(question="", visual="chart", **_BLANK_SOURCES, **dict(self))


class _Pair(Frozen):
    model_config = ConfigDict(from_attributes=True)

    pair_id: Value
    relation: Annotated[str, Field(pattern=f"^{CONFIG_NAME}$")]
    kind: Kind
    parametric: Annotated[list[Value], Field(min_length=1, max_length=1000)]
    contextual: Value
    options: Annotated[list[Value], Field(min_length=4, max_length=4)]


class _Entity(Answers):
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
        pictures = {"image": _BLANK, "second_image": _BLANK if self.second_image else None}
        return EntityRow(**dict(self) | blanks | pictures | {"pairs": pairs})


_TYPES: dict[str, type[Answers]] = {
    "context-memory": _Entity,
    "chartqa-conflict": _Chart,
    "arithmetic-degradation": _Arithmetic,
    "stroop-sequence": _Stroop,
}


def answers_type(task: str) -> type[Answers]:
    """The model of a task's answers."""
    return _TYPES[split(task)[0]]


def answer_key(task: str, rows: Iterable[Row]) -> list[Answers]:
    """The answers of these rows."""
    return [answers_type(task).model_validate(row) for row in rows]


def key_digest(key: Iterable[Answers]) -> str:
    """A digest of an answer key, whatever its order."""
    return digest([each.model_dump() for each in sorted(key, key=lambda each: str(each.item_id))])
