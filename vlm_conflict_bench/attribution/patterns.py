"""Regular expressions that are skipped for the many replies that cannot match them."""

import re
from collections.abc import Callable, Iterable, Iterator


class Rare:
    """A regular expression that is run only on a text with one of its `signs`. Every match must hold one."""

    def __init__(self, pattern: str, *signs: str) -> None:
        self.pattern, self.signs = re.compile(pattern), signs

    def sub(self, replacement: str | Callable[[re.Match[str]], str], text: str) -> str:
        """Return the text with each match replaced."""
        return self.pattern.sub(replacement, text) if has_any(text, self.signs) else text

    def finditer(self, text: str) -> Iterator[re.Match[str]]:
        """Return the matches in a text."""
        return self.pattern.finditer(text) if has_any(text, self.signs) else iter(())


def has_any(text: str, signs: Iterable[str]) -> bool:
    """Return whether a text holds one of the signs. That is several times as quick as a pattern of them."""
    for sign in signs:  # noqa: SIM110, as `any` takes three times as long
        if sign in text:
            return True
    return False
