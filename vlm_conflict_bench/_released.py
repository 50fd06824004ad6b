"""Names of earlier releases that have no successor, as the specs took their place. Only `_moved` leads here."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vlm_conflict_bench.api import TrialSummary, built_in_specs, spec_for, split, tasks
from vlm_conflict_bench.display import EstimateLookup, Glossary
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.results import Slice


class Question(NamedTuple):
    """How the board presents a dataset.

    Attributes:
        metrics: A table for each. The first is the headline.
        beside: The estimates that stand next to the headline, by their column's name.
        about_beside: What those columns mean.
    """

    title: str
    asks: str
    negative: str
    positive: str
    metrics: tuple[str, ...]
    beside: dict[str, tuple[str, Slice]]
    about_beside: str


Both = Sequence[Sequence[Record]]
CONFIGS = {spec.name: tuple(spec.configs) for spec in built_in_specs()}
SUITES = {name: tasks.suite(name) for name in tasks.SUITE_NAMES}
PINNED = {
    task: config.build
    for spec in built_in_specs()
    for task, config in spec.tasks.items()
    if config.source == "download"
}
TERMS = {metric: term for spec in built_in_specs() for metric, term in spec.glossary.terms.items()}
QUESTIONS = {
    spec.name: Question(
        spec.title, spec.question, own.negative, own.positive, own.metrics, dict(own.beside), own.about_beside
    )
    for spec in built_in_specs()
    if (own := spec.leaderboard)
}
phrase = Glossary(
    phrases={key: words for spec in built_in_specs() for key, words in spec.glossary.phrases.items()}
).phrase


def title(metric: str, where: Slice) -> str:
    """Now `spec.glossary.title`."""
    if (metric, where.get("arm")) == ("margin", "clean"):
        return _glossary(metric).title(metric, where)
    return ", ".join([TERMS[metric].title, *(phrase(key, value) for key, value in where.items())])


def unit(metric: str, where: Slice) -> str:
    """Now `spec.glossary.unit`."""
    return _glossary(metric).unit(metric, where)


def meaning(metric: str, where: Slice) -> str:
    """Now `spec.glossary.meaning`."""
    return _glossary(metric).meaning(metric, where)


def published(task: str) -> list[EstimateLookup]:
    """Now `spec.published_on`."""
    return [
        figures
        for spec in built_in_specs()
        if spec.name == split(task)[0]
        for figures in spec.published_on(task)
    ]


def provenance(task: str) -> str:
    """Now `spec.provenance`."""
    return spec_for(task).provenance(task)


def describe(task: str, records: Sequence[Record]) -> Iterator[TrialSummary]:
    """Now `spec.describe`, which does not mark failed trials."""
    for record, summary in zip(records, spec_for(task).describe(records), strict=True):
        yield summary if record.error is None else summary._replace(outcome="error")


def _glossary(metric: str) -> Glossary:
    return {name: spec.glossary for spec in built_in_specs() for name in spec.glossary.terms}[metric]
