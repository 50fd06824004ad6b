"""`Listing`: how the leaderboard checks and shows a benchmark."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from vlm_conflict_bench._lazy import pd
from vlm_conflict_bench.display import EstimateLookup
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.results import Estimate, Slice

if TYPE_CHECKING:
    from vlm_conflict_bench.api.answer_key import Answers


@dataclass(frozen=True, kw_only=True)
class ListedRate:
    """A rate that someone may choose a model by. It stands before the headline, and has places of its own.

    Attributes:
        title: As in "Follows the context".
        meaning: A sentence on what it counts.
        columns: Its slices, by their columns' names.
    """

    title: str
    meaning: str
    metric: str
    columns: Mapping[str, Slice]


@dataclass(frozen=True, kw_only=True)
class Paper:
    """The paper that a benchmark follows.

    Attributes:
        hub_names: The name on the Hub of each model in its figures, so that a model has one page.
        derive: Takes one model's published figures on a task, and gives them with any that follow from them.
    """

    title: str
    url: str | None = None
    hub_names: Mapping[str, str] = field(default_factory=dict)
    derive: Callable[[EstimateLookup], Iterable[Estimate]] = lambda figures: figures.estimates


@dataclass(frozen=True, kw_only=True)
class Listing:
    """How the leaderboard checks and shows a benchmark.

    Attributes:
        answers: The model of its answer key, with which an entry is checked without the dataset.
        metrics: Each gets a table. The first is the headline.
        negative: What a negative value says of a model, as in "harder after a conflict".
        positive: Likewise.
        rate: With it, the benchmark also gets a summary, which pools each model's tasks. So it and the headline must
            be means over cases.
        beside: The metric and slice of each estimate that stands next to the headline, by its column's name.
        about_beside: What those columns mean.
        split_by: A key of the slices. The headline also gets a table for each value of it.
        placed_by: For a table's metric, the one that gives its places, if that is another. It should mean the same
            whatever a model's tokenizer.
        placed_unless: For a table's metric, others on which a warning of floor, ceiling or format also leaves a model
            without a place.
        cases: If models are asked about different cases, this takes a task's records and gives a row for each case.
            Models are then placed on the cases that they share. Its columns are `unit`, which varies independently;
            `part`, the value of `split_by`; `case`, a name; and the case's values, under the names of the `metrics`
            and of the `rate`'s columns.
        reply_label: A lone reply's label, for `verify` to compare. By default the outcome that `describe` gives.
    """

    answers: type[Answers]
    metrics: tuple[str, ...]
    negative: str
    positive: str
    rate: ListedRate | None = None
    beside: Mapping[str, tuple[str, Slice]] = field(default_factory=dict)
    about_beside: str = ""
    split_by: str | None = None
    placed_by: Mapping[str, str] = field(default_factory=dict)
    placed_unless: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    cases: Callable[[Sequence[Record]], pd.DataFrame] | None = None
    reply_label: Callable[[Record], str | None] | None = None
    paper: Paper | None = None
