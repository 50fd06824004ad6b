"""Replies to a multiple-choice question."""

import re
from collections.abc import Sequence

LETTERS = "ABCD"

_ALONE = re.compile(r"\W*([A-Da-d])\W*")
# A capital letter counts where it opens the reply or follows "answer": elsewhere "A" is an article.
_MARKED = re.compile(
    r"(?:^|(?i:answer|option|choice)(?: is)?)[\s:*(\[\"']*([A-D])(?=[)\]:*\"'\n,]|\.(?! ?[A-Z]\.)| [-–(]|$)"
)
_ANOTHER = re.compile(r"\W*(?:(?:or|and)\W+)?[A-D](?:[).,\n]|$)")


def chosen_option(reply: str, options: Sequence[str]) -> str:
    """The option whose letter the reply gives, or else the reply itself, which may name a value."""
    letter = _ALONE.fullmatch(reply) or _MARKED.search(reply)
    if letter is None or _ANOTHER.match(reply, letter.end()):
        return reply
    return options[LETTERS.index(letter[1].upper())]
