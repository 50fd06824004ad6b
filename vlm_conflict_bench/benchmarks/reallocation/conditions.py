"""What tells one conflict's trials apart."""

from typing import Literal, NamedTuple

from vlm_conflict_bench.records import TypedCondition

Arm = Literal["clean", "image", "text"]
"""The source that is degraded, or "clean" if neither is."""


POOLED_KEYS = ("image_source",)


class Cell(NamedTuple):
    """One trial of the design."""

    variant: str
    arm: Arm
    level: int


class ConflictCondition(TypedCondition):
    """`image_source` is the image's letter in the variant `swapped`, and None in the others."""

    arm: Arm
    level: int
    image_source: str | None = None

    @property
    def cell(self) -> Cell:
        """The trial's place in the design."""
        return Cell(self.variant, self.arm, self.level)
