"""Makes what a user of the installed release would have stored, small enough to keep.

`python tests/released/store.py tests/released/COMMIT`, run in a checkout of a release, writes its fixtures. The data is
all drawn by the package, and the replies are scripted.
"""

import json
import os
import shutil
import sys
import tarfile
from contextlib import chdir, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("", "builders")]

from scripted import ScriptedEngine

import vlm_conflict_bench as vcb
from vlm_conflict_bench import cli
from vlm_conflict_bench.requests import Candidate, Generate, Reply

EVERY_BENCHMARK = (
    "context-memory:flag,chartqa-conflict:generated,arithmetic-degradation:generated,stroop-sequence"
)
WHOLE = (
    f"eval --model tiny --tasks {EVERY_BENCHMARK} --limit 6 --controls --variants all --judge judge --out run"
)
# Bare datasets and suites, whose meaning a new config would change.
HALVES = {
    "half": "eval --model tiny --tasks context-memory,stroop-sequence --limit 4 --controls --out half",
    "half-quick": "eval --model tiny --suite quick --limit 2 --out half-quick",
}


class Varied(ScriptedEngine):
    """Also answers problems and charts, at times in words that need a judge. It stops after `budget` requests."""

    budget = None

    def start(self, workload):
        scorings = (request for request in workload() if getattr(request, "start", ""))
        self.answers = {request.prompt.pictures: list(request.candidates.values()) for request in scorings}

    def reply(self, request):
        if self.budget is not None and len(self.asked) > self.budget:
            raise KeyboardInterrupt
        text = "".join(part for part in request.prompt.parts if isinstance(part, str))
        turn = sum(map(ord, text + "".join(picture.key for picture in request.prompt.pictures)))
        if self.options.text_only:
            other = next(line[0] for line in text.splitlines() if "some other answer" in line)
            scores = {n: Candidate(text=n, logprob=-1 - (n != other), tokens=1) for n in request.candidates}
            return Reply(candidates=scores)
        if not isinstance(request, Generate):
            return super().reply(request)
        if "####" in text:
            answers = self.answers[request.prompt.pictures] if request.prompt.pictures else ["7", "12"]
            return Reply(f"#### {answers[turn % 2]}", "stop")
        if "Context information" in text and turn % 7 == 0:
            return Reply("Who knows?", "stop")
        return super().reply(request)


@contextmanager
def engines(info=None, budget=None):
    """Every engine is `Varied`. Gives the list of those that were made."""
    made = []

    def make_engine(_backend, options):
        made.append(engine := Varied(options))
        engine.budget = budget
        engine.info = info if info and not options.text_only else replace(engine.info, dtype="float32")
        return engine

    with (
        mock.patch("vlm_conflict_bench.evaluators.evaluation.make_engine", make_engine),
        mock.patch("vlm_conflict_bench.evaluators.judge.make_engine", make_engine),
    ):
        yield made


def command(line):
    """Runs `vcb` in this process, and gives its exit status."""
    with mock.patch.object(sys, "argv", ["vcb", *line.split()]):
        try:
            cli.main()
        except SystemExit as stop:
            return stop.code


def fingerprints():
    from vlm_conflict_bench.builders.catalog import Catalog
    from vlm_conflict_bench.rows import fingerprint

    catalog = Catalog()
    tasks = catalog.choose([*EVERY_BENCHMARK.split(","), "chartqa-conflict", "arithmetic-degradation"])[0]
    return {task: fingerprint(catalog.rows(task)) for task in tasks}


def _runs():
    import tiny_models

    from vlm_conflict_bench.evaluators.engine import EngineOptions
    from vlm_conflict_bench.evaluators.transformers_engine import TransformersEngine

    tiny_models.save(Path("tiny"), *tiny_models.FAMILIES["llava"]())
    with engines(TransformersEngine(EngineOptions("tiny", dtype="float32")).info):
        assert command(WHOLE) == 0
    assert command("probe mlp-ablation run --window 1 --limit 2 --generate") == 0
    assert command("probe train-transcoders run --out transcoders --features 64 --active 8 --steps 20") == 0
    assert command("probe supernodes run --transcoders transcoders --random-sets 2 --limit 2") == 0
    assert command("submit run --to entries") == 0
    for name, line in HALVES.items():
        with engines():
            assert command(line.replace(f"--out {name}", f"--out {name}-finished")) == 0
        with engines(budget=30):
            assert command(line) == 130
        with Path(name, "records.jsonl").open("a") as records:
            records.write('{"task": "stroop-sequence:left_right", "item')
    Path("comparison.json").write_text(vcb.compare("run", "half-finished").model_dump_json())
    for folder in ("tiny", "transcoders"):
        shutil.rmtree(folder)
    Path("run/report.html").unlink()


def _datasets():
    from harvest_fixtures import World

    from vlm_conflict_bench.builders.harvest import client

    for task in ("stroop-sequence:left_right", "context-memory:flag"):
        assert command(f"build {task} --limit 1 --out built/{task.partition(':')[0]}") == 0
    world = World(Path("built/context-memory"))
    for _ in range(3):
        world.building()
    with (
        world.served() as address,
        mock.patch.dict(os.environ, VCB_WIKIMEDIA=address, VCB_CACHE="cache"),
        mock.patch.multiple(client, sleep=world.sleep, clock=lambda: world.now),
    ):
        world.build("building", top=3)
    shutil.rmtree("cache")
    Path("register").mkdir()
    with mock.patch.dict(os.environ, VCB_REGISTER="register"):
        assert command("register stroop-sequence") == 0


def main(out):
    with TemporaryDirectory() as scratch, chdir(scratch):
        _runs()
        _datasets()
        Path("fingerprints.json").write_text(json.dumps(fingerprints(), indent=2))
        with tarfile.open(out / "stored.tar.xz", "w:xz") as archive:
            for path in sorted(Path().rglob("[!.]*")):
                with suppress(IsADirectoryError), path.open("rb") as file:
                    member = tarfile.TarInfo(path.as_posix())
                    member.size = path.stat().st_size
                    archive.addfile(member, file)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
