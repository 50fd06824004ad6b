"""Reading a stream of requests in pieces, ahead of the model."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import TypeVar

from vlm_conflict_bench.requests import Request

T = TypeVar("T")
_U = TypeVar("_U")


def by_picture(requests: Iterable[Request]) -> Iterator[list[Request]]:
    """Runs of requests that show the same pictures. One that shows none stands alone."""
    for _, run in groupby(requests, key=lambda request: request.prompt.pictures or request):
        yield list(run)


def ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, each made in another thread while the one before is in use."""
    with ThreadPoolExecutor(1, thread_name_prefix="vcb-prepare") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def side_by_side(make: Callable[[T], _U], items: Iterable[T], threads: int) -> Generator[_U, None, None]:
    """What `make` gives for each item, in order. So many threads work on the next items."""
    coming: deque[Future[_U]] = deque()
    with ThreadPoolExecutor(threads, thread_name_prefix="vcb-pictures") as pool:
        for item in items:
            coming.append(pool.submit(make, item))
            if len(coming) > 2 * threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
