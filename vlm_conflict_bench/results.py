"""Estimates, and the contents of `results.json`."""

from typing import Self

from pydantic import BaseModel, ConfigDict


class Measure(BaseModel):
    """A value with its 95% interval and the number of cases behind it.

    What cannot be computed is None, and `reason` says why. `warnings` are grounds for doubting the rest.
    The contrasts of the reallocation paper also have its two tests against zero.
    """

    model_config = ConfigDict(frozen=True)

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0
    p_wilcoxon: float | None = None
    p_signflip: float | None = None
    reason: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def sign(self) -> int:
        """1 or −1 if the whole interval is on that side of zero, and otherwise 0."""
        if self.low is None or self.high is None:
            return 0
        return (self.low > 0) - (self.high < 0)

    def warn(self, *warnings: str) -> Self:
        """A copy with further warnings."""
        return self.model_copy(update={"warnings": (*self.warnings, *warnings)})


class Estimate(Measure):
    """A measure of one task. `slice` is empty for the task as a whole."""

    task: str
    metric: str
    slice: dict[str, str | int | float] = {}


class Coverage(BaseModel):
    """How much of a task is behind its estimates. An item is finished when all its trials have a reply."""

    items: int
    finished_items: int
    trials: int
    errors: int
    cut_off: int


class Results(BaseModel):
    """Everything that follows from a run's records."""

    model: str
    estimates: list[Estimate]
    coverage: dict[str, Coverage]
    warnings: list[str] = []

    @property
    def complete(self) -> bool:
        """Whether every planned trial has a reply."""
        return all(task.finished_items == task.items for task in self.coverage.values())

    def get(self, task: str, metric: str, **slice: str | float) -> Estimate:
        """The one estimate with this task, metric and slice."""
        for estimate in self.estimates:
            if (estimate.task, estimate.metric, estimate.slice) == (task, metric, slice):
                return estimate
        raise KeyError(f"{task} has no {metric} with slice {slice}")
