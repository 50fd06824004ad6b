"""An entry that the first release made: it is checked by that release's rules, and shown by today's."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from vlm_conflict_bench.api import benchmark_for, spec_for, split
from vlm_conflict_bench.attribution import FIRST_RULES, rules_of
from vlm_conflict_bench.attribution._first_release.estimates import had_dataset, had_estimate
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.leaderboard.entry import Claim, Claims, Entry, Line
from vlm_conflict_bench.leaderboard.replaying import Scores, due_rows, replayed, scores_of
from vlm_conflict_bench.leaderboard.storage import RESULTS
from vlm_conflict_bench.records import condition_key
from vlm_conflict_bench.remarks import Remark, RemarkKind, kind_of
from vlm_conflict_bench.results import Estimate
from vlm_conflict_bench.rows import ItemId
from vlm_conflict_bench.runs.folder import Log


class Carried(NamedTuple):
    """What follows from such an entry.

    Attributes:
        claims: The results that it should state.
        scores: Its results by today's rules.
        whole: Whether it has just the trials that today's rules ask, and no verdict that they would not have got.
    """

    claims: Claims
    scores: Scores
    whole: bool


class _AsAsked(Log):
    """A log in which every item counts, with the trials that it has."""

    def finished_ids(self, task: str) -> list[ItemId]:
        return list(self.items[task])


def carry_over(entry: Entry) -> Carried:
    """Score an entry by the first rules and by today's.

    Raises:
        VcbError: Unless the first release could have made it, and it has the trials that that release asked.
    """
    _require_first_release(entry)
    with rules_of(FIRST_RULES):
        log = replayed(entry)
        stated = scores_of(entry, log).claims()
    claims = Claims(estimates=_of_first_release(stated.estimates), judged=_of_first_release(stated.judged))
    lines = [
        line.model_copy(update={"verdict": None}) if _misjudged(line, log) else line for line in entry.lines
    ]
    scores = scores_of(replace(entry, lines=lines), _AsAsked(log.items, log.design))
    lost = Counter(old.task for old, new in zip(entry.lines, lines, strict=True) if old is not new)
    changed = Counter(
        task for task in entry.header.datasets for _ in _with_other_trials_due(entry, log, task)
    )
    for task, count in changed.items():
        scores = _note_other_trials(scores, task, count)
    for task, count in lost.items():
        scores = _note_lost_verdicts(scores, task, count)
    return Carried(claims, scores, whole=not (changed or lost))


def _require_first_release(entry: Entry) -> None:
    header = entry.header
    later = (
        header.protocol != 1
        or not all(had_dataset(split(task)[0]) for task in header.datasets)
        or any(line.reasoned or line.unanswered for line in entry.lines)
    )
    if later:
        raise VcbError(
            f"{RESULTS} is by the first release's rules, but that release did not make this entry."
        )


def _of_first_release(claims: list[Claim]) -> list[Claim]:
    return [claim for claim in claims if had_estimate(split(claim.task)[0], claim.metric, claim.slice)]


def _misjudged(line: Line, log: Log) -> bool:
    """Whether the judge was shown something else than today's rules take for the answer, such as its reasoning."""
    if line.verdict is None or (judging := spec_for(line.task).judge) is None:
        return False
    record = log.items[line.task][line.item_id][condition_key(line.condition)]
    with rules_of(FIRST_RULES):
        shown = judging.case(record)
    return shown != judging.case(record)


def _with_other_trials_due(entry: Entry, log: Log, task: str) -> Iterator[ItemId]:
    """The items whose earlier replies, as today's rules read them, lead to other trials than were asked."""
    benchmark = benchmark_for(task, entry.header.design)
    for row in due_rows(entry, task) if benchmark.stages > 1 else ():
        asked = log.items[task][row.item_id]
        stages = (benchmark.trials(row, stage, list(asked.values())) for stage in range(benchmark.stages))
        if {condition_key(trial.condition) for trials in stages for trial in trials} != asked.keys():
            yield row.item_id


def _note_other_trials(scores: Scores, task: str, items: int) -> Scores:
    remark = Remark(
        "incomplete",
        f"An earlier release chose this entry's trials. For {items} of its items today's rules would ask others: "
        "only those that were asked and are still due count.",
    )
    # No judge labels these estimates, so a remark about one can only be a wrong guess at why pairs were not asked.
    estimates = [_warned(each, task, remark, in_place_of="judge") for each in scores.results.estimates]
    return scores._replace(
        results=scores.results.model_copy(update={"estimates": estimates}),
        judged=[_warned(each, task, remark) for each in scores.judged],
    )


def _note_lost_verdicts(scores: Scores, task: str, verdicts: int) -> Scores:
    remark = Remark(
        "judge",
        f"{verdicts} verdicts are of other words than today's rules take for the answer: "
        "the rules label those replies.",
    )
    return scores._replace(judged=[_warned(each, task, remark) for each in scores.judged])


def _warned(estimate: Estimate, task: str, remark: Remark, in_place_of: RemarkKind | None = None) -> Estimate:
    """An estimate with a further warning, if it is of this task or pools it."""
    if estimate.task not in (task, split(task)[0]):
        return estimate
    kept = [warning for warning in estimate.warnings if kind_of(warning) != in_place_of]
    return estimate.model_copy(update={"warnings": (*kept, remark)})
