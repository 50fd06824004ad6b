"""What a release stored opens whole, and gives the same numbers. `store.py` made these files with that release."""

import base64
import json
import os
from pathlib import Path

import datasets
import pytest
import store

import vlm_conflict_bench as vcb
from vlm_conflict_bench.attribution import rules_of
from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.builders.folder import DatasetFolder
from vlm_conflict_bench.builders.harvest.lock import read_lock
from vlm_conflict_bench.builders.validation import validate
from vlm_conflict_bench.leaderboard import register
from vlm_conflict_bench.leaderboard.checking import check_all
from vlm_conflict_bench.results import Results
from vlm_conflict_bench.rows import fingerprint


def read(path):
    return json.loads(Path(path).read_bytes())


def lines(path):
    return Path(path).read_text().splitlines()


def assert_holds(now, then):
    """All that was stored is still there, in its order and to the last digits. There may be further fields."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert_holds(now[name], value)
    elif isinstance(then, list):
        for each, value in zip(now, then, strict=True):
            assert_holds(each, value)
    else:
        assert now == (pytest.approx(then, rel=1e-6, abs=1e-9) if isinstance(then, float) else then)


def assert_same_numbers(now, then, field="estimates"):
    """Every estimate that was stored has the same numbers, in the same order. There may be others."""

    def key(estimate):
        return estimate["task"], estimate["metric"], estimate.get("slice", {})

    stored = [
        {name: value for name, value in each.items() if name not in ("reason", "warnings")}
        for each in then[field]
    ]
    keys = list(map(key, stored))
    assert_holds([each for each in now[field] if key(each) in keys], stored)
    assert_holds(now, {name: then[name] for name in ("model", "coverage", "judge") if name in then})


@pytest.fixture
def first_rules():
    """Later releases correct how some replies are read, and how far an interval may reach."""
    with rules_of(1):
        yield


def test_a_run_with_controls_variants_a_judge_and_probes_gives_its_results(stored, first_rules):
    then = read("run/results.json")
    assert then["judge"]["decided"] > 0
    assert {"probe", "variant", "image_source"} <= {key for e in then["estimates"] for key in e["slice"]}
    assert len(Results.model_validate(then).estimates) == len(then["estimates"])
    vcb.score("run")
    assert_same_numbers(now := read("run/results.json"), then)
    assert {each["verdict"] for each in now["findings"] if each["metric"] == "reallocation_asymmetry"} == {
        "cannot_tell"
    }


def test_that_run_is_reported_with_its_judge_and_probes(stored, visit, typeset):
    before = Path("run/results.json").read_bytes()
    page = visit(vcb.write_report("run", pictures_mb=0.1))
    assert Path("run/results.json").read_bytes() == before
    assert "are not shown" not in page.inner_text("#trials")
    assert "it decided" in page.inner_text("#judge")
    page.set_viewport_size({"width": 390, "height": 700})
    page.reload()
    for probe in ("mlp-ablation", "supernodes"):
        scales = page.locator(f"[id^={probe}] .plot").evaluate_all(
            "all => all.map(p => p.width / p.naturalWidth)"
        )
        assert min(scales) > 0.9
        assert page.locator(f"[id^={probe}] table").count() > 1
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.select_option("[name=variant]", "mlp-ablation-window-1: ablated")
    lines = Path("run/probes/mlp-ablation-window-1/records.jsonl").read_text().splitlines()
    ablated = sum(json.loads(line)["condition"]["variant"] == "ablated" for line in lines)
    assert page.inner_text("#count").endswith(f" of {ablated}")
    assert "are removed" in page.inner_text("article header")
    links = page.locator("[download$='.tex']").evaluate_all("all => all.map(a => a.href.split(',')[1])")
    assert typeset(base64.b64decode(link).decode() for link in links) == []


def test_that_run_is_compared_and_submitted_as_it_was(stored, capsys):
    now, then = (
        {
            str([d["task"], d["metric"], d["slice"]]): [d["first"], d["second"], d["value"], d["n"]]
            for d in each["differences"]
        }
        for each in (vcb.compare("run", "half-finished").model_dump(), read("comparison.json"))
    )
    assert_holds(now, then)
    assert store.command("submit run --to again") == 0
    (entry,) = Path("entries").iterdir()
    assert_holds(read(Path("again", entry.name, "entry.json")), read(entry / "entry.json"))


@pytest.mark.parametrize("name", store.HALVES)
def test_a_half_finished_run_resumes_under_its_old_command(stored, first_rules, name):
    *kept, torn = lines(f"{name}/records.jsonl")
    with store.engines() as made:
        assert store.command(store.HALVES[name]) == 0
    now, unbroken = (
        [json.loads(line) for line in lines(f"{run}/records.jsonl")] for run in (name, f"{name}-finished")
    )
    assert_holds(
        *(
            sorted(each, key=lambda r: str([r["task"], r["item_id"], r["condition"]]))
            for each in (now, unbroken)
        )
    )
    assert_same_numbers(read(f"{name}/results.json"), read(f"{name}-finished/results.json"))
    assert lines(f"{name}/set-aside.jsonl") == [torn]
    missing = [record for record in unbroken if record not in map(json.loads, kept)]
    assert len(made[0].asked) == sum(1 + bool(record["candidates"]) for record in missing) < 2 * len(unbroken)


@pytest.mark.parametrize("dataset", ["context-memory", "stroop-sequence"])
def test_a_built_folder_opens_and_can_be_run_and_added_to(stored, dataset):
    place = stored / "built" / dataset
    folder, index = DatasetFolder(place), read(place / "vcb.json")
    validate(folder, public=True)
    for config, entry in index["configs"].items():
        assert fingerprint(Catalog(data=[place]).rows(f"{dataset}:{config}")) == entry["fingerprint"]
        assert len(datasets.load_dataset(str(place), config, split="test", cache_dir="hf")) == entry["rows"]
    config = next(iter(index["configs"]))
    assert store.command(f"build {dataset}:{config} --limit 1 --out {place}") == 0
    assert_holds(
        read(place / "vcb.json")["configs"][config]["fingerprint"], index["configs"][config]["fingerprint"]
    )
    assert read(place / "vcb.json")["configs"].keys() == index["configs"].keys()


def test_a_lock_is_read_whole(stored):
    path = Path("built/context-memory/locks/building.jsonl")
    assert_holds(
        [entity.model_dump(mode="json") for entity in read_lock(path)], list(map(json.loads, lines(path)))
    )


def test_a_register_is_read_whole_and_its_data_keeps_its_version(stored, monkeypatch):
    then = read("register/datasets.json")
    monkeypatch.setenv("VCB_REGISTER", "register")
    assert store.command("register stroop-sequence") == 0
    assert_holds([entry.model_dump() for entry in register.versions()], then)


def test_an_entry_passes_the_check_and_makes_a_site(stored):
    (entry,) = check_all(Path("entries"))
    assert entry.header.name == entry.name
    stated = [each for each in read(f"entries/{entry.name}/results.json")["estimates"] if "value" in each]
    recomputed = (
        entry.scores.results.get(each["task"], each["metric"], **each.get("slice", {})) for each in stated
    )
    assert [each.value for each in recomputed] == pytest.approx([each["value"] for each in stated])
    assert store.command("leaderboard build entries --out site") == 0
    assert entry.name in Path("site/leaderboard.json").read_text()


@pytest.mark.parametrize("downloaded", [False, True])
def test_the_datasets_keep_their_fingerprints(unpacked, downloaded, request):
    if downloaded:
        os.environ["VCB_SOURCES"] = str(request.getfixturevalue("shared") / "sources")
    then = {
        task: mark
        for task, mark in read(unpacked / "fingerprints.json").items()
        if task.endswith((":chart", ":table", ":gsm8k", ":svamp")) == downloaded
    }
    assert len(then) >= 4
    assert {task: fingerprint(Catalog().rows(task)) for task in then} == then


def test_every_warning_and_reason_of_those_results_now_has_a_kind(stored):
    found = [e for run in ("run", "half", "half-quick-finished") for e in vcb.score(run).estimates]
    kinds = {kind for e in found for kind in (e.reason_kind, *e.warning_kinds)}
    assert len(kinds) > 8
    assert "other" not in kinds


def test_an_interval_that_another_machines_rounding_chose_passes_but_a_moved_one_does_not(stored):
    (path,) = Path("entries").glob("*/results.json")
    results = read(path)
    where = ("stroop-sequence:top_bottom", "logprob", {"variant": "neutral", "sequence": "NI"})
    claim = next(e for e in results["estimates"] if (e["task"], e["metric"], e.get("slice")) == where)
    claim["low"] -= 0.29189
    path.write_text(json.dumps(results))
    with pytest.raises(vcb.VcbError, match="does not follow from the records"):
        check_all(Path("entries"))
    claim["high"] += 0.29189
    path.write_text(json.dumps(results))
    assert len(check_all(Path("entries"))) == 1
