"""Which source does a vision-language model follow when its sources disagree?"""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from vlm_conflict_bench.errors import VcbError

if TYPE_CHECKING:
    from vlm_conflict_bench.comparison import compare
    from vlm_conflict_bench.evaluators.evaluation import evaluate
    from vlm_conflict_bench.report import write_report
    from vlm_conflict_bench.scoring import score

__version__ = version("vlm-conflict-bench")
__all__ = ["VcbError", "__version__", "compare", "evaluate", "score", "write_report"]

# Imported on first use, so that `vcb --help` starts at once.
_HOMES = {
    "compare": "comparison",
    "write_report": "report",
    "evaluate": "evaluators.evaluation",
    "score": "scoring",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
