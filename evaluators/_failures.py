"""Telling the user what goes wrong while a run goes on, without a line for each failure."""

import re
from collections import Counter

from vlm_conflict_bench.progress import say

_MOST_KINDS = 3
_WORD_WITH_DIGITS = re.compile(r"\b(?!\d{3}:)[\w-]*\d[\w.-]*")


class Failures:
    """Counts errors by kind. Two are of one kind if they differ only in numbers, such as a request's id."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, error: str) -> None:
        """Count an error. The first few kinds are shown as they appear."""
        kind = _WORD_WITH_DIGITS.sub("", error)
        if kind not in self._examples and len(self._examples) < _MOST_KINDS:
            say(f"One of the {self._unit} failed: {error}")
        self._examples.setdefault(kind, error)
        self._counts[kind] += 1

    def tell(self) -> None:
        """Show the commonest kinds, each with its count."""
        for kind, count in self._counts.most_common(_MOST_KINDS):
            say(f"{count:,} of the {self._unit} failed with: {self._examples[kind]}")
