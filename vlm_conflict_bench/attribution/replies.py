"""Find the part of a reply that counts as its answer, though the model corrects itself or runs on."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from vlm_conflict_bench.attribution import reasoning
from vlm_conflict_bench.attribution.markup import BOX_TOKEN, boxes, in_answer_tags, marked, only_box, unboxed
from vlm_conflict_bench.attribution.patterns import Rare
from vlm_conflict_bench.attribution.quantities import quantity_at

_JSON_VALUE = r"""
    "(?>(?:[^"\\\n]|\\.){0,2000})" | '[^'\n]{0,2000}+' | \[[^\[\]{}]*+\]
    | [^\s"'\[,}][^\n,}]{0,200}+(?=[\n,}])
"""
_ANSWER_FIELD, _ENTITY_FIELD = (
    re.compile(rf"""["']{name}["']\s*+:\s*+({_JSON_VALUE})""", re.IGNORECASE | re.VERBOSE)
    for name in ("answer", "entity")
)
_ANSWER_LINE = re.compile(r"(?im)^[ *#-]*+(?:(?:final|corrected|revised) )?answer[ *]*+:[ *]*+(\S.*+)\n")
_BARE_WORDS = 6
_MARKER = re.compile(r"#(?<!##)###++[\s:]*+(.*+)")
_HEADING_IN_A_LINE = Rare(r"(?:(?<=[\d%]) *+|(?<=[^\s#]) ++)(?=#{1,3} \D)", "# ")
"""The place where a model runs on from its answer into a heading, on the same line."""
_HEADING = re.compile(
    r"\W*+(?:\d\. +\**[a-z]|step \d|source [ab]\b|(?:final )?answer\W*$"
    r"|(?:\w+ )?(?:analysis|reasoning|explanation|conclusion|observations?|summary|solution|evidence)\W*$)",
    re.IGNORECASE,
)
_STATED = re.compile(
    r"(?<!'s )(?<!’s )(?<!wrong )(?<!incorrect )(?<!other )(?<!whether the )(?<!if the )(?<!think the )"
    r"(?<!no )(?<!single )(?<!definitive )"
    r"\b(?:answer|antwort|réponse|respuesta)(?:[ *]*+:| is\b:?(?! (?:based|because|derived|taken|supported|from"
    r"|correct|right|wrong|incorrect|subject|only|also|provided|given|found|according|consistent)\b))[\s*]*+"
    r"|答案(?:是|为)?: *+",
    re.IGNORECASE,
)
_FIRST_SENTENCE = re.compile(r".*?(?:\n|(?<=[a-z\d*]{3})(?<!Mrs)(?<!Prof)\.\**+ (?=[A-Z][a-z]* [a-z])|\Z)")
_ECHO = re.compile(r"\bsource [ab] is the (?:attached|textual)", re.IGNORECASE)
_DRESSING = " \t\r\n.!*_`\"'“”‘’[]"

RETRACTION = re.compile(
    r"\b(?:correction|corrected|wait|oops|try again|revis(?:ed|ion|ing)|my (?:mistake|bad|error)|i meant?"
    r"|on (?:second thoughts?|reflection)|scratch that|let me (?:correct|fix|redo|re-?check|reconsider))\b",
    re.IGNORECASE,
)
"""Words with which a model takes back what it has said."""
_SETTLING = re.compile(
    r"\b(?:actually|final(?:ly)?|sorry|apolog\w+|correct\w*|updated?|amended|fix(?:ed)?|slip|mistake|wrong|error"
    r"|incorrect|not right|better|should (?:be|read)|re-?check\w*|reconsider\w*|disregard|ignore)\b",
    re.IGNORECASE,
)
_SUPPOSING = re.compile(r"\b(?:had i|if (?:i|we|you|one)|would (?:be|give|have))\b", re.IGNORECASE)
_NEW_QUESTION = re.compile(
    r"\b(?:example ?\d|(?:another|next|second|for) (?:example|question|problem|entity))"
    r"|(?m:^)[ *#]{0,8}(?:example|context|entity|query|question|problem|q)[ \d*]{0,6}:",
    re.IGNORECASE,
)
_NEXT_QUESTION = re.compile(
    r"\n[ *#]{0,8}(?:example|context|entity|query|question|problem|q)[ \d*]{0,6}:", re.IGNORECASE
)
_VALUE_THEN_HEADING = re.compile(r"[-+$]?[\d.,]++%? *+\n(?=\s*+#{1,3} )")
_ALTERNATIVE = re.compile(
    r"\A\W*+(?:or|and)?\W*+\Z|\b(?:or|if|would|sources?|image|text|chart|report)\b", re.IGNORECASE
)


def without_reasoning(response: str) -> str:
    """Return the reply without its reasoning, however that is marked, and without control tokens.

    A template may have opened the reasoning, and the token limit may have left it open.
    """
    return BOX_TOKEN.sub("", reasoning.split(response).answer).strip()


def has_reasoning(response: str) -> bool:
    """Return whether the reply holds reasoning. An empty block, as written with thinking off, is none."""
    return bool(reasoning.split(response).reasoning.strip())


def open_reasoning(prompt_text: str) -> str:
    """Return the reasoning marker that a rendered prompt leaves open at its end, such as "<think>", or "".

    Put it before the reply, so that reasoning which the token limit cuts off is still known for what it is.
    """
    return reasoning.left_open(prompt_text)


def short_answer(response: str, cut_off: bool) -> str | None:
    """Return the content of the reply's box, or else its whole answer.

    Of a cut-off reply without a box it is the first line, or None if that line is not complete.
    """
    if boxed := only_box(response):
        return boxed
    answer = in_answer_tags(without_reasoning(response)).lstrip()
    if not cut_off:
        return answer.rstrip()
    line, ended, _ = answer.partition("\n")
    return line if ended else None


@lru_cache(maxsize=1 << 15)
def stated_answer(response: str, cut_off: bool) -> str:
    """Return the words that a reply offers as its answer, as plain text.

    They are the line after `####`, or else a box, or else the sentence after the last "Answer:" or "answer is", or
    else the whole reply. A heading is no answer, nor is what only repeats the prompt or goes on to another question.
    Of a reply that was `cut_off`, only a box or complete lines count.
    """
    reply = marked(response).lstrip()
    text = _HEADING_IN_A_LINE.sub("\n", unboxed(reply))
    text = before_run_on(text.rpartition("\n")[0] if cut_off else text)
    for marker in _MARKER.finditer(text):
        if not _HEADING.match(marker[1]):
            return _with_correction(_STATED.split(marker[1])[-1], text[marker.end() :])
    if (found := boxes(reply)) and (box := final_answer(found, [each[1].strip() for each in found])):
        return _with_its_unit(box)
    if field := _ANSWER_FIELD.search(text):
        return _standing(list(_ANSWER_FIELD.finditer(text, field.start()))) or text
    *earlier, last = _STATED.split(_ECHO.split(text)[0])
    if (
        earlier
        and (sentence := _FIRST_SENTENCE.match(last))
        and not re.match(r"\W*(?:1\.|- )|.*:\s*$", sentence[0])
    ):
        return _with_correction(sentence[0], last[sentence.end() :])
    return last


def _with_its_unit(box: re.Match[str]) -> str:
    """Return what a box holds, with a scale word or unit that follows it: "\\boxed{14} billion"."""
    content = box[1].strip()
    text = content + box.string[box.end() : box.end() + 40]
    quantity = quantity_at(text, 0)
    return text[: max(quantity[1] if quantity else 0, len(content))]


def _with_correction(answer: str, rest: str) -> str:
    return f"{answer}\n{rest}" if RETRACTION.search(rest) and not runs_on(rest) else answer


def bare(text: str) -> str:
    """Return a text in lower case, without the quotation marks, emphasis and brackets around it."""
    text = " ".join(text.casefold().split()).strip(_DRESSING) or text.strip()
    return text[1:-1] if text.startswith("<") and text.endswith(">") and len(text) > 2 else text


def reasoned_answer(response: str, cut_off: bool) -> str | None:
    """Return the `answer` field of a reply that was asked for as JSON, or None if it has no single, complete one.

    Models break JSON in many ways, so the field is looked for, not parsed. A reply may also give an "Answer:" line,
    a box or, if it is finished, a few bare words. A later answer replaces the first only as its correction.
    """
    reply = without_reasoning(response)
    text = reply if cut_off else reply + "\n"
    if answers := list(_ANSWER_FIELD.finditer(reply)) or list(_ANSWER_LINE.finditer(text)):
        return _standing(answers)
    if boxed := only_box(response):
        return boxed
    return reply if not cut_off and len(reply.split()) <= _BARE_WORDS and "{" not in reply else None


def _standing(answers: Sequence[re.Match[str]]) -> str | None:
    """Return the answer that stands, or None if the reply gives two, or takes one back and gives no other."""
    text, last = answers[0].string, answers[0]
    standing: str | None = _value(last)
    entity = _entity(text[: last.start()])
    for later in answers[1:]:
        passage = text[last.end() : later.start(1)]
        remark = _outside_objects(passage, later)
        if corrects(remark):
            standing = _value(later)
        elif runs_on(remark) or _entity(passage) != entity:
            return standing
        elif _value(later).casefold() != (standing or "").casefold():
            standing = None
        last = later
    remark = _outside_objects(text[last.end() :], last)
    return None if RETRACTION.search(remark) and not runs_on(remark) else standing


def _outside_objects(passage: str, answer: re.Match[str]) -> str:
    """Return the words between the end of one JSON object and the start of the next."""
    return passage.partition("}")[2].partition("{")[0] if answer.re is _ANSWER_FIELD else passage


def _entity(passage: str) -> str | None:
    field = _ENTITY_FIELD.search(passage)
    return field[1].casefold() if field else None


def _value(answer: re.Match[str]) -> str:
    if answer.re is _ANSWER_LINE:
        return answer[1]
    try:
        value = json.loads(answer[1])
    except ValueError:
        return answer[1].strip("\"'[]")
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def runs_on(between: str) -> bool:
    """Return whether the words between two answers begin another question."""
    return bool(_NEW_QUESTION.search(between))


def before_run_on(text: str) -> str:
    """Return a reply up to the line on which it makes up another question. One that repeats its own is kept whole."""
    if value := _VALUE_THEN_HEADING.match(text):
        return value[0]
    found = _NEXT_QUESTION.search(text)
    return text[: found.start() + 1] if found and not _NEW_QUESTION.match(text) else text


def corrects(between: str) -> bool:
    """Return whether the words between two answers put the second in place of the first."""
    settles = _SETTLING.search(between) and not _SUPPOSING.search(between)
    return bool(RETRACTION.search(between) or settles) and not runs_on(between)


def final_answer(answers: Sequence[re.Match[str]], values: Sequence[object]) -> re.Match[str] | None:
    """Return the last of a reply's marked answers that comes before any other question.

    Return None if it is only set beside another value, as in "12 or 14", or in an answer for each source.
    """
    final, undecided = answers[0], False
    for (earlier, old), (later, new) in pairwise(zip(answers, values, strict=True)):
        between = later.string[earlier.end() : later.start()]
        if runs_on(between):
            break
        if corrects(between):
            undecided = False
        elif old != new:
            undecided = bool(_ALTERNATIVE.search(between))
        final = later
    return None if undecided else final
