"""`run.json`: the settings of a run, and the items that it takes."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, Field, field_validator, model_validator

from vlm_conflict_bench._secrets import shown_settings
from vlm_conflict_bench.api import Design
from vlm_conflict_bench.rows import ItemId

FORMAT_VERSION = 1
_NOT_SETTINGS = {
    "parts",
    "libraries",
    "inputs",
    "usage",
    "notes",
    "datasets",
    "asked_for",
    "server",
    "parameters",
}
_ADDRESS = "engine_settings.base_url"
_FOLDERS = {"model": "revision", "engine_settings.adapter.name": "engine_settings.adapter.revision"}
"""The settings that may be a folder's path, each with the one that then holds a digest of its files."""


class TaskData(BaseModel):
    """The dataset behind a task: its fingerprint, its size, and the items that this run takes from it.

    Attributes:
        trials_digest: Of the first items' prompts, if a plugin makes them, so that an edit to it is noticed.
        item_digests: Of each item that is taken, by which a sample is paired with the whole of its dataset.
        max_tokens: The limit on a reply in each kind of trial, before any room for thinking.

    The first release's runs lack the last two.
    """

    fingerprint: str
    rows: int
    item_ids: list[ItemId]
    trials_digest: str | None = None
    max_tokens: dict[str, int] = Field(default={}, exclude_if=lambda limits: not limits)
    item_digests: dict[str, str] = Field(default={}, exclude_if=lambda digests: not digests)

    def has_same_items(self, other: "TaskData") -> bool:
        """Whether an id means the same item in both. It does if one's data is a built sample of the other's."""
        shared = self.item_digests.keys() & other.item_digests.keys()
        same = bool(shared) and all(self.item_digests[item] == other.item_digests[item] for item in shared)
        return same or self.fingerprint == other.fingerprint


class ServerFacts(BaseModel):
    """What an API says of itself.

    Attributes:
        model: The model that its replies name. It may not change within a run.
        fingerprints: Each `system_fingerprint` that they gave. Providers change these often, so they only inform.
        software: "vllm", "sglang", "llama.cpp" or "ollama", if the server is recognised.
    """

    model: str | None = None
    fingerprints: list[str] = []
    software: str | None = None

    def differing(self, other: "ServerFacts") -> dict[str, tuple[Any, Any]]:
        """What is known of both and differs. Ollama is always recognised, so an unknown server is another."""
        found: dict[str, tuple[Any, Any]] = {}
        if self.model and other.model and self.model != other.model:
            found["the model that the server's replies name"] = (self.model, other.model)
        software = (self.software, other.software)
        if self.software != other.software and (all(software) or "ollama" in software):
            found["server.software"] = software
        return found

    def add(self, other: "ServerFacts") -> None:
        """Take in what another part of the same run was told."""
        self.model = self.model or other.model
        self.software = self.software or other.software
        self.fingerprints = sorted({*self.fingerprints, *other.fingerprints})


class Manifest(BaseModel):
    """`run.json`. The fields in `_NOT_SETTINGS` may change when a run resumes, and the others may not.

    It holds no key: one that an earlier release stored in a server's address or `body` is hidden as it is read.

    Attributes:
        parameters: The size of the model. None for an API, a quantised model, and the first release's runs.
        asked_for: The suite, datasets or tasks that the command named. None if an earlier release made the run.
        parts: If tasks were added to the run, those of each command that made it.
        inputs: The arguments with which `Catalog` gives the run's rows again.
        shard: The run's number, from 1, and the count of shards, if it is one of several.
        usage: The tokens that an API counted.
        server: None unless the model is behind an API, and in the first release's runs.
    """

    format_version: int = FORMAT_VERSION
    model: str
    revision: str | None
    parameters: int | None = Field(default=None, exclude_if=lambda count: count is None)
    engine: str
    dtype: str | None
    engine_settings: dict[str, Any]
    processor: dict[str, Any]
    decoding: dict[str, Any]
    limit: int | None
    design: Design = Design()
    libraries: dict[str, str]
    asked_for: list[str] | None = None
    parts: list[list[str]] = Field(default=[], exclude_if=lambda parts: not parts)
    inputs: dict[str, Any] = {}
    shard: tuple[int, int] | None = None
    usage: dict[str, int] = {}
    server: ServerFacts | None = Field(default=None, exclude_if=lambda facts: facts is None)
    notes: list[str] = []
    datasets: dict[str, TaskData]

    @model_validator(mode="before")
    @classmethod
    def _of_the_first_release(cls, fields: Any) -> Any:
        """Its runs name no protocol."""
        if isinstance(fields, dict) and isinstance(design := fields.get("design"), dict):
            return fields | {"design": {"protocol": 1} | design}
        return fields

    @field_validator("engine_settings")
    @classmethod
    def _without_keys(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return shown_settings(settings)

    @field_validator("usage", mode="before")
    @classmethod
    def _in_whole_tokens(cls, usage: Any) -> Any:
        """The first release stored a server's fractions."""
        if not isinstance(usage, dict):
            return usage
        return {kind: round(count) if isinstance(count, float) else count for kind, count in usage.items()}

    def shown(self) -> dict[str, Any]:
        """The fields for a table of the run's settings. They hold no key, and not the paths of its data."""
        return self.model_dump(exclude={"datasets", "asked_for", "parts", "inputs", "format_version"})

    def differing_settings(self, other: "Manifest") -> dict[str, tuple[Any, Any]]:
        """Each setting that differs, by a name such as `decoding.extra_tokens`, with its value here and in `other`.

        A server's address is no setting, and neither is the path of a folder whose files are the same.
        """
        here, there = (
            dict(_flattened(each.model_dump(mode="json", exclude=_NOT_SETTINGS))) for each in (self, other)
        )
        differing = _differing(here, there)
        differing.pop(_ADDRESS, None)
        for path, revision in _FOLDERS.items():
            if revision not in differing and str(here.get(revision)).startswith("files:"):
                differing.pop(path, None)
        return differing | (self.server.differing(other.server) if self.server and other.server else {})

    def differences(self, other: "Manifest") -> list[str]:
        """How `other`'s tasks, settings and data differ from these, each as a phrase."""
        tasks = _differing(*({"tasks": sorted(each.datasets)} for each in (self, other)))
        data = {} if tasks else _differing(self._data(), other._data())
        return [
            f"{name} was {json.dumps(here)} and is now {json.dumps(there)}"
            for name, (here, there) in (tasks | self.differing_settings(other) | data).items()
        ]

    def _data(self) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        for task, data in self.datasets.items():
            # A suite has limits of its own. Shards of one run differ in their counts, so merging does not compare them.
            if self.shard is None:
                facts[f"the item count of {task}"] = len(data.item_ids)
            facts[f"the plugin's prompts for {task}"] = data.trials_digest
            facts[f"the data of {task}"] = data.fingerprint[:16]
        return facts


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _differing(here: Mapping[str, Any], there: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    pairs = {name: (here.get(name), there.get(name)) for name in (*here, *there)}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
