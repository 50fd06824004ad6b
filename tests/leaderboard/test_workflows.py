"""The workflow's rule for pull requests from forks, on a real repository."""

import subprocess
from pathlib import Path

import pytest
import yaml

WORKFLOW = Path(__file__).parents[2] / ".github" / "workflows" / "leaderboard-check.yml"
ENTRY = "leaderboard/entries/a/entry.json"


@pytest.mark.parametrize(
    ("changed", "status"),
    [([ENTRY], 0), (["leaderboard/checking.py"], 0), ([ENTRY, "leaderboard/reruns.json"], 1)],
)
def test_an_entry_cannot_bring_its_own_rerun(tmp_path, changed, status):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["check"]["steps"]
    (rule,) = (step["run"] for step in steps if "if" in step)
    (tmp_path / ENTRY).parent.mkdir(parents=True)
    for name in changed:
        (tmp_path / name).touch()
    commit = (
        "git -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false commit -q -m test"
    )
    history = f"git init -q && {commit} --allow-empty && git add . && {commit}"
    subprocess.run(["bash", "-c", history], cwd=tmp_path, check=True)
    assert subprocess.run(["bash", "-e", "-c", rule], cwd=tmp_path, check=False).returncode == status
