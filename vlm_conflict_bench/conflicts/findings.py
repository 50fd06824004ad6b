"""The two findings on a conflict: does the model prefer one source, and does it notice that they disagree?"""

from collections.abc import Iterator

from vlm_conflict_bench.api import Argument, Check, ReplyGroup, TaskRun, third_of
from vlm_conflict_bench.conflicts.answer import percent
from vlm_conflict_bench.conflicts.preference import SIDES
from vlm_conflict_bench.display import EstimateLookup
from vlm_conflict_bench.display.formatting import with_interval_text
from vlm_conflict_bench.prompts import NEUTRAL
from vlm_conflict_bench.results import Measure, Slice

_RESOLUTION = 15
"""An interval is wide if it reaches further than this many points from its value."""
_OF_DIRECT_QUESTION = {
    "detection_rate": ("conflict",),
    "false_alarm_rate": ("agree",),
    "net_detection": ("conflict", "agree"),
    "net_detection_among_answers": ("conflict", "agree"),
}


def arguments(run: TaskRun) -> Iterator[Argument]:
    """Yield the arguments on `text_preference` and `net_detection`, for those that the task measures."""
    measured = {estimate.metric for estimate in run.estimates.estimates}
    if "net_text_preference" in measured:
        yield _preference(run.estimates)
    if "net_detection" in measured:
        yield _detection(run.estimates)


def _preference(found: EstimateLookup) -> Argument:
    headline, net = found("text_preference"), found("net_text_preference")
    guessed = [source for source in SIDES if not _reads_better_than_chance(found, source)]
    objection = f"it may only be guessing from the {_WORDS[guessed[0]]} alone" if guessed else None
    return Argument(
        metric="text_preference",
        headline=headline,
        says=(
            "Where it can read both sources, it prefers the picture",
            "Where it can read both sources, it shows no clear preference",
            "Where it can read both sources, it prefers the text",
        ),
        numbers=f"text minus picture: {_points(headline)} on {headline.n:,} cases",
        causes={
            "order": "the order of the sources",
            "guessing": "lucky guesses at a source that it cannot read",
        },
        check=Check(
            metric="net_text_preference",
            remaining=net,
            words=f"in both orders, and with guesses counted against it, that is {_points(net)}",
            survives_above=third_of(headline),
            explained_below=third_of(headline),
            found=("guessing",),
            against_survival=objection,
        ),
        resolution=_RESOLUTION,
    )


_WORDS = {"image": "picture", "text": "text"}


def _reads_better_than_chance(found: EstimateLookup, source: str) -> bool:
    """Return whether a source alone clearly yields its own answer more often than that of the unseen other source."""
    own, other = (
        found(f"{name}_rate", sources=f"{source}_alone") for name in sorted(SIDES, key=source.__ne__)
    )
    return own.low is not None and other.high is not None and own.low > other.high


def _detection(found: EstimateLookup) -> Argument:
    headline, clear = found("net_detection"), found("net_detection_among_answers")
    detected, alarms = (percent(found(metric)) for metric in ("detection_rate", "false_alarm_rate"))
    return Argument(
        metric="net_detection",
        headline=headline,
        says=(
            "Asked whether its sources disagree, it says yes more often when they agree",
            "Asked whether its sources disagree, it does not clearly tell a conflict from agreement",
            "Asked whether its sources disagree, it tells a conflict from agreement",
        ),
        numbers=f"it says yes to {detected} of conflicts and {alarms} of agreeing sources, "
        f"a difference of {_points(headline)}",
        causes={"unclear_replies": "replies that say neither yes nor no"},
        check=Check(
            metric="net_detection_among_answers",
            remaining=clear,
            words=f"among clear replies the difference is {_points(clear)}",
            survives_above=third_of(headline),
            explained_below=third_of(headline),
            found=("unclear_replies",),
        ),
        resolution=_RESOLUTION,
    )


def _points(measure: Measure) -> str:
    return "unknown" if measure.value is None else with_interval_text(measure, 0, "points")


def replies_behind(metric: str, where: Slice) -> Iterator[ReplyGroup]:
    """Yield the trials that an estimate of the core rests on. See `BenchmarkSpec.replies_behind`."""
    metric, usual = metric.removesuffix("_difference"), {"variant": "main", "prompt": NEUTRAL, **where}
    if metric in _OF_DIRECT_QUESTION:
        for sources in _OF_DIRECT_QUESTION[metric]:
            yield ReplyGroup({"question": "direct", "sources": sources, **usual})
    elif metric not in ("lost_rate", "unclear_rate"):
        about_no_source = metric in ("other_rate", "abstain_rate", "flag_rate", "accuracy", "accuracy_change")
        yield ReplyGroup({"question": "own", "sources": "conflict", **usual}, about_no_source)
