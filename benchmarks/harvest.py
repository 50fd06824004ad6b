"""Harvest and build the paper's 37,970 pairs against the tests' loopback stand-in for Wikimedia.

    python benchmarks/harvest.py FACTS_FOLDER

The folder holds people.parquet, buildings.parquet and artworks.parquet. Pictures are placeholders of the
size of Commons thumbnails. The build runs in a process of its own, whose peak memory is measured. Its waits
are added up and skipped. It needs about 5 GB of disk for a few minutes.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path

from PIL import Image, ImageDraw

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "builders"))
from local_http import Reply
from wikimedia_stand_in import TIMED_OUT, File, Wikimedia, load_facts

PAIRS = {"celebrity": 2_856, "building": 16_230, "artwork": 18_884}
MEMORY_LIMIT = 2e9

# Linux counts the parent's memory in a child's `ru_maxrss`, so the child reads its own high-water mark.
BUILD = """
import json, re, sys
from pathlib import Path
from vlm_conflict_bench.builders.harvest import client
from vlm_conflict_bench.cli import app

waited = [0.0]
client.sleep = lambda seconds: waited.append(waited.pop() + seconds)
client.clock = lambda: waited[0]
app(sys.argv[2:], standalone_mode=False)
peak = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
Path(sys.argv[1]).write_text(json.dumps({"peak": peak, "waited": waited[0]}))
"""

# One picture in five is upright, and so too tall to be stored as it comes.
GROUNDS = [
    Image.merge("RGB", [Image.effect_noise((size[0] // 3, size[1] // 3), 30).resize(size) for _ in "RGB"])
    for size in [(960, 720)] * 4 + [(960, 1280)]
]


def thumbnail(name: str) -> bytes:
    image = GROUNDS[zlib.crc32(name.encode()) % len(GROUNDS)].copy()
    ImageDraw.Draw(image).text((10, 10), ascii(name))
    image.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return buffer.getvalue()


def unreliable(wikimedia: Wikimedia) -> None:
    """Spoils 3% of the files, answers 1 request in 500 with a 429, and times out on 1 query in 40."""
    faults = [File(content=404), File(content=b"\xff\xd8 cut"), File(licence="CC BY-NC 2.0")]
    for name in wikimedia.files:
        if (number := zlib.crc32(name.encode()) % 100) < len(faults):
            wikimedia.files[name] = faults[number]
    queries = Counter()

    def interfere(request):
        queries[request.path] += request.path == "/sparql"
        if request.path == "/sparql" and queries[request.path] % 40 == 0:
            return Reply(TIMED_OUT, 500)
        return Reply(b"", 429, {"Retry-After": 10}) if len(wikimedia.requests) % 500 == 0 else None

    wikimedia.interfere = interfere


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("facts", type=Path)
    wikimedia = Wikimedia()
    load_facts(wikimedia, parser.parse_args().facts)
    wikimedia.picture = thumbnail
    unreliable(wikimedia)
    with tempfile.TemporaryDirectory() as scratch, wikimedia.served() as address:
        out, figures, began = Path(scratch, "out"), Path(scratch, "figures.json"), time.monotonic()
        command = ["build", "context-memory", "--out", out, "--contact", "benchmark@example.org"]
        environment = os.environ | {"VCB_WIKIMEDIA": address, "VCB_CACHE": scratch}
        subprocess.run([sys.executable, "-c", BUILD, figures, *command], env=environment, check=True)
        seconds, measured = time.monotonic() - began, json.loads(figures.read_bytes())
        configs = json.loads((out / "vcb.json").read_bytes())["configs"]
        pictures = [path.stat().st_size for path in Path(scratch, "harvest", "pictures").iterdir()]

    pairs = {domain: configs[domain]["pairs"] for domain in PAIRS}
    print(f"\nPairs: {sum(pairs.values()):,} {pairs}")
    print(f"Peak memory of the build: {measured['peak'] / 1e6:,.0f} MB")
    print(f"Pictures downloaded: {len(pictures):,}, {sum(pictures) / 1e6:,.0f} MB")
    print(f"Shards: {sum(configs[domain]['bytes'] for domain in PAIRS) / 1e6:,.0f} MB")
    print(f"Requests: {dict(Counter(request.path.split('/')[1] for request in wikimedia.requests))}")
    print(
        f"Time: {seconds:.0f} s. At the live pace the requests would take {measured['waited'] / 60:.0f} min."
    )
    return 0 if pairs == PAIRS and measured["peak"] < MEMORY_LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
