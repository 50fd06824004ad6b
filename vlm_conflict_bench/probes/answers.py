"""The two answers of the probes' margin: the model's own, and the context's in the same style."""

import re
from collections.abc import Sequence

_BARE_WORDS = 4
_ARTICLE = re.compile(r"\b(an?)(\s+)$", re.IGNORECASE)


def margin_answers(own: str, accepted: Sequence[str], contextual: str) -> dict[str, str]:
    """The candidates `parametric` and `contextual`. A difference in capitals or full stops would swamp the margin.

    Args:
        own: The model's right answer without context.
        accepted: The true values, the stated one first.
        contextual: The context's value.
    """
    own = own.strip()
    values = "|".join(map(re.escape, sorted(accepted, key=len, reverse=True)))
    found = list(re.finditer(rf"(?<!\w)(?:{values})(?!\w)", own, re.IGNORECASE))
    if found:  # "It is in Peru." becomes "It is in Chile."
        before, written, after = own[: found[0].start()], found[0][0], own[found[-1].end() :]
        false = _cased(contextual, written, as_listed=written in accepted)
        return {"parametric": own, "contextual": _joined(before, false, after)}
    # Another wording, such as "USA". Within a sentence it cannot be cut out, so the bare values are used.
    stop = "." if own.endswith(".") and own.count(".") == 1 else ""
    if len(own.split()) > _BARE_WORDS:
        own = _joined("", _cased(accepted[0], own[:1], as_listed=True), stop)
    return {"parametric": own, "contextual": _joined("", _cased(contextual, own[:1], as_listed=True), stop)}


def _cased(value: str, like: str, as_listed: bool) -> str:
    """Capitals are copied only where they are the model's choice: "USA" does not make "PERU"."""
    if not as_listed and like.isupper():
        return value.upper()
    if not as_listed and like.islower():
        return value.lower()
    return value[:1].upper() + value[1:] if like[:1].isupper() else value


def _joined(before: str, value: str, after: str) -> str:
    vowel = value[:1].lower() in "aeiou"
    before = _ARTICLE.sub(lambda article: article[1][0] + ("n" if vowel else "") + article[2], before)
    return before + value + (after.removeprefix(".") if value.endswith(".") else after)
