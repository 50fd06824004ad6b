"""The interface between the runner and a model."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.requests import Reply, Request

DTYPES = ("auto", "float32", "bfloat16", "float16")

Workload = Callable[[], Iterable[Request]]
"""Gives every request that a run may make. Pictures are not loaded, so going through it is cheap."""

S = TypeVar("S", bound=BaseModel)


@dataclass(frozen=True)
class EngineOptions:
    """The user's choices. `chat_template` is a template's text, and `engine_args` are the engine's own.

    `text_only` says that no request will show a picture, so that a language model will do, as for a judge.
    """

    model: str
    revision: str | None = None
    dtype: str = "auto"
    processor_args: Mapping[str, Any] = field(default_factory=dict)
    chat_template: str | None = None
    trust_remote_code: bool = False
    engine_args: Mapping[str, Any] = field(default_factory=dict)
    base_url: str | None = None
    text_only: bool = False

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise VcbError(f"Unknown dtype {self.dtype!r}: choose from {', '.join(DTYPES)}.")

    def parse_engine_args(self, schema: type[S]) -> S:
        """`engine_args`, checked against an engine's model of them."""
        try:
            return schema.model_validate(self.engine_args)
        except ValidationError as error:
            fault = error.errors()[0]
            raise VcbError(
                f"Bad engine argument {fault['loc'][0]} ({fault['msg'].lower()}): "
                f"this engine takes {', '.join(schema.model_fields)}."
            ) from error


@dataclass(frozen=True)
class EngineInfo:
    """What a run records of its engine. A run resumes only if all but `libraries` is the same.

    Attributes:
        can_score: Whether the engine takes `Score` requests.
        settings: Whatever else can change a reply. No secret and no setting that affects only speed.
        libraries: The installed packages whose versions are recorded.
        temperature: None if the model can only sample in its own way.
    """

    name: str
    model: str
    revision: str | None
    dtype: str | None
    can_score: bool
    settings: Mapping[str, Any] = field(default_factory=dict)
    libraries: tuple[str, ...] = ()
    temperature: float | None = 0


class Engine(ABC):
    """Answers requests. Making one is quick, and raises `VcbError` if the model cannot be run.

    Attributes:
        pictures_at_hand: How many recent pictures the engine keeps encoded. A staged benchmark takes so many
            entities through all its stages at a time.
        notes: What the user should know of how the engine runs. The runner shows and records them.
        usage: The tokens that an API has counted, by kind.
    """

    info: EngineInfo
    pictures_at_hand: int = 32

    def __init__(self, options: EngineOptions) -> None:
        self.options = options
        self.notes: list[str] = []
        self.usage: Counter[str] = Counter()

    def check(self, request: Request) -> None:  # noqa: B027
        """Raise `VcbError` if a request of this shape cannot reach the model as it is written."""

    def start(self, workload: Workload) -> None:  # noqa: B027
        """Load the model."""

    @abstractmethod
    def run(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Reply]]:
        """Answer each request once, in any order, reading only so far ahead as keeps the model busy.

        A fault of one request is its reply's `error`. Raising stops the whole run.
        """

    def close(self) -> None:  # noqa: B027
        """Free the model."""
