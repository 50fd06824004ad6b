"""Real vLLM for tests: on a GPU, or the CPU build that `.ci/run` makes."""

import json
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

PROCESSOR_ARGS = {"do_image_splitting": False}
ENGINE_ARGS = {"enforce_eager": True, "gpu_memory_utilization": 0.2, "kv_cache_memory_bytes": 2**30}
ENGINE_ARGS |= {"block_size": 32, "skip_mm_profiling": True}
COMMAND = [sys.executable, "-m", "vllm.entrypoints.cli.main"]


def flags(dtype="float32"):
    """The engine's settings, for vLLM's own commands."""
    own = [f"--{k.replace('_', '-')}" + ("" if v is True else f"={v}") for k, v in ENGINE_ARGS.items()]
    pictures = [
        f"--mm-processor-kwargs={json.dumps(PROCESSOR_ARGS)}",
        '--limit-mm-per-prompt={"image": 2, "video": 0}',
    ]
    return [*own, f"--dtype={dtype}", "--max-model-len=2048", *pictures]


@contextmanager
def serving(model, log, dtype="float32"):
    """`vllm serve` on loopback. Gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*COMMAND, "serve", model, "--host=127.0.0.1", f"--port={port}", *flags(dtype)]
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        for _ in range(600):
            assert server.poll() is None, log.read_text()[-3000:]
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
                break
            except OSError:
                time.sleep(1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.terminate()
        server.wait(60)
