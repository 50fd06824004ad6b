"""What a benchmark's metrics are called, their units, and what they mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vlm_conflict_bench.results import Slice


class Term(NamedTuple):
    """How one metric is shown.

    Attributes:
        title: Its name in words, in lower case.
        unit: Such as "%", "points" or "nats". Empty if it has none.
        meaning: A sentence for a reader who has not read the paper, which says what a positive value means.
    """

    title: str
    unit: str
    meaning: str = ""

    @property
    def decimals(self) -> int:
        """How many decimals a table shows."""
        return {"%": 1, "points": 1, "pairs": 0}.get(self.unit, 3)


@dataclass(frozen=True)
class Glossary:
    """A benchmark's metrics and slices in words. One that is not listed is shown by its name.

    Attributes:
        terms: By the metric's name.
        phrases: Words for an entry of a slice. `{"level": "L{}"}` gives every level a form, and
            `{("arm", "clean"): "both clean"}` gives one value its own words.
        meanings: A metric, a slice, and a sentence that takes the place of the term's for just that slice.
    """

    terms: Mapping[str, Term] = field(default_factory=dict)
    phrases: Mapping[str | tuple[str, str], str] = field(default_factory=dict)
    meanings: Sequence[tuple[str, Slice, str]] = ()

    def term(self, metric: str) -> Term:
        """A metric's title, unit and meaning."""
        return self.terms.get(metric) or Term(metric.replace("_", " "), "")

    def title(self, metric: str, where: Slice) -> str:
        """A metric and its slice in words, as in "margin, image degraded, L5"."""
        return ", ".join(
            [self.term(metric).title, *(self.phrase(key, value) for key, value in where.items())]
        )

    def phrase(self, key: str, value: str | float) -> str:
        """One entry of a slice in words."""
        if form := self.phrases.get((key, str(value))) or self.phrases.get(key):
            return form.format(value)
        words = value if isinstance(value, str) else f"{key}={value}"
        return words.replace("-", " ").replace("_", " ") if key in ("variant", "relation") else words

    def unit(self, metric: str, where: Slice) -> str:
        """The unit of one estimate."""
        return self.term(metric).unit

    def meaning(self, metric: str, where: Slice) -> str:
        """A sentence on what one estimate means."""
        own = (text for name, at, text in self.meanings if (name, at) == (metric, where))
        return next(own, self.term(metric).meaning)
