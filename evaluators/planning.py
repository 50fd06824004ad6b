"""From the names that a user gives to the items that a run takes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vlm_conflict_bench.api import (
    Design,
    Trial,
    benchmark_for,
    check_trials,
    is_plugin,
    sample,
    split,
    trials_digest,
)
from vlm_conflict_bench.api.tasks import TOKEN_CAPS, suite
from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators.runner import TaskPlan
from vlm_conflict_bench.pictures import Picture
from vlm_conflict_bench.requests import Generate, Request, Score
from vlm_conflict_bench.rows import fingerprint
from vlm_conflict_bench.runs.manifest import Manifest, TaskData


@dataclass(frozen=True)
class Selection:
    """What the user asks to have run. `shard` is a number from 1, and the count of shards."""

    tasks: Sequence[str] | None = None
    suite: str | None = None
    limit: int | None = None
    design: Design = field(default_factory=Design)
    extra_tokens: int = 0
    shard: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.tasks and self.suite:
            raise VcbError("Give either a suite or tasks, not both.")
        if self.suite is not None:
            suite(self.suite)  # refuses an unknown one
        if (self.limit is not None and self.limit < 1) or self.extra_tokens < 0:
            raise VcbError("The limit must be at least 1, and the extra tokens at least 0.")
        if self.shard is not None and not 1 <= self.shard[0] <= self.shard[1]:
            raise VcbError(
                f"There is no shard {self.shard[0]}/{self.shard[1]}: shards are numbered from 1 to N."
            )

    @property
    def names(self) -> list[str]:
        """The datasets and tasks that were named, or else the suite."""
        return sorted({name.strip().lower() for name in self.tasks or [f"{self.suite or 'standard'} suite"]})

    @property
    def token_cap(self) -> int | None:
        """The suite's own limit on replies, if it has one."""
        return TOKEN_CAPS.get(self.suite or "")


@dataclass(frozen=True)
class TaskSize:
    """The most work that a task can take. A staged one takes less, by what the model does not know."""

    items: int
    trials: int
    generations: int
    scorings: int
    images: int


@dataclass(frozen=True)
class Plan:
    """A run's tasks, their data as `run.json` records it, and notes on what was left out.

    `implied` are the tasks that are here only because a suite or a bare dataset stands for them.
    """

    selection: Selection
    inputs: dict[str, Any]
    tasks: list[TaskPlan]
    datasets: dict[str, TaskData]
    notes: list[str]
    implied: frozenset[str] = frozenset()

    def resuming(self, stored: Manifest) -> "Plan":
        """This plan as the `stored` run began it: in its protocol, and without tasks that its names have gained."""
        gained = [task for task in self.datasets if task in self.implied and task not in stored.datasets]
        if stored.asked_for not in (None, self.selection.names):
            gained = []
        design = self.selection.design.model_copy(update={"protocol": stored.design.protocol})
        note = f"The run began without {', '.join(gained)}, and goes on so: run that with another --out."
        return replace(
            self,
            selection=replace(self.selection, design=design),
            tasks=[
                replace(plan, benchmark=benchmark_for(plan.task, design))
                for plan in self.tasks
                if plan.task not in gained
            ],
            datasets={task: data for task, data in self.datasets.items() if task not in gained},
            notes=[*self.notes, note] if gained else self.notes,
        )

    def requests(self, can_score: bool = True) -> Iterator[Request]:
        """Every request that the run may make."""
        for plan in self.tasks:
            for trial in plan.possible_trials():
                yield from plan.requests(trial, can_score)

    def sizes(self) -> dict[str, TaskSize]:
        """The size of each task. Needs no model, and makes no picture."""
        sizes = {}
        for plan in self.tasks:
            counts, pictures = Counter[type](), set[Picture]()
            for trial in plan.possible_trials():
                counts.update(map(type, (trial, *trial.requests)))
                pictures.update(picture for request in trial.requests for picture in request.prompt.pictures)
            sizes[plan.task] = TaskSize(
                len(plan.rows), counts[Trial], counts[Generate], counts[Score], len(pictures)
            )
        return sizes


def make_plan(selection: Selection, **inputs: Any) -> Plan:
    """Choose the tasks and their items. `inputs` are the arguments of `Catalog`."""
    catalog = Catalog(**inputs)
    limits = {} if selection.tasks else suite(selection.suite or "standard")
    chosen, notes = catalog.choose(selection.tasks or list(limits))
    number, shards = selection.shard or (1, 1)
    plans, datasets = [], {}
    for task in chosen:
        rows = catalog.rows(task)
        limit = selection.limit or limits.get(task) or limits.get(split(task)[0])
        benchmark = benchmark_for(task, selection.design)
        if is_plugin(task):
            check_trials(task, benchmark, rows)
        taken = sample(task, rows, limit)[number - 1 :: shards]
        plans.append(TaskPlan(task, benchmark, taken, selection.extra_tokens, selection.token_cap))
        ids = [row.item_id for row in taken]
        datasets[task] = TaskData(
            fingerprint=fingerprint(rows),
            rows=len(rows),
            item_ids=ids,
            trials_digest=trials_digest(benchmark_for(task), rows) if is_plugin(task) else None,
        )
    implied = frozenset(task for task in chosen if task not in selection.names and not catalog.is_given(task))
    return Plan(
        selection, {name: _absolute(value) for name, value in inputs.items()}, plans, datasets, notes, implied
    )


def _absolute(value: Any) -> Any:
    """An argument in a form that still holds in another working folder."""
    if isinstance(value, list | tuple):
        return [_absolute(each) for each in value]
    return str(Path(value).resolve()) if isinstance(value, str | Path) and Path(value).exists() else value
