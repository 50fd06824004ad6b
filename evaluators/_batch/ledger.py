"""Which requests a run of batches has, which of them are open, and the files that hold those."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel, ValidationError

from vlm_conflict_bench.api import Trial
from vlm_conflict_bench.digests import digest
from vlm_conflict_bench.disk import replacing, writing
from vlm_conflict_bench.errors import VcbError, first_fault
from vlm_conflict_bench.evaluators._batch.lines import BatchArguments, request_line
from vlm_conflict_bench.evaluators.openai_engine.server import data_url
from vlm_conflict_bench.evaluators.runner import TaskPlan, record_of
from vlm_conflict_bench.progress import Bars
from vlm_conflict_bench.records import Record, condition_key
from vlm_conflict_bench.requests import Generate
from vlm_conflict_bench.runs.folder import RunFolder
from vlm_conflict_bench.runs.manifest import Manifest

MOST_REQUESTS, MOST_BYTES = 50_000, 200_000_000
"""OpenAI's limits on one input file."""
_OURS = re.compile(r"part-\d{3,}\.jsonl")


class _State(BaseModel):
    """`batch.json`: what earlier imports found that the records do not say.

    Attributes:
        arguments: How the requests are written.
        needs_room: The requests whose limit went on reasoning.
        came_empty: The requests whose reply was empty, each with a digest of the file that said so.
    """

    arguments: BatchArguments
    needs_room: set[str] = set()
    came_empty: dict[str, str] = {}


@dataclass(frozen=True)
class Due:
    """A trial that the run needs. `record` is its reply so far, and `custom_id` names its first request."""

    task: str
    trial: Trial
    request: Generate
    custom_id: str
    record: Record | None

    @property
    def roomy_id(self) -> str:
        """Names the same request with room for reasoning."""
        return f"{self.custom_id}-long"


class Ledger:
    """A run's trials, as requests with ids. The caller holds the folder's lock."""

    def __init__(
        self,
        folder: RunFolder,
        manifest: Manifest,
        plans: Sequence[TaskPlan],
        arguments: BatchArguments | None = None,
    ) -> None:
        self.folder, self.manifest, self._plans = folder, manifest, plans
        self._file, self.log = folder.path / "batch.json", folder.log(manifest)
        if arguments is None or self._file.exists():
            try:
                self.state = _State.model_validate_json(self._file.read_bytes())
            except ValidationError as error:
                raise VcbError(f"{self._file} is damaged: {first_fault(error)}.") from error
        else:
            self.state = _State(arguments=arguments)
        self.state.arguments = arguments or self.state.arguments
        self._run = digest(manifest.model, self.state.arguments.model_dump())

    def due(self) -> Iterator[Due]:
        """Every trial that is due, answered or not. What is `add`ed meanwhile opens its item's next stage."""
        for plan in self._plans:
            for row in plan.rows:
                done = self.log.items[plan.task][row.item_id]
                for stage in range(plan.benchmark.stages):
                    earlier = tuple(record for record in done.values() if record.error is None)
                    trials = list(plan.benchmark.trials(row, stage, earlier))
                    for trial in trials:
                        yield from self._due(plan, trial, done.get(condition_key(trial.condition)))
                    replies = (done.get(condition_key(trial.condition)) for trial in trials)
                    if not all(record and record.error is None for record in replies):
                        break

    def _due(self, plan: TaskPlan, trial: Trial, record: Record | None) -> Iterator[Due]:
        requests = [each for each in plan.requests(trial, can_score=False) if isinstance(each, Generate)]
        if not requests and record is None:  # it only scores, so there is nothing to ask
            self.add(record_of(plan.task, trial, []))
        for request in requests:
            # With the model and the prompt in it, an id cannot bring another run's reply into this one.
            name = digest(self._run, plan.task, trial.item_id, dict(trial.condition), repr(request))
            yield Due(
                plan.task, trial, request, f"vcb-{name}", record if record and record.error is None else None
            )

    def add(self, record: Record) -> None:
        """Take a trial's outcome. It reaches the disk with `save`."""
        self.log.items[record.task][record.item_id][condition_key(record.condition)] = record

    def save(self) -> None:
        """Write the settings and the records. Failed trials move to `set-aside.jsonl`."""
        self.folder.write_manifest(self.manifest)
        with replacing(self._file) as draft:
            draft.write_text(self.state.model_dump_json(indent=2) + "\n", encoding="utf-8")
        self.folder.tidy(self.log)
        (self.folder.path / "results.json").unlink(missing_ok=True)

    def write_requests(self, due: Sequence[Due]) -> dict[Path, int]:
        """Put these in the place of the earlier request files, and give each new file with its count."""
        target, url_of = self.folder.path / "requests", lru_cache(maxsize=8)(data_url)
        target.mkdir(exist_ok=True)
        counts: dict[str, int] = {}
        with TemporaryDirectory(dir=self.folder.path, prefix=".draft") as draft, Bars("requests") as bars:
            advance, name, size = bars.add("writing", len(due)), "", 0
            for each in due:
                custom_id, request = self._next_attempt(each)
                line = (
                    request_line(custom_id, self.manifest.model, request, self.state.arguments, url_of)
                    + b"\n"
                )
                if not name or counts[name] == MOST_REQUESTS or size + len(line) > MOST_BYTES:
                    name, size = f"part-{len(counts) + 1:03}.jsonl", 0
                with writing(target / name), Path(draft, name).open("ab") as file:
                    size += file.write(line)
                counts[name] = counts.get(name, 0) + 1
                advance(1)
            for old in (path for path in target.iterdir() if _OURS.fullmatch(path.name)):
                old.unlink()
            return {Path(draft, name).rename(target / name): count for name, count in counts.items()}

    def _next_attempt(self, due: Due) -> tuple[str, Generate]:
        if due.custom_id not in self.state.needs_room:
            return due.custom_id, due.request
        limit = due.request.max_tokens + self.state.arguments.reasoning_tokens
        return due.roomy_id, replace(due.request, max_tokens=limit)
