"""One run's side of a comparison: its finished items, and each case's values. They are worked out once a run."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vlm_conflict_bench.api import Paired, Pairing, benchmark_for, is_plugin, spec_for
from vlm_conflict_bench.display import EstimateLookup
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import Estimate, Measure
from vlm_conflict_bench.rows import ItemId
from vlm_conflict_bench.runs.folder import Log, RunFolder
from vlm_conflict_bench.runs.manifest import Manifest
from vlm_conflict_bench.runs.saved import basis
from vlm_conflict_bench.runs.verdicts import Verdicts, labelled_records
from vlm_conflict_bench.util.cache import cached_bytes
from vlm_conflict_bench.util.digests import digest


class ComparedRun:
    """A run in one comparison or in many.

    What they need of its records is kept in the user's cache, so that a later comparison need not read them. A
    plugin's tasks are the exception, as its code can change unseen.

    Attributes:
        basis: A digest of all that the run's results depend on.
    """

    def __init__(self, path: str | Path) -> None:
        self.folder = RunFolder(path)
        self.basis = basis(self.folder)
        self.manifest, self.judge = self.folder.manifest(), Verdicts.of_run(self.folder.path)
        self._known: dict[str, Any] = {}

    @cached_property
    def log(self) -> Log:
        """The run's records, which are read only if they are needed."""
        return self.folder.log(self.manifest)

    def finished(self, task: str) -> frozenset[ItemId]:
        """Return the ids of a task's finished items."""
        return frozenset(self._kept(task, "finished", lambda: self.log.finished_ids(task)))

    def values(self, task: str, items: frozenset[ItemId]) -> Any:
        """Return what the task's `Pairing` prepares from the records of these finished items."""

        def prepared() -> Any:
            records = labelled_records(self.log, task, items, self.judge)
            return pairing_of(task, self.manifest).prepare(records)

        return self._kept(task, sorted(items, key=str), prepared)

    def release_records(self) -> None:
        """Free the records' memory. They are read again only for another task, or other shared items."""
        vars(self).pop("log", None)

    def _kept(self, task: str, what: object, make: Callable[[], Any]) -> Any:
        key = digest(self.basis, _libraries(), task, what)
        if key not in self._known:
            self._known[key] = (
                make() if is_plugin(task) else pickle.loads(cached_bytes(key, lambda: pickle.dumps(make())))
            )
        return self._known[key]


@cache
def _libraries() -> list[str]:
    """Return the versions of the libraries whose objects the cached values hold."""
    return [version(name) for name in ("numpy", "pandas")]


def pairing_of(task: str, manifest: Manifest) -> Pairing[Any]:
    """Return a task's comparison in two steps, whether its spec gives a `Pairing`, a plain function or neither."""

    def measures(records: Sequence[Record]) -> EstimateLookup:
        found = benchmark_for(task, manifest.design).measures(records)
        estimates = (
            Estimate(task=task, metric=name, slice=dict(at), **dict(each)) for name, at, each in found
        )
        return EstimateLookup(manifest.model, estimates)

    if (paired := spec_for(task).compare) is None:
        return Pairing(measures, partial(_without_intervals, task))
    return paired if isinstance(paired, Pairing) else Pairing(list, paired)


def _without_intervals(task: str, *runs: EstimateLookup) -> Iterator[Paired]:
    """Yield the headlines' differences, for a benchmark whose spec does not say how to pair its cases."""
    reason = Remark("not_paired", "the benchmark has no paired comparison, which an interval needs")
    for key in (key for key in spec_for(task).key_estimates if key.headline):
        one, other = (run(key.metric, **key.where) for run in runs)
        if one.value is None or other.value is None:
            difference = Measure(reason=Remark("no_cases", "one of the runs lacks this value"))
        else:
            difference = Measure(value=other.value - one.value, n=min(one.n, other.n), reason=reason)
        yield Paired(
            key.metric, key.where, one.value, other.value, difference.warn(*one.warnings, *other.warnings)
        )
