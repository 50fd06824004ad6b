"""What a benchmark asks of a model, and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from vlm_conflict_bench.pictures import Picture
from vlm_conflict_bench.rows import Frozen

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Prompt:
    """A user turn of texts and pictures, which must reach the model in this order, and any system text."""

    parts: tuple[str | Picture, ...]
    system: str | None = None

    @property
    def pictures(self) -> tuple[Picture, ...]:
        """The pictures, in order."""
        return tuple(part for part in self.parts if isinstance(part, Picture))


@dataclass(frozen=True, eq=False)
class Generate:
    """Ask for the greedy reply.

    `choices` holds it to one of these texts. Only engines that cannot score heed it: with the others, score them.
    """

    prompt: Prompt
    max_tokens: int
    choices: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Score:
    """Ask for each candidate's log probability, given that the assistant's turn begins with `start`."""

    prompt: Prompt
    start: str
    candidates: Mapping[str, str]


Request = Generate | Score


class Candidate(Frozen):
    """A scored text: its teacher-forced log probability in nats, summed over `tokens` tokens."""

    text: str
    logprob: float
    tokens: int


@dataclass(frozen=True)
class Reply:
    """The outcome of one request: a text, scored candidates, or an error."""

    text: str | None = None
    finish_reason: FinishReason | None = None
    candidates: Mapping[str, Candidate] = field(default_factory=dict)
    error: str | None = None
