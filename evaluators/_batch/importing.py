"""`vcb import`."""

import codecs
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from vlm_conflict_bench._plugin_errors import naming_broken_plugins
from vlm_conflict_bench.attribution.replies import without_reasoning
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators._batch.ledger import Due, Ledger
from vlm_conflict_bench.evaluators._batch.lines import Answer, read_answer
from vlm_conflict_bench.evaluators._failures import Failures
from vlm_conflict_bench.evaluators.openai_engine._faults import one_line
from vlm_conflict_bench.evaluators.planning import stored_plans
from vlm_conflict_bench.evaluators.runner import record_of
from vlm_conflict_bench.requests import Reply
from vlm_conflict_bench.runs.folder import RunFolder
from vlm_conflict_bench.runs.manifest import ServerFacts

_LONGEST_LINE = 50_000_000
_EMPTY = "The reply was empty. If it is so again in a later batch, that is taken as the model's answer."
_USED_UP = "Reasoning used up the token limit, so the next request has more."


@dataclass
class Imported:
    """What became of the lines that were given, and of the requests that were open.

    Attributes:
        taken: Replies that are now records.
        failed: Requests whose lines held only errors. They are asked again.
        missing: Open requests that no line answered. They are asked again.
        repeated: The places, as FILE:LINE, of lines for a request that already has its reply.
        unknown: Those of lines for no request of this run.
        unreadable: Those of lines that are not JSON with a `custom_id`.
        requests: The new request files, each with its count. There is none once the run is complete.
    """

    taken: int = 0
    failed: int = 0
    missing: int = 0
    repeated: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    requests: dict[Path, int] = field(default_factory=dict)


class _Line(NamedTuple):
    place: str
    file_digest: str
    text: bytes
    answer: Answer


@naming_broken_plugins()
def import_replies(run: str | Path, files: str | Path | Sequence[str | Path]) -> Imported:
    """Add OpenAI Batch output and error files to a run, in any order, and write the requests that are then open.

    Of several replies to one request the first stands. Lines that are not taken are kept in `set-aside.jsonl`.

    Raises:
        VcbError: If a file holds requests, no line is of this run, or the replies name two models. Nothing is changed.
    """
    folder = RunFolder(run)
    if not folder.manifest().engine_settings.get("batch"):
        raise VcbError(f"{folder.path} was not begun by `vcb export`, so it takes no replies from a file.")
    with folder.locked():
        manifest = folder.manifest()
        intake = _Intake(Ledger(folder, manifest, stored_plans(manifest, manifest.datasets)))
        for file in [files] if isinstance(files, str | Path) else files:
            intake.read(Path(file))
        return intake.finish()


class _Intake:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._outcome, self._failures = ledger, Imported(), Failures("requests")
        self._lines: dict[str, list[_Line]] = defaultdict(list)
        self._aside: list[bytes] = []

    def read(self, path: Path) -> None:
        if not path.is_file():
            raise VcbError(f"There is no file {path}.")
        with path.open("rb") as file:
            file_digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
            file.seek(0)
            for number, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE + 1), b""), start=1):
                if len(text) > _LONGEST_LINE:
                    raise VcbError(
                        f"{path}, line {number}, is longer than the limit of {_LONGEST_LINE:,} bytes."
                    )
                if text := text.removeprefix(codecs.BOM_UTF8).strip():
                    self._file_line(f"{path}:{number}", file_digest, text)

    def _file_line(self, place: str, file_digest: str, text: bytes) -> None:
        try:
            line = json.loads(text)
        except (ValueError, RecursionError):
            line = None
        if not (isinstance(line, dict) and isinstance(line.get("custom_id"), str)):
            self._outcome.unreadable.append(place)
            self._aside.append(text)
        elif "body" in line and not {"response", "error"} & line.keys():
            raise VcbError(f"{place} is a request: give the files that hold the replies.")
        else:
            self._lines[line["custom_id"]].append(_Line(place, file_digest, text, read_answer(line)))

    def finish(self) -> Imported:
        ledger, outcome = self._ledger, self._outcome
        was_open = {due.custom_id for due in ledger.due() if due.record is None}
        given, unanswered = len(self._lines), []
        is_answering = self._any_reply()
        for due in ledger.due():
            lines = self._lines.pop(due.custom_id, []) + self._lines.pop(due.roomy_id, [])
            if due.record is not None:
                self._pass_over(lines, outcome.repeated)
            elif not (lines and self._settle(due, lines, is_answering)):
                outcome.failed += bool(lines)
                outcome.missing += not lines and due.custom_id in was_open
                unanswered.append(due)
        self._pass_over([line for lines in self._lines.values() for line in lines], outcome.unknown)
        if len(self._lines) == given:
            raise VcbError(
                f"No line is a reply to a request of {ledger.folder.path}: {len(outcome.unknown):,} have an unknown "
                f"custom_id, and {len(outcome.unreadable):,} are not a JSON object with one, on one line of UTF-8."
            )
        ledger.folder.set_aside(self._aside)
        ledger.save()
        self._failures.tell()
        outcome.requests = ledger.write_requests(unanswered)
        return outcome

    def _any_reply(self) -> bool:
        """Whether the model has answered anything. If not, an empty or filtered reply may be the server's fault."""
        log = self._ledger.log
        given = (line.answer.completion.reply.text for lines in self._lines.values() for line in lines)
        return any(given) or any(record.response for task in log.items for record in log.records(task))

    def _settle(self, due: Due, lines: Sequence[_Line], is_answering: bool) -> bool:
        """Record the first reply among a request's lines, or else its last error. True if it has a reply."""
        replies = [self._reply(due, line, is_answering) for line in lines]
        first = next((n for n, reply in enumerate(replies) if reply.error is None), None)
        self._ledger.add(record_of(due.task, due.trial, [replies[-1 if first is None else first]]))
        for number, (line, reply) in enumerate(zip(lines, replies, strict=True)):
            if number != first:
                self._pass_over([line], [] if reply.error else self._outcome.repeated)
        if first is None:
            self._failures.add(str(replies[-1].error))
            return False
        self._note_who_replied(lines[first])
        self._outcome.taken += 1
        return True

    def _reply(self, due: Due, line: _Line, is_answering: bool) -> Reply:
        """A line's outcome, with what a direct run would ask again as an error."""
        state, completion = self._ledger.state, line.answer.completion
        reply = completion.reply
        if reply.finish_reason == "refused" and not is_answering:
            return Reply(error=f"Every request was refused, which may be the server's fault: {reply.refusal}")
        if completion.empty:
            again = (
                is_answering
                and state.came_empty.setdefault(due.custom_id, line.file_digest) != line.file_digest
            )
            return Reply("", "empty", reasoning=reply.reasoning) if again else Reply(error=_EMPTY)
        used_up = reply.finish_reason == "length" and (
            completion.reasoned or not without_reasoning(reply.text or "")
        )
        if used_up and state.arguments.reasoning_tokens and line.answer.custom_id == due.custom_id:
            state.needs_room.add(due.custom_id)
            return Reply(error=_USED_UP)
        return reply

    def _note_who_replied(self, line: _Line) -> None:
        manifest = self._ledger.manifest
        model, fingerprint = (
            one_line(str(line.answer.body.get(name) or "")) for name in ("model", "system_fingerprint")
        )
        facts = manifest.server = manifest.server or ServerFacts()
        if model and facts.model and model != facts.model:
            raise VcbError(
                f"The run's replies name the model {facts.model!r}, and {line.place} names {model!r}. One run may not "
                "mix two models, so nothing was imported."
            )
        facts.add(ServerFacts(model=model or None, fingerprints=[fingerprint] if fingerprint else []))
        manifest.usage = dict(Counter(manifest.usage) + Counter(line.answer.usage))

    def _pass_over(self, lines: Sequence[_Line], places: list[str]) -> None:
        places += [line.place for line in lines]
        self._aside += [line.text for line in lines]
