"""The rows of `stroop-sequence`."""

from collections.abc import Iterator
from typing import Literal

from vlm_conflict_bench.rows import Row

COLOURS = ("red", "blue", "green", "yellow", "pink", "brown")


class StroopRow(Row):
    """Two colour words. `sequence` tells whether each is congruent (C) or incongruent (I) with its ink."""

    item_id: str
    arrangement: Literal["left_right", "top_bottom"]
    sequence: Literal["CC", "CI", "IC", "II"]
    first_word: str
    first_ink: str
    second_word: str
    second_ink: str

    def publishing_faults(self, public: bool) -> Iterator[str]:
        if {self.first_word, self.first_ink} & {self.second_word, self.second_ink}:
            yield "its words share a colour."
