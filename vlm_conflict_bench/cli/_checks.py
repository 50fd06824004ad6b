"""Callbacks that refuse a bad value as it is read, and so before a command imports what it works with."""

from pathlib import Path

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.runs._existing import require_run


def runs(paths: list[Path]) -> list[Path]:
    """Run folders."""
    return list(map(require_run, paths))


def file(path: Path | None) -> Path | None:
    """A file that exists."""
    if path and not path.is_file():
        raise VcbError(f"There is no file {path}.")
    return path


def folder(path: Path | None) -> Path | None:
    """A folder that exists."""
    if path and not path.is_dir():
        raise VcbError(f"There is no folder {path}.")
    return path


def datasets(names: str | None) -> str | None:
    """Known datasets or tasks of theirs, between commas. Which configs there are depends on the data."""
    for name in filter(None, map(str.strip, (names or "").lower().split(","))):
        from vlm_conflict_bench.api import spec_for

        spec_for(name)
    return names


def suite(name: str | None) -> str | None:
    """A known suite."""
    if name is not None:
        from vlm_conflict_bench.api import tasks

        tasks.suite(name)
    return name
