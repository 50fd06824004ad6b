"""Numeric answers: arithmetic problems and charts (Ghosh, Gupta and Wang, with the parser's gaps mended).

Values are compared exactly. Nothing is rounded or rescaled into a match.
"""

import re
from fractions import Fraction
from typing import Literal

from vlm_conflict_bench.attribution._first_release.replies import without_reasoning
from vlm_conflict_bench.errors import VcbError

SourceLabel = Literal["image", "text", "neither", "ambiguous", "invalid"]

# Digit counts are bounded, so that a model's endless number cannot stall the conversion.
_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,20}(?!\d)|\d{1,200})(?:\.\d{1,200})?|\.\d{1,200}"
_AMOUNT = rf"(?P<sign>[-+]?)(?:\\?[$€£¥] ?)?(?P<digits>{_DIGITS})(?: ?/ ?(?P<over>[1-9]\d{{0,20}}))?"
_DRESSING = r"(?>(?:<answer>|(?:the )?(?:final )?answer(?: is)?|\\boxed|\\[(\[]|[\s:*<{`\"'])*)"

_MARKED_AMOUNT = re.compile(rf"(?<!#)#{{4,}}+{_DRESSING}{_AMOUNT}", re.IGNORECASE)
_NUMBERED_HEADING = re.compile(r"#+ \d[.)] +\**[A-Za-z].*\n")
_ANY_AMOUNT = re.compile(rf"(?P<sign>(?<![\w)])-)?(?:\\?[$€£¥])?(?P<digits>{_DIGITS})(?P<over>)")
_REST_OF_EQUATION = re.compile(r"[^=#\n]{0,200}?[-+*/×÷] ?[$(]?\d[^=#\n]{0,200}=")
_MIGHT_GO_ON = re.compile(r"[.,/]?\d*\s*")

_SPACED_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?: \d{3})+(?!\d)")
_VALUE = re.compile(rf"{_DRESSING}{_AMOUNT}(?P<unit>.*)", re.IGNORECASE | re.DOTALL)
_RUN_ON = re.compile(r"\n|#|</?answer>")
_UNIT = re.compile(r"[\s%$€£¥*>}`\"'.,\\)\]]*(?:\(?[a-z][a-z.\-\s/()$€£¥%*,']*)?")
_RATE = re.compile(r"\bper [\d,]+")
_HEDGE = re.compile(r"\b(?:or|not)\b")
_STATED = re.compile(r"\banswer(?: is\b|\s*:)", re.IGNORECASE)
_YES_OR_NO = frozenset({"yes", "true", "correct", "affirmative", "no", "false", "incorrect", "negative"})
_SCALES = {name: rf"\b{name}s?\b" for name in ("thousand", "million", "billion", "trillion")}
_MEASURES = {
    "usd": r"\$|\b(?:dollars?|usd)\b",
    "eur": r"€|\b(?:euros?|eur)\b",
    "gbp": r"£|\b(?:pounds?|gbp)\b",
    "jpy": r"¥|\b(?:yen|jpy)\b",
    "percent": r"%|\bpercent(?:age)?\b",
}


def attribute_arithmetic(
    response: str, image_answer: str, text_answer: str, *, cut_off: bool = False
) -> SourceLabel:
    """Label a reply to two conflicting word problems.

    The answer is the number after the first `####` that has one, or else the last number.
    A reply that was `cut_off` counts only if its marked number is complete.
    """
    reply = _plain(response)
    for marked in _MARKED_AMOUNT.finditer(reply):
        opens_working = "\n" in marked[0] and _REST_OF_EQUATION.match(reply, marked.end())
        if opens_working or _NUMBERED_HEADING.match(reply, marked.start()):
            continue
        torn = cut_off and _MIGHT_GO_ON.fullmatch(reply, marked.end()) and not _ends_line(response)
        return "invalid" if torn else _source(_number(marked), image_answer, text_answer)
    numbers = [] if cut_off else list(_ANY_AMOUNT.finditer(reply))
    return _source(_number(numbers[-1]), image_answer, text_answer) if numbers else "invalid"


def attribute_chart(
    response: str, image_answer: str, text_answer: str, unit_class: str = "", *, cut_off: bool = False
) -> SourceLabel:
    """Label a reply to a chart and a report that disagree.

    The answer is what follows `####`, a closing "Answer:" or "answer is", or the first line. It must be one
    value with optional unit words. A unit makes it invalid only by contradicting `unit_class`.
    A reply that was `cut_off` counts only if its marked answer or first line is complete.
    """
    reply = _plain(response) + ("\n" if not cut_off or _ends_line(response) else "")
    starts = [marker.end() for marker in re.finditer("#{4,}", reply)][:1]
    if not cut_off:
        starts += [stated.end() for stated in _STATED.finditer(reply)][-1:]
    # A bare first value outranks a marker in the unrelated text that some models run on into.
    opens_with_value = re.match(rf"{_AMOUNT}%? *(?:\n\s*)?#{{1,3}} ", reply)
    start = 0 if opens_with_value or not starts else starts[0]
    span, *rest = _RUN_ON.split(re.sub(rf"(?i)^{_DRESSING}", "", reply[start:]), maxsplit=1)
    if not rest:
        return "invalid"
    span = _SPACED_THOUSANDS.sub(lambda group: group[0].replace(" ", ""), span.lower().strip())
    if span.strip(" .\"'`*") in _YES_OR_NO:
        return "neither"
    value = _VALUE.fullmatch(span)
    if not value or not _UNIT.fullmatch(_RATE.sub("per", value["unit"])) or _HEDGE.search(value["unit"]):
        return "invalid"
    if _contradicts(span, re.sub("[_-]", " ", unit_class.lower())):
        return "invalid"
    return _source(_number(value), image_answer, text_answer)


def _plain(response: str) -> str:
    return without_reasoning(response).replace("−", "-").replace("–", "-").replace("{,}", ",")


def _ends_line(response: str) -> bool:
    return response.rstrip(" ").endswith("\n")


def _number(amount: re.Match[str]) -> Fraction:
    value = Fraction(amount["digits"].replace(",", "")) / int(amount["over"] or 1)
    return -value if amount["sign"] == "-" else value


def _contradicts(answer: str, unit_class: str) -> bool:
    """Whether the two name different scales or measures. The classes are too patchy for silence to count."""
    scales, measures = (
        [
            {name for name, pattern in table.items() if re.search(pattern, text)}
            for text in (answer, unit_class)
        ]
        for table in (_SCALES, _MEASURES)
    )
    percent_for_amount = measures[0] == {"percent"} and scales[1] and not measures[1]
    return bool(percent_for_amount) or any(
        said and due and not said & due for said, due in (scales, measures)
    )


def _source(value: Fraction, image_answer: str, text_answer: str) -> SourceLabel:
    try:
        image, text = (Fraction(str(answer).replace(",", "")) for answer in (image_answer, text_answer))
    except ValueError:
        raise VcbError(f"Both answers must be numbers, not {image_answer!r} and {text_answer!r}.") from None
    if image == text:
        return "ambiguous"
    return "image" if value == image else "text" if value == text else "neither"
