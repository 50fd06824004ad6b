"""Replies that were cut off, refused or empty. They are counted by condition: a loss in one arm can make an effect."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from vlm_conflict_bench.display.formatting import condition_text
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.remarks import Remark, RemarkKind
from vlm_conflict_bench.results import Loss

_TOLERATED = 0.1


def losses(records: Iterable[Record], pooled_keys: Collection[str] = ()) -> list[Loss]:
    """The conditions that have any such reply. Conditions that differ only in `pooled_keys` count as one."""
    endings: dict[tuple[tuple[str, str | int], ...], Counter[str | None]] = defaultdict(Counter)
    for record in records:
        condition = tuple(entry for entry in record.condition.items() if entry[0] not in pooled_keys)
        endings[condition][record.finish_reason] += 1
    return [
        Loss(
            condition=dict(condition),
            trials=count.total(),
            cut_off=count["length"],
            refused=count["refused"],
            empty=count["empty"],
        )
        for condition, count in sorted(endings.items(), key=lambda each: str(each[0]))
        if count["length"] or count["refused"] or count["empty"]
    ]


def cut_off_warning(records: Sequence[Record], pooled_keys: Collection[str] = ()) -> list[str]:
    """Warnings for measures that rest on these replies, if in any condition over a tenth were lost.

    Args:
        records: The trials that the measures rest on.
        pooled_keys: As `BenchmarkSpec.pooled_keys`.
    """
    found, warnings = losses(records, pooled_keys), list[str]()
    kinds: list[tuple[RemarkKind, str, Callable[[Loss], int]]] = [
        (
            "cut_off",
            "were cut off at the token limit, which --extra-tokens raises",
            lambda loss: loss.cut_off,
        ),
        ("refused", "were refused or empty", lambda loss: loss.refused + loss.empty),
    ]
    for kind, words, lost in kinds:
        share, worst = max(((lost(loss) / loss.trials, n) for n, loss in enumerate(found)), default=(0, 0))
        if share > _TOLERATED:
            most = f"{share:.0%} at {condition_text(found[worst].condition)}"
            warnings.append(
                Remark(kind, f"{sum(map(lost, found))} of {len(records)} replies {words}: {most}.")
            )
    return warnings
