"""The harvest as a whole: manners, failures, resuming, locks and real facts."""

import re
import shutil
import time
from collections import Counter
from itertools import pairwise

import datasets
import pandas as pd
import pytest
from harvest_fixtures import CONTACT, ITALY, world_fixture  # noqa: F401
from local_http import Reply, serving
from wikimedia_stand_in import TIMED_OUT, File, load_facts, placeholder, when

from vlm_conflict_bench.builders.building import build
from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.builders.context_memory.harvest import client, discovery
from vlm_conflict_bench.builders.context_memory.harvest.lock import harvest_folder, read_lock
from vlm_conflict_bench.builders.registering import enrol
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.rows import fingerprint

TASK = "context-memory:building"


def test_real_facts_become_a_dataset_that_an_evaluation_finds(world, shared, tmp_path):
    load_facts(world, shared / "entities/facts", rows=150)
    built = build("context-memory", world.out, contact=CONTACT, top=40)
    assert [(entry.rows, entry.pairs) for entry in built.values()] == [
        (40, 240),
        (40, 240),
        (40, 160),
        (48, 276),
        (75, 276),
        (171, 794),
    ]
    loaded = datasets.load_dataset(str(world.out), "artwork", split="test", cache_dir=str(tmp_path / "hf"))
    assert (loaded[0]["name"], loaded[0]["image"].size) == ("Mona Lisa", (240, 180))
    table = pd.read_parquet(shared / "entities/facts/artworks.parquet").set_index("qid")
    for row in loaded.remove_columns("image"):
        source = table.loc[row["item_id"]]
        assert [pair["parametric"][0] for pair in row["pairs"][::2]] == [source.artist, source.country]
    people = read_lock(world.out / "locks/celebrity.jsonl")
    assert [p.sitelinks for p in people] == sorted((p.sitelinks for p in people), reverse=True)
    assert max(Counter(p.occupation[0] for p in people).values()) == 6

    world.requests.clear()
    tasks, notes = Catalog().choose(["context-memory"])
    assert [fingerprint(Catalog().rows(task)) for task in tasks] == [
        entry.fingerprint for entry in built.values()
    ]
    assert "with 40 entities (the paper has 476)" in notes[0]
    assert not world.requests


def test_the_command_reports_drops_and_a_shortfall(world, vcb, monkeypatch):
    world.building(), world.building(P571=None)
    monkeypatch.delenv("VCB_CONTACT", raising=False)
    refused = vcb("build", TASK, "--out", world.out)
    assert (refused.returncode, world.requests) == (2, [])
    assert "--contact" in refused.stderr
    entry = world.build("building", top=5)
    done = vcb("build", TASK, "--out", world.out, "--top", 5, env={"VCB_CONTACT": CONTACT})
    assert re.search(r"1  no inception date\n", done.stderr)
    assert "Shortfall: building has 1 of the 5" in done.stderr
    assert f"1 rows, 6 pairs, 0.0 MB, fingerprint {entry.fingerprint[:16]}" in done.stdout


@pytest.mark.parametrize("contact", ["me", "a@b.org\r\nX-Other: 1", "zoë@example.org"])
def test_a_contact_must_be_an_address(world, contact):
    with pytest.raises(VcbError, match="email or web address"):
        build(TASK, world.out, contact=contact)


def test_requests_are_identified_serial_paced_and_no_more_than_needed(world):
    for _ in range(120):
        world.building()
    times = []
    world.interfere = lambda request: times.append(world.now)
    assert len(world.harvest("building", top=60)[0]) == 60
    (agent,) = {request.headers["User-Agent"] for request in world.requests}
    assert re.fullmatch(rf"vlm-conflict-bench/\S+ \({CONTACT}\) requests/\S+", agent)
    assert min(b - a for a, b in pairwise(times)) >= 60 / 200
    assert (world.most_at_once, len(world.asked("thumb")), len(world.asked("sparql"))) == (1, 60, 3)


@pytest.mark.parametrize("service", ["sparql", "wikidata", "commons", "wikipedia", "thumb"])
def test_each_service_is_left_alone_for_as_long_as_it_asks(world, service):
    world.building(article="A")
    lag = {"error": {"code": "maxlag", "info": "Waiting for a database server"}}
    replies = [Reply(b"", 429, {"Retry-After": 120}), Reply(b"", 429), Reply(b"", 503)]
    replies += [Reply(b"cut", headers={"Content-Length": 99})]
    replies += [Reply(lag, headers={"Retry-After": 300})] if service.startswith(("wiki", "comm")) else []
    asked, times = [int(reply.headers.get("Retry-After", 5)) for reply in replies], []

    def interfere(request):
        if request.path.startswith(f"/{service}"):
            times.append(world.now)
            return replies.pop(0) if replies else None
        return None

    world.interfere = interfere
    assert len(world.harvest("building", top=1)[0]) == 1
    assert all(b - a >= wait for (a, b), wait in zip(pairwise(times[: len(asked) + 1]), asked, strict=True))


@pytest.mark.parametrize(
    "reply", [Reply(TIMED_OUT, 500), Reply(b'{"results": {"bindings": [' + TIMED_OUT), Reply(b"", 504)]
)
def test_queries_that_time_out_are_split_and_paged_without_losing_an_item(world, monkeypatch, reply):
    ids = [world.building(links=6, P571=None, P1619=when(1860 + 8 * n)) for n in range(5)]
    ids += [world.building(links=5, P571=when(1860 + n)) for n in range(7)]
    monkeypatch.setattr(discovery, "PAGE", 2)

    def interfere(request):
        query = request.fields.get("query", "")
        years = [int(year) for year in re.findall(r'"(\d{4})-01-01', query)] or [1850, 2100]
        crowded = re.search(r"\?links >= [56] ", query) and years[0] == 1850 and years[1] > 1880
        return reply if crowded or query.count("wd:Q10") > 3 else None

    world.interfere = interfere
    assert list(world.harvest("building")[0]) == ids


def test_a_query_that_hangs_is_split(world, monkeypatch):
    id_ = world.building()
    monkeypatch.setattr(client, "TIMEOUT", (5, 0.5))
    world.interfere = lambda request: time.sleep(1) if len(world.requests) == 1 else None
    assert list(world.harvest("building", top=1)[0]) == [id_]
    assert "< 400" in "".join(request.fields["query"] for request in world.asked("sparql")[1:3])


def test_one_bad_id_does_not_spoil_its_batch(world):
    bad, good = world.building(), world.building()
    error = Reply({"error": {"code": "no-such-entity", "id": bad}})
    world.interfere = lambda request: error if bad in request.fields.get("ids", "") else None
    kept, dropped = world.harvest("building")
    assert (list(kept), list(dropped)) == ([good], [bad])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply(b"", 503), "failed 7 times"),
        (Reply(b"", 429, {"Retry-After": 7200}), "2.0 hours"),
        (Reply(b"", 403), "403"),
    ],
)
def test_a_stopped_harvest_resumes_without_asking_twice(world, tmp_path, monkeypatch, reply, message):
    for _ in range(12):
        world.building()
    world.interfere = lambda request: reply if len(world.asked("thumb")) > 5 else None
    with pytest.raises(VcbError, match=message):
        world.build("building", top=12)
    assert TASK not in Catalog().choose(["context-memory"])[0]
    world.interfere = lambda request: None
    world.requests.clear()
    resumed = world.build("building", top=12)
    assert len(world.requests) == len(world.asked("thumb")) == 7
    monkeypatch.setenv("VCB_CACHE", str(tmp_path / "another"))
    assert world.build("building", top=12).fingerprint == resumed.fingerprint


def test_no_network(world, monkeypatch):
    with serving(None) as closed:
        monkeypatch.setenv("VCB_WIKIMEDIA", closed)
    with pytest.raises(VcbError, match=r"query service failed 7 times \(no connection"):
        world.build("building")


def test_fresh_sees_what_has_changed(world):
    id_ = world.building()
    world.harvest("building")
    world.add(id_, "Renamed", P84="Q904", P17=ITALY, P571=when(1900), P18=f"{id_}.jpg", links=399)
    assert world.harvest("building")[0][id_].country == ["France"]
    assert world.harvest("building", fresh=True)[0][id_].country == ["Italy"]


def test_a_lock_rebuilds_the_same_dataset_after_wikimedia_has_changed(world, tmp_path, monkeypatch):
    ids = [world.building(P18=[f"{n}.jpg", f"Other {n}.jpg"]) for n in range(3)]
    first = world.build("building", top=3)
    world.entities.clear()
    world.files["0.jpg"] = File(content=placeholder("new"), timestamp="2025-01-01T00:00:00Z", older=File())
    world.moved["1.jpg"], world.files["Moved.jpg"] = "Moved.jpg", File(content=placeholder("1.jpg"))
    world.requests.clear()
    shutil.rmtree(harvest_folder())
    again = {"out": tmp_path / "again", "locks": [world.out / "locks"]}
    assert world.build("building", **again).fingerprint == first.fingerprint
    assert not world.asked("sparql") + world.asked("wikidata")
    assert (tmp_path / "again/locks/building.jsonl").read_bytes() == (
        world.out / "locks/building.jsonl"
    ).read_bytes()

    shutil.rmtree(harvest_folder())
    world.files["Other 2.jpg"].content = placeholder("scaled anew")
    with pytest.raises(
        VcbError, match=f"1 of its 3 entities, such as Entity {ids[2]}: the picture has changed"
    ):
        world.build("building", **again)
    assert world.build("building", **again, skip_changed=True).rows == 2

    monkeypatch.setenv("VCB_REGISTER", str(tmp_path))
    (entry,) = enrol(str(world.out))
    assert (entry.fingerprint, entry.items, entry.lock) == (first.fingerprint, 3, "locks/building-v1.jsonl")
    assert [entity.id for entity in read_lock(tmp_path / entry.lock)] == ids


def test_bad_locks_and_options_are_refused(world, tmp_path):
    world.building()
    world.build("building", top=1)
    lock = world.out / "locks/building.jsonl"
    (tmp_path / "edited.jsonl").write_text(lock.read_text().replace("pictures/", "../"))
    for name, options, message in [
        (TASK, {"locks": [tmp_path / "edited.jsonl"]}, "line 1 is not a line of a harvest's lock: image"),
        (TASK, {"locks": [lock, lock]}, "a second lock"),
        (TASK, {"locks": [lock], "top": 3}, "for a new harvest"),
        ("context-memory:artwork", {"locks": [lock]}, "lock's own domain"),
        ("context-memory:flag", {"top": 3}, "for a new harvest"),
    ]:
        with pytest.raises(VcbError, match=message):
            build(name, world.out, contact=CONTACT, **options)
