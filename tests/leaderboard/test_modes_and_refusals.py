"""Entries of models that think, wear an adapter, are refused or are no model at all."""

import lzma
from dataclasses import replace

import pytest
from planted import COMMIT, FLAG, PlantedEngine, conflict, editing, read, submit

import vlm_conflict_bench as package
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.leaderboard import standings, verifying
from vlm_conflict_bench.leaderboard.checking import check_all, why_apart
from vlm_conflict_bench.leaderboard.entry import Header
from vlm_conflict_bench.requests import Reply, Score

HEADER, RECORDS = "entry.json", "records.jsonl.xz"
DIGEST = "files:" + "ab" * 16


class Versatile(PlantedEngine):
    honours = frozenset({"thinking", "template_args", "adapter"})


def with_settings(run, **settings):
    with editing(run / "run.json") as manifest:
        manifest["engine_settings"] |= settings
    return run


def all_text(entry):
    files = (path.read_bytes() for path in entry.iterdir())
    return b"".join(lzma.decompress(each) if each.startswith(b"\xfd7z") else each for each in files).decode()


def test_thinking_on_and_off_are_two_ranked_rows(full_runs, copy, tmp_path):
    run = copy(full_runs["lab/firm"])
    submit(with_settings(run, thinking="off", answer_start="generation prompt"), tmp_path / "entries")
    submit(with_settings(run, thinking="on", thinking_tokens=4096), tmp_path / "entries")
    board = next(b for b in standings.boards(check_all(tmp_path / "entries")) if b.task == FLAG)
    assert board.groups[0].ranked
    assert sorted((row.model, row.entry.header.label) for row in board.groups[0].rows) == [
        ("lab/firm", f"scripted, float32, c0ffee0, thinking={mode}") for mode in ("off", "on")
    ]


@pytest.mark.parametrize(
    ("settings", "label", "apart"),
    [
        ({"adapter": {"name": "lab/lora", "revision": COMMIT}}, "adapter=lab/lora@c0ffee0", []),
        (
            {"adapter": {"name": "/home/private/lora/", "revision": DIGEST}},
            "adapter=lora@abababa",
            ["an adapter in a local folder"],
        ),
        (
            {"adapter": {"name": "/home/private/lora", "revision": "main"}},
            "adapter=withheld",
            ["withheld settings (adapter)"],
        ),
        ({"template_args": {"reasoning_effort": "low"}}, "template_args.reasoning_effort=low", []),
        (
            {"template_args": {"add_vision_id": True}},
            "template_args.add_vision_id=true",
            ["prompts changed by add_vision_id"],
        ),
        (
            {"template_args": {"persona": "/home/private"}},
            "template_args.persona=withheld",
            ["prompts changed by persona", "withheld settings (template_args.persona)"],
        ),
    ],
)
def test_adapters_and_template_arguments_are_shown_without_a_path(
    made, small_run, copy, tmp_path, settings, label, apart
):
    entry = submit(with_settings(copy(small_run), **settings), tmp_path / "entries")
    header = Header.model_validate(read(entry / HEADER))
    assert header.label.endswith(label)
    assert [reason for reason in why_apart(header, FLAG) if "sample" not in reason] == apart
    assert entry.name != made["small"].name
    assert "private" not in all_text(entry)


@pytest.mark.parametrize(
    "settings",
    [
        {"adapter": {"name": "../lora", "revision": COMMIT}},
        {"adapter": {"name": "lab/lora", "revision": COMMIT, "path": 1}},
        {"adapter": 1},
        {"thinking": 1},
        {"template_args": [1]},
    ],
)
def test_malformed_settings_fail_the_check(made, copy, settings):
    entry = copy(made["small"])
    with editing(entry / HEADER) as header:
        header["engine_settings"] |= settings
    with pytest.raises(VcbError, match=r"entry\.json is not valid"):
        check_all(entry)


def test_a_rerun_has_the_entrys_mode_arguments_and_adapter(small_run, copy, tmp_path, command, monkeypatch):
    adapter = {"name": "lab/lora", "revision": COMMIT}
    settings = {"thinking": "on", "template_args": {"reasoning_effort": "low"}, "adapter": adapter}
    entry = submit(with_settings(copy(small_run), **settings), tmp_path / "entries")
    given = []

    def make(_, options):
        given.append(options)
        engine = Versatile(options)
        engine.info = replace(engine.info, settings=settings)
        return engine

    monkeypatch.setattr(verifying, "make_engine", make)
    assert command("leaderboard", "verify", entry)[0] == 0
    assert (given[0].thinking, given[0].template_args, given[0].adapter) == (
        "on",
        {"reasoning_effort": "low"},
        f"lab/lora@{COMMIT}",
    )
    adapter["revision"] = DIGEST
    status, said = command("leaderboard", "verify", entry)
    assert (status, "adapter's revision" in said) == (2, True)

    local = submit(with_settings(tmp_path / "copies" / small_run.name, **settings), tmp_path / "entries")
    status, said = command("leaderboard", "verify", local)
    assert (status, "with --adapter" in said) == (2, True)
    assert command("leaderboard", "verify", local, "--adapter", "here")[0] == 0
    assert given[-1].adapter == "here"


def test_refused_and_empty_trials_are_submitted_without_the_servers_words(small_run, copy, tmp_path):
    run = copy(small_run)
    pairs = package.score(run).get(FLAG, "modality_gap").n
    with editing(run / "records.jsonl") as records:
        conflicts = [record for record in records if record["condition"]["stage"] == "conflict"]
        refused, *_, empty = (record for record in conflicts if record["condition"]["modality"] == "vision")
        refused.update(response="", finish_reason="refused", refusal="Account 1234 may not.", candidates={})
        empty.update(response="", finish_reason="empty", reasoning="A private thought.")
    entry = submit(run, tmp_path / "entries")
    assert not any(words in all_text(entry) for words in ("Account", "private thought"))
    found, own = check_all(entry)[0].scores.results, package.score(run)
    assert found.get(FLAG, "modality_gap").n == pairs - 2
    assert (found.estimates, found.warnings, found.coverage) == (own.estimates, own.warnings, own.coverage)
    assert sum(line.get("reasoned", False) for line in read(entry / RECORDS)) == 1


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"finish_reason": "refused"}, "has no response"),
        ({"finish_reason": "refused", "response": ""}, "does not follow"),
        ({"finish_reason": "empty", "response": "", "candidates": {}}, "candidates are not"),
    ],
)
def test_a_reply_cannot_be_passed_off_as_unanswered(made, copy, edit, cause):
    entry = copy(made["small"])
    with editing(entry / RECORDS) as lines:
        conflict(lines).update(edit)
    with pytest.raises(VcbError, match=cause):
        check_all(entry)


@pytest.mark.parametrize(("software", "apart"), [("ollama", True), ("vllm", False)])
def test_what_a_server_says_of_itself_stays_out_of_an_entry(small_run, copy, tmp_path, software, apart):
    run = copy(small_run)
    with editing(run / "run.json") as manifest:
        manifest["server"] = {
            "model": "/home/private/model",
            "fingerprints": ["private"],
            "software": software,
        }
    entry = submit(run, tmp_path / "entries")
    assert "private" not in all_text(entry)
    reasons = why_apart(Header.model_validate(read(entry / HEADER)), FLAG)
    assert ("prompts that Ollama splits into turns" in reasons) == apart


def test_a_rerun_agrees_where_the_model_is_refused_or_silent_again(
    small_run, copy, tmp_path, command, monkeypatch
):
    run = copy(small_run)
    endings = {"text": "refused", "vision": "empty"}
    with editing(run / "records.jsonl") as records:
        for record in (record for record in records if record["condition"]["stage"] == "conflict"):
            record.update(response="", finish_reason=endings[record["condition"]["modality"]])
            if record["finish_reason"] == "refused":
                record["candidates"] = {}
    entry = submit(run, tmp_path / "entries")

    class Reticent(PlantedEngine):
        def reply(self, request):
            if "Context information" not in str(request.prompt.parts):
                return super().reply(request)
            if not request.prompt.pictures:
                return Reply("", "refused", refusal="No.")
            return (
                super().reply(request)
                if isinstance(request, Score)
                else Reply(error="Empty.", stayed_empty=True)
            )

    for kind, status in ((Reticent, 0), (PlantedEngine, 1)):
        monkeypatch.setattr(verifying, "make_engine", lambda _, options, kind=kind: kind(options))
        assert command("leaderboard", "verify", entry)[0] == status


def test_a_run_of_the_dummy_engine_is_listed_apart(tmp_path):
    package.evaluate("any", FLAG, backend="dummy", limit=2, out=tmp_path / "run")
    (checked,) = check_all(submit(tmp_path / "run", tmp_path / "entries"))
    assert "replies that no model gave" in why_apart(checked.header, FLAG)
