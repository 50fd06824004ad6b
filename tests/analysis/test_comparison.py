"""`vcb compare`."""

import json

import pytest
from simulated_models import FLAG, GSM8K, STROOP, Knower, Namer, Reader, flags, problems, sequences, simulate
from typer.testing import CliRunner

from vlm_conflict_bench import VcbError, compare, score
from vlm_conflict_bench.cli import app

pytestmark = pytest.mark.usefixtures("fewer_resamples")


def test_a_shift_that_unpaired_intervals_would_miss_is_found_on_the_shared_items(tmp_path):
    first = simulate(tmp_path / "a", {GSM8K: (problems(60), Reader(noise=0))}, limit=40)
    second = simulate(tmp_path / "b", {GSM8K: (problems(60), Reader(start=0.1, noise=0))}, name="[bold]b")
    one, other = (score(run).get(GSM8K, "reallocation_asymmetry") for run in (first, second))
    assert other.low < one.high
    comparison = compare(first, second)
    found = comparison.get(GSM8K, "reallocation_asymmetry")
    assert (found.n, found.first) == (40, one.value)
    assert [found.value, found.low, found.high, found.second - found.first] == pytest.approx([0.16] * 4)
    assert "40 of the 60 items" in comparison.warnings[0]
    assert compare(second, first).get(GSM8K, "reallocation_asymmetry").value == -found.value
    table = CliRunner().invoke(app, ["compare", str(first), str(second)], env={"COLUMNS": "120"}).stdout
    assert "[0.160, 0.160]" in table
    assert "[bold]b" in table
    printed = CliRunner().invoke(app, ["compare", str(first), str(second), "--json"]).stdout
    assert json.loads(printed)["differences"][0]["n"] == 40


def test_context_memory_is_compared_on_the_pairs_that_both_kept(tmp_path):
    rows = flags(12)
    first = simulate(tmp_path / "a", {FLAG: (rows, Knower(memory=(0, 0), forgets="currency"))})
    model = Knower(memory=(0, 1), unrecognised=(rows[0].item_id,))
    second = simulate(tmp_path / "b", {FLAG: (rows, model)}, can_score=False)
    gap = compare(first, second).get(FLAG, "modality_gap")
    assert (gap.first, gap.second, gap.value, gap.n) == (0, 100, 100, 11 * 4)
    assert compare(first, second).get(FLAG, "margin_gap").value is None


def test_adaptation_is_compared_image_by_image(tmp_path):
    first = simulate(tmp_path / "a", {STROOP: (sequences(), Namer())}, limit=100, controls=True)
    second = simulate(tmp_path / "b", {STROOP: (sequences(), Namer(after_conflict=1, seed=1))}, limit=100)
    found = compare(first, second).get(STROOP, "conflict_adaptation")
    assert found.sign == 1
    assert found.value == pytest.approx(found.second - found.first)
    assert found.second == pytest.approx(score(second).get(STROOP, "conflict_adaptation").value)


def test_runs_without_a_finished_item_in_common_give_nulls(tmp_path):
    tasks = {FLAG: (flags(2), Knower()), GSM8K: (problems(2), Reader()), STROOP: (sequences(), Namer())}
    found = compare(simulate(tmp_path / "a", tasks, limit=2), simulate(tmp_path / "b", tasks, limit=0))
    assert {(d.value, d.reason) for d in found.differences} == {(None, "the runs share no finished item")}


def test_runs_on_different_data_or_tasks_are_refused(tmp_path):
    first = simulate(tmp_path / "a", {GSM8K: (problems(4), Reader())})
    with pytest.raises(VcbError, match=f"different data for {GSM8K}"):
        compare(first, simulate(tmp_path / "b", {GSM8K: (problems(5), Reader())}))
    with pytest.raises(VcbError, match="share no task"):
        compare(first, simulate(tmp_path / "c", {FLAG: (flags(1), Knower())}))
    with pytest.raises(VcbError, match="not a run folder"):
        compare(first, tmp_path / "absent")
