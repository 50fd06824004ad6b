"""Label a reply to an image and a text that disagree: arithmetic, charts (after Ghosh, Gupta and Wang) and cases.

Values are compared exactly. Nothing is rounded or rescaled into a match.
"""

import re
from fractions import Fraction
from functools import lru_cache
from typing import Literal, cast

from vlm_conflict_bench.attribution.declining import declines
from vlm_conflict_bench.attribution.forms import POLAR_WORDS
from vlm_conflict_bench.attribution.markup import CLOSE, OPEN, boxes, marked
from vlm_conflict_bench.attribution.mentions import Mention
from vlm_conflict_bench.attribution.neighbours import is_a_value
from vlm_conflict_bench.attribution.numerals import AMOUNT, AMOUNTS, is_fragment, normalised, value_of
from vlm_conflict_bench.attribution.quantities import SCALES, UNITS
from vlm_conflict_bench.attribution.reader import read, same_answer
from vlm_conflict_bench.attribution.replies import bare, final_answer, stated_answer
from vlm_conflict_bench.attribution.spelling import word_set
from vlm_conflict_bench.attribution.stance import Stances
from vlm_conflict_bench.attribution.terms import Reply, Term
from vlm_conflict_bench.attribution.values import Date, Quantity
from vlm_conflict_bench.errors import VcbError

SourceLabel = Literal["image", "text", "neither", "ambiguous", "invalid"]

_MEASURES = frozenset({"dollar", "euro", "pound", "yen", "percent"})

_DRESSING = (
    r"(?>(?:<answer>|(?:the )?(?:final )?answer(?: is)?|about|approx(?:imately|\.)?|around|roughly"
    rf"|[\s:*_<{{`\"'~≈{OPEN}]|\$(?! ?[-\d.]))*)"
)
"""What may stand between a marker and its value."""

_MARKED = re.compile(rf"#(?<!##)###++{_DRESSING}{AMOUNT}", re.IGNORECASE)
_STATED = re.compile(rf"\banswer(?: is\b|\**:)[\s:*_`~≈]{{0,20}}+{AMOUNT}", re.IGNORECASE)
_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_NUMBERED_HEADING = re.compile(r"#+ \**\d[.)]\** +\**[A-Za-z].*\n")
_OPERATOR = re.compile(r" ?[-+*×÷] ?[$(]?\d")
_REST_OF_EQUATION = re.compile(r"[^=#\n]{0,200}?[-+*/×÷] ?[$(]?\d[^=#\n]{0,200}=")
_MIGHT_GO_ON = re.compile(r"(?>(?:[\d.,/'’ ×^{}-]|\\[a-z]*+)*)")
_LEADS_TO_A_REMARK = re.compile(r"\b(?:for|in|over|per|of|after|at|on|with)\b")
_SECOND_VALUE = re.compile(rf"[*{CLOSE}]*+,? ++(?:or|and) ++[*{OPEN}$]*+\d")

_CHART_DRESSING = re.compile(r"^<|(?<=\d)[kM]\b")
"""The marks that are ignored around a chart's value: the bracket of "#### <answer>", and a loose "k" or "M"."""
_LIST_ITEM = re.compile(r"[#* ]*+\d[.)] +\**[A-Z]")
_BEFORE_A_DATE = word_set("in for of during since by the year 0 (")
"""The words before a year that only dates a value."""
_NAMES = word_set("source figure fig table chart step option page row column top first last age aged per")
"""The words before a number that names something, and is no value."""


def attribute_arithmetic(
    response: str, image_answer: str, text_answer: str, *, cut_off: bool = False
) -> SourceLabel:
    """Label a reply to two conflicting word problems.

    The answer is the number after the first `####` that has one, or else the last boxed one, or else the one that
    the reply's close states or has in bold, or else the last number.
    A reply that was `cut_off` counts only if its marked or boxed number is complete.
    """
    answers = _values(image_answer, text_answer)
    value = None if declines(response) else _final_number(response, cut_off)
    return "invalid" if value is None else _source(value, *answers)


def attribute_chart(
    response: str, image_answer: str, text_answer: str, unit_class: str = "", *, cut_off: bool = False
) -> SourceLabel:
    """Label a reply to a chart and a report that disagree.

    The answer is one value with optional unit words: after `####`, in a box, after "Answer:" or "answer is", or
    on the first line. Failing those, it is the only value that the reply's sentences assert.
    A unit makes it invalid only by contradicting `unit_class`.
    A reply that was `cut_off` counts only if its marked answer, box or first line is complete.
    Answers that are not both numbers are read as `attribute_answer` reads them.
    """
    if not (_is_number(image_answer) and _is_number(text_answer)):
        return attribute_answer(response, image_answer, text_answer, cut_off=cut_off)
    answers = _values(image_answer, text_answer)
    text = stated_answer(response, cut_off)
    value = _only_value(text, any(map(_is_year, answers)), cut_off)
    if value is None:
        return "neither" if bare(text.partition("\n")[0]) in POLAR_WORDS else "invalid"
    return "invalid" if _contradicts(value, unit_class) else _source(value.number, *answers)


def attribute_answer(
    response: str, image_answer: str, text_answer: str, *, cut_off: bool = False
) -> SourceLabel:
    """Label a reply to any question. Its answers may be numbers, dates, times, yes or no, letters, names or phrases.

    The reply's answer is the line after `####`, or a box, or what follows "Answer:", or else all of it. It follows
    the source whose answer it asserts, and is "neither" if it gives another. A reply that gives both, hedges, refuses
    or has no complete answer is "invalid". The label is "ambiguous" if the two answers are the same.
    """
    image_answer, text_answer = str(image_answer), str(text_answer)
    if same_answer(image_answer, text_answer):
        return "ambiguous"
    reading = read(response, {"image": [image_answer], "text": [text_answer]}, cut_off=cut_off)
    return cast(SourceLabel, reading.source or ("neither" if reading.outcome == "other" else "invalid"))


@lru_cache(maxsize=64, typed=True)
def _is_number(answer: str) -> bool:
    return bool(
        re.fullmatch(r"[-+]?(\d[\d,]*\.?\d*|\.\d+)([eE][-+]?\d{1,2}|/[1-9]\d*)?", str(answer).strip())
    )


@lru_cache(maxsize=4096)
def _contradicts(value: Quantity, unit_class: str) -> bool:
    """Return whether a value has another scale, currency or percentage than a class such as "million_usd" states."""
    words = [word.removesuffix("s") for word in re.findall("[a-z]+|[%$€£¥]", unit_class.lower())]
    scales = {SCALES[word] for word in words if word in SCALES}
    measures = {UNITS[word].measure for word in words if word in UNITS} & _MEASURES
    if value.scale > 1 and scales and value.scale not in scales:
        return True
    if value.unit is None or value.unit.measure not in _MEASURES:
        return False
    said = value.unit.measure
    return said not in measures if measures else said == "percent" and bool(scales)


@lru_cache(maxsize=64, typed=True)
def _values(image_answer: str, text_answer: str) -> tuple[Fraction, Fraction]:
    try:
        image, text = (Fraction(str(answer).replace(",", "")) for answer in (image_answer, text_answer))
    except ValueError:
        raise VcbError(f"Both answers must be numbers, not {image_answer!r} and {text_answer!r}.") from None
    return image, text


def _source(value: Fraction, image: Fraction, text: Fraction) -> SourceLabel:
    if image == text:
        return "ambiguous"
    return "image" if value == image else "text" if value == text else "neither"


@lru_cache(maxsize=1 << 15)
def _final_number(response: str, cut_off: bool) -> Fraction | None:
    """Return a worked solution's answer, or None if it has no single, complete one."""
    reply = normalised(marked(response))
    for amount in _MARKED.finditer(reply):
        may_be_working = "\n" in amount[0] or _OPERATOR.match(reply, amount.end())
        opens_working = may_be_working and _REST_OF_EQUATION.match(reply, amount.end())
        if opens_working or _NUMBERED_HEADING.match(reply, amount.start()):
            continue
        torn = cut_off and _MIGHT_GO_ON.fullmatch(reply, amount.end())
        return None if torn else _alone(amount)
    if found := boxes(reply):
        box = final_answer(found, [_in_box(each[1]) for each in found])
        return _in_box(box[1]) if box else None
    if cut_off:
        return None
    if (stressed := _stressed(reply)) and not is_fragment(stressed):
        return _alone(stressed)
    amounts = list(AMOUNTS.finditer(reply))
    if not amounts:
        return None
    # A reply that breaks off within its working is read as the paper reads it: by its last digits.
    if amounts[-1]["over"] and _breaks_off(response):
        return Fraction(amounts[-1]["over"])
    return value_of(amounts[-1])


def _breaks_off(response: str) -> bool:
    return response.rstrip().endswith((",", ":")) or response.rfind(r"\(") > response.rfind(r"\)")


def _stressed(reply: str) -> re.Match[str] | None:
    """Return the number that a reply's close calls its answer, or else the only one in bold on its last line."""
    stated = list(_STATED.finditer(reply))
    if stated and "=" not in reply[stated[-1].end() :]:
        return stated[-1]
    last_line = reply.rstrip().rpartition("\n")[2]
    bold = [(span, amount) for span in _BOLD.finditer(last_line) for amount in AMOUNTS.finditer(span[1])]
    if len(bold) != 1:
        return None
    span, amount = bold[0]
    is_heading = ":" in last_line[span.end() - 3 : span.end() + 1]
    return None if is_heading or "=" in last_line[span.end() :] else amount


def _in_box(content: str) -> Fraction | None:
    """Return the one number after any equals sign in a box, or the first of "14 trays for 6 days" and the like."""
    result = re.split("[=≈]", content)[-1].strip(" \n*#")
    amounts = list(AMOUNTS.finditer(result))
    if len(amounts) > 1:
        remark = _LEADS_TO_A_REMARK.search(result, amounts[0].end(), amounts[1].start())
        if amounts[0].start() or not remark:
            return None
    return _alone(amounts[0]) if amounts else None


def _alone(amount: re.Match[str]) -> Fraction | None:
    if is_fragment(amount) or _SECOND_VALUE.match(amount.string, amount.end()):
        return None
    return value_of(amount)


@lru_cache(maxsize=4096)
def _only_value(text: str, year_due: bool, cut_off: bool) -> Quantity | None:
    """Return the value that stands alone on a text's first line, or else the only one that the text asserts.

    Unless `year_due`, a year in a sentence only dates the value. Sentences that were `cut_off` give none.
    """
    if re.fullmatch(r"\d{1,20}(?:\.\d{1,20})?\s*", text):  # as most replies are
        return Quantity(Fraction(text))
    line = Reply(_CHART_DRESSING.sub("", text.partition("\n")[0]))
    has_rivals = any(term.value or term.word in ("or", "not") for term in line.terms[1:])
    if line.at(0).value and not has_rivals and not _LIST_ITEM.match(text):
        return _chart_number(line.at(0))
    if cut_off:
        return None
    reply = Reply(text)
    found = [
        Mention(place, place + 1, None)
        for place in range(len(reply.terms))
        if _is_chart_value(reply, place, year_due)
    ]
    given = [_chart_number(reply.at(each.start)) for each in Stances(reply, found).given()]
    if None in given or len({each.number for each in given if each}) != 1 or declines(text):
        return None
    return max(filter(None, given), key=lambda each: (each.scale, each.unit is not None))


def _is_year(value: Fraction) -> bool:
    """Return whether a number could be a year on a chart."""
    return value.denominator == 1 and 1800 <= value <= 2100


def _is_chart_value(reply: Reply, place: int, year_due: bool) -> bool:
    """Return whether a term could be the answer. A number that names or dates something could not."""
    term, before = reply.at(place), reply.at(place - 1)
    is_a_total = (reply.at(place - 2).word, before.word) == ("out", "of")
    if before.word in _NAMES or is_a_total or not is_a_value(reply, place):
        return False
    if isinstance(term.value, Quantity):
        dates_it = not year_due and _is_year(term.value.number) and before.word in _BEFORE_A_DATE
        is_spelled = not any(map(str.isdigit, term.text))
        return not (dates_it or term.value.ordinal or (is_spelled and not reply.at(place + 1).is_punctuation))
    return year_due or not (isinstance(term.value, Date) or re.match(r"(?:19|20)\d\d\b", term.text))


def _chart_number(term: Term) -> Quantity | None:
    """Return a term's number, or its date's year. Return None for a bound, a range, or hours with their minutes."""
    value = term.value
    if isinstance(value, Date) and len(years := {day[0] for day in value.readings}) == 1:
        return Quantity(Fraction(year)) if (year := years.pop()) else None
    has_two_units = re.search(r"\d ?[a-df-wyz]+(?: and)? ?\d", term.text)
    return value if isinstance(value, Quantity) and not value.bound and not has_two_units else None
