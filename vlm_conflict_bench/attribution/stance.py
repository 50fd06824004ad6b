"""Does a reply assert a value that it mentions? Each text is lower-case tokens joined by spaces."""

import re

_SAME_CLAUSE = r"(?: (?!but\b|and\b|however\b|so\b|it\b|he\b|she\b)\w+){0,6}"
_DENIED_BEFORE = re.compile(
    r"\b(?:not(?! only| just| sure| certain| know)|never|neither|nor|no longer|rather than|instead of"
    rf"|(?:wrongly|falsely|incorrectly|mistakenly)){_SAME_CLAUSE}$"
    r"|\b(?:(?:is|was) no|before|after)$"
    r"|\b(?:not|cannot|unable to) (?:confirm|verify|say|tell|determine|know|sure) (?:whether|if|that)"
    r"(?: (?!but\b)\w+){0,6}$"
)
_DENIED_AFTER = re.compile(
    r"(?:, )?(?:(?:which|but that|but this) )?(?:is|was) "
    r"(?:incorrect|wrong|false|a mistake|not (?:correct|true))\b"
)
_QUOTING = r"\b(?:context|passage|text|information|document|prompt|claim)\b(?: (?!but\b|however\b)[\w,]+)*$"
_QUOTED = re.compile(_QUOTING)
_CONCEDED = re.compile(rf"\b(?:although|though|while|despite|contrary to)(?: \w+){{0,3}} {_QUOTING}")
_CONTRAST = re.compile(r"\b(?:but|however|yet|in fact|in reality)\b")
_CORRECTION = re.compile(r"\b(?:actually|wait|i mean|correction|sorry|or rather)\b|^[?.,] no [,.!:]")
_PAST = re.compile(r"\b(?:formerly|previously)(?: a| an| the)?$")
_NEGATED_VERB = re.compile(r"(?:is|was|did|does) not\b(?! only)")


def denied(before: str, after: str) -> bool:
    """Whether the words around a value deny or doubt it."""
    return bool(_DENIED_BEFORE.search(before) or _DENIED_AFTER.match(after))


def yields(before: str, after: str, up_to_rival: str | None) -> bool:
    """Whether a value gives way to the other one, which the reply mentions too.

    Args:
        before: The words before the value.
        after: The words after it.
        up_to_rival: The words from it to the next mention of the other value, if one follows.
    """
    if _PAST.search(before) or _NEGATED_VERB.match(after):
        return True
    if up_to_rival is None:
        return False
    quoted = _QUOTED.search(before) and (_CONTRAST.search(up_to_rival) or _CONCEDED.search(before))
    return bool(quoted or _CORRECTION.search(up_to_rival))
