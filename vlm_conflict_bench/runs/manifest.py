"""`run.json`: the settings of a run, and the items that it takes."""

import json
from typing import Any

from pydantic import BaseModel, model_validator

from vlm_conflict_bench.api import Design
from vlm_conflict_bench.rows import ItemId

FORMAT_VERSION = 1
_NOT_SETTINGS = {"libraries", "inputs", "usage", "notes", "datasets", "asked_for"}


class TaskData(BaseModel):
    """The dataset behind a task: its fingerprint, its size, and the items that this run takes from it.

    A plugin's task also has `trials_digest`, of its first items' prompts, by which an edit to the plugin is noticed.
    """

    fingerprint: str
    rows: int
    item_ids: list[ItemId]
    trials_digest: str | None = None


class Manifest(BaseModel):
    """`run.json`. The fields in `_NOT_SETTINGS` may change when a run resumes, and the others may not.

    Attributes:
        asked_for: The suite, datasets or tasks that the command named. None if an earlier release made the run.
        inputs: The arguments with which `Catalog` gives the run's rows again.
        shard: The run's number, from 1, and the count of shards, if it is one of several.
        usage: The tokens that an API counted.
    """

    format_version: int = FORMAT_VERSION
    model: str
    revision: str | None
    engine: str
    dtype: str | None
    engine_settings: dict[str, Any]
    processor: dict[str, Any]
    decoding: dict[str, Any]
    limit: int | None
    design: Design = Design()
    libraries: dict[str, str]
    asked_for: list[str] | None = None
    inputs: dict[str, Any] = {}
    shard: tuple[int, int] | None = None
    usage: dict[str, int] = {}
    notes: list[str] = []
    datasets: dict[str, TaskData]

    @model_validator(mode="before")
    @classmethod
    def _of_the_first_release(cls, fields: Any) -> Any:
        """Its runs name no protocol."""
        if isinstance(fields, dict) and isinstance(design := fields.get("design"), dict):
            return fields | {"design": {"protocol": 1} | design}
        return fields

    def differences(self, other: "Manifest") -> list[str]:
        """How `other`'s settings differ from these, each as a phrase."""
        here, there = self._settings(), other._settings()
        if here["tasks"] != there["tasks"]:
            here, there = ({k: v for k, v in each.items() if ":" not in k} for each in (here, there))
        return [
            f"{name} was {json.dumps(here.get(name))} and is now {json.dumps(there.get(name))}"
            for name in here | there
            if here.get(name) != there.get(name)
        ]

    def _settings(self) -> dict[str, Any]:
        flat: dict[str, Any] = {"tasks": sorted(self.datasets)}
        for name, value in self.model_dump(mode="json", exclude=_NOT_SETTINGS).items():
            flat |= {f"{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {name: value}
        # A suite has limits of its own. Shards of one run differ in their counts, so merging does not compare them.
        if self.shard is None:
            flat |= {f"the item count of {task}": len(data.item_ids) for task, data in self.datasets.items()}
        flat |= {
            f"the plugin's prompts for {task}": data.trials_digest for task, data in self.datasets.items()
        }
        return flat | {f"the data of {task}": data.fingerprint[:16] for task, data in self.datasets.items()}
