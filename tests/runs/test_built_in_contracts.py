"""The built-in benchmarks keep the contract that plugins are held to."""

import pytest

from vlm_conflict_bench import api
from vlm_conflict_bench.metrics import bootstrap
from vlm_conflict_bench.testing import check_benchmark


@pytest.mark.parametrize(
    "task",
    [
        "context-memory:flag",
        "chartqa-conflict:generated",
        "arithmetic-degradation:generated",
        "stroop-sequence:left_right",
    ],
)
def test_a_built_in_benchmark_keeps_the_contract(task, monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 200)
    assert check_benchmark(api.spec_for(task), task, items=2) is None
