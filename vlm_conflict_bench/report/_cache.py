"""What pages have in common with earlier ones, and takes long to make: pictures, and the comparisons of runs."""

from collections.abc import Callable
from contextlib import suppress

from vlm_conflict_bench.builders.sources import cache_folder
from vlm_conflict_bench.disk import replacing


def kept(name: str, make: Callable[[], bytes]) -> bytes:
    """The file of this name in the cache's `reports` folder, which is made if it is not there.

    The name must hold a digest of all that the content follows from. A page needs no cache that can be written.
    """
    path = cache_folder() / "reports" / name
    with suppress(OSError):
        return path.read_bytes()
    content = make()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(content)
    return content
