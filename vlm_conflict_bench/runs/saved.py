"""A run's saved results, and how a reader knows that they are still current."""

from collections.abc import Iterable
from pathlib import Path

from vlm_conflict_bench.api import is_plugin
from vlm_conflict_bench.attribution import rules_version
from vlm_conflict_bench.metrics import bootstrap
from vlm_conflict_bench.results import Results
from vlm_conflict_bench.runs.folder import LABELS, RunFolder
from vlm_conflict_bench.runs.verdicts import JUDGE_FILE, VERDICTS_FILE
from vlm_conflict_bench.util.digests import code_digest, digest, file_digest
from vlm_conflict_bench.util.files import write_file

_INPUTS = ("run.json", "records.jsonl", JUDGE_FILE, VERDICTS_FILE, LABELS)
_SEAL = ".scored"
"""The file with a digest of `results.json` and its inputs."""


def basis(folder: RunFolder) -> str:
    """Return a digest of all that a run's results depend on: its files, and the package's code."""
    inputs = _digests(folder.path / name for name in _INPUTS)
    return digest(inputs, code_digest(), rules_version(), bootstrap.RESAMPLES)


def save_results(folder: RunFolder, results: Results, scored_from: str) -> None:
    """Write `results.json`, and record `scored_from`, the run's `basis` from before its records were read."""
    folder.write_results(results)
    write_file(folder.path / _SEAL, _seal(folder, scored_from))


def saved_results(folder: RunFolder) -> Results | None:
    """Return the saved results without any probes' estimates, or None if anything has changed since.

    A plugin's code can change unseen, so a run that uses a plugin always gives None.
    """
    seal = folder.path / _SEAL
    if not seal.is_file() or any(map(is_plugin, folder.manifest().datasets)):
        return None
    if seal.read_bytes() != _seal(folder, basis(folder)).encode():
        return None
    results = Results.model_validate_json(folder.results_file.read_bytes())
    results.estimates = [estimate for estimate in results.estimates if "probe" not in estimate.slice]
    return results


def _seal(folder: RunFolder, scored_from: str) -> str:
    return digest(scored_from, _digests([folder.results_file]))


def _digests(paths: Iterable[Path]) -> list[str | None]:
    return [file_digest(path) if path.is_file() else None for path in paths]
