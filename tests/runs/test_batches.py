"""`vcb export` and `vcb import`, against a direct run on the same stand-in."""

import json
import random

import api_server
import pytest
from own_cases import write_cases
from scripted import FLAGS, ScriptedEngine

import vlm_conflict_bench as package
from vlm_conflict_bench import metrics
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators._batch import ledger
from vlm_conflict_bench.evaluators.engine import EngineOptions
from vlm_conflict_bench.leaderboard.checking import check_files, why_apart
from vlm_conflict_bench.leaderboard.packing import pack
from vlm_conflict_bench.requests import Generate, Prompt

FLAG, STROOP = "context-memory:flag", "stroop-sequence:left_right"


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setattr(metrics.bootstrap, "RESAMPLES", 200)


def requests(run):
    return [
        json.loads(line)
        for path in sorted(run.glob("requests/*.jsonl"))
        for line in path.read_text().splitlines()
    ]


def reply(request, outcome=None, model="model-1"):
    status, body = outcome or api_server.answer(request["body"])
    response = {"status_code": status, "request_id": "r", "body": {"model": model, **body}}
    return {"id": "batch_req", "custom_id": request["custom_id"], "response": response, "error": None}


def give(run, lines, name="out.jsonl"):
    (run.parent / name).write_text(
        "".join((x if isinstance(x, str) else json.dumps(x)) + "\n" for x in lines)
    )
    return package.import_replies(run, run.parent / name)


@pytest.fixture
def run(tmp_path):
    package.export_requests("model", STROOP, out=tmp_path / "run", limit=8)
    return tmp_path / "run"


def test_three_rounds_in_any_order_equal_a_direct_run_and_can_be_submitted(tmp_path, monkeypatch):
    pictures = {row.image.load().tobytes(): row.image for row in FLAGS.values()}

    def knowing(body):
        parts = [p if isinstance(p, str) else pictures.get(p.tobytes()) for p in api_server.contents(body)]
        if None not in parts:
            answer = ScriptedEngine(EngineOptions("m")).reply(Generate(Prompt(tuple(parts)), 1))
            return api_server.completion(answer.text)
        return None

    monkeypatch.setenv("OPENAI_API_KEY", api_server.KEY)
    asked, run, rounds = (
        {"tasks": [FLAG, STROOP], "limit": 6, "instruction": "Take care."},
        tmp_path / "run",
        [],
    )
    with api_server.ApiServer(knowing) as server:
        direct = package.evaluate("model", base_url=server.url, out=tmp_path / "direct", **asked)
    package.export_requests("model", out=run, **asked)
    while batch := requests(run):
        rounds.append(batch)
        found = give(
            run, [reply(each, knowing(each["body"])) for each in random.Random(0).sample(batch, len(batch))]
        )
        assert (found.taken, found.failed, found.missing) == (len(batch), 0, 0)
    assert len(rounds) == 3
    assert package.score(run) == direct
    assert direct.get(FLAG, "modality_gap").n > 0
    sent = [(body["messages"], body["max_tokens"]) for _, body in server.calls if api_server.is_trial(body)]
    written = [(r["body"]["messages"], r["body"]["max_completion_tokens"]) for batch in rounds for r in batch]
    assert sorted(map(json.dumps, written)) == sorted(map(json.dumps, sent))
    assert {(r["method"], r["url"], r["body"]["temperature"]) for r in rounds[0]} == {
        ("POST", "/v1/chat/completions", 0)
    }
    checked, files = pack(run)
    assert why_apart(check_files(checked.name, files).header, FLAG) == why_apart(
        pack(tmp_path / "direct")[0].header, FLAG
    )


def test_every_kind_of_bad_line_is_counted_kept_and_asked_again(run):
    good, twice, expired, refused, within, vllm, filtered, missing = batch = requests(run)
    lines = [
        reply(good, api_server.refusal("Overloaded", 500)),
        reply(good),
        reply(twice, api_server.completion("red blue")),
        reply(twice, api_server.completion("pink pink")),
        {
            "custom_id": expired["custom_id"],
            "response": None,
            "error": {"code": "batch_expired", "message": "Late"},
        },
        reply(refused, api_server.refusal("Unsupported value: temperature")),
        reply(within, api_server.within_200("Provider down", api_server.completion(""))),
        {"custom_id": vllm["custom_id"], "response": {"status_code": 400, "body": None}, "error": "Too long"},
        reply(filtered, api_server.refusal("Blocked", code="content_policy_violation")),
        reply(missing) | {"custom_id": "someone-elses"},
        '{"custom_id": "torn',
    ]
    found = give(run, lines)
    assert (found.taken, found.failed, found.missing) == (3, 4, 1)
    places = [
        [place.rpartition(":")[2] for place in each]
        for each in (found.repeated, found.unknown, found.unreadable)
    ]
    assert places == [["4"], ["10"], ["11"]]
    assert requests(run) == [*batch[2:6], missing]
    aside = (run / "set-aside.jsonl").read_text()
    assert all(
        words in aside
        for words in ("pink pink", "someone-elses", "torn", "Late", "Too long", "Provider down")
    )
    before = (run / "records.jsonl").read_text(), json.loads((run / "run.json").read_text())["usage"]
    assert give(run, lines).taken == 0
    assert (
        (run / "records.jsonl").read_text(),
        json.loads((run / "run.json").read_text())["usage"],
    ) == before
    assert give(run, map(reply, requests(run))).requests == {}
    coverage = package.score(run).coverage[STROOP]
    assert (coverage.finished_items, coverage.refused) == (8, 1)
    assert "red blue" in set(package.load(run).records()["response"])


def test_an_empty_reply_is_final_only_in_a_second_batch_and_spent_reasoning_gets_room(run):
    empty, thought, *others = requests(run)
    cut = api_server.completion("re", "length", reasoning_content="Let me see")
    first = [reply(empty, api_server.completion(None)), reply(thought, cut), *map(reply, others)]
    for _ in range(2):  # the same file again is no second batch
        assert give(run, first).failed == 2
    again, roomy = requests(run)
    assert (again, roomy["body"]["max_completion_tokens"]) == (empty, 16 + 4096)
    give(run, [reply(again, api_server.completion("")), reply(roomy)])
    results = package.score(run)
    assert (results.complete, results.coverage[STROOP].empty, results.coverage[STROOP].cut_off) == (
        True,
        1,
        0,
    )


def test_replies_of_another_run_or_model_change_nothing(run, tmp_path):
    package.export_requests("model", STROOP, out=tmp_path / "other", limit=8, system="Be calm.")
    batch = requests(run)
    for lines, words in [
        (map(reply, requests(tmp_path / "other")), "8 have an unknown custom_id"),
        (batch, "is a request"),
        ([reply(batch[0]), reply(batch[1], model="model-2")], "'model-1'.*'model-2'"),
    ]:
        with pytest.raises(VcbError, match=words):
            give(run, lines)
        assert (requests(run), (run / "records.jsonl").read_text()) == (batch, "")
    with pytest.raises(VcbError, match="could be a key"):
        package.export_requests("model", STROOP, out=run, engine_args={"body": {"api_key": "abc"}})


def test_settings_may_be_corrected_only_while_every_request_has_failed(run):
    dialect = {"tasks": STROOP, "out": run, "limit": 8, "engine_args": {"body": {"temperature": None}}}
    with pytest.raises(VcbError, match="other settings"):
        package.export_requests("model", **dialect)
    give(run, [reply(each, api_server.refusal("Unsupported: temperature")) for each in requests(run)])
    package.export_requests("model", **dialect)
    assert not any("temperature" in each["body"] for each in requests(run))
    give(run, map(reply, requests(run)))
    assert sum(package.export_requests("model", **dialect | {"limit": 11}).values()) == 3


def test_files_keep_to_both_limits_and_a_users_own_file_stays(run, monkeypatch):
    whole, mine = requests(run), run / "requests" / "part-001.out"
    mine.write_text("replies")
    for name, limit in (
        ("MOST_REQUESTS", 3),
        ("MOST_BYTES", max(len(json.dumps(each)) for each in whole) + 1),
    ):
        monkeypatch.setattr(ledger, name, limit)
        files = package.export_requests("model", STROOP, out=run, limit=8)
        assert list(files.values()) == ([3, 3, 2] if limit == 3 else [1] * 8)
        assert all(path.stat().st_size <= ledger.MOST_BYTES for path in files)
        assert requests(run) == whole
    assert mine.read_text() == "replies"


def test_the_commands(vcb, tmp_path):
    run, out = tmp_path / "run", tmp_path / "out.jsonl"
    done = vcb(
        "export",
        "--model",
        "m",
        "--cases",
        write_cases(tmp_path, 2),
        "--text-degradation",
        "ocr",
        "--out",
        run,
    )
    assert "part-001.jsonl: 14 requests" in done.stdout, done.stderr
    batch = requests(run)
    out.write_text("".join(json.dumps(reply(each)) + "\n" for each in batch[1:]))
    done = vcb("import", run, out)
    assert (done.returncode, "Took 13 replies. 1 requests are missing" in done.stderr) == (1, True)
    out.write_text(json.dumps(reply(batch[0])))
    done = vcb("import", run, out, "--json")
    assert (done.returncode, json.loads(done.stdout)["coverage"]["cases:own"]["trials"]) == (0, 14)
