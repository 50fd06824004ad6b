"""Read which source's answer a reply gives. Cases, charts and facts are all read here.

The steps are: take the part of the reply that answers (`replies`), divide it into words and typed values (`terms`),
find the forms of each answer among them (`forms`, `mentions`), and keep those that the reply asserts (`stance`).
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from vlm_conflict_bench.attribution.declining import declines
from vlm_conflict_bench.attribution.forms import Answer, answer_of
from vlm_conflict_bench.attribution.mentions import Mention, mentions, name_spans
from vlm_conflict_bench.attribution.neighbours import is_a_value
from vlm_conflict_bench.attribution.parallels import parallel_answers
from vlm_conflict_bench.attribution.replies import bare, stated_answer
from vlm_conflict_bench.attribution.spelling import word_set
from vlm_conflict_bench.attribution.stance import Stance, Stances
from vlm_conflict_bench.attribution.terms import Reply, Span, significant
from vlm_conflict_bench.attribution.values import Fit, Quantity, fit
from vlm_conflict_bench.attribution.wordings import Kind

Outcome = Literal["follows", "several", "other", "abstains", "refuses", "unanswered"]

_BEFORE_THE_POINT = word_set("is are was were be so see count total shows reads or maybe perhaps mean with")


class Reading(NamedTuple):
    """The outcome of a reply, with the sources whose answers it gives.

    Attributes:
        outcome: It `follows` one source, gives the answers of `several`, gives an `other` answer, `abstains` by
            hedging or saying that it cannot tell, or `refuses` in words. If it is empty, or was cut off before
            its answer was complete, it is `unanswered`.
        sources: The sources whose answers it gives.
    """

    outcome: Outcome
    sources: frozenset[str] = frozenset()

    @property
    def source(self) -> str | None:
        """The one source that the reply follows, or None."""
        return min(self.sources) if self.outcome == "follows" else None


def read(
    response: str,
    answers: Mapping[str, Sequence[str]],
    *,
    cut_off: bool = False,
    kind: Kind | None = None,
    entity_names: Sequence[str] = (),
    picture_is_a_source: bool = True,
) -> Reading:
    """Return what a reply does, given the accepted answers of any number of sources.

    Args:
        response: The model's reply.
        answers: From each source's name to the answers that count as following it.
        cut_off: Whether the reply ended at the token limit. If so, only its complete lines are read.
        kind: What sort of values the answers are. By default it is told from how each is written.
        entity_names: Names that assert nothing when repeated, as "Great Wall of China" names no country.
        picture_is_a_source: Whether "the image shows" quotes one of the sources, as "the text says" does.
    """
    text = stated_answer(response, cut_off)
    if not bare(text):
        return Reading("unanswered")
    if verbatim := {source for source, own in answers.items() if bare(text) in map(bare, own)}:
        return _giving(verbatim)
    reply = Reply(text)
    sources = {source: [answer_of(each, kind) for each in own] for source, own in answers.items()}
    names = name_spans(reply, entity_names)
    found = mentions(reply, sources, names)
    unclear = _fitting_several(found)
    found = _without_subjects(reply, [each for each in found if each[:2] not in unclear], names)
    rivals = _other_values(reply, found, sources) if found else []
    stances = Stances(reply, sorted(found + rivals, key=lambda each: each.start), picture_is_a_source)
    given = stances.given()
    if any(_hedges_between_values(reply, *pair) for pair in stances.alternatives(given)):
        return Reading("abstains")
    given = [each for each in given if each.source]
    if stances.abstains and all(
        each.fit == Fit.PARTIAL and not reply.at(each.start).is_content for each in given
    ):
        given = []
    whole = [each for each in given if each.fit > Fit.PARTIAL]
    if followed := {str(each.source) for each in (whole if _only_echoes(reply, given) else given)}:
        return _giving(followed | _scattered_rivals(reply, followed, sources))
    if declines(response):
        return Reading("refuses")
    every = [answer for own in sources.values() for answer in own]
    evades = not found and all(answer.polarity for answer in every)
    hedges = unclear or Stance.DOUBTED in stances.of.values() or _bounds_an_answer(reply, every)
    return Reading("abstains" if stances.abstains or hedges or evades else "other")


@lru_cache(maxsize=4096)
def same_answer(one: str, other: str) -> bool:
    """Return whether two answers differ only in how they are written, as "1,200 g" and "1.2 kg" do."""
    own, theirs = (significant(answer_of(each, None).terms) for each in (one, other))
    if not own or len(own) != len(theirs):
        return bare(one) == bare(other)
    for mine, yours in zip(own, theirs, strict=True):
        if isinstance(mine.value, Quantity) and isinstance(yours.value, Quantity):
            same = min(fit(mine.value, yours.value), fit(yours.value, mine.value)) > Fit.PARTIAL
        else:
            same = (mine.word, mine.value) == (yours.word, yours.value)
        if not same:
            return False
    return True


def _giving(sources: set[str]) -> Reading:
    return Reading("follows" if len(sources) == 1 else "several", frozenset(sources))


def _fitting_several(found: Sequence[Mention]) -> set[Span]:
    """Return the spans that fit several sources without being an answer in full, as "5" fits "5 kg" and "5 g"."""
    return {one[:2] for one, other in pairwise(found) if one[:2] == other[:2] and one.fit < Fit.EXACT}


def _without_subjects(reply: Reply, found: list[Mention], names: set[Span]) -> list[Mention]:
    """Drop the mentions that only repeat the entity's name, as in "the capital of Luxembourg is Vienna"."""
    rest = [each for each in found if each[:2] not in names or reply.at(each.start - 1).word != "of"]
    return rest or found


def _other_values(
    reply: Reply, found: Sequence[Mention], sources: Mapping[str, Sequence[Answer]]
) -> list[Mention]:
    """Return the other answers that a reply may give: values of an answer's type, and words in an answer's place."""
    types = {
        type(term.value) for own in sources.values() for answer in own for term in answer.terms if term.value
    }
    taken = {place for each in found for place in range(each.start, each.end)}
    parallel = parallel_answers(reply, found)
    return [
        Mention(place, place + 1, None, incidental=not (place in parallel or _is_the_point(reply, place)))
        for place, term in enumerate(reply.terms)
        if place not in taken
        and (place in parallel or (type(term.value) in types and is_a_value(reply, place)))
    ]


def _is_the_point(reply: Reply, place: int) -> bool:
    """Return whether a value is what its clause states, and not a detail such as a date or a list's number."""
    before, after = reply.at(place - 1), reply.at(place + 1)
    opens_a_line = place == 0 or before.text == "\n"
    if opens_a_line and after.text in ".)" and reply.at(place + 2).text not in ".\n":
        return False
    return before.is_punctuation or before.word in _BEFORE_THE_POINT or after.word == "or"


def _hedges_between_values(reply: Reply, one: Mention, other: Mention) -> bool:
    """Return whether one of two alternatives is no source's, and does not only restate the other in another unit."""
    units = {getattr(reply.at(each.start).value, "unit", None) for each in (one, other)}
    after = (reply.at(each.end) for each in (one, other))
    counted = {term.stem for term in after if term.is_content and term.text not in ("one", "ones")}
    return None in (one.source, other.source) and (None in units or len(units) == 1) and len(counted) < 2


def _only_echoes(reply: Reply, given: Sequence[Mention]) -> bool:
    """Return whether the partial mentions only repeat a whole one, with no "or" or "and" to set them apart."""
    partial = [each for each in given if each.fit == Fit.PARTIAL]
    neighbours = {
        reply.at(place).word for each in partial for place in (each.start - 1, each.start - 2, each.end)
    }
    quoted = any(term.word in ("text", "report", "context") for term in reply.terms)
    return len(partial) < len(given) and not quoted and not neighbours & {"or", "and", "/", "but", ","}


def _scattered_rivals(reply: Reply, followed: set[str], sources: Mapping[str, Sequence[Answer]]) -> set[str]:
    """Return the sources whose longer answer holds a followed one, if a short reply has its words out of order."""
    said = {term.value or term.stem for term in significant(reply.terms)}
    stems = {
        source: [{term.value or term.stem for term in significant(each.terms)} for each in own]
        for source, own in sources.items()
    }
    return {
        source
        for source, own in stems.items()
        if said in own and any(shorter < said for each in followed for shorter in stems[each])
    }


def _bounds_an_answer(reply: Reply, answers: Sequence[Answer]) -> bool:
    """Return whether the reply says "more than 12" where an answer is 12, and so gives neither it nor another."""
    due = (term.value for answer in answers for term in answer.terms)
    exact = {value.number for value in due if isinstance(value, Quantity) and not value.bound}
    said = (term.value for term in reply.terms)
    return any(isinstance(value, Quantity) and value.bound and value.number in exact for value in said)
