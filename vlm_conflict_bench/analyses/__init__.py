"""Analyses of the reallocation paper that belong to no single run. They need no model. See docs/analyses.md."""

from vlm_conflict_bench.analyses._pooling import Pool, pool
from vlm_conflict_bench.analyses._survival import survival
from vlm_conflict_bench.benchmarks.reallocation._survival import text_survival

__all__ = ["Pool", "pool", "survival", "text_survival"]
