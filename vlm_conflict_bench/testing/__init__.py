"""For testing benchmarks and engines: an engine that needs no model, and the checks of both contracts."""

from vlm_conflict_bench.testing._benchmark_contract import check_benchmark
from vlm_conflict_bench.testing._dummy import DummyEngine
from vlm_conflict_bench.testing._engine_contract import check_engine, check_running_engine

__all__ = ["DummyEngine", "check_benchmark", "check_engine", "check_running_engine"]
