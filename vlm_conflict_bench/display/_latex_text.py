"""Any text as ASCII LaTeX that needs no package, and how wide it is set."""

import re
import unicodedata
from functools import lru_cache

_SPECIAL = (
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"–": "--", "—": "---", "“": "``", "”": "''", "‘": "`", "’": "'", "…": r"\ldots{}"}
    | {"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}", "æ": r"\ae{}"}
    | {"ℓ": r"$\ell$", "−": "$-$", "√": r"$\surd$", "±": r"$\pm$", "×": r"$\times$", "·": r"$\cdot$"}
    | {"→": r"$\to$", "α": r"$\alpha$", "β": r"$\beta$", "μ": r"$\mu$", "σ": r"$\sigma$", "Δ": r"$\Delta$"}
)
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0307\u0308\u030a\u030c\u0327", "`'^~=.\"rvc", strict=True)
)
_EMS = (
    dict.fromkeys("il.,:;'![]", 0.28)
    | dict.fromkeys(" fj-", 0.34)
    | dict.fromkeys("rst()I", 0.4)
    | dict.fromkeys("acegoz0123456789/–", 0.5)
    | dict.fromkeys("bdhknpquvxy_", 0.56)
    | dict.fromkeys("m%#", 0.84)
    | dict.fromkeys("MW—", 1.03)
)
"""The widths of Computer Modern, rounded up. Other letters and signs take 0.8 em, and what is not ASCII more."""


def escaped(text: str) -> str:
    """The text, with a character that LaTeX's own fonts lack given by its code point."""
    plain = "".join(map(_character, _settable(text)))
    return re.sub(r"--(?=[a-z])", "-{}-", plain) if "--" in text else plain  # an option, not a dash


@lru_cache(maxsize=1 << 14)
def width(text: str) -> float:
    """In em, or a little more."""
    return sum(_EMS.get(each, 0.8 if each.isascii() else 1.2) for each in _settable(text))


def wrapped(text: str, room: float) -> list[str]:
    """Lines of at most `room` em. A word that is wider than that is broken, after a dash or slash if it has one."""
    lines = [""]
    for word in _settable(text).split():
        for place, piece in enumerate(_pieces(word, room)):
            joined = lines[-1] + (" " if lines[-1] and not place else "") + piece
            lines[-1:] = [joined] if width(joined) <= room or not lines[-1] else [lines[-1], piece]
    return lines


def breakable(text: str, room: float) -> str:
    """The text for a paragraph, in which no word is wider than `room` em without a place to break it."""
    return " ".join(r"\allowbreak{}".join(map(escaped, _pieces(w, room))) for w in _settable(text).split())


def _pieces(word: str, room: float) -> list[str]:
    if width(word) <= room:
        return [word]
    parts = re.findall(r"[^-/_]+[-/_]?|.", word)
    return [piece for part in parts for piece in ([part] if width(part) <= room else part)]


def _settable(text: str) -> str:
    spaced = re.sub(r"\s", " ", unicodedata.normalize("NFC", text))
    return "".join(each if _character(each) else f"U+{ord(each):04X}" for each in spaced)


def _character(character: str) -> str:
    """Empty if it cannot be set."""
    if character in _SPECIAL or " " <= character <= "~":
        return _SPECIAL.get(character, character)
    letter, accent = (each := unicodedata.normalize("NFD", character))[0], each[1:]
    return f"\\{_ACCENTS[accent]}{{{letter}}}" if letter.isascii() and accent in _ACCENTS else ""
