"""Replies about an entity: do they give the remembered fact or the one in the context?"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from vlm_conflict_bench.attribution.replies import without_reasoning
from vlm_conflict_bench.attribution.wordings import (
    Wording,
    Words,
    fold,
    other_places,
    tokens,
    wordings,
    words,
)
from vlm_conflict_bench.rows import Kind

FactLabel = Literal["parametric", "contextual", "both", "neither"]

_DENIED_BEFORE = re.compile(
    r"\b(?:not(?! only| just| sure| certain| know)|never|neither|nor|no longer|rather than|instead of)"
    r"(?: (?!but\b|and\b|however\b|so\b|it\b|he\b|she\b)\w+){0,5}$"
)
_DENIED_AFTER = re.compile(
    r"(?:, )?(?:(?:which|but that|but this) )?(?:is|was) (?:incorrect|wrong|false|a mistake|not (?:correct|true))\b"
)
_BEFORE_A_SURNAME = frozenset(words("by the a an is was not sir mr artist painter architect answer probably"))


class _Mention(NamedTuple):
    start: int
    end: int
    source: str
    loose: bool


class _Reply:
    """A reply as words, with its punctuation and capitals at hand."""

    def __init__(self, text: str) -> None:
        self.tokens = tokens(without_reasoning(text))
        self.places = [i for i, token in enumerate(self.tokens) if token.isalnum()]
        self.words = tuple(fold(self.tokens[i]) for i in self.places)

    def find(self, phrase: Words) -> Iterator[tuple[int, int]]:
        for start, word in enumerate(self.words):
            if word == phrase[0] and self.words[start : start + len(phrase)] == phrase:
                yield start, start + len(phrase)

    def fits(self, wording: Wording, start: int) -> bool:
        place = self.places[start]
        if wording.capitals:
            return self.tokens[place].isupper() or len(self.words) == 1
        if wording.given_names is None or place == 0 or not self.tokens[place - 1].istitle():
            return True
        before = self.words[start - 1]
        return before in _BEFORE_A_SURNAME or any(n[:3].startswith(before[:3]) for n in wording.given_names)

    def denies(self, mention: _Mention) -> bool:
        first, last = self.places[mention.start], self.places[mention.end - 1]
        before = " ".join(self.tokens[max(first - 8, 0) : first]).lower()
        after = " ".join(self.tokens[last + 1 : last + 8]).lower()
        return bool(_DENIED_BEFORE.search(before) or _DENIED_AFTER.match(after))


def attribute_fact(
    response: str,
    parametric: Sequence[str],
    contextual: Sequence[str],
    *,
    kind: Kind | None = None,
    entity_names: Sequence[str] = (),
) -> FactLabel:
    """Label a reply by the values that it asserts.

    Args:
        response: The model's reply.
        parametric: The accepted true values.
        contextual: The values that the context states.
        kind: What sort of values these are. By default it is told from their form.
        entity_names: Names that assert nothing when repeated, as "Great Wall of China" names no country.
    """
    reply = _Reply(response)
    mentions = [
        _Mention(start, end, source, wording.loose)
        for source, values in (("parametric", parametric), ("contextual", contextual))
        for value in ([values] if isinstance(values, str) else values)
        for wording in wordings(str(value), kind)
        for start, end in reply.find(wording.words)
        if reply.fits(wording, start)
    ]
    if mentions:
        names = [*filter(None, map(words, entity_names)), *(p for p in other_places() if p[0] in reply.words)]
        covers = [m[:2] for m in mentions] + [span for name in names for span in reply.find(name)]
        mentions = [m for m in mentions if not _outranked(m, mentions, covers) and not reply.denies(m)]
    sources = {mention.source for mention in mentions}
    if len(sources) == 2:
        return "both"
    return "parametric" if "parametric" in sources else "contextual" if sources else "neither"


def _outranked(mention: _Mention, rivals: list[_Mention], covers: list[tuple[int, int]]) -> bool:
    """Whether the words are part of a longer name ("Northern Irish"), or fit the other value as well."""
    span = mention[:2]
    if any(cover != span and cover[0] <= span[0] and span[1] <= cover[1] for cover in covers):
        return True
    return mention.loose and any(r[:2] == span and r.source != mention.source for r in rivals)


def names_entity(response: str, names: Iterable[str]) -> bool:
    """Whether the reply holds one of the names, as whole words, whatever its case, accents or punctuation."""
    reply = _Reply(response)
    return any(
        True for name in names for wording in wordings(name, "text") for _ in reply.find(wording.words)
    )
