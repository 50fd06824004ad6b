"""Reading a stream of requests in pieces, ahead of the model."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import TypeVar

from vlm_conflict_bench.requests import Request

T = TypeVar("T")


def by_picture(requests: Iterable[Request]) -> Iterator[list[Request]]:
    """Runs of requests that show the same pictures. One that shows none stands alone."""
    for _, run in groupby(requests, key=lambda request: request.prompt.pictures or request):
        yield list(run)


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made in another thread while the one before is in use."""
    with ThreadPoolExecutor(1, thread_name_prefix="vcb-prepare") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
