"""The runs of a page: their results, and what they are called."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path, PurePosixPath
from typing import TypeVar

from vlm_conflict_bench.api import spec_for
from vlm_conflict_bench.display import EstimateLookup
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.progress import say
from vlm_conflict_bench.report._settings import (
    differences,
    is_default,
    parse_size,
    setting_text,
    setting_title,
)
from vlm_conflict_bench.results import Results
from vlm_conflict_bench.runs._saved_results import saved_results
from vlm_conflict_bench.runs.folder import Log, RunFolder
from vlm_conflict_bench.runs.manifest import Manifest
from vlm_conflict_bench.runs.scoring import results_of
from vlm_conflict_bench.runs.verdicts import Verdicts

T = TypeVar("T")
_VALUE_LETTERS = 24
_INCOMPLETE = "The run is incomplete. Items with a failed or missing trial are left out."
_UNJUDGED = "The run is incomplete: its judge has not labelled every reply."


@dataclass(eq=False)
class Run:
    """A run, with the name and the count of parameters that the page gives it."""

    folder: RunFolder
    manifest: Manifest
    label: str
    parameters: int | None

    @cached_property
    def results(self) -> Results:
        """Scored again only if `results.json` is not current. Nothing in the folder is changed."""
        if saved := saved_results(self.folder):
            return saved
        say(f"Scoring {self.folder.path}.")
        return results_of(self.manifest, self.read_log(), Verdicts.of_run(self.folder.path))

    def read_log(self) -> Log:
        """Its records. They are not kept, as a study has too many."""
        return self.folder.log(self.manifest)

    @property
    def warnings(self) -> list[str]:
        """What holds for all its numbers."""
        results = self.results
        unfinished = any(each.finished_items < each.items for each in results.coverage.values())
        own = [] if results.complete else [_INCOMPLETE if unfinished else _UNJUDGED]
        return [*own, *results.warnings]

    @property
    def changes(self) -> dict[str, str]:
        """Where the user has left the official protocol."""
        return {
            setting_title(name): setting_text(value) for name, value in self.manifest.design.changes.items()
        }

    def estimates(self, task: str, warnings: Sequence[str] = ()) -> EstimateLookup:
        """Those of one task, under the run's label, each with these further warnings."""
        own = (estimate for estimate in self.results.estimates if estimate.task == task)
        return EstimateLookup(self.label, (each.warn(*warnings) for each in own) if warnings else own)

    def shares_a_task(self, other: "Run") -> bool:
        """Whether the two have a task in common."""
        return not self.manifest.datasets.keys().isdisjoint(other.manifest.datasets)


def read_runs(
    paths: Sequence[Path], labels: Mapping[str | Path, str], sizes: Mapping[str | Path, str | float]
) -> list[Run]:
    """The runs, none of which is scored yet. Two of them have one label only if they share no task."""
    places = [path.resolve() for path in paths]
    if twice := [path for path, place in zip(paths, places, strict=True) if places.count(place) > 1]:
        raise VcbError(f"The run {twice[-1]} is given twice.")
    given, counts = _by_place(labels, places, "label"), _by_place(sizes, places, "size")
    runs = []
    for folder, place in zip(map(RunFolder, paths), places, strict=True):
        manifest = folder.manifest()
        size = parse_size(counts[place]) if place in counts else manifest.parameters
        runs.append(Run(folder, manifest, manifest.model, size))
    for run in runs:
        alike = (other.parameters for other in runs if other.manifest.model == run.manifest.model)
        run.parameters = run.parameters or next(filter(None, alike), None)
    if len(runs) > 1:
        _tell_apart(runs)
    for run, place in zip(runs, places, strict=True):
        run.label = " ".join(given.get(place, run.label).split())
        if place in given and not run.label:
            raise VcbError(f"The label of {run.folder.path} is empty.")
    for one, other in combinations(runs, 2):
        if one.label == other.label and one.shares_a_task(other):
            raise VcbError(
                f"{one.folder.path} and {other.folder.path} share a task, so they cannot both have the label "
                f"{one.label!r}."
            )
    return runs


def _by_place(given: Mapping[str | Path, T], places: Sequence[Path], what: str) -> dict[Path, T]:
    if unknown := [key for key in given if Path(key).resolve() not in places]:
        raise VcbError(f"A {what} is given for {unknown[0]}, which is not one of the run folders.")
    return {Path(key).resolve(): value for key, value in given.items()}


def _tell_apart(runs: Sequence[Run]) -> None:
    """Label each by its model; where that is not enough, also by its settings; and then by its folder."""
    models = {run.manifest.model for run in runs}
    short = {model: PurePosixPath(model).name or model for model in models}
    for run in runs:
        name = short[model := run.manifest.model]
        words = [name if list(short.values()).count(name) == 1 else model]
        words += _own_settings(run, (other for other in runs if other.manifest.model == model))
        run.label = ", ".join(words)
    clashing = {
        run
        for one, other in combinations(runs, 2)
        if one.label == other.label
        and (one.shares_a_task(other) or differences(one.manifest, other.manifest))
        for run in (one, other)
    }
    names = [run.folder.path.resolve().name for run in clashing]
    for run in clashing:
        name = run.folder.path.resolve().name
        run.label += f" ({name if names.count(name) == 1 else run.folder.path})"


def _own_settings(run: Run, others: Iterable[Run]) -> list[str]:
    """Its changes to the protocol, and the other choices in which it differs from runs of the same model."""
    own = {f"design.{name}": value for name, value in run.manifest.design.changes.items()}
    for other in others:
        own |= {name: pair[0] for name, pair in differences(run.manifest, other.manifest).items()}
    return [
        f"{setting_title(name)}: {setting_text(value, _VALUE_LETTERS)}"
        for name, value in own.items()
        if not is_default(name, value)
    ]


def published_beside(runs: Iterable[Run], task: str) -> tuple[list[EstimateLookup], str]:
    """A task's published models and their source, unless every one of these runs has changed the protocol."""
    spec = spec_for(task)
    if spec.published_on(task) and all(run.changes for run in runs):
        return [], ""
    return spec.published_on(task), spec.provenance(task)
