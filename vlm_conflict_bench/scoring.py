"""From records to results. Needs no model, no dataset and no torch."""

from pathlib import Path

from vlm_conflict_bench.benchmarks import benchmark_for
from vlm_conflict_bench.results import Coverage, Estimate, Results
from vlm_conflict_bench.runs import Log, Manifest, RunFolder


def score(run: str | Path) -> Results:
    """Compute a run's results from its records, and save them as `results.json` where the folder allows."""
    folder = RunFolder(run)
    manifest = folder.manifest()
    results = results_of(manifest, folder.log(manifest))
    try:
        folder.write_results(results)
    except OSError as error:
        results.warnings.append(f"results.json was not saved: {error.strerror}.")
    return results


def results_of(manifest: Manifest, log: Log) -> Results:
    """The estimates of every task. An item with a failed or missing trial is in none of them."""
    estimates, coverage = [], {}
    for task in manifest.datasets:
        benchmark, records = benchmark_for(task, manifest.design), log.records(task)
        items, finished = log.items[task], log.finished(task)
        coverage[task] = covered = Coverage(
            items=len(items),
            finished_items=len(finished),
            trials=len(records),
            errors=sum(record.error is not None for record in records),
            cut_off=sum(record.cut_off for record in records),
        )
        left_out = []
        if len(finished) < len(items):
            left_out.append(
                f"Incomplete: {len(items) - len(finished)} of {len(items)} items are left out for failed "
                f"or missing trials ({covered.errors} failed)."
            )
        for metric, where, measure in benchmark.measures([record for item in finished for record in item]):
            if not finished:
                measure = measure.model_copy(update={"reason": "no item is finished"})
            fields = dict(measure.warn(*left_out))
            estimates.append(Estimate(task=task, metric=metric, slice=dict(where), **fields))
    warnings = []
    if log.strays:
        warnings.append(f"{len(log.strays)} torn, repeated or unknown lines of records.jsonl were ignored.")
    return Results(model=manifest.model, estimates=estimates, coverage=coverage, warnings=warnings)
