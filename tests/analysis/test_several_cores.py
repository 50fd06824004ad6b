"""Analysis gives the same on several cores as on one, and the same from the cache as from the records."""

import os
import signal
import subprocess
import sys

import pytest
from simulated_models import FLAG, GSM8K, STROOP, Knower, Namer, Reader, flags, problems, sequences, simulate

from vlm_conflict_bench import VcbError, compare, score
from vlm_conflict_bench.runs import scoring
from vlm_conflict_bench.runs.folder import RunFolder
from vlm_conflict_bench.util.processes import cores

pytestmark = pytest.mark.usefixtures("fewer_resamples")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")

ANALYSIS = """
import os, sys
import vlm_conflict_bench as vcb
from vlm_conflict_bench.metrics import bootstrap
from vlm_conflict_bench.runs import scoring

bootstrap.RESAMPLES, scoring._LARGE, forks = 200, 1, []
os.register_at_fork(after_in_parent=lambda: forks.append(1))
print(vcb.score("mixed").model_dump_json())
vcb.write_report(["a", "b", "c"], "study.html", pictures_mb=0)
print(len(forks))
"""
WAITING = """
import os, time
from vlm_conflict_bench.util.processes import side_by_side

def job():
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)

with side_by_side([job, job]) as results:
    list(results)
"""


@on_linux
def test_results_and_pages_do_not_depend_on_the_number_of_cores(tmp_path):
    tasks = {
        FLAG: (flags(3), Knower()),
        GSM8K: (problems(4), Reader()),
        "context-memory:x": (flags(2), Knower()),
    }
    simulate(tmp_path / "mixed", tasks)
    for seed, name in enumerate("abc"):
        simulate(tmp_path / name, {STROOP: (sequences(), Namer(seed=seed))}, limit=8, name=name)
    found = []
    for count in ("1", "2"):
        environment = os.environ | {"VCB_CORES": count, "VCB_CACHE": str(tmp_path / count)}
        printed = subprocess.check_output([sys.executable, "-c", ANALYSIS], cwd=tmp_path, env=environment)
        results, forks = printed.splitlines()
        found.append((results, (tmp_path / "study.html").read_bytes()))
        # Two workers each for the scoring, the pairs of runs and the plots.
        assert int(forks) == {"1": 0, "2": 6}[count]
    assert found[0] == found[1]


@on_linux
@pytest.mark.parametrize("victim", ["parent", "worker"])
def test_no_worker_outlives_a_killed_process(victim):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"VCB_CORES": "2"}}
    with subprocess.Popen([sys.executable, "-c", WAITING], **pipes) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        os.kill(parent.pid if victim == "parent" else workers[0], signal.SIGKILL)
        _, errors = parent.communicate(timeout=60)  # the pipes close only when every worker has ended
    assert (b"set VCB_CORES=1" in errors) == (victim == "worker")


def test_a_number_of_cores_that_is_none_is_refused(monkeypatch):
    monkeypatch.setenv("VCB_CORES", "many")
    with pytest.raises(VcbError, match="VCB_CORES must be a whole number"):
        cores()


def test_scoring_spares_a_comparison_the_records_until_they_change(tmp_path, monkeypatch):
    runs = [simulate(tmp_path / str(start), {GSM8K: (problems(6), Reader(start=start))}) for start in (-2, 2)]
    monkeypatch.setenv("VCB_CACHE", str(tmp_path / "one"))
    from_records = compare(*runs)
    monkeypatch.setenv("VCB_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(scoring, "_LARGE", 1)
    for run in runs:
        score(run)
    with monkeypatch.context() as patch:
        patch.delattr(RunFolder, "log")
        assert compare(*runs) == from_records
    records = runs[1] / "records.jsonl"
    records.write_text("".join(records.read_text().splitlines(keepends=True)[:-1]))
    assert compare(*runs).get(GSM8K, "reallocation_asymmetry").n == 5
