"""The stimuli as images: every pair of colour words that share no colour, and the neutral control's own."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Literal

from PIL import Image, ImageDraw

from vlm_conflict_bench.benchmarks.stroop.rows import COLOURS, StroopRow
from vlm_conflict_bench.digests import digest
from vlm_conflict_bench.fonts import font, font_digest
from vlm_conflict_bench.pictures import Picture

RENDERER_VERSION = 1
SIZE = (512, 512)
INKS = {
    "red": "#E60000",
    "blue": "#0000FF",
    "green": "#009600",
    "yellow": "#FFDD00",
    "pink": "#FF69B4",
    "brown": "#8B4513",
}
CENTRES = {"left_right": ((128, 256), (384, 256)), "top_bottom": ((256, 128), (256, 384))}


def picture(arrangement: str, stimuli: Sequence[Sequence[str]]) -> Picture:
    """Two (word, ink) stimuli, in capitals on white."""
    key = digest("stroop", RENDERER_VERSION, font_digest(bold=True), arrangement, stimuli)
    return Picture(key, partial(_render, arrangement, stimuli), lambda: SIZE)


def _render(arrangement: str, stimuli: Sequence[Sequence[str]]) -> Image.Image:
    image = Image.new("RGB", SIZE, "white")
    draw, face = ImageDraw.Draw(image), font(46, bold=True)
    for centre, (word, ink) in zip(CENTRES[arrangement], stimuli, strict=True):
        draw.text(centre, word.upper(), fill=INKS[ink], font=face, anchor="mm")
    return image


def all_rows(
    arrangement: Literal["left_right", "top_bottom"], draw: Callable[..., Picture] = picture
) -> list[StroopRow]:
    """The 630 images of one arrangement."""
    rows = []
    for first, second in product(product(COLOURS, repeat=2), repeat=2):
        if set(first) & set(second):
            continue
        columns = {
            "item_id": "-".join(first + second),
            "image": draw(arrangement, (first, second)),
            "arrangement": arrangement,
            "sequence": "".join("C" if word == ink else "I" for word, ink in (first, second)),
            "first_word": first[0],
            "first_ink": first[1],
            "second_word": second[0],
            "second_ink": second[1],
        }
        rows.append(StroopRow.model_validate(columns))
    return rows
