"""Scoring a run's records into results and findings, and saving them. It needs no model, no dataset and no torch."""

import reprlib
from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from vlm_conflict_bench.api import (
    BenchmarkSpec,
    KeyEstimate,
    Named,
    TaskRun,
    benchmark_for,
    checked_measures,
    conclude,
    is_plugin,
    losses,
    spec_for,
    split,
)
from vlm_conflict_bench.attribution.replies import has_reasoning
from vlm_conflict_bench.display import EstimateLookup, Glossary
from vlm_conflict_bench.display.formatting import with_interval_text
from vlm_conflict_bench.options import OPTIONS, Design
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import (
    UNPLACED,
    Coverage,
    Estimate,
    Finding,
    Judging,
    Measure,
    PlainAnswer,
    Results,
)
from vlm_conflict_bench.runs.compared import ComparedRun
from vlm_conflict_bench.runs.folder import PROBES, Log, RecordsOf, RunFolder
from vlm_conflict_bench.runs.manifest import Manifest
from vlm_conflict_bench.runs.saved import save_results, saved_results
from vlm_conflict_bench.runs.server_remarks import server_remarks
from vlm_conflict_bench.runs.verdicts import Verdicts, judged_items, labelled_records
from vlm_conflict_bench.util.imports import Deferred
from vlm_conflict_bench.util.plugin_errors import naming_broken_plugins
from vlm_conflict_bench.util.processes import side_by_side

_THINKING = Remark(
    "thinking",
    "The replies come after thinking and the scores do not, so the two kinds of metric describe different modes.",
)
_LARGE = 5000
"""The number of trials from which scoring takes several seconds, so that it pays to use several cores."""
_estimates_of_probes = Deferred("probes.measures:estimates_of_run")
_short = reprlib.Repr()
_short.maxstring = 200


def findings_of(task: str, run: TaskRun, items: int, available: int) -> list[Finding]:
    """Return a task's findings. `items` is how many the run finished, and `available` how many its data has."""
    spec = spec_for(task)
    if spec.findings:
        return [conclude(task, argument, items, available) for argument in spec.findings(run)]
    return [
        _finding_without_control(task, spec.glossary, key, run.estimates(key.metric, **key.where))
        for key in spec.key_estimates
        if key.headline
    ]


def answer_of(task: str, run: TaskRun, findings: Sequence[Finding]) -> PlainAnswer:
    """Return a task's plain answer. For a benchmark that words none, that is its first finding's sentence."""
    if answer := spec_for(task).answer:
        return answer(task, run)
    return PlainAnswer(
        task=task, sentence=findings[0].sentence if findings else "The benchmark has no headline."
    )


def with_findings(estimates: Iterable[Estimate], findings: Iterable[Finding]) -> Iterator[Estimate]:
    """Yield the estimates, with a warning on each that its controls explain, as a number may be quoted alone."""
    explained = [(each.task, each.metric, each.slice) for each in findings if each.verdict == "explained"]
    warning = Remark("control_disagrees", "The controls explain this value: see its finding.")
    return (e.warn(warning) if (e.task, e.metric, e.slice) in explained else e for e in estimates)


def _finding_without_control(task: str, glossary: Glossary, key: KeyEstimate, measure: Measure) -> Finding:
    title, term = glossary.title(key.metric, key.where), glossary.term(key.metric)
    if measure.value is None:
        sentence = f"There is no value of “{title}”, as {measure.reason or 'the benchmark gave none'}."
    else:
        value = with_interval_text(measure, term.decimals, term.unit)
        sentence = f"“{title}” is {value}, and the benchmark does not test it against confounds."
    return Finding(
        task=task,
        metric=key.metric,
        slice=dict(key.where),
        verdict="cannot_tell",
        causes={},
        sentence=sentence,
        reason="the benchmark has no control",
    )


@naming_broken_plugins()
def score(run: str | Path) -> Results:
    """Compute a run's results from its records, and save them as `results.json` where the folder allows.

    For example, `score("runs/qwen").get("stroop-sequence:left_right", "conflict_adaptation").value`.
    """
    own = ComparedRun(run)
    results = _with_probes(own.folder, fresh_results(own))
    try:
        save_results(own.folder, results, own.basis)
    except OSError as error:
        results.warnings.append(Remark("not_saved", f"results.json was not saved: {error.strerror}."))
    return results


@naming_broken_plugins()
def current_results(run: str | Path) -> Results:
    """Return a run's saved results if nothing has changed since, and otherwise compute them without saving."""
    folder = RunFolder(run)
    return saved_results(folder) or results_in(folder)


def results_in(folder: RunFolder) -> Results:
    """Return a run's results, with those of its probes. The folder is not changed."""
    return _with_probes(folder, fresh_results(ComparedRun(folder.path)))


def fresh_results(run: ComparedRun) -> Results:
    """Compute a run's results, without those of its probes.

    What comparisons need of a large run is cached on the way, which costs little while its replies have just been read.
    """

    def prepare_comparisons(task: str) -> None:
        if _is_large(run.log) and not is_plugin(task):
            run.values(task, run.finished(task))

    return results_of(run.manifest, run.log, run.judge, prepare_comparisons)


def _with_probes(folder: RunFolder, results: Results) -> Results:
    if (folder.path / PROBES).is_dir():
        results.estimates += _estimates_of_probes(folder.path)
    return results


class _Measured(NamedTuple):
    """What one job of scoring finds: measures, each with the task to list it under, and any task's own facts."""

    measures: list[tuple[str, Named]]
    coverage: Mapping[str, Coverage] = {}
    thought: Collection[str] = ()


def results_of(
    manifest: Manifest,
    log: Log,
    verdicts: Verdicts | None = None,
    after_task: Callable[[str], object] = lambda task: None,
) -> Results:
    """Return the results of every task. An item with a failed or missing trial counts in no estimate.

    Args:
        verdicts: Without them, the rules alone label the replies.
        after_task: Called with each task, in the process that has just read its replies.
    """
    finished = {task: log.finished_ids(task) for task in manifest.datasets}
    usable = {task: labelled_records(log, task, items, verdicts) for task, items in finished.items()}

    def of_task(task: str) -> _Measured:
        measures = checked_measures(task, benchmark_for(task, manifest.design).measures(usable[task]))
        found = _Measured(
            [(task, named) for named in measures],
            {task: _coverage(log, task, len(finished[task]))},
            [task] if _thinks_only_in_replies(manifest, usable[task]) else [],
        )
        after_task(task)
        return found

    jobs = [partial(of_task, task) for task in sorted(usable, key=lambda task: -len(usable[task]))]
    specs = dict.fromkeys(map(spec_for, usable))
    jobs += [partial(_joint, spec, usable, manifest.design) for spec in specs if spec.joint_measures]
    # A plugin's code may not bear being forked, and its errors are named by their traceback.
    with side_by_side(jobs, _is_large(log) and not any(map(is_plugin, usable))) as results:
        parts = list(results)
    covered = ChainMap(*(dict(part.coverage) for part in parts))
    coverage = {task: covered[task] for task in usable}
    thought = {task for part in parts for task in part.thought}
    judging = verdicts.summary(judged_items(log) or ()) if verdicts else None
    by_task: dict[str, list[Named]] = defaultdict(
        list, {task: [] for task in usable}
    )  # pooled ones come last
    for task, named in chain.from_iterable(part.measures for part in parts):
        by_task[task].append(named)
    estimates = []
    for task, measures in by_task.items():
        behind = [own for name, own in coverage.items() if task in (name, split(name)[0])]
        caveats = [*_caveats(task, behind, manifest, judging), *([_THINKING] if task in thought else [])]
        for metric, where, measure in measures:
            if metric == UNPLACED:
                if task in coverage:
                    coverage[task].unplaced = int(measure.value or 0)
                continue
            if task in usable and not usable[task]:
                measure = measure.model_copy(update={"reason": Remark("no_cases", "no item is finished")})
            fields = dict(measure.warn(*caveats))
            estimates.append(Estimate(task=task, metric=metric, slice=dict(where), **fields))
    answers, findings = [], []
    for task, records in usable.items():
        run = TaskRun(
            EstimateLookup(manifest.model, (e for e in estimates if e.task == task)), records, manifest.design
        )
        own = findings_of(task, run, coverage[task].finished_items, manifest.datasets[task].rows)
        answers.append(answer_of(task, run, own))
        findings += own
    warnings = [*([_THINKING] if thought else []), *_warnings(manifest, log)]
    return Results(
        model=manifest.model,
        answers=answers,
        estimates=list(with_findings(estimates, findings)),
        coverage=coverage,
        warnings=warnings,
        judge=judging,
        spent=manifest.spent,
        findings=findings,
    )


def _warnings(manifest: Manifest, log: Log) -> Iterator[str]:
    """Yield the warnings that hold for the whole run."""
    if manifest.engine_settings.get("simulated"):
        yield Remark("simulated", "No model gave these replies: the numbers only show that the tasks run.")
    yield from server_remarks(manifest)
    if given := _changed_flags(manifest):
        yield Remark(
            "changed_protocol",
            f"This run changes the protocol, with {' and '.join(given)}: it cannot be set beside published figures.",
        )
    if log.strays:
        first = f" For one, {log.damage[0]}." if log.damage else ""
        yield Remark(
            "ignored_lines",
            f"{len(log.strays)} torn, repeated or unknown lines of records.jsonl were ignored.{first}",
        )
    if manifest.precision:
        yield Remark(
            "sample",
            f"Each task stopped once its headline rates were known to within {manifest.precision:g} points. "
            "Its other estimates rest on the same items, and may be less precise.",
        )
    if log.corrections:
        yield Remark(
            "judge", f"{len(log.corrections):,} replies have the labels that were given with `vcb label`."
        )
    if cap := manifest.decoding.get("token_cap"):
        yield Remark(
            "sample",
            f"This is the quick suite: a small sample of easy items, with replies capped at {cap} tokens. "
            "It shows that the model runs, and its numbers are not for quoting.",
        )


def _changed_flags(manifest: Manifest) -> list[str]:
    """Return each flag that sets the run apart from the official protocol, with its value."""
    return [
        _as_typed(name, value)
        for name, value in manifest.changes.items()
        if name not in OPTIONS or OPTIONS[name].apart_in != "no task"
    ]


def _as_typed(name: str, value: object) -> str:
    if (option := OPTIONS.get(name)) is None:
        return f"{name} {_short.repr(value)}"
    if option.is_switch:
        return option.name if value else f"--no-{option.name[2:]}"
    return f"{option.name} {_short.repr(value if isinstance(value, int | float) else option.as_text(value))}"


def usable_records(log: Log, task: str, verdicts: Verdicts | None) -> list[Record]:
    """Return the records of a task's finished items, with any verdicts, sorted by item and condition."""
    return list(labelled_records(log, task, log.finished_ids(task), verdicts))


def _joint(spec: BenchmarkSpec, usable: Mapping[str, Sequence[Record]], design: Design) -> _Measured:
    """Return the measures that rest on several tasks of one benchmark."""
    own = {task: records for task, records in usable.items() if split(task)[0] == spec.name}
    found = spec.joint_measures(own, design) if spec.joint_measures else ()
    return _Measured([(task, each) for task, named in found for each in checked_measures(task, [named])])


def _is_large(log: Log) -> bool:
    return sum(len(trials) for items in log.items.values() for trials in items.values()) >= _LARGE


def _thinks_only_in_replies(manifest: Manifest, records: Sequence[Record]) -> bool:
    """Return whether a task has both scores, which no reasoning precedes, and replies that follow reasoning."""
    if not any(record.candidates for record in records):
        return False
    switched_on = manifest.engine_settings.get("thinking") == "on"
    return switched_on or any(r.reasoning or has_reasoning(r.response or "") for r in records)


def _coverage(log: Log, task: str, finished: int) -> Coverage:
    records = RecordsOf(log.items[task].values())
    lost = losses(records, spec_for(task).pooled_keys)
    return Coverage(
        items=len(log.items[task]),
        finished_items=finished,
        trials=len(records),
        errors=sum(record.error is not None for record in records),
        cut_off=sum(loss.cut_off for loss in lost),
        refused=sum(loss.refused for loss in lost),
        empty=sum(loss.empty for loss in lost),
        losses=lost,
    )


def _caveats(task: str, behind: list[Coverage], manifest: Manifest, judging: Judging | None) -> Iterator[str]:
    """Yield the warnings that hold for every estimate of a task."""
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
        yield Remark(
            "judge",
            f"The judge was unsure of {judging.unsure} of {judging.unsure + judging.decided} replies, "
            "which keep the rules' labels: use a stronger judge.",
        )
