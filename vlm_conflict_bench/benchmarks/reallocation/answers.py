"""The answer key, with which the leaderboard checks an entry without the dataset."""

from typing import Any, Literal

from vlm_conflict_bench.api import Answers
from vlm_conflict_bench.api.answer_key import BLANK, Value
from vlm_conflict_bench.benchmarks.reallocation.rows import ArithmeticRow, ChartRow
from vlm_conflict_bench.metrics.reallocation import LEVELS
from vlm_conflict_bench.rows import Row

_BLANK_SOURCES: dict[str, Any] = {"excluded": None} | {
    name + (f"_l{level}" if level else ""): blank
    for name, blank in (("image", BLANK), ("text", ""))
    for level in LEVELS
}


class ArithmeticAnswers(Answers):
    """Each source's answer, and the image's letter."""

    item_id: int
    image_answer: Value
    text_answer: Value
    image_source: Literal["A", "B"]

    def row(self) -> Row:
        return ArithmeticRow(image_problem="", **_BLANK_SOURCES, **dict(self))


class ChartAnswers(ArithmeticAnswers):
    """The same, and the unit that the answers are in."""

    unit_class: Value

    def row(self) -> Row:
        return ChartRow(question="", visual="chart", **_BLANK_SOURCES, **dict(self))
