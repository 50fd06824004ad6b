"""Replicas of an engine on Ray (extra `ray`)."""

from vlm_conflict_bench.evaluators.ray_engine.engine import RayEngine

__all__ = ["RayEngine"]
