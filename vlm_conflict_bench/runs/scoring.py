"""From records to results. Needs no model, no dataset and no torch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from vlm_conflict_bench._deferred import Deferred
from vlm_conflict_bench._plugin_errors import naming_broken_plugins
from vlm_conflict_bench.api import (
    Design,
    Named,
    benchmark_for,
    checked_measures,
    spec_for,
    split,
)
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import Coverage, Estimate, Judging, Results
from vlm_conflict_bench.runs.folder import PROBES, Log, RunFolder
from vlm_conflict_bench.runs.manifest import Manifest
from vlm_conflict_bench.runs.verdicts import Verdicts, judged_items, with_verdicts

_ADD_ONS = {PROBES: Deferred("probes.measures:estimates_of_run")}
"""The folders that add-ons keep within a run, each with the function that gives their estimates."""


@naming_broken_plugins()
def score(run: str | Path) -> Results:
    """Compute a run's results from its records, and save them as `results.json` where the folder allows.

    For example, `score("runs/qwen").get("stroop-sequence:left_right", "conflict_adaptation").value`.
    """
    folder = RunFolder(run)
    manifest = folder.manifest()
    results = results_of(manifest, folder.log(manifest), Verdicts.of_run(folder.path))
    for name, estimates_of in _ADD_ONS.items():
        if (folder.path / name).is_dir():
            results.estimates += estimates_of(folder.path)
    try:
        folder.write_results(results)
    except OSError as error:
        results.warnings.append(Remark("not_saved", f"results.json was not saved: {error.strerror}."))
    return results


def results_of(manifest: Manifest, log: Log, verdicts: Verdicts | None = None) -> Results:
    """The estimates of every task. An item with a failed or missing trial is in none of them.

    Without `verdicts`, the rules alone label the replies.
    """
    coverage = {task: _coverage(log, task) for task in manifest.datasets}
    usable = {task: usable_records(log, task, verdicts) for task in manifest.datasets}
    judging = verdicts.summary(judged_items(log) or ()) if verdicts else None
    estimates = []
    for task, (metric, where, measure) in _measures(usable, manifest.design):
        if task in usable and not usable[task]:
            measure = measure.model_copy(update={"reason": Remark("no_cases", "no item is finished")})
        behind = [covered for name, covered in coverage.items() if task in (name, split(name)[0])]
        fields = dict(measure.warn(*_caveats(task, behind, manifest, judging)))
        estimates.append(Estimate(task=task, metric=metric, slice=dict(where), **fields))
    warnings: list[str] = []
    if manifest.engine_settings.get("simulated"):
        warnings.append(
            Remark("simulated", "No model gave these replies: the numbers only show that the tasks run.")
        )
    if log.strays:
        warnings.append(
            Remark(
                "ignored_lines",
                f"{len(log.strays)} torn, repeated or unknown lines of records.jsonl were ignored.",
            )
        )
    if cap := manifest.decoding.get("token_cap"):
        warnings.append(
            Remark(
                "sample",
                f"This is the quick suite: a small sample, with replies capped at {cap} tokens. "
                "It shows that the model runs, and its numbers are not for quoting.",
            )
        )
    return Results(
        model=manifest.model, estimates=estimates, coverage=coverage, warnings=warnings, judge=judging
    )


def usable_records(log: Log, task: str, verdicts: Verdicts | None) -> list[Record]:
    """The records of a task's finished items, with any verdicts, in an order that depends on nothing else."""
    items = sorted(log.finished(task), key=lambda item: str(item[0].item_id))
    return with_verdicts(task, [record for item in items for record in item], verdicts)


def _measures(usable: Mapping[str, Sequence[Record]], design: Design) -> Iterator[tuple[str, Named]]:
    """Each task's own measures, followed by any joint ones that are listed under it. Pooled ones come last."""
    joint: dict[str, list[Named]] = defaultdict(list)
    for spec in dict.fromkeys(map(spec_for, usable)):
        own = {task: records for task, records in usable.items() if split(task)[0] == spec.name}
        for task, named in spec.joint_measures(own, design) if spec.joint_measures else ():
            joint[task].append(named)
    for task, records in usable.items():
        for measures in (benchmark_for(task, design).measures(records), joint.pop(task, [])):
            yield from ((task, named) for named in checked_measures(task, measures))
    for task, pooled in joint.items():
        yield from ((task, named) for named in checked_measures(task, pooled))


def _coverage(log: Log, task: str) -> Coverage:
    records = log.records(task)
    return Coverage(
        items=len(log.items[task]),
        finished_items=len(log.finished(task)),
        trials=len(records),
        errors=sum(record.error is not None for record in records),
        cut_off=sum(record.cut_off for record in records),
    )


def _caveats(task: str, behind: list[Coverage], manifest: Manifest, judging: Judging | None) -> Iterator[str]:
    """What holds for every estimate of a task."""
    if manifest.shard:
        yield Remark(
            "incomplete",
            f"Shard {manifest.shard[0]} of {manifest.shard[1]}: join the shards with `vcb merge` first.",
        )
    items, errors = sum(each.items for each in behind), sum(each.errors for each in behind)
    if missing := items - sum(each.finished_items for each in behind):
        yield Remark(
            "incomplete",
            f"Incomplete: {missing} of {items} items lack a trial and are left out ({errors} failed).",
        )
    if spec_for(task).judge is None:
        return
    if judging is None and manifest.design.judged:
        yield Remark(
            "judge",
            "The run was made for a judge, but only the rules have labelled it: use `vcb score --judge`.",
        )
    if judging and judging.pending:
        yield Remark("incomplete", f"Incomplete: the judge has yet to label {judging.pending} replies.")
    if judging and judging.unsure > judging.decided / 4:
        yield (
            Remark(
                "judge",
                f"The judge was unsure of {judging.unsure} of {judging.unsure + judging.decided} replies, "
                "which keep the rules' labels: use a stronger judge.",
            )
        )
