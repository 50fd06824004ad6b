"""`vcb report`: one HTML file with a run's findings, plots, tables and trials, or with a study of many runs."""

from vlm_conflict_bench.report.page import write_report

__all__ = ["write_report"]
