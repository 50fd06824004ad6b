"""Reallocation of reliance when one source is degraded (Ghosh, Gupta and Wang).

A margin is positive when the model favours the text. For each item:

    r_I = m(image at L5) − m(clean)      the move towards the text when the image fails
    r_T = m(clean) − m(text at L5)       the move towards the image when the text fails
    a = r_T − r_I
"""

import numpy as np
import pandas as pd

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.metrics import tables
from vlm_conflict_bench.metrics.bootstrap import resample
from vlm_conflict_bench.results import Measure
from vlm_conflict_bench.rows import LEVELS

ARMS = ("image", "text")


def reallocation_asymmetry(trials: pd.DataFrame) -> Measure:
    """A, the median over items of r_T − r_I, in the margin's unit (nats per token).

    Positive means a larger move away from degraded text than from a degraded image. A follows the clean
    margin closely, so read it beside that.

    Args:
        trials: A row per trial: `item_id`, `arm` (the degraded source: image or text), `level` and `margin`.
            Level 0 is given per arm, or once as arm "clean". Items that lack an endpoint are left out.
    """
    moves = item_moves(trials)
    measure = resample(np.median, moves["a"], unit="conflicts")
    if left_out := trials["item_id"].nunique() - len(moves):
        return measure.warn(f"{left_out} items are left out for want of a margin at level 0 or 5.")
    return measure


def margin_table(trials: pd.DataFrame) -> pd.DataFrame:
    """Margins with a row per item and a column per (arm, level). A shared level 0 stands in both arms."""
    keys = ["item_id", "arm", "level"]
    trials = tables.require(trials, keys, "margin")
    trials["arm"] = tables.words_among(trials["arm"], ("clean", *ARMS))
    trials["level"], trials["margin"] = tables.numbers(trials["level"]), tables.numbers(trials["margin"])
    if unknown := set(trials["level"]) - set(LEVELS):
        raise VcbError(f"Unknown level {min(unknown):g}: expected one of {LEVELS}.")
    shared = trials[trials["arm"] == "clean"]
    if (shared["level"] != 0).any():
        raise VcbError('The arm "clean" has only level 0.')
    trials = pd.concat([trials[trials["arm"] != "clean"], *(shared.assign(arm=arm) for arm in ARMS)])
    tables.refuse_duplicates(trials, keys)
    table = trials.astype({"level": int}).pivot(index="item_id", columns=["arm", "level"], values="margin")
    return table.reindex(columns=pd.MultiIndex.from_product([ARMS, LEVELS])).sort_index()


def item_moves(trials: pd.DataFrame) -> pd.DataFrame:
    """`r_image`, `r_text` and `a` for each item that has all four endpoints."""
    table = margin_table(trials)
    moves = pd.DataFrame(
        {"r_image": table["image", 5] - table["image", 0], "r_text": table["text", 0] - table["text", 5]}
    ).dropna()
    return moves.assign(a=moves["r_text"] - moves["r_image"])
