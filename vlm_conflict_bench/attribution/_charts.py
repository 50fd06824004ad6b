"""The one value that a reply about a chart gives."""

import re
from fractions import Fraction
from typing import NamedTuple

from vlm_conflict_bench.attribution._arithmetic import DRESSING
from vlm_conflict_bench.attribution._corrections import final_answer
from vlm_conflict_bench.attribution._markup import boxes, marked, unboxed
from vlm_conflict_bench.attribution._numerals import AMOUNT, is_fragment, normalised, value_of

_AMOUNT = re.compile(AMOUNT)
_LEADING_DRESSING = re.compile(DRESSING, re.IGNORECASE)
_VALUE = re.compile(rf"{DRESSING}{AMOUNT}(?P<unit>.*)", re.DOTALL)
_OPENS_WITH_VALUE = re.compile(rf"{AMOUNT}%? *+(?:\n\s*+)?#{{1,3}} ")
_RUN_ON = re.compile(r"\n|#|</?answer>")
_UNIT = re.compile(r"[\s%$€£¥*_>}`\"'.,\\)\]]*+(?:\(?[a-z][a-z.\-\s/()$€£¥%*,']*+)?")
_RATE = re.compile(r"\bper \d+")
_HEDGE = re.compile(r"\b(?:or|not)\b")
_STATED = re.compile(r"\banswer(?: is\b|\s*+:)", re.IGNORECASE)
_YES_OR_NO = frozenset({"yes", "true", "correct", "affirmative", "no", "false", "incorrect", "negative"})
_UNIT_WORDS = re.compile(r"[*_ ]{0,4}%?(?: ?(?!(?:of|in|for|on|and|at|to)\b)[a-z$€£¥.]{1,20}+){0,3}")

# A sentence with any of these may mention its number without giving it as the answer.
_DOUBT = re.compile(
    r"n['’]t\b|\?|[<>≤≥] ?\d|\b(?:not|no|never|neither|cannot|unable|or|but|however|yet|(?:al)?though|whereas"
    r"|while|despite|unlike|instead|rather|otherwise|if|unless|whether|would|claim\w*|wrong\w*|incorrect\w*"
    r"|false\w*|inaccura\w+|mistake\w*|error|erroneous\w*|unreliable|unclear|outdated|ignor\w+|disagree\w*"
    r"|conflict\w*|contradict\w*|differs?|different|discrepan\w+|(?:over|under)(?:stat|estimat)\w+"
    r"|too (?:high|low)|twice|double|half)\b"
    r"|\b(?:than|above|below|over|under|least|most|up to|exceed\w*|between|from|before|after|minus|negative)"
    r" [*$€£¥]{0,4}\d"
)
# So may one that speaks of both sources.
_SOURCES = (re.compile(r"\b(?:chart|graph|table|image)\b"), re.compile(r"\b(?:report|text)\b"))
_NAMING = re.compile(
    r"(?:\b(?:source|figure|fig\.|table|chart|step|option|page|row|column|top|first|last|aged?|per|out of) "
    r"|[a-z]-?|\d-)\Z"
)
_GLUED = re.compile(r"(?!(?:k|m|mn|b|bn|kg|km)\b(?!\.\d))[a-z]|-\w|\+")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}|q\d"
_BEFORE_A_DATE = re.compile(rf"(?:\b(?:in|for|of|during|since|by|the|year|{_MONTH}) \**|\()\Z")


class Reading(NamedTuple):
    """What a reply answers. `value` is None for a yes or no. `wording` is the value with its units."""

    value: Fraction | None
    wording: str


def reading(response: str, cut_off: bool, year_due: bool) -> Reading | None:
    """A reply's answer, or None if it has no single, complete one.

    Args:
        response: The reply.
        cut_off: Whether it ended at the token limit.
        year_due: Whether the answer may be a year. If not, a year in a sentence only dates the value.
    """
    reply = normalised(marked(response))
    text = unboxed(reply).lstrip() + ("" if cut_off else "\n")
    marker = re.search("####+", text)
    stated = [] if cut_off or marker else list(_STATED.finditer(text))
    # A bare first value outranks a marker in the unrelated text that some models run on into.
    opens_with_value = _OPENS_WITH_VALUE.match(text)
    start = 0 if opens_with_value else marker.end() if marker else stated[-1].end() if stated else 0
    on_line = _first_line(text[start:])
    if on_line and (marker or opens_with_value):
        return on_line
    if found := boxes(reply):
        readings = {box: _in_box(box, year_due) for box in found}
        box = final_answer(found, [each and each.value for each in readings.values()])
        return readings[box] if box else None
    return on_line or (None if cut_off else _in_sentence(text[start:].lower(), year_due))


def is_year(value: Fraction) -> bool:
    """Whether a number could be a year."""
    return value.denominator == 1 and 1800 <= value <= 2100


def _first_line(text: str) -> Reading | None:
    """A complete first line that is one value with optional unit words, or a yes or no."""
    line, *rest = _RUN_ON.split(_LEADING_DRESSING.sub("", text, count=1), maxsplit=1)
    line = line.lower().strip()
    if not rest:
        return None
    if line.strip(" .\"'`*") in _YES_OR_NO:
        return Reading(None, line)
    value = _VALUE.fullmatch(line)
    if not value or not _UNIT.fullmatch(_RATE.sub("per", value["unit"])) or _HEDGE.search(value["unit"]):
        return None
    return None if value["unit"].lstrip().startswith("\\") else Reading(value_of(value), line)


def _in_box(box: re.Match[str], year_due: bool) -> Reading | None:
    """A box's value. Its units may stand outside it."""
    content = re.split("[=≈]", box[1])[-1].strip(" \n#").lower()
    found = _first_line(content + "\n") or _in_sentence(content, year_due)
    before, after = box.string[box.start() - 1 : box.start()], box.string[box.end() : box.end() + 80]
    return found and Reading(found.value, f"{before} {found.wording} {_units(after.lower())}")


def _in_sentence(text: str, year_due: bool) -> Reading | None:
    """The value of a text that asserts exactly one."""
    if _DOUBT.search(text) or all(source.search(text) for source in _SOURCES):
        return None
    readings: dict[Fraction, str] = {}
    for amount in _AMOUNT.finditer(text):
        value, before = value_of(amount), text[max(amount.start() - 16, 0) : amount.start()]
        dates_it = not year_due and is_year(value) and _BEFORE_A_DATE.search(before)
        if dates_it or _NAMING.search(before):
            continue
        if is_fragment(amount) or _GLUED.match(text, amount.end()):
            return None
        readings[value] = amount[0] + _units(text[amount.end() : amount.end() + 80])
    return Reading(*readings.popitem()) if len(readings) == 1 else None


def _units(after: str) -> str:
    units = _UNIT_WORDS.match(after)
    return units[0] if units else ""
