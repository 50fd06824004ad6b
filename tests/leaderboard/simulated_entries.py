"""Entries of models with a planted trait, which claim to be full runs, without the cost of one."""

from unittest import mock

from planted import COMMIT
from simulated_models import records_of

from vlm_conflict_bench.api import Design
from vlm_conflict_bench.builders import register
from vlm_conflict_bench.leaderboard.checking import Checked
from vlm_conflict_bench.leaderboard.entry import Entry, Header
from vlm_conflict_bench.leaderboard.replaying import scores_of
from vlm_conflict_bench.metrics import bootstrap
from vlm_conflict_bench.records import condition_key
from vlm_conflict_bench.runs.folder import Log


def entry_of(name, task, rows, model, controls=False, can_score=True):
    """A checked entry with the scores that `model` earns on `rows`, under the register's fingerprint."""
    design, official = Design(controls=controls), register.current()[task]
    header = Header(
        format_version=1,
        model=name,
        revision=COMMIT,
        engine="simulated",
        dtype="float32",
        can_score=can_score,
        engine_settings={},
        processor={},
        decoding={"temperature": 0, "repetition_penalty": 1, "extra_tokens": 0},
        judge=None,
        libraries={},
        datasets={task: official.model_dump(include={"fingerprint", "version", "items"})},
        **{field: getattr(design, field) for field in ("controls", "variants", "judged", "protocol")},
    )
    items = {
        row.item_id: {condition_key(r.condition): r for r in records_of(task, row, model, design, can_score)}
        for row in rows
    }
    with mock.patch.object(bootstrap, "RESAMPLES", 200):
        scores = scores_of(Entry(header, {}, []), Log({task: items}, design))
    return Checked(header.name, header, scores, None)


def renamed(entry, model=None, **engine_settings):
    """The same results from another model, or from other settings."""
    header = entry.header.model_copy(
        update={"model": model or entry.header.model, "engine_settings": engine_settings}
    )
    return Checked(header.name, header, entry.scores, None)
