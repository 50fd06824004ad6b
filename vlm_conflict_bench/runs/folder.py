"""The run folder: `run.json`, `records.jsonl` and `results.json`."""

import json
from bisect import bisect_right
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, Self, TypeVar, overload

import jsonlines
from pydantic import BaseModel, ValidationError

from vlm_conflict_bench.api import Design, Verdict, benchmark_for, spec_for
from vlm_conflict_bench.errors import VcbError, first_fault, first_line
from vlm_conflict_bench.records import Record, condition_key
from vlm_conflict_bench.results import Results
from vlm_conflict_bench.rows import ItemId
from vlm_conflict_bench.runs.existing import MANIFEST, require_run
from vlm_conflict_bench.runs.manifest import Manifest
from vlm_conflict_bench.runs.migrate import (
    FORMAT_VERSION,
    MANIFEST_MIGRATIONS,
    Migrations,
    mark_server_fault,
    migrated,
)
from vlm_conflict_bench.runs.resuming import obstacles
from vlm_conflict_bench.util.digests import digest
from vlm_conflict_bench.util.files import exclusive, read_lines, replacing, write_file, writing
from vlm_conflict_bench.util.secrets import redacted

PROBES = "probes"
"""The folder within a run that holds its probes' records."""
LABELS = "labels.jsonl"
"""The file of the labels that the user has given with `vcb label`."""
_MOST_PARSED = 80_000
"""How many records a log keeps parsed. It keeps the others as their lines, which take less memory."""

M = TypeVar("M", bound=BaseModel)
TrialKey = tuple[str, ItemId, str]


def trial_key(record: Record) -> TrialKey:
    """Return the task, item and condition that identify a record's trial within its run."""
    return record.task, record.item_id, condition_key(record.condition)


def reply_name(record: Record) -> str:
    """Return a short name for a trial's very reply, so that a label is never applied to another."""
    return f"r{digest(trial_key(record), record.response)[:15]}"


class Correction(BaseModel):
    """A line of `labels.jsonl`: the user's verdict on the reply of this `reply_name`."""

    reply: str
    verdict: Verdict


class PackedTrials(UserDict[str, Any]):
    """An item's records by their conditions. A record may be held as its line, and is then parsed on each read."""

    def __getitem__(self, key: str) -> Record:
        held: Record | bytes = self.data[key]
        return Record.model_validate_json(held) if isinstance(held, bytes) else held


class RecordsOf(Sequence[Record]):
    """A view of these items' records as one sequence, ordered by item and then by condition."""

    def __init__(self, items: Iterable[Mapping[str, Record]]) -> None:
        self._items = list(items)
        self._starts = [0, *accumulate(map(len, self._items))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Record]:
        return (trials[key] for trials in self._items for key in sorted(trials))

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        place = range(len(self))[index]
        item = bisect_right(self._starts, place) - 1
        return self._items[item][sorted(self._items[item])[place - self._starts[item]]]


@dataclass
class Log:
    """A run's records, one for each trial, by task, item and condition.

    Attributes:
        strays: The lines that are torn, repeated, damaged, or of no item of the run.
        has_stored_faults: Whether an API's faults may have been stored as answers. They are then read as errors.
        damage: What is wrong with each stray that is a trial's record but cannot be scored.
        corrections: The user's own verdict on each reply that has one, by `reply_name`.
    """

    items: dict[str, dict[ItemId, MutableMapping[str, Record]]]
    design: Design
    strays: list[bytes] = field(default_factory=list)
    has_stored_faults: bool = False
    damage: list[str] = field(default_factory=list)
    corrections: dict[str, str] = field(default_factory=dict)
    _added: int = field(default=0, init=False, repr=False, compare=False)

    @classmethod
    def empty(cls, manifest: Manifest) -> Self:
        """Return a log of a run's tasks and items that has no records yet."""
        return cls(
            {task: {item: {} for item in data.item_ids} for task, data in manifest.datasets.items()},
            manifest.design,
            has_stored_faults=manifest.remote and manifest.first_format == 1,
        )

    def records(self, task: str) -> list[Record]:
        """Return a task's records, in an order that does not depend on how the run went."""
        return list(RecordsOf(self.items[task].values()))

    def all_records(self) -> Iterator[Record]:
        """Yield the records of every task, in that same order."""
        return (record for items in self.items.values() for record in RecordsOf(items.values()))

    def finished_ids(self, task: str) -> list[ItemId]:
        """Return the ids of the items whose trials all have a reply."""
        items = ((name, [trials[key] for key in sorted(trials)]) for name, trials in self.items[task].items())
        is_whole = benchmark_for(task, self.design).finished
        return [
            name for name, item in items if item and all(r.error is None for r in item) and is_whole(item)
        ]

    def count_unfinished(self, task: str) -> int:
        """Return how many of a task's items have a failed or missing trial."""
        return len(self.items[task]) - len(self.finished_ids(task))

    def finished(self, task: str) -> list[list[Record]]:
        """Return the records of each finished item."""
        return [list(RecordsOf([self.items[task][item]])) for item in self.finished_ids(task)]

    def add(self, line: bytes) -> None:
        """Add a line of `records.jsonl`. Of two records for one trial, the first that has a reply is kept."""
        try:
            record = Record.model_validate_json(line)
            trials = self.items[record.task][record.item_id]
        except (ValidationError, KeyError):
            self.strays.append(line)
            return
        key = _key(*record.condition.items())
        if lacking := _missing_key(record):
            self.strays.append(line)
            self.damage.append(f"a record of {record.task}, item {record.item_id!r}, lacks {lacking}")
        elif key in trials and trials[key].error is None:
            self.strays.append(line)
        elif self.has_stored_faults and (marked := mark_server_fault(record)) is not record:
            trials[key] = marked
        elif self._added < _MOST_PARSED:
            trials[key] = record
            self._added += 1
        else:
            if not isinstance(trials, PackedTrials):
                trials = self.items[record.task][record.item_id] = PackedTrials(trials)
            trials[key] = line


@lru_cache(maxsize=1 << 14)
def _key(*entries: tuple[str, str | int]) -> str:
    return condition_key(dict(entries))


def _missing_key(record: Record) -> str | None:
    """Return the first expected value that scoring needs and the record lacks, or None."""
    for name, kind in spec_for(record.task).expected_keys(record).items():
        if not isinstance(record.expected.get(name), kind):
            return f"a valid expected.{name}"
    return None


def read_stored(path: Path, kind: type[M], migrations: Migrations, default_format: int | None = None) -> M:
    """Return a JSON file of a run, migrated in memory to the current format.

    `default_format` is the format of a file that states none.

    Raises:
        VcbError: If the file is damaged, or has a newer format.
    """
    try:
        stored = {"format_version": default_format} | json.loads(path.read_bytes())
        if type(version := stored["format_version"]) is not int or version < 1:
            raise ValueError("it has no valid format_version.")
        if version <= FORMAT_VERSION:
            return kind.model_validate(migrated(stored, migrations))
    except ValidationError as error:
        raise VcbError(f"{path} is damaged: {first_fault(error)}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise VcbError(f"{path} is damaged: {first_line(error)}") from error
    raise VcbError(
        f"{path} was written by a newer vlm-conflict-bench, in format {version}, and this version reads formats up "
        f"to {FORMAT_VERSION}: upgrade to read it."
    )


def write_stored(path: Path, content: BaseModel) -> None:
    """Replace a JSON file in one step, so that a killed process leaves the old content or the new."""
    write_file(path, content.model_dump_json(indent=2) + "\n")


class RunFolder:
    """The files of one run."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._manifest = self.path / MANIFEST
        self._records = self.path / "records.jsonl"
        self.results_file = self.path / "results.json"
        self._aside = self.path / "set-aside.jsonl"

    @contextmanager
    def locked(self, advice: str = "wait for it, or choose another --out") -> Iterator[None]:
        """Keep other processes out of the folder. The system drops the lock when its holder dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        with exclusive(self.path / ".lock", f"Another run is using {self.path}: {advice}."):
            yield

    def exists(self) -> bool:
        """Return whether a run has been started here."""
        return self._manifest.is_file()

    def manifest(self) -> Manifest:
        """Return the run's settings in the current format. The stored file is not changed."""
        return read_stored(require_run(self.path) / MANIFEST, Manifest, MANIFEST_MIGRATIONS)

    def check(self, manifest: Manifest) -> Manifest | None:
        """Return the stored manifest, if any. Raises `VcbError` unless these settings resume or extend its run."""
        if not self.exists():
            if self._records.exists():
                raise VcbError(f"{self.path} has records but no run.json: choose another --out.")
            return None
        stored = self.manifest()
        if differences := obstacles(stored, manifest):
            raise VcbError(
                f"{self.path} holds a run with other settings ({'; '.join(differences)}): "
                "repeat its settings to resume it, or choose another --out."
            )
        return stored

    def write_manifest(self, manifest: Manifest) -> None:
        """Save `run.json`, with any key in its notes hidden."""
        notes = list(dict.fromkeys(map(redacted, manifest.notes)))
        write_stored(self._manifest, manifest.model_copy(update={"notes": notes}))

    def write_results(self, results: Results) -> None:
        """Save `results.json`."""
        write_stored(self.results_file, results)

    def log(self, manifest: Manifest) -> Log:
        """Read the records of the tasks and items that the manifest lists."""
        log = Log.empty(manifest)
        for line in read_lines(self._records):
            log.add(line)
        for number, line in enumerate(read_lines(self.path / LABELS), start=1):
            try:
                correction = Correction.model_validate_json(line)
            except ValidationError as error:
                raise VcbError(
                    f"{self.path / LABELS} is damaged in line {number}: {first_fault(error)}."
                ) from error
            log.corrections[correction.reply] = correction.verdict
        return log

    def tidy(self, log: Log) -> None:
        """Leave only trials with a reply, in `log` and on disk. Other lines move to `set-aside.jsonl`."""
        aside, log.strays = log.strays, []
        for items in log.items.values():
            for trials in items.values():
                for key in [key for key, record in trials.items() if record.error is not None]:
                    aside.append(trials.pop(key).model_dump_json().encode())
        self.set_aside(aside)
        with replacing(self._records) as draft, _appending(draft) as append:
            for record in log.all_records():
                append(record)

    def set_aside(self, lines: Sequence[bytes]) -> None:
        """Add lines that are no part of the results to `set-aside.jsonl`.

        The file holds each line once, so an interrupted command can be repeated. Keys are hidden in all of its lines,
        including those that it already had.
        """
        stored = [line.rstrip() for line in read_lines(self._aside)]
        kept = list(dict.fromkeys(_redacted_line(line.rstrip()) for line in (*stored, *lines)))
        if kept != stored:
            write_file(self._aside, b"".join(line + b"\n" for line in kept))

    def stayed_empty(self) -> set[TrialKey]:
        """Return the task, item and condition of each trial that was set aside because the model answered nothing."""
        trials = set()
        for line in read_lines(self._aside):
            with suppress(ValidationError):
                if (record := Record.model_validate_json(line)).stayed_empty:
                    trials.add(trial_key(record))
        return trials

    @contextmanager
    def appending(self) -> Iterator[Callable[[Record], object]]:
        """Yield a function that appends a record to `records.jsonl` and flushes it."""
        self.results_file.unlink(missing_ok=True)
        with writing(self._records), _appending(self._records) as append:
            yield append


def _redacted_line(line: bytes) -> bytes:
    """Return a line without keys. A record hides its own, and keeps an id or a reply that looks like one."""
    hidden = redacted(line.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if hidden != line:
        with suppress(ValidationError):
            return Record.model_validate_json(line).model_dump_json().encode()
    return hidden


@contextmanager
def _appending(path: Path) -> Iterator[Callable[[Record], object]]:
    with jsonlines.open(path, "a", flush=True, compact=True) as writer:
        yield lambda record: writer.write(record.model_dump())
