"""The part of a reply that counts as its answer."""

import json
import re

_ANSWER_FIELD = re.compile(
    r"""["']answer["']\s*:\s*("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|\[[^\[\]{}]*\]|[^\s"'\[,}][^\n,}]*(?=[\n,}]))""",
    re.IGNORECASE,
)
_ANSWER_LINE = re.compile(r"(?im)^[ *#-]*(?:final )?answer[ *]*:[ *]*(\S.*)\n")
_BARE_WORDS = 6


def without_reasoning(response: str) -> str:
    """The reply outside `<think>` blocks. A template may open one; the token limit may leave it open."""
    return response.rpartition("</think>")[2].partition("<think>")[0].strip()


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
