"""The vLLM engine (extra `vllm`)."""

from vlm_conflict_bench.evaluators.vllm_engine.engine import VllmEngine, why_not_vllm

__all__ = ["VllmEngine", "why_not_vllm"]
