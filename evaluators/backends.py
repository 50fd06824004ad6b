"""Choosing an engine."""

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators.engine import Engine, EngineOptions


def make_engine(backend: str, options: EngineOptions) -> Engine:
    """The engine of this name, not yet started."""
    if backend not in ("auto", "transformers"):
        raise VcbError(f"Unknown backend {backend!r}: choose from auto, transformers.")
    from vlm_conflict_bench.evaluators.transformers_engine import TransformersEngine

    return TransformersEngine(options)
