"""The engine for OpenAI-compatible APIs."""

from vlm_conflict_bench.evaluators.openai_engine.engine import OpenAIEngine

__all__ = ["OpenAIEngine"]
