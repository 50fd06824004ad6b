"""The benchmarks: which trials a row needs, and what their records mean."""

from collections.abc import Callable
from typing import Any

from vlm_conflict_bench.benchmarks.context_memory import ContextMemory
from vlm_conflict_bench.benchmarks.design import Design
from vlm_conflict_bench.benchmarks.protocol import Benchmark, Trial
from vlm_conflict_bench.benchmarks.reallocation import Arithmetic, Charts
from vlm_conflict_bench.benchmarks.stroop import Stroop
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.tasks import split

__all__ = ["Benchmark", "Design", "Trial", "benchmark_for"]

_BENCHMARKS: dict[str, Callable[[Design], Benchmark[Any]]] = {
    "context-memory": ContextMemory,
    "chartqa-conflict": Charts,
    "arithmetic-degradation": Arithmetic,
    "stroop-sequence": Stroop,
}


def benchmark_for(task: str, design: Design | None = None) -> Benchmark[Any]:
    """The benchmark that runs a task."""
    dataset, _ = split(task)
    if dataset not in _BENCHMARKS:
        raise VcbError(f"Unknown dataset {dataset!r}: choose from {', '.join(_BENCHMARKS)}.")
    return _BENCHMARKS[dataset](design or Design())
