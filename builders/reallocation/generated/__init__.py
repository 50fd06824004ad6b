"""The `generated` configs: conflicts that our own code makes from a seed, right by construction.

An item depends on the seed and its own number alone, so a larger size only adds items.
"""

from vlm_conflict_bench.errors import VcbError

DEFAULT_SIZE = 200
MAX_SIZE = 100_000


def numbers(seed: int, size: int | None) -> range:
    """The ids of a config's items."""
    if not 0 <= seed < 2**63:
        raise VcbError(f"The seed must be a whole number from 0 to 2^63 − 1, not {seed}.")
    if size is not None and not 1 <= size <= MAX_SIZE:
        raise VcbError(f"The size must be from 1 to {MAX_SIZE:,}, not {size:,}.")
    return range(size or DEFAULT_SIZE)


def text_is_higher(item_id: int) -> bool:
    """Every four items cross the direction of the conflict with the image's letter, which alternates."""
    return item_id % 4 in (0, 3)
