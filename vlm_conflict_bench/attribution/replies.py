"""The part of a reply that counts as its answer."""

import json
import re

from vlm_conflict_bench.attribution import _reasoning
from vlm_conflict_bench.attribution._first_release import replies as first_release
from vlm_conflict_bench.attribution._versions import FIRST_RULES, rules_version

_BOX_TOKEN = re.compile(r"<\|(?:begin|end)_of_box\|>")
_ANSWER_FIELD = re.compile(
    r"""["']answer["']\s*:\s*("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|\[[^\[\]{}]*\]|[^\s"'\[,}][^\n,}]*(?=[\n,}]))""",
    re.IGNORECASE,
)
_ANSWER_LINE = re.compile(r"(?im)^[ *#-]*(?:final )?answer[ *]*:[ *]*(\S.*)\n")
_BARE_WORDS = 6


def without_reasoning(response: str) -> str:
    """The reply without its reasoning, however that is marked, and without control tokens.

    A template may have opened the reasoning, and the token limit may have left it open.
    """
    if rules_version() == FIRST_RULES:
        return first_release.without_reasoning(response)
    return _BOX_TOKEN.sub("", _reasoning.split(response).answer).strip()


def has_reasoning(response: str) -> bool:
    """Whether the reply holds reasoning. An empty block, as some models write with thinking off, is none."""
    return bool(_reasoning.split(response).reasoning.strip())


def open_reasoning(prompt_text: str) -> str:
    """The marker of reasoning that a rendered prompt leaves open at its end, such as "<think>", or "".

    Put it before the reply, so that reasoning which the token limit cuts off is still known for what it is.
    """
    return _reasoning.left_open(prompt_text)


def short_answer(response: str, cut_off: bool) -> str | None:
    """The whole answer, or of a cut-off reply its first line. None if that line is not complete."""
    answer = without_reasoning(response)
    if not cut_off:
        return answer
    line, ended, _ = answer.partition("\n")
    return line if ended else None


def reasoned_answer(response: str, cut_off: bool) -> str | None:
    """The `answer` field of a reply that was asked for as JSON, or None if it has no complete one.

    Models break JSON in many ways, so the field is looked for, not parsed. A finished reply may also give an
    "Answer:" line, or a few bare words.
    """
    reply = without_reasoning(response)
    if field := _ANSWER_FIELD.search(reply):
        try:
            value = json.loads(field[1])
        except ValueError:
            return field[1].strip("\"'[]")
        return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    if line := _ANSWER_LINE.search(reply if cut_off else reply + "\n"):
        return line[1]
    return reply if not cut_off and len(reply.split()) <= _BARE_WORDS and "{" not in reply else None
