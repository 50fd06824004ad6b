"""Shards, merged, are the whole run."""

import json

import pytest

import vlm_conflict_bench as package
from vlm_conflict_bench.runs.merging import merge


@pytest.mark.parametrize(("limit", "count"), [(14, 3), (2, 3)])
def test_merged_shards_equal_one_run(scripted, tmp_path, limit, count):
    whole = scripted(tmp_path / "whole", limit=limit)
    parts = [tmp_path / str(number) for number in range(count, 0, -1)]
    for part in parts:
        scripted(part, limit=limit, shard=(int(part.name), count))
    assert merge(parts, tmp_path / "merged") == whole
    one, other = (json.loads((tmp_path / run / "run.json").read_text()) for run in ("whole", "merged"))
    assert one == other
    assert scripted(tmp_path / "merged", limit=limit) == whole
    assert not scripted.engine.started


def test_a_shard_says_that_it_is_not_the_whole(scripted, tmp_path):
    estimates = scripted(tmp_path, shard=(2, 3)).estimates
    assert all(any("2 of 3" in warning for warning in estimate.warnings) for estimate in estimates)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"shard": (1, 2)}, "overlap: both are shard 1/2"),
        ({"shard": (2, 3)}, r"does not match.*shard was \[2, 2\]"),
        ({"shard": (2, 2), "model": "other"}, "does not match.*model was"),
        ({"shard": (2, 2), "limit": 12}, "does not match.*limit was"),
        ({}, "a whole run, not a shard"),
        (None, "Shard 2/2 is missing"),
    ],
)
def test_a_wrong_set_of_shards_is_refused(scripted, tmp_path, second, cause):
    scripted(tmp_path / "a", shard=(1, 2))
    if second is not None:
        scripted(tmp_path / "b", **second)
    with pytest.raises(package.VcbError, match=cause):
        merge(sorted(tmp_path.iterdir()), tmp_path / "merged")
    assert not (tmp_path / "merged").exists()


def test_the_command_refuses_an_unfinished_shard_and_a_folder_in_use(scripted, tmp_path, vcb):
    a, b = tmp_path / "a", tmp_path / "b"
    scripted(a, shard=(1, 2))
    scripted(b, shard=(2, 2))
    assert "modality gap" in vcb("merge", a, b, "--out", tmp_path / "merged").stdout
    with pytest.raises(package.VcbError, match="not empty"):
        merge([a, b], a)
    (b / "records.jsonl").write_bytes((b / "records.jsonl").read_bytes()[:-10])
    refused = vcb("merge", a, b, "--out", tmp_path / "again")
    assert (refused.returncode, "is unfinished" in refused.stderr) == (2, True)


@pytest.mark.parametrize("shard", [(0, 2), (3, 2)])
def test_shards_are_numbered_from_one(scripted, tmp_path, shard):
    with pytest.raises(package.VcbError, match="numbered from 1"):
        scripted(tmp_path, shard=shard)
