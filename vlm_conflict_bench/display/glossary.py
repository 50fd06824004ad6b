"""What a benchmark's metrics are called, their units, and what they mean."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vlm_conflict_bench.results import Slice

_COMMON_WORDS = {
    "nats": "The unit of a log probability. One nat more means 2.7 times as likely.",
    "nats/token": "A log probability divided by the answer's length in tokens. One nat more means 2.7 times as likely.",
    "points": "Percentage points: one percentage minus another.",
    "95% interval": "The values that fit the data. If it holds zero, an effect could go either way.",
    "at floor": "The model is not doing the task, so nothing follows from the value.",
    "at ceiling": "The model leaves no room for an effect, so nothing follows from the value.",
    "see controls": "A control disagrees with the value, or explains it.",
    "wording only": "The value may only measure how the model words its answers.",
    "p Wilcoxon": "The p-value of the signed-rank test against zero.",
    "p sign flip": "The p-value of a permutation test against zero.",
}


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
        words: The benchmark's own words and abbreviations, such as "L5", each with a sentence that explains it.
        variants: What each variant of a trial is, for the report's browser.
        outcomes: What each outcome that the spec's `describe` gives means.
    """

    terms: Mapping[str, Term] = field(default_factory=dict)
    phrases: Mapping[str | tuple[str, str], str] = field(default_factory=dict)
    meanings: Sequence[tuple[str, Slice, str]] = ()
    words: Mapping[str, str] = field(default_factory=dict)
    variants: Mapping[str, str] = field(default_factory=dict)
    outcomes: Mapping[str, str] = field(default_factory=dict)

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
        return (
            words.replace("-", " ").replace("_", " ") if key in ("variant", "relation", "config") else words
        )

    def unit(self, metric: str, where: Slice) -> str:
        """The unit of one estimate."""
        return self.term(metric).unit

    def quantity(self, metric: str, where: Slice) -> str:
        """The title with the unit, as in "modality gap (points)"."""
        unit = self.unit(metric, where)
        return self.title(metric, where) + (f" ({unit})" if unit else "")

    def meaning(self, metric: str, where: Slice) -> str:
        """A sentence on what one estimate means."""
        own = (text for name, at, text in self.meanings if (name, at) == (metric, where))
        return next(own, self.term(metric).meaning)

    def explained(self, *texts: str) -> dict[str, str]:
        """The words and units in these texts that a reader may not know, each with its meaning.

        An abbreviation, which is a word with a capital, must match in case.
        """
        text = "\n".join(texts)
        return {
            word: meaning
            for word, meaning in {**self.words, **_COMMON_WORDS}.items()
            if re.search(rf"(?<![\w/-]){re.escape(word)}s?(?![\w/-])", text, re.I if word.islower() else 0)
        }
