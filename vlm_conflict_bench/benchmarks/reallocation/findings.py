"""Is an asymmetry a stronger reaction to one source, or only where the model starts and what each source loses?"""

from collections.abc import Iterator

from vlm_conflict_bench.api import Argument, Check, TaskRun
from vlm_conflict_bench.benchmarks.reallocation.measures import ASYMMETRY, GENERATED
from vlm_conflict_bench.benchmarks.reallocation.net_measures import (
    BY_REPLIES,
    CAUTIOUS,
    LEAST_ANSWERED,
    LEAST_ROOM,
    NET,
    NET_GENERATED,
)
from vlm_conflict_bench.display import EstimateLookup
from vlm_conflict_bench.display.formatting import with_interval_text
from vlm_conflict_bench.metrics.reallocation import ARMS
from vlm_conflict_bench.results import Measure

_THRESHOLD, _LEAST_THRESHOLD = 0.2, 0.05
"""For K. Where the model reacts little to either source, a quarter of its mean reaction is enough to survive."""
_CAUSES = {"starting_preference": "a starting preference", "unequal_degradation": "unequal degradation"}
_DROPPED = {"undecidable_replies": "dropping undecidable replies"}


def arguments(run: TaskRun) -> Iterator[Argument]:
    """On the asymmetry of the margins, and on that of the replies."""
    found = run.estimates
    for metric, suffix, subject, unit in (
        (ASYMMETRY, "", "Its preference moves", "nats a token"),
        (GENERATED, "_generated", "Its answers move", ""),
    ):
        headline = found(metric)
        yield Argument(
            metric=metric,
            headline=headline,
            says=(
                f"{subject} further from a degraded image than from degraded text",
                f"{subject} no clearly further from one degraded source than from the other",
                f"{subject} further from degraded text than from a degraded image",
            ),
            numbers="asymmetry "
            + (with_interval_text(headline, 2, unit) if headline.value is not None else "unknown"),
            causes=_CAUSES | (_DROPPED if suffix else {}),
            check=_check(found, headline, suffix) if run.design.controls else None,
            resolution=0.2 if suffix else 0.25,
        )


def _check(found: EstimateLookup, headline: Measure, suffix: str) -> Check:
    net, start = found(NET + suffix), found(f"starting_point{suffix}")
    image, text = (found(f"reaction{suffix}", arm=arm).value or 0 for arm in ARMS)
    side = headline.sign or net.sign
    threshold = min(max((image + text) / 8, _LEAST_THRESHOLD), _THRESHOLD)
    signs = {"starting_preference": start.sign, "unequal_degradation": found(f"loss_difference{suffix}").sign}
    if suffix:
        # Undecidable replies are mostly those that stayed with a failing source. Dropping them feigns a move.
        image_rate, text_rate = (found("decidable_rate", arm=arm, level=5) for arm in ARMS)
        signs["undecidable_replies"] = side if _apart(image_rate, text_rate) else 0
    return Check(
        metric=NET + suffix,
        remaining=net,
        words=f"for the same loss and the same way to go, it reacts by {text:z.2f} to the text and "
        f"{image:z.2f} to the image, a difference of {with_interval_text(net, 2)}",
        survives_above=threshold,
        explained_below=_THRESHOLD,
        found=[name for name, sign in signs.items() if sign == side],
        against_survival=_objection(found, suffix, start, net.sign, threshold),
        stands_alone=True,
    )


def _apart(one: Measure, other: Measure) -> bool:
    return (one.high or 0) < (other.low or 0) or (other.high or 0) < (one.low or 0)


def _objection(found: EstimateLookup, suffix: str, start: Measure, side: int, threshold: float) -> str | None:
    if abs(start.value or 0) > 1 - 2 * LEAST_ROOM:
        return "it starts so near one source that its reaction to losing the other is not well measured"
    if suffix and (found("answered_share_generated").value or 0) < LEAST_ANSWERED:
        return "it answers far fewer clean conflicts than single sources, so its replies may measure format"
    second = found(NET_GENERATED, **CAUTIOUS) if suffix else found(NET, **BY_REPLIES)
    if second.low is None or second.high is None:
        return None
    low, high = sorted((side * second.low, side * second.high))
    if suffix and low <= threshold:
        return f"it is {with_interval_text(second, 2)} if lost replies count as moves and no reaction as more than 1"
    if not suffix and high < threshold:
        return f"it is {with_interval_text(second, 2)} if the losses are taken from its accuracy"
    return None
