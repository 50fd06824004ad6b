"""The seeded resamples and sign flips, and what statistics come to in each.

Most of a task's estimates have the same units, so the draws are kept. No short cut here changes a bit of a result.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Times = NDArray[np.uint8]
"""A row for each value, with how often each resample has it."""

_SIGN_BATCH = 1_000_000
_INDEX_BATCH = 50_000
"""So many resampled values fit the processor's cache."""
_MOST_KEPT = 3000


def resampled(statistics: Callable[..., Any], columns: Sequence[_Floats], count: int) -> _Floats:
    """A row for each statistic of the columns, with its value in each of `count` resamples."""
    draw = _kept_indices if len(columns[0]) <= _MOST_KEPT else _indices
    indices = (batch.astype(np.intp, copy=False) for batch in draw(len(columns[0]), count))
    # No index needs clipping, but that mode skips a slow check.
    taken = ([column.take(chosen, mode="clip") for column in columns] for chosen in indices)
    return np.concatenate([np.stack(statistics(*each, axis=-1)) for each in taken], axis=-1)


def summarised(sums: Sequence[_Floats], medians: Sequence[_Floats], count: int) -> list[_Floats]:
    """The sum of each of the first columns in each resample, and then the median of each of the others."""
    columns = [*sums, *medians]
    if len(columns[0]) <= _MOST_KEPT:
        times = _times_drawn(len(columns[0]), count)
        return [
            *(
                _sums(each, times) if _is_whole(each) else resampled(_summed, [each], count)[0]
                for each in sums
            ),
            *(_medians(each, times) for each in medians),
        ]

    def summaries(*data: _Floats, axis: int) -> list[Any]:
        return [each.sum(axis) if i < len(sums) else _median(each, axis) for i, each in enumerate(data)]

    return list(resampled(summaries, columns, count))


def flipped(statistic: Callable[..., Any], values: _Floats, count: int) -> _Floats:
    """The statistic in each of `count` random choices of the values' signs."""
    if len(values) <= _MOST_KEPT:
        either = np.concatenate([values, -values])
        if statistic is np.median:
            return _medians(either, _times_signed(len(values), count))
        if statistic is np.mean and _is_whole(values):
            return _sums(either, _times_signed(len(values), count)) / len(values)
    statistic = _median if statistic is np.median else statistic
    return np.concatenate([statistic(signs * values, axis=-1) for signs in _signs(len(values), count)])


def _is_whole(column: _Floats) -> bool:
    """Whole numbers have the same sum in any order, so it is enough to know how often each is drawn."""
    return np.array_equal(column, column.clip(-1e9, 1e9).round())


def _sums(column: _Floats, times: _Times) -> _Floats:
    total = np.zeros(times.shape[1])
    for value in np.unique(column):
        total += value * times[column == value].sum(axis=0, dtype=np.int16)
    return total


def _medians(column: _Floats, times: _Times) -> _Floats:
    """Goes up through the values until each resample has had half its draws."""
    order, size = np.argsort(column), int(times[:, 0].sum())
    drawn, middle = np.zeros(times.shape[1], np.int16), np.array([[(size - 1) // 2], [size // 2]], np.int16)
    passed = np.zeros((2, len(drawn)), np.int16)
    for unit in order:
        drawn += times[unit]
        if not (short := drawn <= middle).any():
            break
        passed += short
    return np.asarray(column[order][passed].mean(axis=0))


def _summed(values: _Floats, axis: int) -> list[Any]:
    return [values.sum(axis)]


def _median(values: _Floats, axis: int) -> Any:
    """`np.median` of values without NaN. That takes several times as long on many rows."""
    count = values.shape[axis]
    return np.sort(values, axis).take([(count - 1) // 2, count // 2], axis).mean(axis)


def _indices(units: int, count: int) -> Iterator[NDArray[Any]]:
    """A row of indices for each resample. They are those of `scipy.stats.bootstrap` with the seed 0."""
    rng, rows = np.random.default_rng(0), max(1, _INDEX_BATCH // units)
    for start in range(0, count, rows):
        yield rng.integers(units, size=(min(rows, count - start), units))


def _signs(units: int, count: int) -> Iterator[NDArray[Any]]:
    rng = np.random.default_rng(0)
    for batch in np.array_split(np.arange(count), 1 + count * units // _SIGN_BATCH):
        yield 2 * rng.integers(2, size=(len(batch), units), dtype=np.int8) - 1


@lru_cache(maxsize=2)
def _kept_indices(units: int, count: int) -> list[NDArray[Any]]:
    return [batch.astype(np.uint16) for batch in _indices(units, count)]


@lru_cache(maxsize=4)
def _times_drawn(units: int, count: int) -> _Times:
    parts = []
    for batch in _indices(units, count):
        cells = batch * len(batch) + np.arange(len(batch))[:, None]
        parts.append(np.bincount(cells.ravel(), minlength=batch.size).astype(np.uint8).reshape(units, -1))
    return np.hstack(parts)


@lru_cache(maxsize=2)
def _times_signed(units: int, count: int) -> _Times:
    """A sign flip is a resample of the values and of their negatives."""
    signs = np.ascontiguousarray(np.vstack(list(_signs(units, count))).T)
    return np.vstack([signs > 0, signs < 0]).astype(np.uint8)
