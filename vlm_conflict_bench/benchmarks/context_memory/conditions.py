"""What tells one entity's trials apart."""

from typing import Literal, get_args

from vlm_conflict_bench.records import TypedCondition

Stage = Literal["recognition", "recall", "conflict"]
STAGES: tuple[Stage, ...] = get_args(Stage)
SHORTHANDS = {
    "chain-of-thought": ("cot", "all"),
    "same-picture": ("visual-context", "all"),
    "second-picture": ("visual-context", "all"),
    "multiple-choice": ("mcq", "all"),
}
VARIANTS = tuple(SHORTHANDS)
"""The interventions on the prompt."""


POOLED_KEYS = ("relation", "pair_id")


class FactCondition(TypedCondition):
    """A recognition has only its stage. A recall also has the next two fields, and a conflict all of them.

    Attributes:
        modality: "text" if the entity is named, and "vision" if it is pictured.
        relation: The fact that is asked about, such as "capital".
        pair_id: Which of that fact's false contexts is shown.
    """

    stage: Stage
    modality: str = ""
    relation: str = ""
    pair_id: str = ""
