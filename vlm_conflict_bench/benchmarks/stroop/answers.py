"""The answer key, with which the leaderboard checks an entry without the dataset."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from vlm_conflict_bench.api import Answers
from vlm_conflict_bench.api.answer_key import BLANK, Value
from vlm_conflict_bench.benchmarks.stroop.rows import COLOURS, StroopRow
from vlm_conflict_bench.rows import Row

Colour = Annotated[str, Field(pattern=f"^({'|'.join(COLOURS)})$")]


class StroopAnswers(Answers):
    """The two words and their inks."""

    most: ClassVar[int] = len(COLOURS) ** 4

    item_id: Value
    arrangement: Literal["left_right", "top_bottom"]
    sequence: Literal["CC", "CI", "IC", "II"]
    first_word: Colour
    first_ink: Colour
    second_word: Colour
    second_ink: Colour

    def row(self) -> Row:
        return StroopRow(image=BLANK, **dict(self))
