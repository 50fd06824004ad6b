"""Caching one method of a library's object, such as its image encoder, by the picture that is being worked on."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch


class Memo:
    """Remembers what one method of an object returned for the most recently used keys."""

    def __init__(
        self, owner: Any, method: str, capacity: int, keep: Callable[[Any], Any] = lambda result: result
    ) -> None:
        self._owner, self._method, self._capacity, self._keep = owner, method, capacity, keep
        self._results: OrderedDict[Hashable, list[Any]] = OrderedDict()

    @contextmanager
    def under(self, key: Hashable) -> Iterator[None]:
        """Within this block, the method's calls are answered as they were the last time under this key."""
        if not key:
            yield
            return
        original, calls = getattr(self._owner, self._method), 0
        results = self._results.setdefault(key, [])
        self._results.move_to_end(key)
        if len(self._results) > self._capacity:
            self._results.popitem(last=False)

        def remembering(*args: Any, **kwargs: Any) -> Any:
            nonlocal calls
            if calls == len(results):
                results.append(self._keep(original(*args, **kwargs)))
            calls += 1
            return copy.copy(results[calls - 1])  # callers take fields out of it

        with patch.object(self._owner, self._method, remembering):
            yield

    def clear(self) -> None:
        """Forget everything."""
        self._results.clear()
