"""Spreading independent pieces of analysis over the machine's cores.

The workers are forked, so they start at once and share all that is already in memory. Forking is safe only on Linux
and in a program with one thread. Everywhere else, such as in a notebook, the work is done in the caller's process.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any, TypeVar

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.util.imports import import_numerics

_MOST = 8
_T = TypeVar("_T")
_inherited: list[Callable[[], Any]] = []
"""In a worker, the jobs of the process that forked it."""


def cores() -> int:
    """Return how many cores analysis may use: `VCB_CORES`, or else those that this process may run on, up to 8."""
    if not (given := os.environ.get("VCB_CORES", "").strip()):
        return min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, _MOST)
    if not given.isdecimal() or int(given) < 1:
        raise VcbError(f"VCB_CORES must be a whole number of 1 or more, and not {given!r}.")
    return int(given)


@contextmanager
def side_by_side(jobs: Sequence[Callable[[], _T]], worthwhile: bool = True) -> Iterator[Iterator[_T]]:
    """Start the jobs, and yield an iterator of their results, in the jobs' order.

    A job may run in another process. So it must give all that it finds as its result, which must be picklable.
    Unless that is `worthwhile`, each job runs in this process, when its result is asked for.
    """
    workers = min(cores(), len(jobs))
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    if workers < 2 or not (worthwhile and can_fork) or multiprocessing.current_process().daemon:
        yield (job() for job in jobs)
        return
    import_numerics()
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _begin, (jobs,))
    try:
        yield pool.map(_run, range(len(jobs)))
    except BrokenProcessPool:
        raise VcbError(
            "A worker process was killed, perhaps for lack of memory: set VCB_CORES=1 and repeat the command."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _begin(jobs: Sequence[Callable[[], Any]]) -> None:
    """Take over the jobs, and see to it that this worker ends quietly on Ctrl-C and never outlives its parent."""
    gc.freeze()  # collecting the parent's garbage could call into its GPU, which a forked process cannot use
    _inherited.extend(jobs)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(number: int) -> Any:
    return _inherited[number]()
