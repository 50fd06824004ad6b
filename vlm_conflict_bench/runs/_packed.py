"""Records that stay lines of text until they are read. As objects they take ten times the memory."""

from bisect import bisect_right
from collections import UserDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, overload

from vlm_conflict_bench.records import Record


class PackedTrials(UserDict[str, Any]):
    """An item's records by their conditions. One may be given as its line, which is parsed whenever it is read."""

    def __getitem__(self, key: str) -> Record:
        held: Record | bytes = self.data[key]
        return Record.model_validate_json(held) if isinstance(held, bytes) else held


class RecordsOf(Sequence[Record]):
    """The records of these items, and within an item by their conditions. It holds none of them itself."""

    def __init__(self, items: Iterable[Mapping[str, Record]]) -> None:
        self._items = list(items)
        self._starts = [0, *accumulate(map(len, self._items))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Record]:
        return (trials[key] for trials in self._items for key in sorted(trials))

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        place = range(len(self))[index]
        item = bisect_right(self._starts, place) - 1
        return self._items[item][sorted(self._items[item])[place - self._starts[item]]]
