"""Which source does a reply follow? Rules only: no model is needed."""

from vlm_conflict_bench.attribution._versions import CURRENT_RULES, FIRST_RULES, rules_of, rules_version
from vlm_conflict_bench.attribution.facts import FactLabel, attribute_fact, names_entity
from vlm_conflict_bench.attribution.numbers import (
    SourceLabel,
    attribute_answer,
    attribute_arithmetic,
    attribute_chart,
)

__all__ = [
    "CURRENT_RULES",
    "FIRST_RULES",
    "FactLabel",
    "SourceLabel",
    "attribute_answer",
    "attribute_arithmetic",
    "attribute_chart",
    "attribute_fact",
    "names_entity",
    "rules_of",
    "rules_version",
]
