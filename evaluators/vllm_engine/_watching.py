"""vLLM notices when its core's process is killed, as for want of memory, but leaves `step` waiting for ever."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SECONDS = 1


@contextmanager
def watching(core: Any) -> Iterator[None]:
    """Make `step` raise if the process behind this client of vLLM's dies. A core in this process needs nothing."""
    from vllm.v1.engine.exceptions import EngineDeadError

    ended = threading.Event()

    def watch(resources: Any, outputs: Any) -> None:
        while not ended.wait(_SECONDS):
            if resources.engine_dead:
                outputs.put(EngineDeadError())
                return

    if hasattr(core, "outputs_queue"):
        arguments = core.resources, core.outputs_queue
        threading.Thread(target=watch, args=arguments, name="vcb-watch", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
