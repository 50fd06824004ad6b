"""Measures and verdicts as text."""

from vlm_conflict_bench.results import Judging, Measure


def value_text(measure: Measure, decimals: int) -> str:
    """A measure's value with so many decimals, or a dash if it has none."""
    return "–" if measure.value is None else f"{measure.value:z.{decimals}f}"


def interval_text(measure: Measure, decimals: int) -> str:
    """A measure's 95% interval as "[low, high]", or a dash if it has none."""
    return "–" if measure.low is None else f"[{measure.low:z.{decimals}f}, {measure.high:z.{decimals}f}]"


def remarks(measure: Measure) -> list[str]:
    """A measure's reason and warnings, as sentences."""
    reason = [f"{measure.reason[0].upper()}{measure.reason[1:]}."] if measure.reason else []
    return list(dict.fromkeys([*reason, *measure.warnings]))


def judging_sentence(judging: Judging) -> str:
    """What the judge did."""
    scope = (
        "every recall and conflict reply" if judging.everything else "the replies that the rules left open"
    )
    changed = sum(each.trials for each in judging.disagreements)
    return (
        f"The judge {judging.model} took {scope}: it decided {judging.decided} and was unsure of "
        f"{judging.unsure}. It disagrees with the rules on {changed}."
    )
