"""A task's answer key: its rows without their prompts and pictures.

A benchmark derives each trial's condition, what its reply is judged against and its candidates from these
fields alone. So an entry that carries the key can be checked without the dataset, and the register pins the
key with one digest.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Annotated, ClassVar

from PIL import Image
from pydantic import ConfigDict, Field

from vlm_conflict_bench.api._listing import Listing
from vlm_conflict_bench.api._registry import spec_for
from vlm_conflict_bench.digests import digest
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.frozen import Frozen
from vlm_conflict_bench.pictures import Picture
from vlm_conflict_bench.rows import ItemId, Row

Value = Annotated[str, Field(min_length=1, max_length=10_000)]

BLANK = Picture.of(Image.new("RGB", (1, 1)))
"""Stands for every picture of a row that is made from an answer key."""


class Answers(Frozen, ABC):
    """The fields of one row that its trials' conditions, expected values and candidates derive from.

    A subclass declares them under the row's own names. `most` is the limit on the items of a task.
    """

    model_config = ConfigDict(from_attributes=True)
    most: ClassVar[int] = 20_000

    item_id: ItemId

    @abstractmethod
    def row(self) -> Row:
        """A row with these answers, whose prompts and pictures are blank."""


def listing_of(task: str) -> Listing:
    """How the leaderboard checks and shows a task. Raises `VcbError` if its spec does not say."""
    spec = spec_for(task)
    if spec.leaderboard is None:
        raise VcbError(
            f"{spec.name} cannot go on a leaderboard: its spec gives no answer key to check entries by."
        )
    return spec.leaderboard


def answers_type(task: str) -> type[Answers]:
    """The model of a task's answers."""
    return listing_of(task).answers


def answer_key(task: str, rows: Iterable[Row]) -> list[Answers]:
    """The answers of these rows."""
    return [answers_type(task).model_validate(row) for row in rows]


def key_digest(key: Iterable[Answers]) -> str:
    """A digest of an answer key, whatever its order."""
    return digest([each.model_dump() for each in sorted(key, key=lambda each: str(each.item_id))])
