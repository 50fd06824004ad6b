"""Requests to Wikimedia: identified, one at a time, paced, and patient with a service under load.

Load only ever delays a request or stops the harvest. A request is given up on only if it keeps failing while
the service answers others like it.
"""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from vlm_conflict_bench import __version__
from vlm_conflict_bench.builders.context_memory.harvest import Dropped, Failure
from vlm_conflict_bench.builders.context_memory.harvest._pacing import Pace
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
SLOW_QUERIES = 61.0
"""Seconds between queries once the query service has refused one: it allows some clients one a minute."""
BYTES_PER_SECOND = 25e6 / 8
TIMEOUT = (15.0, 70.0)
"""To connect and to read. The query service gives up after 60 seconds."""
ATTEMPTS = 7
"""At a service that has never answered, as when there is no network or its address is wrong."""
PATIENCE, LONGEST_WAIT = 3 * 3600, 3600
"""Seconds: for which a service may be busy or down, and of one pause that it may ask for."""
STRIKES = 4
"""Server errors in a row on one request, each while another was answered, after which the fault is the request's."""

_NAMES = {"sparql": "The query service", "pictures": "The picture server"}
_BUSY_CODES = ("maxlag", "ratelimited", "readonly")
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 300
_RESUMES = "The same command resumes the harvest."

clock, sleep = time.time, time.sleep
T = TypeVar("T")


class NoSuchEntity(Exception):
    """Wikidata refused a whole request over one id, which is the message."""


class Unavailable(VcbError):
    """A service failed at every attempt. `answered` tells an error reply from no reply."""

    answered = False


class RequestFailed(Unavailable):
    """A request failed in a way that may be its own fault. A `refusal` is not expected to pass with time."""

    answered = True

    def __init__(self, cause: str = "a timeout", *, refusal: bool = False) -> None:
        super().__init__(cause)
        self.refusal = refusal


class QueryTimeout(RequestFailed):
    """A query was too large for the service's time limit."""


class _Busy(Exception):
    """The service asks for patience, or is down."""


class Client:
    """A polite client. `VCB_WIKIMEDIA` names a mirror that serves each of `SERVICES` under its key.

    Args:
        contact: An email or web address at which Wikimedia can reach the user, for the User-Agent.
        sparql: A SPARQL endpoint that holds Wikidata, in place of Wikidata's own.
        pauses: A folder in which to note the pauses that services ask for, so that a restart keeps them.
    """

    def __init__(self, contact: str | None, sparql: str | None = None, pauses: Path | None = None) -> None:
        contact = (contact or "").strip()
        if not re.fullmatch(r"[\w.+'-]+@[\w-]+(\.[\w-]+)+|https?://[!-~]+", contact, re.ASCII):
            raise VcbError(
                "Wikimedia asks who is harvesting: give your email or web address with --contact"
                + (f", not {contact!r}." if contact else " or VCB_CONTACT.")
            )
        if sparql and not re.fullmatch(r"https?://[!-~]+", sparql):
            raise VcbError(f"--sparql takes the web address of a SPARQL endpoint, not {sparql!r}.")
        self.mirror = mirror()
        self.requests_sent = 0
        self._addresses = (
            {name: f"{self.mirror}/{name}" for name in SERVICES} if self.mirror else {**SERVICES}
        )
        self._addresses["sparql"] = sparql or self._addresses["sparql"]
        self._session, self._free_at, self._pauses = requests.Session(), clock(), pauses
        self._paces: dict[str, Pace] = defaultdict(partial(Pace, SPACING))
        self._answered: set[str] = set()
        contact = contact.replace("(", "%28").replace(")", "%29")
        agent = f"vlm-conflict-bench/{__version__} ({contact}) requests/{requests.__version__}"
        self._session.headers["User-Agent"] = agent

    def close(self) -> None:
        """Ends the connections."""
        self._session.close()

    def select(self, query: str) -> list[dict[str, str]]:
        """The rows of a SPARQL query.

        Raises:
            QueryTimeout: Asking again may well fail again, so the caller should ask for less.
        """

        def attempt() -> list[dict[str, str]]:
            try:
                response = self._send("sparql", {"query": query}, accept="application/sparql-results+json")
            except requests.ReadTimeout as error:
                raise QueryTimeout from error
            if _timed_out(response):
                raise QueryTimeout
            if response.status_code == 429 and self._paces["sparql"].spacing < SLOW_QUERIES:
                self._paces["sparql"].spacing = SLOW_QUERIES
                self._paces["sparql"].hold(clock() + SLOW_QUERIES)
                say("The query service limits this client: queries now go a minute apart.")
            try:
                rows = self._json("sparql", response)["results"]["bindings"]
            except RequestFailed as failure:
                raise _Busy(failure) from failure
            except KeyError:
                raise VcbError(f"{self._addresses['sparql']} is not a SPARQL endpoint.") from None
            return [{name: cell["value"] for name, cell in row.items()} for row in rows]

        return self._retrying("sparql", attempt)

    def call(self, service: str, **parameters: str) -> dict[str, Any]:
        """The reply of a MediaWiki API.

        Raises:
            RequestFailed: Only from Commons, which fails a whole request over one file.
        """
        common = {"format": "json", "formatversion": "2"}
        # Wikidata's lag includes its query service's, which can last hours and to which reading adds nothing.
        common |= {} if service == "wikidata" else {"maxlag": "5"}

        def attempt() -> dict[str, Any]:
            try:
                reply = self._json(service, self._send(service, parameters | common))
            except requests.ReadTimeout as error:
                raise RequestFailed from error
            if (fault := reply.get("error")) is None:
                return reply
            if fault["code"].startswith(_BUSY_CODES):
                raise _Busy(fault["code"])
            if fault["code"] == "no-such-entity" and "id" in fault:
                raise NoSuchEntity(fault["id"])
            refusal = not fault["code"].startswith("internal_api_error")
            raise RequestFailed(fault.get("info", fault["code"]), refusal=refusal)

        return self._retrying(service, attempt) if service == "commons" else self.insist(service, attempt)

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
        """A picture file. Only a limit on this client is waited out: see `isolate` for the other faults."""

        def attempt() -> bytes:
            try:
                with self._send("pictures", url) as response:
                    status, data = response.status_code, bytearray()
                    if status in (404, 410, 451):
                        raise Dropped("the picture is gone")
                    if status == 429 and not _is_failing_file(response):
                        raise self._limited("pictures")
                    if not response.ok:
                        raise RequestFailed(f"HTTP {status}", refusal=status < 500 and status != 408)
                    for chunk in response.iter_content(2**16):
                        data += chunk
                        self._free_at += len(chunk) / BYTES_PER_SECOND
                        if len(data) > MAX_BYTES:
                            raise Dropped("the picture is too large")
                    return bytes(data)
            except requests.RequestException as error:
                raise RequestFailed(f"no connection: {type(error).__name__}") from error

        return self._retrying("pictures", attempt)

    def insist(self, service: str, attempt: Callable[[], T]) -> T:
        """Repeats a request that the harvest cannot do without, unless it is refused."""

        def insisting() -> T:
            try:
                return attempt()
            except RequestFailed as failure:
                if failure.refusal:
                    raise VcbError(f"{_name(service)} refused a request: {failure}") from failure
                raise _Busy(failure) from failure

        return self._retrying(service, insisting)

    def isolate(
        self, service: str, attempt: Callable[[], T], controls: Sequence[Callable[[], object]], reason: str
    ) -> T | Failure:
        """What a request gives, or a `Failure` if the fault is its own and not the service's.

        Args:
            controls: Requests like it. After each failure they are tried until one is answered. While none
                is, the service is down and is waited for, or it refuses everything and the harvest stops.
            reason: Why what was asked for is left out, unless `attempt` says so by raising `Dropped`.
        """
        strikes, order = 0, list(controls)

        def judged() -> T | Failure:
            nonlocal strikes
            try:
                return attempt()
            except (RequestFailed, Dropped) as fault:
                faults = list(takewhile(bool, map(_fault_of, order)))
                if served := len(faults) < len(order):
                    order.insert(0, order.pop(len(faults)))
                strikes = strikes + 1 if served and not faults else 0
                if strikes == STRIKES or (_is_refusal(fault) and (served or not order)):
                    return Failure(str(fault) if isinstance(fault, Dropped) else reason)
                if not served and all(map(_is_refusal, [fault, *faults])):
                    raise VcbError(f"{_name(service)} refuses every request ({fault}). {_RESUMES}") from fault
                raise _Busy(fault) from fault

        return self._retrying(service, judged)

    def in_halves(
        self,
        service: str,
        ask: Callable[[list[str]], Mapping[str, T]],
        keys: list[str],
        control: str,
        reason: str,
    ) -> dict[str, T | Failure]:
        """The answers for many keys. A batch that fails is halved until its bad keys stand alone.

        Args:
            control: A key that is known to be harmless.
        """
        if len(keys) == 1:
            alone = self.isolate(service, partial(ask, keys), [partial(ask, [control])], reason)
            return {keys[0]: alone} if isinstance(alone, Failure) else dict(alone)
        with suppress(RequestFailed):
            return dict(ask(keys))
        first, second = (
            self.in_halves(service, ask, half, control, reason)
            for half in (keys[: len(keys) // 2], keys[len(keys) // 2 :])
        )
        return first | second

    def _send(self, service: str, asked: Mapping[str, str] | str, accept: str = "*/*") -> requests.Response:
        """Sends the fields of an API's request, or asks for a picture's address, when its turn has come."""
        note = self._pauses and self._pauses / f"{service}.pause"
        if service not in self._paces and note and note.is_file():
            self._paces[service].hold(until := note.stat().st_mtime)
            if until > clock():
                say(f"{_name(service)} asked for a pause, of which {until - clock():,.0f} s are left.")
        pace = self._paces[service]
        sleep(max(0.0, max(self._free_at, pace.free_at) - clock()))
        self._free_at, self.requests_sent = clock() + SPACING, self.requests_sent + 1
        pace.sent(clock())
        if isinstance(asked, str):
            response = self._session.get(asked, timeout=TIMEOUT, stream=True)
        else:  # fifty long titles overflow an address, and a cached answer would say nothing of load
            address, headers = self._addresses[service], {"Accept": accept}
            response = self._session.post(address, asked, headers=headers, timeout=TIMEOUT)
        self._answered.add(service)
        if response.status_code >= 500:
            pace.hold(clock() + _FIRST_PAUSE)
        if (pause := _pause_asked(response)) and not _is_failing_file(response):
            pace.hold(until := clock() + pause)
            if note:
                note.touch()
                os.utime(note, (until, until))
            if pause > LONGEST_WAIT:
                raise VcbError(f"{_name(service)} asks for a pause of {pause / 3600:.1f} hours. {_RESUMES}")
        return response

    def _limited(self, service: str) -> _Busy:
        self._paces[service].hold(clock() + _FIRST_PAUSE)
        self._paces[service].slow_down()
        return _Busy("HTTP 429")

    def _json(self, service: str, response: requests.Response) -> dict[str, Any]:
        if (status := response.status_code) == 429:
            raise self._limited(service)
        if status in (408, 502, 503):
            raise _Busy(f"HTTP {status}")
        if status >= 500:
            raise RequestFailed(f"HTTP {status}")
        if not response.ok:
            raise VcbError(f"{response.url} refused a request (HTTP {status}).")
        try:
            return dict(response.json())
        except (ValueError, TypeError) as error:
            self._answered.discard(service)  # it may be a web page at a mistyped address
            raise RequestFailed("a reply that is not JSON") from error

    def _retrying(self, service: str, attempt: Callable[[], T]) -> T:
        began, failures, known = clock(), 0, service in self._answered
        while True:
            try:
                return attempt()
            except (_Busy, requests.RequestException) as error:
                cause = error if isinstance(error, _Busy) else f"no connection: {type(error).__name__}"
                failures, answered = failures + 1, known or service in self._answered
                if clock() - began > PATIENCE or (failures == ATTEMPTS and not answered):
                    failure = Unavailable(f"{_name(service)} failed {failures} times ({cause}). {_RESUMES}")
                    failure.answered = answered
                    raise failure from error
                pace = self._paces[service]
                pace.hold(clock() + min(_FIRST_PAUSE * 2 ** (failures - 1), _LONGEST_PAUSE))
                seconds = pace.free_at - clock()
                say(f"{_name(service)} failed or is busy ({cause}): trying again in {seconds:,.0f} s.")


def mirror() -> str:
    """The address that `VCB_WIKIMEDIA` gives, or nothing."""
    return os.environ.get("VCB_WIKIMEDIA", "").rstrip("/")


def _name(service: str) -> str:
    return _NAMES.get(service, service.title())


def _fault_of(request: Callable[[], object]) -> RequestFailed | Dropped | None:
    try:
        request()
    except (RequestFailed, Dropped) as fault:
        return fault
    return None


def _is_refusal(fault: Exception | None) -> bool:
    return not isinstance(fault, RequestFailed) or fault.refusal


def _pause_asked(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0


def _is_failing_file(response: requests.Response) -> bool:
    """Whether this is the one 429 that is about a file: the scaler gives it once it has failed on it often."""
    return response.status_code == 429 and b"failing image" in response.content


def _timed_out(response: requests.Response) -> bool:
    """Whether a query was too much for Blazegraph or QLever. Either may notice after a 200 and some rows."""
    if response.status_code in (429, 500):
        with suppress(ValueError, TypeError):
            if "exception" in response.json():  # QLever's time and memory limits
                return True
    marks = (b"concurrent.TimeoutException", b"\n !!!!>># ")
    return response.status_code == 504 or any(mark in response.content for mark in marks)
