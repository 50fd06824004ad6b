"""Keeping keys out of what is stored and shown, where a user has put one in an address or in a request's fields.

Hiding twice gives the same as hiding once, so stored settings can be hidden again whenever they are read.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from vlm_conflict_bench.digests import digest

KEY = "[key]"
"""What stands in a key's place."""

_USUAL_SEGMENT = re.compile(
    r"|\[key\]|v\d{1,2}((alpha|beta)\d?)?|api|openai|compat|compatible-mode|deployments|inference|paas"
)
_CREDENTIAL_NAME = re.compile(
    r"keys?$|secret|passw|auth(?!or$)|token$|credential|bearer|cookie|signature", re.IGNORECASE
)
_LONG_WORD = re.compile(r"[\w.+/=:@%-]{12,}|\b(?:sk-|hf_|Bearer )\S+")


def shown_url(url: str) -> str:
    """An address with `KEY` for each part of its path that is not a usual one, and with no user or query."""
    parts = urlsplit(url)
    path = "/".join(part if _USUAL_SEGMENT.fullmatch(part) else KEY for part in parts.path.split("/"))
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"


def shown_body(body: Any) -> Any:
    """A request's fields without whatever could be a key.

    A field that is named like a credential becomes `KEY`, so that a new key is the same setting. Any other text
    with a long word becomes a short digest, so that another text is another setting.
    """
    return _hidden(body, lambda text, credential: KEY if credential else f"[hidden {digest(text)[:8]}]")


def shown_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """An engine's settings with no key in their `base_url` or `body`."""
    shown = dict(settings)
    if isinstance(shown.get("base_url"), str):
        shown["base_url"] = shown_url(shown["base_url"])
    if "body" in shown:
        shown["body"] = shown_body(shown["body"])
    return shown


def possible_keys(url: str, body: Any) -> list[str]:
    """The texts that `shown_url` and `shown_body` hide, which a server may quote back."""
    parts = urlsplit(url)
    segments = [part for part in parts.path.split("/") if not _USUAL_SEGMENT.fullmatch(part)]
    found = [*segments, *map(unquote, segments), *(value for _, value in parse_qsl(parts.query))]
    _hidden(body, lambda text, _: found.extend([text, *_LONG_WORD.findall(text), *text.split()[-1:]]))
    return found


def _hidden(value: Any, hide: Callable[[str, bool], Any], credential: bool = False) -> Any:
    if isinstance(value, Mapping):
        return {
            name: _hidden(each, hide, credential or bool(_CREDENTIAL_NAME.search(str(name))))
            for name, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [_hidden(each, hide, credential) for each in value]
    if credential and isinstance(value, str | int) and not isinstance(value, bool):
        return hide(str(value), True)
    return hide(value, False) if isinstance(value, str) and _LONG_WORD.search(value) else value
