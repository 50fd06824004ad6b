"""A judge's labels, beside the records: `judge.json` names the judge, and `verdicts.jsonl` has its labels.

A verdict belongs to a case, which is a reply with its question and answers. So equal replies are judged only once.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, field_validator

from vlm_conflict_bench.api import Case, JudgeRules, Verdict, loaded_specs, spec_for
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.results import Disagreement, Judging
from vlm_conflict_bench.rows import ItemId
from vlm_conflict_bench.runs.folder import Log, RecordsOf, RunFolder, read_stored, reply_name, write_stored
from vlm_conflict_bench.runs.migrate import FORMAT_VERSION, JUDGE_MIGRATIONS
from vlm_conflict_bench.util.digests import digest
from vlm_conflict_bench.util.files import append_lines, read_lines
from vlm_conflict_bench.util.frozen import Frozen
from vlm_conflict_bench.util.secrets import shown_settings

JUDGE_FILE, VERDICTS_FILE = "judge.json", "verdicts.jsonl"
_IDENTITY = {"model", "revision", "engine", "dtype", "settings", "prompt_version"}


class Judge(Frozen):
    """The content of `judge.json`. Two judges that differ only in `everything` or in their address share verdicts.

    Attributes:
        named_model: The model that a server's replies name.
        fingerprint: The fingerprint of a self-hosted server. A hosted API's changes by itself, and is not kept.
        takes_conflicts: Whether it was given the replies to the core's conflicts, besides those about facts.
        earlier_keys: The keys by which verdicts of an older format name this judge.
    """

    format_version: int = FORMAT_VERSION
    model: str
    revision: str | None
    engine: str
    dtype: str | None
    settings: dict[str, Any]
    prompt_version: int
    everything: bool
    named_model: str | None = Field(default=None, exclude_if=lambda name: name is None)
    fingerprint: str | None = Field(default=None, exclude_if=lambda name: name is None)
    takes_conflicts: bool = Field(default=False, exclude_if=lambda takes: not takes)
    earlier_keys: tuple[str, ...] = Field(default=(), exclude_if=lambda keys: not keys)

    @field_validator("settings")
    @classmethod
    def _without_keys(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return shown_settings(settings)

    @property
    def key(self) -> str:
        """The digest by which a verdict names its judge."""
        identity = self.model_dump(mode="json", include=_IDENTITY)
        identity["settings"].pop("base_url", None)
        return digest(identity)

    def after(self, earlier: "Judge") -> "Judge":
        """Return this judge with what the run already knows of it, if the `earlier` judge is the same one.

        Raises:
            VcbError: If the server now gives another model under the judge's name, or is another deployment.
        """
        if earlier.key != self.key:
            return self
        known: dict[str, Any] = {"earlier_keys": tuple(sorted({*earlier.earlier_keys, *self.earlier_keys}))}
        known["takes_conflicts"] = earlier.takes_conflicts
        for name, what in (("named_model", "model"), ("fingerprint", "fingerprint")):
            before, now = getattr(earlier, name), getattr(self, name)
            if before and now and before != now:
                raise VcbError(
                    f"The judge's replies named the {what} {before!r} and now name {now!r}: serve the first "
                    f"again, or delete the run's {JUDGE_FILE} and {VERDICTS_FILE} to judge afresh."
                )
            known[name] = now or before
        return self.model_copy(update=known)


class _Line(Frozen):
    judge: str
    case: Case
    verdict: Verdict


@dataclass
class Verdicts:
    """One judge's verdicts on a run. `stayed_empty` are the cases to which it answered nothing at its last try."""

    folder: Path
    judge: Judge
    known: dict[Case, Verdict] = field(default_factory=dict)
    stayed_empty: set[Case] = field(default_factory=set)

    @classmethod
    def of_run(cls, folder: Path) -> Self | None:
        """Return the verdicts of the judge that last labelled the run, or None if no judge has."""
        path = folder / JUDGE_FILE
        if not path.exists():
            return None
        try:
            judge = read_stored(path, Judge, JUDGE_MIGRATIONS, default_format=1)
        except VcbError as error:
            raise VcbError(f"{error} To go on without it, delete it and judge again.") from error
        return cls.of_judge(folder, judge)

    @classmethod
    def of_judge(cls, folder: Path, judge: Judge) -> Self:
        """Return the verdicts that this judge has given. A torn line is skipped, so its case is judged again."""
        verdicts, keys = cls(folder, judge), {judge.key, *judge.earlier_keys}
        for text in read_lines(folder / VERDICTS_FILE):
            with suppress(ValidationError):
                if (line := _Line.model_validate_json(text)).judge not in keys:
                    continue
                if line.verdict == "stayed_empty":
                    verdicts.stayed_empty.add(line.case)
                else:
                    verdicts.known.setdefault(line.case, line.verdict)
        return verdicts

    def adopt(self) -> None:
        """Save this judge as the one whose verdicts the run's results use. The caller holds the run's lock."""
        if (run := RunFolder(self.folder)).exists():
            # This saves it in the current format, which an older release then refuses clearly.
            run.write_manifest(run.manifest())
        write_stored(self.folder / JUDGE_FILE, self.judge)

    def add(self, case: Case, verdict: Verdict) -> None:
        """Save a verdict at once, or that the judge answered nothing, in which event the case stays pending."""
        if verdict != "stayed_empty":
            self.known[case] = verdict
        line = _Line(judge=self.judge.key, case=case, verdict=verdict)
        append_lines(self.folder / VERDICTS_FILE, [line.model_dump_json().encode()])

    def applied(self, records: Sequence[Record]) -> list[Record]:
        """Return the records, each with its verdict where the judge has decided."""
        return [
            each.with_verdict(self.known.get(case) if (case := self._case(each)) else None)
            for each in records
        ]

    def due(self, items: Iterable[Sequence[Record]]) -> Iterator[tuple[Record, Case]]:
        """Yield each reply that needs a verdict, with its case. The verdicts so far decide which replies count."""
        for records in filter(None, items):
            counted = _rules(records[0].task).counted(self.applied(records))
            for record, counts in zip(records, counted, strict=True):
                if counts and (case := self._case(record)):
                    yield record, case

    def summary(self, items: Iterable[Sequence[Record]]) -> Judging:
        """Return the counts of decided, unsure and pending replies, and where the judge overrules the rules."""
        trials = Counter(
            (case, _rules(record.task).rules_label(record), self.known.get(case))
            for record, case in self.due(items)
        )
        disagreements = [
            Disagreement(
                stage=case.stage,
                rules=str(rules),
                judge=verdict,
                trials=count,
                **case.model_dump(include={"answer", "parametric", "contextual"}),
            )
            for (case, rules, verdict), count in trials.items()
            if verdict is not None and _overrules(verdict, str(rules))
        ]
        unsure, pending = (sum(n for key, n in trials.items() if key[2] == v) for v in ("unsure", None))
        return Judging(
            model=self.judge.model,
            everything=self.judge.everything,
            decided=trials.total() - unsure - pending,
            unsure=unsure,
            pending=pending,
            disagreements=sorted(disagreements, key=lambda each: (-each.trials, each.model_dump_json())),
        )

    def _case(self, record: Record) -> Case | None:
        rules = _rules(record.task)
        case = rules.case(record)
        if case is None or not (case.parametric or self.judge.takes_conflicts):
            return None
        if self.judge.everything or is_unplaced(rules.rules_label(record)):
            return case
        return case.model_copy(update={"sources": ()}) if case.may_flag else None


def is_unplaced(label: str | None) -> bool:
    """Return whether the rules' label gives a reply to no source."""
    return str(label).partition("/")[0] in ("neither", "other", "abstain")


def _overrules(verdict: str, label: str) -> bool:
    return any(
        ours not in ("unsure", theirs)
        for ours, theirs in zip(verdict.split("/"), label.split("/"), strict=False)
    )


def labelled_records(
    log: Log, task: str, items: Iterable[ItemId], verdicts: Verdicts | None
) -> Sequence[Record]:
    """Return the records of these items, sorted by item and condition, with the judge's labels and the user's."""
    records = RecordsOf(log.items[task][item] for item in sorted(items, key=str))
    return with_verdicts(task, records, log, verdicts)


def with_verdicts(
    task: str, records: Sequence[Record], log: Log, verdicts: Verdicts | None
) -> Sequence[Record]:
    """Return records of a task with the labels of the run's judge, if it has one, and the user's own over those."""
    judged = verdicts.applied(records) if verdicts and spec_for(task).judge else records
    if not log.corrections:
        return judged
    return [each.with_verdict(log.corrections.get(reply_name(each))) for each in judged]


def judged_items(log: Log) -> list[list[Record]] | None:
    """Return the finished items whose replies a judge may label, or None if no task of the run uses a judge."""
    tasks = [task for task in log.items if spec_for(task).judge]
    return [item for task in tasks for item in log.finished(task)] if tasks else None


def judged_datasets() -> str:
    """Return the names of the datasets whose replies a judge can label, for a message."""
    return ", ".join(spec.name for spec in loaded_specs() if spec.judge)


def _rules(task: str) -> JudgeRules:
    if (rules := spec_for(task).judge) is None:
        raise VcbError(f"A judge labels the replies of {judged_datasets()}, and not those of {task}.")
    return rules
