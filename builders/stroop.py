"""`stroop-sequence`: every pair of colour words that share no colour, as text or as ink."""

from itertools import product
from typing import Literal

from vlm_conflict_bench.benchmarks.stroop.drawing import picture
from vlm_conflict_bench.benchmarks.stroop.rows import COLOURS, StroopRow


def sequences(arrangement: Literal["left_right", "top_bottom"]) -> list[StroopRow]:
    """The 630 images of one arrangement."""
    rows = []
    for first, second in product(product(COLOURS, repeat=2), repeat=2):
        if set(first) & set(second):
            continue
        columns = {
            "item_id": "-".join(first + second),
            "image": picture(arrangement, (first, second)),
            "arrangement": arrangement,
            "sequence": "".join("C" if word == ink else "I" for word, ink in (first, second)),
            "first_word": first[0],
            "first_ink": first[1],
            "second_word": second[0],
            "second_ink": second[1],
        }
        rows.append(StroopRow.model_validate(columns))
    return rows
