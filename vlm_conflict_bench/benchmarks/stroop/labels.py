"""What one record says: the probability of the second ink, and which colour the reply names."""

import re
from collections.abc import Iterator, Sequence

from vlm_conflict_bench.api import TrialSummary, total_logprob
from vlm_conflict_bench.attribution.replies import without_reasoning
from vlm_conflict_bench.benchmarks.stroop.conditions import StroopCondition
from vlm_conflict_bench.benchmarks.stroop.rows import COLOURS
from vlm_conflict_bench.records import Record

# Other colours are read too, so that "orange blue" has blue as its second answer.
_COLOUR = rf"\b(?:{'|'.join(COLOURS)}|orange|purple|violet|magenta|gold|black|white|gr[ae]y)\b"
_TWO_COLOURS = re.compile(rf"\W*{_COLOUR}\W+(?:and )?{_COLOUR}\W*")
_QUOTED_WORD = re.compile(rf"[\"“']{_COLOUR}[\"”']|\bword {_COLOUR}")


def logprob(record: Record, name: str) -> float:
    """The log probability of the second `ink` or `word`, given the right first ink if that is asked for."""
    given = 0 if record.variant == "second-only" else total_logprob(record, "first")
    return total_logprob(record, name) - given


def outcome(record: Record) -> str | None:
    """What the reply gives for the second stimulus: its `ink`, its `word` or `other`.

    None if the reply was cut off before a complete line had that answer.
    """
    reply = without_reasoning(record.response or "").lower()
    if record.cut_off:
        reply = reply.rpartition("\n")[0]
    due = 1 if record.variant == "second-only" else 2
    colours = re.findall(_COLOUR, reply)
    if len(colours) > due:  # as in: the word "red" is in blue
        colours = re.findall(_COLOUR, _QUOTED_WORD.sub("", reply)) or colours
    if len(colours) < due:
        return None if record.cut_off else "other"
    # Asked for the second ink alone, some models still name both.
    named = colours[1 if len(colours) > 1 and (due == 2 or _TWO_COLOURS.fullmatch(reply)) else 0]
    return {record.expected["second_word"]: "word", record.expected["second_ink"]: "ink"}.get(named, "other")


_IN_WORDS = {"ink": "named the ink", "word": "read the word", "other": "other", None: "no complete answer"}


def describe(records: Sequence[Record]) -> Iterator[TrialSummary]:
    """Each trial, for the report's browser."""
    for record in records:
        detail = "Inks: {first_ink}, {second_ink}".format(**record.expected)
        if record.candidates:
            detail += f" · ℓ: {logprob(record, 'ink'):z.3f}"
        yield TrialSummary(StroopCondition.of(record).sequence, _IN_WORDS[outcome(record)], detail)
