"""Find the answers that are no source's, but that a reply offers in the same words as one that is.

Nothing says that "green" is a possible answer, except its place in "a red circle or a green one".
"""

from collections.abc import Iterator, Sequence

from vlm_conflict_bench.attribution.mentions import Mention
from vlm_conflict_bench.attribution.spelling import VERBS
from vlm_conflict_bench.attribution.terms import Reply, Span

_PHRASE = 5
"""The most terms between an answer and the "or" beside it."""


def parallel_answers(reply: Reply, found: Sequence[Mention]) -> set[int]:
    """Return the places of the words that stand where a mention does, on the other side of an "or"."""
    spans = {(each.start, each.end) for each in found}
    return {place for span in spans for place in _counterparts(reply, span) if reply.at(place).is_content}


def _counterparts(reply: Reply, span: Span) -> Iterator[int]:
    start, end = span
    for link in range(start - _PHRASE, end + _PHRASE):
        if reply.at(link).word == "or":
            later, earlier = range(link + 1, link + _PHRASE), range(link - _PHRASE, link)
            for place in later if link >= end else earlier:
                first, second = sorted((span, (place, place + 1)))
                if _are_parallel(reply, first, link, second):
                    yield place


def _are_parallel(reply: Reply, first: Span, link: int, second: Span) -> bool:
    """Return whether the same word, or "one", follows both spans, and no new word comes between "or" and the second."""
    follower, echo = reply.at(first[1]), reply.at(second[1])
    ends_the_phrase = follower.is_punctuation or follower.word in VERBS or follower.word == "and"
    if ends_the_phrase or not first[1] < link < second[0]:
        return False
    if echo.text.lower() not in ("one", "ones") and (echo.stem, echo.value) != (
        follower.stem,
        follower.value,
    ):
        return False
    said = {reply.at(place).word for place in range(first[0] - _PHRASE, first[0])} | {"possibly"}
    return all(not term.is_content or term.word in said for term in reply.terms[link + 1 : second[0]])
