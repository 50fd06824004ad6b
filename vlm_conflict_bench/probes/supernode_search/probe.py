"""`supernodes` (Hu, section 2.2): find them on one half of a run's Stroop images, and ablate them on the other."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from vlm_conflict_bench.benchmarks.stroop.rows import StroopRow
from vlm_conflict_bench.benchmarks.stroop.trials import MAX_TOKENS
from vlm_conflict_bench.disk import replacing
from vlm_conflict_bench.evaluators.transformers_engine.jobs import Job
from vlm_conflict_bench.probes.edits import Edit, Spans, Variant
from vlm_conflict_bench.probes.measures import results_of_probes
from vlm_conflict_bench.probes.store import CLEAN, Point, ProbeFolder, Sweep
from vlm_conflict_bench.probes.subject import Loading, ProbeTrial, Subject, check_limit
from vlm_conflict_bench.probes.supernode_search import contrasts
from vlm_conflict_bench.probes.supernode_search._profiles import Profiles, profiles_file
from vlm_conflict_bench.probes.supernode_search._tracing import trace_profiles
from vlm_conflict_bench.probes.supernode_search.activations import from_picture, split_rows, stroop_trial
from vlm_conflict_bench.probes.supernode_search.findings import Features, Findings, findings_file
from vlm_conflict_bench.probes.supernode_search.search import Search, find
from vlm_conflict_bench.probes.supernode_search.transcoders import TranscoderSet
from vlm_conflict_bench.results import Results


def supernodes(
    run: str | Path,
    transcoders: str | Path,
    *,
    tasks: str | Sequence[str] | None = None,
    limit: int | None = None,
    top: int = 5,
    correlation: float = 0.9,
    max_density: float = 0.01,
    ablate: str | Sequence[str] = "conflict",
    strongest: int = 2,
    random_sets: int = 19,
    **loading: Any,
) -> Results:
    """Find the supernodes of every contrast, trace the strongest by token, and ablate those beside random sets.

    Args:
        run: A finished run of stroop-sequence.
        transcoders: A folder, or a Hub repository as OWNER/NAME[@REVISION].
        tasks: The arrangements; by default those of the run, each on its own.
        limit: Ablate on only so many images of each.
        top: How many features each token of a layer puts forward.
        correlation: Across tokens, above which two features of adjacent layers are linked.
        max_density: A colour's feature is dropped if it fires at a larger share of tokens without that colour.
        ablate: The contrasts whose supernodes are ablated: conflict, ink-red, word-red and so on, or all.
        strongest: How many supernodes of each are ablated.
        random_sets: How many are ablated beside each supernode.
        loading: The fields of `Loading`.
    """
    check_limit(limit)
    names = {
        n.strip().lower().replace("_", "-")
        for n in (ablate.split(",") if isinstance(ablate, str) else ablate)
    }
    chosen = sorted(contrasts.SIDES if "all" in names else names - {""})
    search = Search(top, correlation, max_density, chosen, strongest, random_sets)
    subject = Subject(run, "stroop-sequence", tasks, Loading(**loading))
    rows = {task: split_rows(subject, task) for task in subject.tasks}
    source = TranscoderSet(transcoders, subject.layers, subject.width)
    sweep = subject.sweep({"probe": "supernodes"}, transcoders=source.identity, **asdict(search))
    with subject.loaded(), ProbeFolder.opened(subject.folder.path, sweep) as folder:
        for task, (searched, tested) in rows.items():
            path, scratch = (
                findings_file(folder.path, task),
                folder.path / f".activations-{subject.engine.info.dtype}",
            )
            if not path.exists():
                found = find(subject, source, searched, tested, search, scratch)
                folder.save(sweep)
                _write(path, found)
                shutil.rmtree(scratch)
            findings = Findings.model_validate_json(path.read_bytes())
            if not (path := profiles_file(folder.path, task)).exists():
                ablated = [node for node in findings.supernodes if node.random_sets]
                _write(path, trace_profiles(subject, source, ablated, tested))
            _ablate(subject, source, folder, sweep, task, findings, tested[:limit])
    return results_of_probes(run, [folder])


def _write(path: Path, found: Findings | Profiles) -> None:
    with replacing(path) as draft:
        draft.write_text(found.model_dump_json() + "\n", encoding="utf-8")


def _ablate(
    subject: Subject,
    source: TranscoderSet,
    folder: ProbeFolder,
    sweep: Sweep,
    task: str,
    findings: Findings,
    rows: Sequence[StroopRow],
) -> None:
    sets: list[tuple[Point, Features]] = [(CLEAN, {})]
    for node in (node for node in findings.supernodes if node.random_sets):
        sets.append(({"variant": "ablated", "supernode": node.name}, node.features))
        sets += [
            ({"variant": "random", "supernode": node.name, "draw": n}, s)
            for n, s in enumerate(node.random_sets)
        ]
    trials = [stroop_trial(row) for row in rows] if len(sets) > 1 else []
    sweep.points[task], sweep.trials[task] = [point for point, _ in sets], len(trials)

    @cache
    def variants() -> list[tuple[Point, Variant]]:
        device = subject.engine.model.device
        return [
            (point, {n: Edit(mlp=source.features(n, own).to(device).without) for n, own in features.items()})
            for point, features in sets
        ]

    def plan(_trial: ProbeTrial, job: Job) -> tuple[Spans, list[tuple[Point, Variant]]]:
        return Spans(from_picture(subject, job), onward=True), variants()

    subject.record(folder, sweep, trials, plan, MAX_TOKENS)
