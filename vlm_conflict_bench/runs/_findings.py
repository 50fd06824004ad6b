"""Each headline's finding, from a run's estimates."""

from collections.abc import Iterable, Iterator

from vlm_conflict_bench.api import KeyEstimate, TaskRun, conclude, spec_for
from vlm_conflict_bench.display import Glossary
from vlm_conflict_bench.display.formatting import with_interval_text
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import Estimate, Finding, Measure


def findings_of(task: str, run: TaskRun, items: int, available: int) -> list[Finding]:
    """A task's findings. `items` is how many the run finished, and `available` how many its data has."""
    spec = spec_for(task)
    if spec.findings:
        return [conclude(task, argument, items, available) for argument in spec.findings(run)]
    return [
        _unchecked(task, spec.glossary, key, run.estimates(key.metric, **key.where))
        for key in spec.key_estimates
        if key.headline
    ]


def with_findings(estimates: Iterable[Estimate], findings: Iterable[Finding]) -> Iterator[Estimate]:
    """The estimates, with a warning on each that its controls explain: a number may be quoted on its own."""
    explained = [(each.task, each.metric, each.slice) for each in findings if each.verdict == "explained"]
    warning = Remark("control_disagrees", "The controls explain this value: see its finding.")
    return (e.warn(warning) if (e.task, e.metric, e.slice) in explained else e for e in estimates)


def _unchecked(task: str, glossary: Glossary, key: KeyEstimate, measure: Measure) -> Finding:
    title, term = glossary.title(key.metric, key.where), glossary.term(key.metric)
    if measure.value is None:
        sentence = f"There is no value of “{title}”, as {measure.reason or 'the benchmark gave none'}."
    else:
        value = with_interval_text(measure, term.decimals, term.unit)
        sentence = f"“{title}” is {value}, and the benchmark has no control for it."
    return Finding(
        task=task,
        metric=key.metric,
        slice=dict(key.where),
        verdict="cannot_tell",
        causes={},
        sentence=sentence,
    )
