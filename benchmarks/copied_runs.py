"""Copies of a run for a study, each under another model's name and with its saved results.

It uses the checkout that the package is imported from, so with `PYTHONPATH` an earlier release can make the copies.
"""

import inspect
import shutil
from pathlib import Path

import typer

from vlm_conflict_bench.runs import scoring
from vlm_conflict_bench.runs.folder import RunFolder


def copies(run: Path, out: Path, count: int) -> list[Path]:
    """Write the copies. The filler in their replies differs, so that no reading of one serves for another."""
    results, records, made = scoring.score(run), (run / "records.jsonl").read_bytes(), []
    basis = inspect.getmodule(scoring.save_results).basis  # its module differs between releases
    for number in range(count):
        (path := out / str(number)).mkdir(parents=True)
        shutil.copy(run / "run.json", path)
        word = f" q{chr(97 + number // 26)}{chr(97 + number % 26)} "
        (path / "records.jsonl").write_bytes(records.replace(b" add ", word.encode()))
        folder, named = RunFolder(path), {"model": f"model-{number}", "parameters": 10**9 * (number + 1)}
        folder.write_manifest(folder.manifest().model_copy(update=named))
        scoring.save_results(folder, results, basis(folder))
        made.append(path)
    return made


if __name__ == "__main__":
    typer.run(copies)
