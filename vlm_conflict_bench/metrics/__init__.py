"""The headline metrics. Each takes a DataFrame, so outputs made elsewhere can be scored."""

from vlm_conflict_bench.metrics.context_memory import modality_gap, parametric_rate
from vlm_conflict_bench.metrics.reallocation import reallocation_asymmetry
from vlm_conflict_bench.metrics.stroop import conflict_adaptation

__all__ = ["conflict_adaptation", "modality_gap", "parametric_rate", "reallocation_asymmetry"]
