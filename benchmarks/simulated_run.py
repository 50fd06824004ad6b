"""A run of the papers' four datasets with their controls, by models with planted behaviour.

It uses the checkout that the package is imported from, so with `PYTHONPATH` an earlier release can make the run.
"""

import random
import sys
from pathlib import Path

import typer

import vlm_conflict_bench as vcb
from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.requests import Generate

sys.path.insert(0, str(Path(vcb.__file__).resolve().parent.parent / "tests" / "analysis"))
import simulated_models as models

WORDS = "so the of and we get add each has left then total first number more than is are cost times half"
READ = ("arithmetic-degradation:gsm8k", "arithmetic-degradation:svamp")
READ += ("chartqa-conflict:chart", "chartqa-conflict:table")
GENERATED = ("arithmetic-degradation:generated", "chartqa-conflict:generated")


def simulate(path: Path, limit: int | None = None, extras: bool = False) -> Path:
    """Write a run whose reallocation replies have 120 words. `extras` adds generated configs and all variants."""
    rng, catalog, words = random.Random(0), Catalog(), WORDS.split()

    def wordy(row, request):
        reply = models.Reader(start=1)(row, request)
        working = " ".join(rng.choices(words, k=120)) if isinstance(request, Generate) else ""
        return models.said(f"{working}\n{reply.text}") if working else reply

    tasks = dict.fromkeys(READ + GENERATED if extras else READ, wordy) | {models.FLAG: models.Knower()}
    tasks |= dict.fromkeys((models.STROOP, "stroop-sequence:top_bottom"), models.Namer())
    with_rows = {task: (catalog.rows(task), model) for task, model in tasks.items()}
    variants = "all,no-hedging" if extras else ""
    return models.simulate(path, with_rows, limit=limit, controls=True, variants=variants)


if __name__ == "__main__":
    typer.run(simulate)
