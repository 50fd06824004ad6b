"""The runs that a page shows: their results, their labels, and the settings in which they differ."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from vlm_conflict_bench.api import Design, spec_for
from vlm_conflict_bench.display import EstimateLookup
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators.recorded import ANSWER_START
from vlm_conflict_bench.results import Finding, Measure, Results
from vlm_conflict_bench.runs.compared import ComparedRun
from vlm_conflict_bench.runs.folder import Log, RunFolder
from vlm_conflict_bench.runs.manifest import Manifest
from vlm_conflict_bench.runs.saved import saved_results
from vlm_conflict_bench.runs.scoring import fresh_results
from vlm_conflict_bench.util.progress import say

_EXTENT = {"limit", "shard", "design.controls", "design.variants"}
"""Settings that only add items or trials, and so do not affect the trials that two runs share."""
_DEPENDS_ON = {
    "revision": "model",
    "engine_settings.chat_template": "model",
    "engine_settings.stop_token_ids": "model",
    "engine_settings.checkpoint_quantization": "model",
    "engine_settings.fix_mistral_regex": "model",
    "engine_settings.dequantized": "engine_settings.checkpoint_quantization",
    "the model that the server's replies name": "model",
    "server.provider": "model",
    "server.quantization": "server.provider",
    f"engine_settings.{ANSWER_START}": "engine_settings.chat_template",
    "engine_settings.system_turn": "engine_settings.chat_template",
    "engine_settings.custom_chat_template": "engine_settings.chat_template",
    "engine_settings.thinking_tokens": "engine_settings.thinking",
    "engine_settings.adapter.revision": "engine_settings.adapter.name",
    "engine_settings.can_score": "engine",
}
"""Recorded values that change as a result of another setting, each with that setting."""
_DEFAULTS = {f"design.{name}": value for name, value in Design().model_dump(mode="json").items()}
_SCALES = {"T": 1e12, "B": 1e9, "M": 1e6, "K": 1e3, "": 1}
_VALUE_LETTERS = 24
_INCOMPLETE = "The run is incomplete. Items with a failed or missing trial are left out."
_UNJUDGED = "The run is incomplete: its judge has not labelled every reply."
T = TypeVar("T")


def differences(one: Manifest, other: Manifest) -> dict[str, tuple[Any, Any]]:
    """Return the settings in which two runs differ, including the model, each with its two values."""
    found = one.differing_settings(other)
    return {
        name: pair
        for name, pair in found.items()
        if name not in _EXTENT and _DEPENDS_ON.get(name) not in found
    }


def is_default(name: str, value: Any) -> bool:
    """Return whether a setting has its default value."""
    return value is None or value == _DEFAULTS.get(name)


def setting_title(name: str) -> str:
    """Return a setting's name in words, such as "system" for `design.system`."""
    return re.sub(r"^(design|options|engine_settings|decoding)\.|\.name$", "", name).replace("_", " ")


def setting_text(value: Any, letters: int | None = None) -> str:
    """Return a setting's value on one line, shortened to at most `letters` characters."""
    if value is None:
        return "not set"
    if (
        isinstance(value, list | tuple)
        and value
        and all(isinstance(each, dict) and "name" in each for each in value)
    ):
        value = "+".join(each["name"] for each in value)  # such as prompts
    text = " ".join((value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).split())
    return text if letters is None or len(text) <= letters else text[: letters - 1] + "…"


def parse_size(size: str | float) -> int:
    """Return a parameter count from a number or a text such as "7B". Raise `VcbError` for anything else."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,15})?(?:E\+?\d{1,2})?) ?([TBMK]?)", str(size).strip().upper())
    if not match or (count := round(float(match[1]) * _SCALES[match[2]])) < _SCALES["K"]:
        raise VcbError(f"{size!r} is not a model's size: give its parameters as in 7B, 1.5B or 256M.")
    return count


def size_text(count: int) -> str:
    """Return a parameter count in short form, as in "8.29B"."""
    rounded = float(f"{count:.3g}")
    letter, scale = next(each for each in _SCALES.items() if rounded >= each[1] or not each[0])
    return f"{rounded / scale:g}{letter}"


@dataclass(eq=False)
class Run:
    """A run, with the label and the parameter count that the page shows for it."""

    folder: RunFolder
    manifest: Manifest
    label: str
    parameters: int | None
    _lookups: dict[str, EstimateLookup] = field(default_factory=dict)

    @cached_property
    def results(self) -> Results:
        """The saved results if they are current, and otherwise new ones. The run's folder is not changed."""
        if saved := saved_results(self.folder):
            return saved
        say(f"Scoring {self.folder.path}.")
        return fresh_results(ComparedRun(self.folder.path))

    def read_log(self) -> Log:
        """Read the run's records. They are not cached, as a study's would not fit in memory."""
        return self.folder.log(self.manifest)

    @property
    def warnings(self) -> list[str]:
        """The warnings that apply to all the run's numbers."""
        results = self.results
        unfinished = any(each.finished_items < each.items for each in results.coverage.values())
        own = [] if results.complete else [_INCOMPLETE if unfinished else _UNJUDGED]
        return [*own, *results.warnings]

    @property
    def changes(self) -> dict[str, str]:
        """The settings in which the run departs from the official protocol."""
        return {setting_title(name): setting_text(value) for name, value in self.manifest.changes.items()}

    def estimates(self, task: str) -> EstimateLookup:
        """Return one task's estimates, under the run's label."""
        if task not in self._lookups:
            own = (each for each in self.results.estimates if each.task == task)
            self._lookups[task] = EstimateLookup(self.label, own)
        return self._lookups[task]

    def measure_of(self, finding: Finding) -> Measure:
        """Return the estimate that one of the run's findings is about."""
        return self.estimates(finding.task)(finding.metric, **finding.slice)

    def settings_unlike(self, others: Iterable["Run"]) -> dict[str, Any]:
        """Return the run's changes to the protocol and its other non-default differences from these runs, by title."""
        own = {setting_title(name): value for name, value in self.manifest.changes.items()}
        for other in others:
            found = differences(self.manifest, other.manifest).items()
            own |= {setting_title(name): value for name, (value, _) in found if not is_default(name, value)}
        return own

    def shares_a_task(self, other: "Run") -> bool:
        """Return whether the two runs have a task in common."""
        return not self.manifest.datasets.keys().isdisjoint(other.manifest.datasets)


def read_runs(
    paths: Sequence[Path], labels: Mapping[str | Path, str], sizes: Mapping[str | Path, str | float]
) -> list[Run]:
    """Open and label the runs, without scoring them. Raise `VcbError` if two with one label share a task."""
    places = [path.resolve() for path in paths]
    if twice := [path for path, place in zip(paths, places, strict=True) if places.count(place) > 1]:
        raise VcbError(f"The run {twice[-1]} is given twice.")
    given, counts = _by_resolved_path(labels, places, "label"), _by_resolved_path(sizes, places, "size")
    runs = []
    for folder, place in zip(map(RunFolder, paths), places, strict=True):
        manifest = folder.manifest()
        size = parse_size(counts[place]) if place in counts else manifest.parameters
        runs.append(Run(folder, manifest, manifest.model, size))
    for run in runs:
        alike = (other.parameters for other in runs if other.manifest.model == run.manifest.model)
        run.parameters = run.parameters or next(filter(None, alike), None)
    if len(runs) > 1:
        _label_distinctly(runs)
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


def _by_resolved_path(given: Mapping[str | Path, T], places: Sequence[Path], what: str) -> dict[Path, T]:
    if unknown := [key for key in given if Path(key).resolve() not in places]:
        raise VcbError(f"A {what} is given for {unknown[0]}, which is not one of the run folders.")
    return {Path(key).resolve(): value for key, value in given.items()}


def _label_distinctly(runs: Sequence[Run]) -> None:
    """Label each run by its model, adding its settings and then its folder where labels would clash."""
    models = {run.manifest.model for run in runs}
    short = {model: PurePosixPath(model).name or model for model in models}
    for run in runs:
        name = short[model := run.manifest.model]
        words = [name if list(short.values()).count(name) == 1 else model]
        own = run.settings_unlike(other for other in runs if other.manifest.model == model)
        words += [f"{title}: {setting_text(value, _VALUE_LETTERS)}" for title, value in own.items()]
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


def published_beside(runs: Iterable[Run], task: str) -> tuple[list[EstimateLookup], str]:
    """Return a task's published figures and their source, or nothing if all these runs changed the protocol."""
    spec = spec_for(task)
    if spec.published_on(task) and all(run.changes for run in runs):
        return [], ""
    return spec.published_on(task), spec.provenance(task)
