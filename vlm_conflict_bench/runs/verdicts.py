"""A judge's labels, beside the records: `judge.json` names the judge, and `verdicts.jsonl` has its labels.

A verdict belongs to a case, not to a trial, so equal replies are judged once and alike.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from vlm_conflict_bench.api import Case, JudgeRules, Verdict, loaded_specs, spec_for
from vlm_conflict_bench.digests import digest
from vlm_conflict_bench.disk import append_lines, read_lines, replacing
from vlm_conflict_bench.errors import VcbError, first_fault
from vlm_conflict_bench.frozen import Frozen
from vlm_conflict_bench.records import JudgedRecord, Record
from vlm_conflict_bench.results import Disagreement, Judging
from vlm_conflict_bench.runs.folder import Log

JUDGE_FILE, VERDICTS_FILE = "judge.json", "verdicts.jsonl"


class Judge(Frozen):
    """`judge.json`. Verdicts carry over between two judges that differ only in `everything`."""

    model: str
    revision: str | None
    engine: str
    dtype: str | None
    settings: dict[str, Any]
    prompt_version: int
    everything: bool

    @property
    def key(self) -> str:
        """What a verdict names its judge by."""
        return digest(self.model_dump(mode="json", exclude={"everything"}))


class _Line(Frozen):
    judge: str
    case: Case
    verdict: Verdict


@dataclass
class Verdicts:
    """One judge's verdicts on a run."""

    folder: Path
    judge: Judge
    known: dict[Case, Verdict] = field(default_factory=dict)

    @classmethod
    def of_run(cls, folder: Path) -> Self | None:
        """Those of the judge that last took the run, if any has."""
        path = folder / JUDGE_FILE
        if not path.exists():
            return None
        try:
            return cls.of_judge(folder, Judge.model_validate_json(path.read_bytes()))
        except ValidationError as error:
            raise VcbError(f"{path} is damaged ({first_fault(error)}): delete it and judge again.") from error

    @classmethod
    def of_judge(cls, folder: Path, judge: Judge) -> Self:
        """Those that this judge has given. A torn line is skipped, so its case is judged again."""
        verdicts, key, path = cls(folder, judge), judge.key, folder / VERDICTS_FILE
        for text in read_lines(path):
            with suppress(ValidationError):
                if (line := _Line.model_validate_json(text)).judge == key:
                    verdicts.known.setdefault(line.case, line.verdict)
        return verdicts

    def adopt(self) -> None:
        """Make this judge the run's own."""
        with replacing(self.folder / JUDGE_FILE) as draft:
            draft.write_text(self.judge.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def add(self, case: Case, verdict: Verdict) -> None:
        """Save a verdict at once."""
        self.known[case] = verdict
        line = _Line(judge=self.judge.key, case=case, verdict=verdict)
        append_lines(self.folder / VERDICTS_FILE, [line.model_dump_json().encode()])

    def applied(self, records: Sequence[Record]) -> list[Record]:
        """The records, each with its verdict where the judge has decided."""
        verdicts = (case and self.known.get(case) for case in map(self._case, records))
        return [
            record if verdict in (None, "unsure") else JudgedRecord(**dict(record), verdict=str(verdict))
            for record, verdict in zip(records, verdicts, strict=True)
        ]

    def due(self, items: Iterable[Sequence[Record]]) -> Iterator[tuple[Record, Case]]:
        """The replies that the judge takes, of those that count by its verdicts so far."""
        for records in filter(None, items):
            counted = _rules(records[0].task).counted(self.applied(records))
            for record, counts in zip(records, counted, strict=True):
                if counts and (case := self._case(record)):
                    yield record, case

    def summary(self, items: Iterable[Sequence[Record]]) -> Judging:
        """How far the judge has come, and where it overrules the rules, the most frequent first."""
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
                **case.model_dump(exclude={"question"}),
            )
            for (case, rules, verdict), count in trials.items()
            if verdict is not None and verdict not in ("unsure", rules)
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
        return case if case and (self.judge.everything or rules.rules_label(record) == "neither") else None


def with_verdicts(task: str, records: list[Record], verdicts: Verdicts | None) -> list[Record]:
    """A task's records as the judge labels them, if there is one and the task has use for it."""
    return verdicts.applied(records) if verdicts and spec_for(task).judge else records


def judged_items(log: Log) -> list[list[Record]] | None:
    """The finished items whose replies a judge may label. None if the run has no task for a judge."""
    tasks = [task for task in log.items if spec_for(task).judge]
    return [item for task in tasks for item in log.finished(task)] if tasks else None


def judged_datasets() -> str:
    """The datasets whose replies a judge can label, for a message."""
    return " and ".join(spec.name for spec in loaded_specs() if spec.judge)


def _rules(task: str) -> JudgeRules:
    if (rules := spec_for(task).judge) is None:
        raise VcbError(f"A judge labels the replies of {judged_datasets()}, not of {task}.")
    return rules
