"""`write_report`, which writes a report or a study and its exports without overwriting those of other runs."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from vlm_conflict_bench.api import spec_for
from vlm_conflict_bench.conflicts.answer import percent
from vlm_conflict_bench.display import plots
from vlm_conflict_bench.display.pages import asset, page_environment, stylesheet
from vlm_conflict_bench.display.tables import shown
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.report.items import data_url
from vlm_conflict_bench.report.runs import Run, read_runs, size_text
from vlm_conflict_bench.report.sections import Files, anchor_of
from vlm_conflict_bench.util.digests import digest
from vlm_conflict_bench.util.files import write_file
from vlm_conflict_bench.util.plugin_errors import naming_broken_plugins

_LEDGER = ".vcb-export.json"
"""The file in an export's folder that maps each exported file's name to the ids of its runs."""
_MARK = re.compile(rb"<!-- vcb runs: ([0-9a-f ]+) -->\s*\Z")
"""The comment that ends a page, which has the ids of its runs."""
_MARK_BYTES = 1 << 16
_SCRIPTS = {"page.html": ("zoom.js", "finding_trials.js", "browser.js"), "study.html": ("zoom.js",)}


def check_page(page: Path, runs: Sequence[Run]) -> None:
    """Raise `VcbError` if the file holds anything but a page of these runs, or of some of them."""
    is_own_report = len(runs) == 1 and page.resolve() == (runs[0].folder.path / "report.html").resolve()
    if is_own_report or not page.is_file() or not (size := page.stat().st_size):
        return
    with page.open("rb") as file:
        file.seek(max(0, size - _MARK_BYTES))
        mark = _MARK.search(file.read())
    if not (mark and set(mark[1].decode().split()) <= _ids(runs, page.parent)):
        raise VcbError(
            f"{page} exists, and is not known to be of these runs: choose another --out, or delete it."
        )


def check_export(folder: Path, runs: Sequence[Run], contents: Mapping[str, bytes]) -> None:
    """Raise `VcbError` if the folder holds another run's export, or other files that `contents` would replace."""
    ledger, ids = _read_ledger(folder), _ids(runs, folder)
    of_others = [name for name, owners in ledger.items() if not set(owners) <= ids]
    unknown = [
        name
        for name, content in contents.items()
        if name not in ledger and (folder / name).is_file() and (folder / name).read_bytes() != content
    ]
    if names := of_others or unknown:
        whose = "another run's export" if of_others else "a file that is not known to be of these runs"
        raise VcbError(
            f"{folder} holds {whose} ({names[0]}): choose another --export, or move its files away."
        )


def _export(folder: Path, runs: Sequence[Run], contents: Mapping[str, bytes]) -> None:
    """Write the files. They are entered in the ledger first, so that a killed export can be repeated."""
    check_export(folder, runs, contents)
    ledger = _read_ledger(folder) | dict.fromkeys(contents, sorted(_ids(runs, folder)))
    write_file(folder / _LEDGER, json.dumps(ledger) + "\n")
    for name, content in contents.items():
        write_file(folder / name, content)


def _read_ledger(folder: Path) -> dict[str, list[str]]:
    """Return the ledger's entries for files that still exist. A missing or damaged ledger has none."""
    try:
        ledger = json.loads((folder / _LEDGER).read_bytes())
        return {name: list(map(str, owners)) for name, owners in ledger.items() if (folder / name).is_file()}
    except (OSError, ValueError, AttributeError, TypeError):
        return {}


def _ids(runs: Sequence[Run], folder: Path) -> set[str]:
    """Return an id for each run, from its model and its path relative to the folder. Adding trials keeps the id."""
    return {
        digest(
            os.path.relpath(run.folder.path.resolve(), folder.resolve()).encode(errors="replace").hex(),
            run.manifest.revision or run.manifest.model,
            run.manifest.engine_settings.get("adapter", {}).get("revision"),
            run.manifest.changes,
        )[:16]
        for run in runs
    }


@naming_broken_plugins()
def write_report(
    run: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    export: str | Path | None = None,
    pictures_mb: float = 30,
    labels: Mapping[str | Path, str] | None = None,
    sizes: Mapping[str | Path, str | float] | None = None,
) -> Path:
    """Write one run's report, or the study of several, and return its path. The page is self-contained.

        write_report(["runs/small", "runs/large"], export="figures", sizes={"runs/large": "72B"})

    Args:
        run: A run folder, or several. In a study, the others are compared with the first.
        out: The page; by default `report.html` in the run folder, or `study.html` in the working folder.
        export: A folder that also gets the page's downloads: tables as CSV and LaTeX, and plots as PDF.
        pictures_mb: How many megabytes of a report the trials' pictures may take. With 0, a page has no picture.
        labels: Names to show, by run folder. Runs of different tasks that have one label are one row of a study.
        sizes: Parameter counts by run folder, as numbers or as in "7B" and "256M". They replace recorded ones.

    Raises:
        VcbError: If the page or the export would replace files that were not made from these runs. Nothing is written.
    """
    folders = [Path(each) for each in ([run] if isinstance(run, str | Path) else run)]
    if not folders:
        raise VcbError("Give a run folder, or several for a study.")
    alone = len(folders) == 1
    path = Path(out or (folders[0] if alone else "."))
    path = path / ("report.html" if alone else "study.html") if path.is_dir() or not out else path
    if path.suffix.lower() not in (".html", ".htm"):
        raise VcbError(f"The report is an HTML file, so its name must end in .html, not {path.name!r}.")
    runs = read_runs(folders, labels or {}, sizes or {})
    check_page(path, runs)
    if export is not None:
        check_export(Path(export), runs, {})  # the files' names are known only once they are made
    for place in filter(None, (path.parent, export)):
        try:
            Path(place).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise VcbError(f"{place} cannot be made a folder: {error.strerror}.") from error
    # These import Matplotlib and pandas, so they come after the checks.
    from vlm_conflict_bench.report.single_run import Report
    from vlm_conflict_bench.report.study import Study

    made = Files()
    with plots.style():
        if alone:
            page = _rendered("page.html", made, report=Report(runs[0], made, pictures_mb * 1e6))
        else:
            page = _rendered("study.html", made, study=Study(runs, made, path.parent, pictures_mb > 0))
    if export is not None:
        _export(Path(export), runs, made.contents)
    write_file(path, f"{page}\n<!-- vcb runs: {' '.join(sorted(_ids(runs, path.parent)))} -->\n")
    return path


def _rendered(template: str, made: Files, **content: object) -> str:
    script = "\n".join(asset(__package__, name) for name in _SCRIPTS[template])
    environment = page_environment(__package__)
    environment.filters |= {"base64": _base64, "data_url": data_url}
    environment.globals |= {
        "anchor_of": anchor_of,
        "percent": percent,
        "files": made,
        "script": script,
        "script_digest": _base64(hashlib.sha256(script.encode()).digest()),
        "shown": shown,
        "size_text": size_text,
        "spec_for": spec_for,
        "stylesheet": stylesheet(__package__, "page.css"),
    }
    return environment.get_template(template).render(content)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
