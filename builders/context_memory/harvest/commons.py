"""Pictures from Wikimedia Commons: their licences, their credits and their files."""

import hashlib
import html
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from vlm_conflict_bench.builders.context_memory.harvest import Dropped
from vlm_conflict_bench.builders.context_memory.harvest.client import Client, Unavailable
from vlm_conflict_bench.builders.context_memory.harvest.memo import ReplyCache
from vlm_conflict_bench.builders.photos import photo
from vlm_conflict_bench.errors import VcbError

WIDTH = 960
"""The largest of the thumbnail widths that Commons serves within our 1,024 pixels."""
MIN_SIDE = 200
_FAILURES_IN_A_ROW = 3
_NO_CONDITIONS = re.compile(r"public domain|pd\b.*|pdm\b.*|cc0\b.*|no restrictions", re.IGNORECASE)
_WITH_CREDIT = re.compile(
    r"cc[ -]by([ -]sa)?[ -]\d\.\d([ -](?!n[cd]\b)[a-z]{2,9})?|fal|attribution", re.IGNORECASE
)
_ASKED = {
    "prop": "imageinfo",
    "iiprop": "timestamp|url|size|sha1|mediatype|extmetadata",
    "iiurlwidth": str(WIDTH),
    "iiextmetadatafilter": "LicenseShortName|NonFree|Attribution|Artist",
    "iiextmetadatalanguage": "en",
}

Info = dict[str, Any]


class Found(NamedTuple):
    """A downloaded picture, under the names of a lock's columns. `image` is named after its SHA-256."""

    image: str
    file: str
    uploaded: str
    licence: str
    credit: str
    source_page: str


class Commons:
    """Downloads into the folder `pictures` of a harvest."""

    def __init__(self, client: Client, memo: ReplyCache, folder: Path) -> None:
        self._client, self._memo, self._folder, self._failures = client, memo, folder, 0
        (folder / "pictures").mkdir(exist_ok=True)

    def infos(self, files: Iterable[str]) -> dict[str, Info | None]:
        """What Commons says of each file."""
        return self._memo.many("file", files, self.ask)

    def ask(self, files: list[str], as_of: str | None = None) -> dict[str, Info]:
        """The same, fresh from the service. With a time, of the version that was current then."""
        found: dict[str, Info] = {}
        when = {"iistart": as_of} if as_of else {}
        for title, page in self._client.pages(
            "commons", [f"File:{name}" for name in files], **_ASKED, **when
        ):
            if page.get("imageinfo"):
                found.setdefault(title.removeprefix("File:"), page["imageinfo"][0])
        return found

    def lead_pictures(self, articles: Iterable[str]) -> dict[str, str | None]:
        """The free picture at the head of each English Wikipedia article."""

        def fetch(titles: list[str]) -> dict[str, str]:
            pages = self._client.pages(
                "wikipedia", titles, prop="pageimages", piprop="name", pilicense="free"
            )
            return {
                title: page["pageimage"].replace("_", " ") for title, page in pages if "pageimage" in page
            }

        return self._memo.many("lead", articles, fetch)

    def fetch(self, file: str, info: Info | None) -> Found:
        """A picture that is free, credited and readable."""
        if info is None:
            raise Dropped("the picture is gone")
        licence, credit = terms(info)
        if info.get("mediatype") != "BITMAP" or max(info["width"], info["height"]) < MIN_SIDE:
            raise Dropped("the picture is tiny or is not a photograph")
        key = f"{file} {info['timestamp']}"
        image = self._memo.one("picture", key, partial(self.download, info))
        if not (self._folder / image).is_file():
            self._memo.forget("picture", key)
            image = self._memo.one("picture", key, partial(self.download, info))
        return Found(image, file, info["timestamp"], licence, credit, info["descriptionurl"])

    def download(self, info: Info) -> str:
        """Saves a file's thumbnail as it is served, and gives its path within the harvest."""
        try:
            data = self._client.download(info.get("thumburl") or info["url"])
        except Unavailable as error:
            # Some files can never be scaled. Several in a row mean that the service is down.
            self._failures += 1
            if not error.answered or self._failures >= _FAILURES_IN_A_ROW:
                raise
            raise Dropped("the picture server keeps failing on the picture") from error
        self._failures, draft = 0, self._folder / "pictures" / ".draft"
        draft.write_bytes(data)
        try:
            photo(draft).measure()
        except VcbError as error:
            draft.unlink()
            raise Dropped("the picture is damaged or too large") from error
        suffix = {b"\x89P": "png", b"GI": "gif", b"RI": "webp"}.get(data[:2], "jpg")
        name = f"pictures/{hashlib.sha256(data).hexdigest()}.{suffix}"
        draft.replace(self._folder / name)
        return name


def terms(info: Info) -> tuple[str, str]:
    """A file's licence and credit, if the licence allows any use and the credit that it asks for is there."""
    metadata = {name: _text(str(entry["value"])) for name, entry in (info.get("extmetadata") or {}).items()}
    licence, author = (
        metadata.get("LicenseShortName", ""),
        metadata.get("Attribution") or metadata.get("Artist"),
    )
    unconditional = _NO_CONDITIONS.fullmatch(licence)
    if metadata.get("NonFree", "").lower() in ("true", "1") or not (
        unconditional or _WITH_CREDIT.fullmatch(licence)
    ):
        raise Dropped("the picture has no free licence that we can pass on")
    if not (author or unconditional):
        raise Dropped("the picture's licence asks for a credit that is missing")
    return licence, f"{(author or 'Unknown author')[:1000]}, via Wikimedia Commons"


def same_shot(first: str, second: str) -> bool:
    """Whether two file names suggest crops or edits of one photograph."""
    edits = r"\.\w+$|\(?\b(?:crop\w*|edit\w*|retouch\w*|restor\w*|\d+x\d+)\b[^)]*\)?"
    a, b = (re.sub(r"\W", "", re.sub(edits, "", name.lower())) for name in (first, second))
    return a == b or (min(len(a), len(b)) > 30 and (a.startswith(b) or b.startswith(a)))


def _text(markup: str) -> str:
    hidden = r"(?is)<(style|script)\b.*?</\1>|<(\w+)[^<>]*display: ?none[^<>]*>.*?</\2>"
    spaced = re.sub(r"(?i)<(?:br|/p|/li|/div|/dd|/td)\b", r" \g<0>", re.sub(hidden, "", markup))
    return " ".join(html.unescape(re.sub(r"<[^<>]*>", "", spaced)).split())
