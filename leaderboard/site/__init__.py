"""`vcb leaderboard build`: a static site that loads nothing from anywhere else."""

from vlm_conflict_bench.leaderboard.site._addresses import Addresses
from vlm_conflict_bench.leaderboard.site.pages import write_site

__all__ = ["Addresses", "write_site"]
