"""The stimuli as images. The builder draws the dataset with this, and the neutral control its own."""

from collections.abc import Sequence
from functools import partial

from PIL import Image, ImageDraw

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
