"""`vcb report`: one HTML file with a run's results, the papers' tables and plots, and its trials."""

from vlm_conflict_bench.report.page import write_report

__all__ = ["write_report"]
