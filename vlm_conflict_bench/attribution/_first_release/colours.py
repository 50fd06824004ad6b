"""Replies that name the inks of a Stroop image."""

import re

from vlm_conflict_bench.attribution._first_release.replies import without_reasoning

_COLOUR = r"\b(?:red|blue|green|yellow|pink|brown|orange|purple|violet|magenta|gold|black|white|gr[ae]y)\b"
_TWO_COLOURS = re.compile(rf"\W*{_COLOUR}\W+(?:and )?{_COLOUR}\W*")
_QUOTED_WORD = re.compile(rf"[\"“']{_COLOUR}[\"”']|\bword {_COLOUR}")


def second_colour(response: str, due: int, cut_off: bool) -> str | None:
    """The colour that a reply gives for the second stimulus, or None if it names fewer than are `due`."""
    reply = without_reasoning(response).lower()
    if cut_off:
        reply = reply.rpartition("\n")[0]
    colours: list[str] = re.findall(_COLOUR, reply)
    if len(colours) > due:
        colours = re.findall(_COLOUR, _QUOTED_WORD.sub("", reply)) or colours
    if len(colours) < due:
        return None
    return colours[1 if len(colours) > 1 and (due == 2 or _TWO_COLOURS.fullmatch(reply)) else 0]
