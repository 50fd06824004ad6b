"""The commands that need no model, against an earlier release: `python benchmarks/analysis.py CHECKOUT`.

Each is timed whole, in a process of its own. The release makes the run, so that both versions open it.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import typer
from PIL import Image
from playwright.sync_api import expect, sync_playwright

HERE = Path(__file__).resolve().parent.parent
VCB = ("-m", "vlm_conflict_bench")
MISTAKES = (
    "--help",
    "score absent",
    "report absent",
    "probe mlp-ablation absent",
    "leaderboard build absent --out site",
    "eval --model any --tasks unknown",
    "eval --model any --dtype unknown",
    "eval --model any --entities absent.csv",
)
CHECK_PHOTOS = """
from vlm_conflict_bench.evaluators.evaluation import plan_evaluation
from vlm_conflict_bench.rows import check_pictures
check_pictures(plan_evaluation("context-memory:celebrity", entities="entities.csv").tasks[0].rows)
"""

Times = tuple[float, float]
"""Seconds on the clock, and CPU seconds."""


def timed(checkout: Path, *arguments: str, status: tuple[int, ...] = (0,)) -> Times:
    """Run Python with a checkout's package."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    wall, used = time.perf_counter(), cpu()
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    if done.returncode not in status:
        sys.exit(done.stderr)
    return time.perf_counter() - wall, cpu() - used


def in_turns(release: Path, rounds: int, *arguments: str, status: tuple[int, ...] = (0,)) -> list[Times]:
    """Return the median times of the release and of this checkout, which run in turns."""
    times = [[timed(each, *arguments, status=status) for each in (release, HERE)] for _ in range(rounds)]
    return [tuple(map(median, zip(*own, strict=True))) for own in zip(*times, strict=True)]


def row(what: str, theirs: tuple[float, ...], ours: tuple[float, ...]) -> None:
    cells = [f"{old:.2f} → {new:.2f} ({old / new:.1f}×)" for old, new in zip(theirs, ours, strict=True)]
    cells += ["–"] * (2 - len(cells))
    print(f"| {what} | {' | '.join(cells)} | {os.getloadavg()[0]:.1f} |", flush=True)


def opening(page: Path) -> float:
    """Return the seconds until Chromium has loaded a report and lists its trials."""
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=program).new_page()
        began = time.perf_counter()
        tab.goto(page.resolve().as_uri(), timeout=0)
        expect(tab.locator("#count")).to_contain_text(" of ", timeout=600_000)
        return time.perf_counter() - began


def reports(release: Path) -> None:
    """Time each version's first report, with its results saved and an empty cache, and then a later one."""
    first, opened = [], []
    for checkout in (release, HERE):
        timed(checkout, *VCB, "score", "run")
        shutil.rmtree("results", ignore_errors=True)
        first.append(timed(checkout, *VCB, "report", "run"))
        opened.append((opening(Path("run/report.html")),))
    row("`vcb report`, the first on the data", *first)
    row("`vcb report`, a later one", first[0], timed(HERE, *VCB, "report", "run"))
    row("Opening it", *opened)


def studies(release: Path, count: int) -> None:
    """Time a study of runs that have their results saved."""

    def study(checkout: Path, name: str, order: range) -> Times:
        if not Path(name).exists():
            timed(checkout, str(HERE / "benchmarks" / "copied_runs.py"), "run", name, str(count))
        return timed(checkout, *VCB, "report", *(f"{name}/{each}" for each in order), "--out", name)

    theirs, forwards = study(release, "theirs", range(count)), range(count)
    row(f"A study of {count} runs that were scored elsewhere", theirs, study(HERE, "ours", forwards))
    # The cache now holds what scoring leaves there. With another run first, no comparison is cached.
    row("The same, if they were scored here", theirs, study(HERE, "ours", forwards[::-1]))


def write_entities(count: int) -> None:
    """Write a table of entities, each with a JPEG of 12 megapixels and about 4 MB."""
    rng = np.random.default_rng(0)
    scene = Image.fromarray(rng.integers(20, 230, (30, 40, 3), dtype=np.uint8)).resize((4032, 3024))
    Image.fromarray(scene + rng.integers(0, 24, (3024, 4032, 3), dtype=np.uint8)).save(
        "scene.jpg", quality=90
    )
    lines = ["domain,name,image,birth_year"]
    for number in range(count):
        Path(f"{number}.jpg").write_bytes(Path("scene.jpg").read_bytes() + str(number).encode())
        lines.append(f"celebrity,Person {number},{number}.jpg,{1900 + number % 100}")
    Path("entities.csv").write_text("\n".join(lines))
    time.sleep(4)  # the checks of a file that has only just been written are not kept


def main(
    release: Path,
    parts: str = "start,score,report,study,photos",
    limit: int | None = None,
    runs: int = 30,
    photos: int = 300,
    rounds: int = 3,
) -> None:
    """Print the times, with `limit` items a task. The datasets are downloaded, unless VCB_SOURCES holds them."""
    release = release.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["VCB_CACHE"] = scratch
        print("| | Seconds | CPU seconds | Load |\n" + "|---" * 4 + "|")
        for mistake in MISTAKES if "start" in parts else ():
            row(f"`vcb {mistake}`", *in_turns(release, rounds, *VCB, *mistake.split(), status=(0, 2)))
        if {"score", "report", "study"} & set(parts.split(",")):
            size = ("--limit", str(limit)) if limit else ()
            timed(release, str(HERE / "benchmarks" / "simulated_run.py"), "run", "--extras", *size)
        if "score" in parts:
            row("`vcb score`", *in_turns(release, rounds, *VCB, "score", "run"))
        if "report" in parts:
            reports(release)
        if "study" in parts:
            studies(release, runs)
        if "photos" in parts:
            write_entities(photos)
            theirs, ours = in_turns(release, 1, "-c", CHECK_PHOTOS)
            row(f"Planning and checking {photos:,} photos", theirs, ours)
            row("The same at a resume", theirs, timed(HERE, "-c", CHECK_PHOTOS))


if __name__ == "__main__":
    typer.run(main)
