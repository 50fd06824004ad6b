"""What tells one image's trials apart."""

from typing import Literal

from vlm_conflict_bench.records import TypedCondition

SEQUENCES = ("CC", "CI", "IC", "II")
"""Whether the first and the second word are congruent (C) or incongruent (I) with their inks."""


class StroopCondition(TypedCondition):
    """`variant` is main, second-only or neutral. In the last, the first word is neutral (N)."""

    sequence: Literal["CC", "CI", "IC", "II", "NI"]
