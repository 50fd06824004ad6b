"""From the names that a user gives to the items that a run takes."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from vlm_conflict_bench.benchmarks import Design, benchmark_for
from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators.runner import TaskPlan
from vlm_conflict_bench.requests import Request
from vlm_conflict_bench.rows import Row, fingerprint
from vlm_conflict_bench.runs import TaskData
from vlm_conflict_bench.tasks import SUITES, split


@dataclass(frozen=True)
class Plan:
    """A run's tasks, their data as `run.json` records it, and notes on what was left out."""

    tasks: list[TaskPlan]
    datasets: dict[str, TaskData]
    notes: list[str]

    def requests(self, can_score: bool = True) -> Iterator[Request]:
        """Every request that the run may make."""
        for plan in self.tasks:
            for trial in plan.possible_trials():
                yield from plan.requests(trial, can_score)


def make_plan(
    catalog: Catalog,
    tasks: Sequence[str] | None,
    suite: str | None,
    limit: int | None,
    design: Design,
    extra_tokens: int = 0,
) -> Plan:
    """Choose the tasks and their items."""
    if tasks and suite:
        raise VcbError("Give either a suite or tasks, not both.")
    if suite is not None and suite not in SUITES:
        raise VcbError(f"Unknown suite {suite!r}: choose from {', '.join(SUITES)}.")
    if (limit is not None and limit < 1) or extra_tokens < 0:
        raise VcbError("The limit must be at least 1, and the extra tokens at least 0.")
    limits = {} if tasks else SUITES[suite or "standard"]
    chosen, notes = catalog.choose(tasks or list(limits))
    plans, datasets = [], {}
    for task in chosen:
        rows = catalog.rows(task)
        taken = sample(task, rows, limit or limits.get(task) or limits.get(split(task)[0]))
        plans.append(TaskPlan(task, benchmark_for(task, design), taken, extra_tokens))
        ids = [row.item_id for row in taken]
        datasets[task] = TaskData(fingerprint=fingerprint(rows), rows=len(rows), item_ids=ids)
    return Plan(plans, datasets, notes)


def sample(task: str, rows: Sequence[Row], limit: int | None) -> list[Row]:
    """The rows that an evaluation takes, in the dataset's order. A larger limit only adds to them."""
    taken = {row.item_id for row in benchmark_for(task).ranked(rows)[:limit]}
    return [row for row in rows if row.item_id in taken]


def check_pictures(rows: Sequence[Row]) -> None:
    """Fetch and check the files that these rows' pictures come from."""
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: row.image.measure(), rows))
