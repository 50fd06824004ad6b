"""Which of two answers a reply gives, where they are words, phrases, yes or no, or numbers with units."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache
from itertools import takewhile
from typing import Literal, NamedTuple

from vlm_conflict_bench.attribution._corrections import RETRACTION
from vlm_conflict_bench.attribution._markup import marked, only_box, unboxed
from vlm_conflict_bench.attribution._terms import PUNCTUATION, UNITS, Term, Terms, terms

Reading = Literal["image", "text", "neither", "ambiguous", "invalid"]
Source = Literal["image", "text"]

_LONGEST = 4000
"""Of a longer answer, only a first line that is exactly one source's is read."""
_MARKER = re.compile(r"#{4,}[\s:]*+")
_STATED = re.compile(r"\banswer(?: is\b:?|[ *]*+:)[\s*]*+", re.IGNORECASE)
_DRESSING = " \t\r\n.!*_`\"'“”‘’<>[]"
_ARTICLES = frozenset({"a", "an", "the"})
_POLAR: dict[Term, str] = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_REJECTING = (("not",), ("no",), ("never",), ("rather", "than"), ("instead", "of"))
_DOUBT = (
    "? not no never neither nor either or but however although though whereas despite unless whether if would "
    "claim claimed wrong wrongly incorrect incorrectly false falsely mistaken unclear unsure unable unknown "
    "uncertain sorry conflict conflicting contradict contradicted disagree than"
)
_SOURCES = ({"image", "picture", "photo"}, {"text", "report"})
"""A reply that speaks of both sources may only be saying what one of them holds."""
_ECHO = re.compile(r"\bsource [ab] is the (?:attached|textual)", re.IGNORECASE)


class _Mention(NamedTuple):
    source: Source
    start: int
    end: int


def followed(response: str, image_answer: str, text_answer: str, cut_off: bool) -> Reading:
    """The source whose answer the reply gives. A reply that hedges, doubts or gives both is "invalid"."""
    written: dict[Source, str] = {"image": image_answer, "text": text_answer}
    if _bare(image_answer) == _bare(text_answer):
        return "ambiguous"
    answer = _answer(response, cut_off)
    first_line = answer.partition("\n")[0]
    for source, own in written.items():
        if _bare(first_line) == _bare(own) and not RETRACTION.search(answer[len(first_line) : _LONGEST]):
            return source
    due = {source: _content(terms(own)) for source, own in written.items()}
    unread = len(answer) > _LONGEST or _ECHO.search(answer)
    if due["image"] == due["text"] or unread or not _content(said := terms(answer)):
        return "invalid"
    if polar := _yes_or_no(said, due):
        return polar
    opening = _content(tuple(takewhile(lambda term: term not in (".", "!", "\n"), said)))
    exact = next((source for source, own in due.items() if own == opening), None)
    mentions = _mentions(said, due)
    asserted = {each.source for each in mentions if not _rejection(said, each.start)}
    if exact and asserted <= {exact} and not RETRACTION.search(answer):
        return exact
    if len(asserted) > 1 or _in_doubt(said, mentions, due, asserted):
        return "invalid"
    return asserted.pop() if asserted else "neither"


def _bare(text: str) -> str:
    return " ".join(text.casefold().split()).strip(_DRESSING)


def _answer(response: str, cut_off: bool) -> str:
    """The line after `####`, or else a box, or what follows "Answer:", or the whole reply. Only complete lines."""
    text = unboxed(marked(response)).lstrip()
    complete = text.rpartition("\n")[0] if cut_off else text
    if marker := _MARKER.search(complete):
        return _STATED.split(complete[marker.end() :].partition("\n")[0])[-1]
    return only_box(response) or _STATED.split(complete)[-1]


def _content(said: Terms) -> Terms:
    """Without punctuation, and without a first article unless that is all."""
    words = tuple(term for term in said if term not in PUNCTUATION)
    return words[1:] if len(words) > 1 and words[0] in _ARTICLES else words


def _yes_or_no(said: Terms, due: dict[Source, Terms]) -> Reading | None:
    """Such an answer must open the reply and stand by itself: "No idea" is no "no". None if the reply is not one."""
    polar = {_POLAR[own[0]]: source for source, own in due.items() if len(own) == 1 and own[0] in _POLAR}
    if not polar:
        return None
    if (word := _POLAR.get(said[0])) and (len(said) == 1 or said[1] in PUNCTUATION - {"?", "/"}):
        alone = (term for term, after in zip(said, (*said[1:], "."), strict=True) if after in PUNCTUATION)
        both = len({_POLAR[term] for term in alone if term in _POLAR}) > 1
        return "invalid" if both else polar.get(word, "neither")
    return "invalid" if len(polar) == len(due) else None


def _mentions(said: Terms, due: dict[Source, Terms]) -> list[_Mention]:
    """Where the reply names an answer. One that lies within a mention of the other is no mention."""
    places = [place for place, term in enumerate(said) if term not in PUNCTUATION]
    words = tuple(said[place] for place in places)
    found = []
    for source, own in due.items():
        other = due["text" if source == "image" else "image"]
        for form in _forms(own, other):
            for at in (at for at in range(len(words)) if words[at : at + len(form)] == form):
                end = places[at + len(form) - 1] + 1
                # A number without its unit must not have another in that unit's place.
                if form == own or end == len(said) or said[end] in PUNCTUATION:
                    found.append(_Mention(source, places[at], end))
    return [
        each
        for each in found
        if not any(o.source != each.source and o.start <= each.start and each.end <= o.end for o in found)
    ]


def _forms(own: Terms, other: Terms) -> Iterator[Terms]:
    """The answer, and its number with fewer unit words where that still tells it from the other.

    A lone letter, a yes and a no have none, as a sentence may hold them in another sense.
    """
    if not own or (len(own) == 1 and (own[0] in _POLAR or re.fullmatch("[a-z]", str(own[0])))):
        return
    yield own
    if isinstance(own[0], Fraction) and not any(isinstance(term, Fraction) for term in own[1:]):
        yield from (own[:size] for size in range(1, len(own)) if own[:size] != other[:size])


def _rejection(said: Terms, start: int) -> range:
    """The places of the words that reject a mention, as "not" does in "not a cat". Empty if there are none."""
    end = start - (start > 0 and said[start - 1] in _ARTICLES)
    size = next((len(words) for words in _REJECTING if said[max(end - len(words), 0) : end] == words), 0)
    return range(end - size, end)


def _in_doubt(
    said: Terms, mentions: Sequence[_Mention], due: dict[Source, Terms], asserted: set[Source]
) -> bool:
    """Whether the words around the mentions may take the answer back, or make it part of the other one."""
    used = {
        place for each in mentions for place in (*_rejection(said, each.start), *range(each.start, each.end))
    }
    rest = [term for place, term in enumerate(said) if place not in used]
    if _doubt().intersection(rest) or all(names.intersection(rest) for names in _SOURCES):
        return True
    if not asserted:
        # It gives a number that both answers have, and no unit to tell them apart.
        shared = {term for term in due["image"] if isinstance(term, Fraction)} & set(due["text"])
        return bool(shared.intersection(rest)) and not UNITS.intersection(rest)
    own, other = (due["image"], due["text"])[:: 1 if "image" in asserted else -1]
    return set(own) < set(other) and set(other) - set(own) <= set(rest)


@cache
def _doubt() -> frozenset[Term]:
    return frozenset(terms(_DOUBT))
