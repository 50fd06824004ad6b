"""The measures that pool several domains."""

from collections.abc import Iterator, Mapping, Sequence

from vlm_conflict_bench._lazy import pd
from vlm_conflict_bench.api import Named
from vlm_conflict_bench.benchmarks.context_memory.measures import variant_measures
from vlm_conflict_bench.benchmarks.context_memory.pairs import by_entity_name, conflict_table
from vlm_conflict_bench.records import Record

_FIGURE_6 = {"context-memory:celebrity": "occupation", "context-memory:building": "country"}


def pooled_visual_context(
    records: Mapping[str, Sequence[Record]], variants: Sequence[str]
) -> Iterator[Named]:
    """Figure 6, which pools celebrities' occupations and buildings' countries."""
    visual = [variant for variant in variants if variant.endswith("-picture")]
    if visual and set(_FIGURE_6) <= set(records):
        parts = []
        for task, relation in _FIGURE_6.items():
            trials = conflict_table(records[task])
            parts.append(trials[trials["relation"] == relation].assign(entity_id=task + trials["entity_id"]))
        for variant in visual:
            for metric, where, measure in variant_measures(
                pd.concat(parts).dropna(subset="pair_id"), variant
            ):
                yield metric, {"relation": "occupation and building country", **where}, measure


def pooled_domains(records: Mapping[str, Sequence[Record]], variants: Sequence[str]) -> Iterator[Named]:
    """Table 3, which gives chain of thought over all domains together; and multiple choice likewise."""
    pooled = [variant for variant in variants if variant in ("chain-of-thought", "multiple-choice")]
    if pooled and len(records) > 1:
        trials = pd.concat(
            [by_entity_name(conflict_table(own), own) for own in records.values()], ignore_index=True
        )
        for variant in pooled:
            yield from variant_measures(trials, variant)
