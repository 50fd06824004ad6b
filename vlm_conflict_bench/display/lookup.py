"""One model's estimates on one task, to look up by metric and slice: a run's own, or a paper's."""

import csv
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib.resources.abc import Traversable

from vlm_conflict_bench.results import Estimate, Measure


class EstimateLookup:
    """Call it as `estimates("margin", arm="text", level=5)`. An estimate that it lacks is an empty measure."""

    def __init__(self, model: str, estimates: Iterable[Estimate]) -> None:
        self.model, self.estimates = model, list(estimates)
        self._index = {(e.metric, frozenset(e.slice.items())): e for e in self.estimates}

    def __call__(self, metric: str, **where: str | float) -> Measure:
        return self._index.get((metric, frozenset(where.items())), Measure())

    def has(self, metric: str, **where: str | float) -> bool:
        """Whether the estimate has a value."""
        return self(metric, **where).value is not None

    def slices(self, key: str) -> list[str]:
        """The values that one key takes in the estimates' slices."""
        return list(dict.fromkeys(str(e.slice[key]) for e in self.estimates if key in e.slice))


def read_published(file: Traversable) -> dict[str, list[EstimateLookup]]:
    """A paper's figures by task, each model on its own.

    Args:
        file: CSV with the columns `model`, `task`, `metric`, `slice` (as in `arm=text level=5`), and any fields
            of `Measure`.
    """
    return _parsed(file.read_text("utf-8"))


@cache
def _parsed(text: str) -> dict[str, list[EstimateLookup]]:
    found: dict[str, dict[str, list[Estimate]]] = defaultdict(lambda: defaultdict(list))
    for row in csv.DictReader(text.splitlines()):
        pairs = (entry.split("=") for entry in row.pop("slice").split())
        where = {key: int(value) if value.isdigit() else value for key, value in pairs}
        fields = {name: value for name, value in row.items() if value}
        found[row["task"]][row["model"]].append(Estimate.model_validate(fields | {"slice": where}))
    return {task: [EstimateLookup(*each) for each in models.items()] for task, models in found.items()}
