"""The log of trials, which is the source of every result."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from vlm_conflict_bench.requests import Candidate, FinishReason
from vlm_conflict_bench.rows import ItemId

Condition = Mapping[str, str | int]


class Record(BaseModel):
    """One trial: a line of `records.jsonl`.

    `expected` holds what the reply is judged against, so that scoring needs no dataset.
    """

    model_config = ConfigDict(frozen=True)

    task: str
    item_id: ItemId
    condition: dict[str, str | int]
    response: str | None = None
    finish_reason: FinishReason | None = None
    error: str | None = None
    candidates: dict[str, Candidate] = {}
    expected: dict[str, Any] = {}

    @property
    def cut_off(self) -> bool:
        """Whether the reply ended at the token limit."""
        return self.finish_reason == "length"


class JudgedRecord(Record):
    """A record with the label that a judge gave its reply. Only scoring makes these: the log has none."""

    verdict: str


def condition_key(condition: Condition) -> str:
    """What tells an item's trials apart."""
    return json.dumps(condition, sort_keys=True)
