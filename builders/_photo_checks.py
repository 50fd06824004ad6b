"""What was found of a picture file before, for as long as the file stays as it was.

Digesting and decoding a phone's photo takes a twentieth of a second, and every resume would do that for all of them.
"""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from vlm_conflict_bench.builders.sources import cache_folder
from vlm_conflict_bench.digests import digest
from vlm_conflict_bench.disk import append_lines, read_lines

_SETTLED = 3
"""In seconds. Some file systems keep times so coarsely that a younger file could change and keep its own."""


def remembered(question: str, path: Path, check: Callable[[Path], Any]) -> Any:
    """What `check` gives for a file, as JSON holds it. It is kept in the cache, unless that cannot be written."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return check(path)  # which says what is wrong
    # A program can put back a file's time of modification, but not its time of change.
    state = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    log = cache_folder() / "photo-checks" / f"{digest(str(path.absolute().parent))}.jsonl"
    known, name = _answers(log), digest(question, path.name, state)
    if name in known:
        return known[name]
    settled, answer = time.time() - max(status.st_mtime, status.st_ctime) > _SETTLED, check(path)
    if settled:
        known[name] = answer
        with suppress(OSError):
            log.parent.mkdir(parents=True, exist_ok=True)
            append_lines(log, [json.dumps({name: answer}).encode()])
    return answer


@cache
def _answers(log: Path) -> dict[str, Any]:
    """Those on one folder's files. A torn line is skipped."""
    answers: dict[str, Any] = {}
    with suppress(OSError):
        for line in read_lines(log):
            with suppress(ValueError, TypeError):
                answers.update(json.loads(line))
    return answers
