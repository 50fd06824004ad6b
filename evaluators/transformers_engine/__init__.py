"""The transformers engine: any image-text-to-text model, on CPU or GPU."""

from vlm_conflict_bench.evaluators.transformers_engine.engine import TransformersEngine

__all__ = ["TransformersEngine"]
