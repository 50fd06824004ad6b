"""Paired differences between runs, on the items that both finished."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from vlm_conflict_bench.api import is_plugin, spec_for
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.remarks import Remark, kind_of
from vlm_conflict_bench.results import Comparison, Difference, Measure, Results
from vlm_conflict_bench.runs.compared import ComparedRun, pairing_of
from vlm_conflict_bench.runs.scoring import current_results
from vlm_conflict_bench.runs.server_remarks import compared_server_remarks
from vlm_conflict_bench.runs.verdicts import Verdicts
from vlm_conflict_bench.util.plugin_errors import naming_broken_plugins


def compare(
    first: str | Path, second: str | Path | Sequence[str | Path], tasks: Sequence[str] | None = None
) -> Comparison:
    """Return each later run's headline values minus the first's, with paired 95% intervals.

    `second` is one run or a list of them. Only `tasks` are compared. By default they are all the tasks that a run
    shares with the first.

    Raises:
        VcbError: If a run shares no task with the first, or every task that they share was run on different data.
    """
    return comparison_and_results(first, [second] if isinstance(second, str | Path) else second, tasks)[0]


def comparison_and_results(
    first: str | Path, others: Sequence[str | Path], tasks: Sequence[str] | None = None
) -> tuple[Comparison, list[Results]]:
    """Return what `compare` does, and each run's own results."""
    reference = ComparedRun(first)
    pairs = [compare_runs(reference, ComparedRun(other), tasks) for other in others]
    results = [current_results(run) for run in (first, *others)]
    for pair, own in zip(pairs, results[1:], strict=True):
        pair.differences = with_explained(pair.differences, [(pair.first, results[0]), (pair.second, own)])
    warnings = [
        Remark(kind_of(warning), f"{pair.second}: {warning}") if len(pairs) > 1 else warning
        for pair in pairs
        for warning in pair.warnings
    ]
    comparison = Comparison(
        first=pairs[0].first,
        second=pairs[0].second,
        runs=[pairs[0].first, *(pair.second for pair in pairs)],
        differences=[
            each.model_copy(update={"run": number})
            for number, pair in enumerate(pairs, 1)
            for each in pair.differences
        ],
        warnings=warnings,
    )
    return comparison, results


def with_explained(
    differences: Iterable[Difference], runs: Iterable[tuple[str, Results]]
) -> list[Difference]:
    """Return the differences, with a warning wherever the controls explain the value of one of the named runs."""
    found = list(differences)
    for name, results in runs:
        explained = [(f.task, f.metric, f.slice) for f in results.findings if f.verdict == "explained"]
        warning = Remark("control_disagrees", f"The controls explain this value of {name}: see its finding.")
        found = [
            each.warn(warning) if (each.task, each.metric, each.slice) in explained else each
            for each in found
        ]
    return found


@naming_broken_plugins()
def compare_runs(first: ComparedRun, second: ComparedRun, tasks: Sequence[str] | None = None) -> Comparison:
    """Return what `compare` does for two runs, which may take part in other comparisons too."""
    runs, one, other = (first, second), first.manifest, second.manifest
    tasks = [task for task in one.datasets if task in other.datasets and (tasks is None or task in tasks)]
    if not tasks:
        raise VcbError(
            f"The runs share no task: {first.folder.path} has {', '.join(one.datasets)}, "
            f"and {second.folder.path} has {', '.join(other.datasets)}."
        )
    warnings: list[str] = []
    if changed := [task for task in tasks if not one.datasets[task].has_same_items(other.datasets[task])]:
        mismatch = (
            f"The runs were made on different data for {', '.join(changed)} (the fingerprints in run.json "
            "differ), so those items cannot be paired."
        )
        if not (tasks := [task for task in tasks if task not in changed]):
            raise VcbError(mismatch)
        warnings.append(Remark("not_paired", mismatch))
    differences: list[Difference] = []
    for task in tasks:
        shared = first.finished(task) & second.finished(task)
        if len(shared) < (planned := len({*one.datasets[task].item_ids, *other.datasets[task].item_ids})):
            warnings.append(
                Remark(
                    "incomplete",
                    f"{task}: both runs finished {len(shared)} of the {planned} items that either takes.",
                )
            )
        notes = []
        if spec_for(task).judge and not _same_judge(first.judge, second.judge):
            notes.append(
                Remark(
                    "judge", "The runs were not labelled by the same judge, which alone can move the rates."
                )
            )
        if is_plugin(task) and one.datasets[task].trials_digest != other.datasets[task].trials_digest:
            notes.append(Remark("other_settings", "The plugin's prompts were changed between the two runs."))
        paired = pairing_of(task, one).pair(*(run.values(task, shared) for run in runs))
        for metric, where, *values, measure in paired:
            if not shared:
                measure = Measure(reason=Remark("no_cases", "the runs share no finished item"))
            fields = dict(measure.warn(*notes)) | dict(zip(("first", "second"), values, strict=True))
            differences.append(Difference(task=task, metric=metric, slice=dict(where), **fields))
    for run in runs:
        run.release_records()
    if alone := sorted(set(one.datasets) ^ set(other.datasets)):
        warnings.append(Remark("incomplete", f"Only one run has {', '.join(alone)}."))
    warnings += [
        Remark(
            "other_settings", f"The runs also differ in {name}: {_spelled(here)} against {_spelled(there)}."
        )
        for name, (here, there) in one.differing_settings(other).items()
        if name != "model"  # the comparison names both models already
    ]
    warnings += compared_server_remarks(one, other)
    names = [f"{run.manifest.model} ({run.folder.path})" for run in runs]
    return Comparison(first=names[0], second=names[1], differences=differences, warnings=warnings)


def _spelled(setting: Any) -> str:
    if setting is None:
        return "not set"
    is_word = isinstance(setting, str) and re.fullmatch(r"[\w:./@+-]*\w", setting)
    return str(setting) if is_word else json.dumps(setting, ensure_ascii=not str(setting).isprintable())


def _same_judge(one: Verdicts | None, other: Verdicts | None) -> bool:
    if one is None or other is None:
        return one is other
    first, second = one.judge, other.judge
    named = {first.named_model, second.named_model} - {None}
    return (first.key, first.everything) == (second.key, second.everything) and len(named) <= 1
