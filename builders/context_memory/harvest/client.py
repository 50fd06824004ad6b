"""Requests to Wikimedia: identified, one at a time, paced, and patient when told to wait."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import requests
import tenacity
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from vlm_conflict_bench import __version__
from vlm_conflict_bench.builders.context_memory.harvest import Dropped
from vlm_conflict_bench.builders.photos import MAX_BYTES
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.progress import say

SERVICES = {
    "sparql": "https://query.wikidata.org/sparql",
    "wikidata": "https://www.wikidata.org/w/api.php",
    "commons": "https://commons.wikimedia.org/w/api.php",
    "wikipedia": "https://en.wikipedia.org/w/api.php",
}
PER_REQUEST = 50
"""Ids or titles that an API takes at once."""
SPACING = 0.35
"""Seconds between requests, which keeps under 200 a minute."""
BYTES_PER_SECOND = 25e6 / 8
TIMEOUT = (15.0, 70.0)
"""To connect and to read. The query service gives up after 60 seconds."""
ATTEMPTS, LONGEST_WAIT = 7, 3600

_BUSY_CODES = ("maxlag", "ratelimited", "readonly", "internal_api_error")
_RESUMES = "The same command resumes the harvest."

clock, sleep = time.monotonic, time.sleep
T = TypeVar("T")


class QueryTimeout(Exception):
    """A query was too large for the service's time limit."""


class NoSuchEntity(Exception):
    """Wikidata refused a whole request over one id, which is the message."""


class Unavailable(VcbError):
    """A service failed at every attempt. `answered` tells an error reply from no reply."""

    answered = False


class _Busy(Exception):
    def __init__(self, cause: str, response: requests.Response | None = None) -> None:
        super().__init__(cause)
        self.answered = response is not None
        try:
            header = response.headers.get("Retry-After", "0") if response is not None else "0"
            self.wait = Retry().parse_retry_after(header)
        except InvalidHeader:
            self.wait = 0


class Client:
    """A polite client. `VCB_WIKIMEDIA` names a mirror that serves each of `SERVICES` under its key.

    Args:
        contact: An email or web address at which Wikimedia can reach the user, for the User-Agent.
    """

    def __init__(self, contact: str | None) -> None:
        contact = (contact or "").strip()
        if not re.fullmatch(r"[\w.+'-]+@[\w-]+(\.[\w-]+)+|https?://[!-~]+", contact, re.ASCII):
            raise VcbError(
                "Wikimedia asks who is harvesting: give your email or web address with --contact"
                + (f", not {contact!r}." if contact else " or VCB_CONTACT.")
            )
        self.mirror = os.environ.get("VCB_WIKIMEDIA", "").rstrip("/")
        self._session, self._free_at = requests.Session(), clock()
        contact = contact.replace("(", "%28").replace(")", "%29")
        agent = f"vlm-conflict-bench/{__version__} ({contact}) requests/{requests.__version__}"
        self._session.headers["User-Agent"] = agent

    def close(self) -> None:
        """Ends the connections."""
        self._session.close()

    def select(self, query: str) -> list[dict[str, str]]:
        """The rows of a SPARQL query.

        Raises:
            QueryTimeout: Asking again would fail again, so the caller must ask for less.
        """

        def attempt() -> list[dict[str, str]]:
            try:
                response = self._send(self._address("sparql"), {"query": query, "format": "json"})
            except requests.ReadTimeout as error:
                raise QueryTimeout from error
            # The service may notice the limit when it has sent a 200 and half of the rows.
            if response.status_code == 504 or b"concurrent.TimeoutException" in response.content:
                raise QueryTimeout
            rows = _json(response)["results"]["bindings"]
            return [{name: cell["value"] for name, cell in row.items()} for row in rows]

        return self._retrying("The query service", attempt)

    def call(self, service: str, **parameters: str) -> dict[str, Any]:
        """The reply of a MediaWiki API."""

        def attempt() -> dict[str, Any]:
            common = {"format": "json", "formatversion": "2", "maxlag": "5"}
            response = self._send(self._address(service), parameters | common, post="titles" in parameters)
            reply = _json(response)
            if (error := reply.get("error")) is None:
                return reply
            if error["code"].startswith(_BUSY_CODES):
                raise _Busy(error["code"], response)
            if error["code"] == "no-such-entity" and "id" in error:
                raise NoSuchEntity(error["id"])
            raise VcbError(f"{service.title()} refused a request: {error.get('info', error['code'])}")

        return self._retrying(service.title(), attempt)

    def pages(
        self, service: str, titles: list[str], **parameters: str
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each title with its page, through renamings and redirects. A long reply gives a page in parts."""
        onward: dict[str, str] = {}
        while True:
            asked = {"action": "query", "titles": "|".join(titles), "redirects": "1"}
            reply = self.call(service, **asked, **parameters, **onward)
            query = reply.get("query", {})
            pages = {page["title"]: page for page in query.get("pages", [])}
            tidied, moved = (
                {m["from"]: m["to"] for m in query.get(k, [])} for k in ("normalized", "redirects")
            )
            for title in titles:
                final = tidied.get(title, title)
                for _ in moved:
                    final = moved.get(final, final)
                yield title, pages.get(final, {})
            onward = {name: str(value) for name, value in reply.get("continue", {}).items()}
            if not onward or "iistart" in onward:  # `iistart` only leads on to a file's older versions
                return

    def download(self, url: str) -> bytes:
        """A picture file."""

        def attempt() -> bytes:
            with self._send(url, {}, stream=True) as response:
                if response.status_code in (400, 404, 410, 451):
                    raise Dropped("the picture is gone")
                _check(response)
                data = bytearray()
                for chunk in response.iter_content(2**16):
                    data += chunk
                    self._free_at += len(chunk) / BYTES_PER_SECOND
                    if len(data) > MAX_BYTES:
                        raise Dropped("the picture is too large")
                return bytes(data)

        return self._retrying("The picture server", attempt)

    def _address(self, service: str) -> str:
        return f"{self.mirror}/{service}" if self.mirror else SERVICES[service]

    def _send(
        self, url: str, fields: Mapping[str, str], *, post: bool = False, stream: bool = False
    ) -> requests.Response:
        sleep(max(0.0, self._free_at - clock()))
        self._free_at = clock() + SPACING
        if post:  # fifty long titles overflow an address
            return self._session.post(url, fields, timeout=TIMEOUT)
        return self._session.get(url, params=fields, timeout=TIMEOUT, stream=stream)

    def _retrying(self, who: str, attempt: Callable[[], T]) -> T:
        def guarded() -> T:
            try:
                return attempt()
            except requests.RequestException as error:
                raise _Busy(f"no connection: {type(error).__name__}") from error

        def pause(state: tenacity.RetryCallState) -> float:
            busy = state.outcome and state.outcome.exception()
            assert isinstance(busy, _Busy)
            if busy.wait > LONGEST_WAIT:
                raise VcbError(f"{who} asks for a pause of {busy.wait / 3600:.1f} hours. {_RESUMES}")
            seconds = max(busy.wait, 5 * 2.0 ** (state.attempt_number - 1))
            if state.attempt_number < ATTEMPTS:
                say(f"{who} failed or is busy ({busy}): trying again in {seconds:.0f} s.")
            return seconds

        retry, stop = tenacity.retry_if_exception_type(_Busy), tenacity.stop_after_attempt(ATTEMPTS)
        try:
            return tenacity.Retrying(sleep=sleep, stop=stop, wait=pause, retry=retry, reraise=True)(guarded)
        except _Busy as busy:
            self._free_at = clock() + busy.wait
            failure = Unavailable(f"{who} failed {ATTEMPTS} times ({busy}). {_RESUMES}")
            failure.answered = busy.answered
            raise failure from busy


def _check(response: requests.Response) -> None:
    if response.status_code in (408, 429) or response.status_code >= 500:
        raise _Busy(f"HTTP {response.status_code}", response)
    if not response.ok:
        raise VcbError(f"{response.url.partition('?')[0]} refused a request (HTTP {response.status_code}).")


def _json(response: requests.Response) -> dict[str, Any]:
    _check(response)
    try:
        return dict(response.json())
    except (ValueError, TypeError) as error:
        raise _Busy("a reply that is not JSON", response) from error
