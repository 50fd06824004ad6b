"""The time that a report and a study take to write and to open, on a simulated run of the papers' full size."""

import os
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import typer
from playwright.sync_api import expect, sync_playwright
from simulated_run import simulate

import vlm_conflict_bench as vcb
from vlm_conflict_bench.runs.folder import RunFolder
from vlm_conflict_bench.runs.saved import basis, save_results


def timed(what: str, work: Callable[[], object]) -> None:
    """Print a row. The peak is the process's so far."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    seconds = f"{time.perf_counter() - wall:.1f} | {time.process_time() - cpu:.1f}"
    print(f"| {what} | {seconds} | {peak:.2f} | {os.getloadavg()[0]:.1f} |", flush=True)


def in_a_browser(path: Path) -> None:
    """Open the report until it lists its trials, and search it."""
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()

        def load() -> None:
            page.goto(path.as_uri(), timeout=0)
            expect(page.locator("#count")).to_contain_text(" of ", timeout=600_000)

        timed(f"Opening its {path.stat().st_size / 1e6:.0f} MB", load)
        timed("Searching it", lambda: page.fill("[name=search]", "half cost half"))


def copies(run: Path, count: int) -> list[Path]:
    """Return copies of the run under other names, each with its saved results."""
    results, made = vcb.score(run), []
    for number in range(count):
        folder = RunFolder(
            shutil.copytree(run, run.with_name(str(number)), ignore=lambda *_: ["report.html"])
        )
        folder.write_manifest(
            folder.manifest().model_copy(
                update={"model": f"model-{number}", "parameters": 10**9 * (number + 1)}
            )
        )
        save_results(folder, results, basis(folder))
        made.append(folder.path)
    return made


def main(runs: int = 30, limit: int | None = None) -> None:
    """Print the times for a study of `runs` runs with `limit` items a task. The datasets are downloaded."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VCB_CACHE"] = scratch
        first, *_ = study = copies(simulate(Path(scratch, "run"), limit, extras=True), runs)
        print(f"{len((first / 'records.jsonl').read_bytes().splitlines()):,} trials a run\n")
        print("| | Seconds | CPU seconds | Peak GB | Load |\n" + "|---" * 5 + "|")
        timed("The first report on the data", lambda: vcb.write_report(first))
        timed("A later report", lambda: vcb.write_report(first))
        in_a_browser(first / "report.html")
        timed(f"A study of {runs} runs", lambda: vcb.write_report(study, scratch))
        timed("The same study again", lambda: vcb.write_report(study, scratch))


if __name__ == "__main__":
    typer.run(main)
