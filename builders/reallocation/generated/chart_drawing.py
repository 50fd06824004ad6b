"""Charts that print every value beside its mark, so that the answer can be read exactly."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from PIL import Image, ImageDraw

from vlm_conflict_bench.fonts import font

RENDERER_VERSION = 1
SIZE = (800, 560)
_PALETTE = ("#2F6FB5", "#E08A1E", "#3C9D5B", "#C8463D", "#8460B0", "#2AA1AE", "#8C6D46")
COLOURS = len(_PALETTE)
_INK, _GRID = "#1A1A1A", "#DDDDDD"
_TOP, _BOTTOM, _RIGHT = 120, 500, 770


@dataclass(frozen=True)
class Chart:
    """`values` has a row for each label and a column for each series. The palette starts at `colour`."""

    kind: str
    title: str
    subtitle: str
    labels: Sequence[str]
    series: Sequence[str]
    values: Sequence[Sequence[str]]
    colour: int

    def fill(self, number: int = 0) -> str:
        """The colour of a series or a slice."""
        return _PALETTE[(self.colour + number) % COLOURS]

    @property
    def ticks(self) -> list[float]:
        """Round values from zero to beyond the largest."""
        top = 1.08 * max(float(value) for row in self.values for value in row)
        power = 10.0 ** math.floor(math.log10(top / 6))
        step = next(power * factor for factor in (1, 2, 5, 10) if top / (power * factor) <= 6)
        return [step * number for number in range(math.ceil(top / step) + 1)]


def render(chart: Chart) -> Image.Image:
    """The chart under its title."""
    image = Image.new("RGB", SIZE, "white")
    draw = ImageDraw.Draw(image)
    draw.text((SIZE[0] / 2, 32), chart.title, _INK, font(22, bold=True), "mm")
    _write(draw, SIZE[0] / 2, 62, chart.subtitle, "mm")
    _DRAWERS[chart.kind](draw, chart)
    return image


def _write(draw: ImageDraw.ImageDraw, x: float, y: float, text: str, anchor: str, size: int = 16) -> None:
    draw.text((round(x), round(y)), text, _INK, font(size), anchor, stroke_width=2, stroke_fill="white")


def _upright_axes(draw: ImageDraw.ImageDraw, chart: Chart) -> tuple[list[float], Callable[[str], float]]:
    """Draws the grid and labels. Gives each category's x, and the y of a value."""
    left, ticks = 70, chart.ticks

    def height(value: str | float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * float(value) / ticks[-1]

    for tick in ticks:
        draw.line((left, height(tick), _RIGHT, height(tick)), _GRID if tick else _INK)
        _write(draw, left - 8, height(tick), f"{tick:g}", "rm", 14)
    centres = [left + (_RIGHT - left) * (n + 0.5) / len(chart.labels) for n in range(len(chart.labels))]
    for x, label in zip(centres, chart.labels, strict=True):
        _write(draw, x, _BOTTOM + 20, label, "mm")
    return centres, height


def _bars(draw: ImageDraw.ImageDraw, chart: Chart) -> None:
    centres, height = _upright_axes(draw, chart)
    width = 0.72 * (centres[1] - centres[0]) / len(chart.series)
    for centre, row in zip(centres, chart.values, strict=True):
        for number, value in enumerate(row):
            x = centre + width * (number - len(row) / 2)
            draw.rectangle((x, height(value), x + width - 2, _BOTTOM - 1), chart.fill(number))
            _write(draw, x + width / 2, height(value) - 6, value, "ms", 17)
    for number, name in enumerate(chart.series if len(chart.series) > 1 else ()):
        x = SIZE[0] / 2 - 85 + 100 * number
        draw.rectangle((x, 86, x + 16, 102), chart.fill(number))
        _write(draw, x + 24, 94, name, "lm")


def _line(draw: ImageDraw.ImageDraw, chart: Chart) -> None:
    centres, height = _upright_axes(draw, chart)
    points = [(x, height(row[0])) for x, row in zip(centres, chart.values, strict=True)]
    draw.line(points, chart.fill(), 3)
    for number, ((x, y), row) in enumerate(zip(points, chart.values, strict=True)):
        draw.circle((x, y), 5, chart.fill())
        dip = all(other <= y for _, other in points[max(number - 1, 0) : number + 2])
        _write(draw, x, y + (19 if dip else -19), row[0], "mm", 17)


def _horizontal_bars(draw: ImageDraw.ImageDraw, chart: Chart) -> None:
    left, top, ticks = 130, _TOP - 25, chart.ticks
    scale, band = (_RIGHT - 20 - left) / ticks[-1], (_BOTTOM - top) / len(chart.labels)
    for tick in ticks:
        draw.line((left + tick * scale, top, left + tick * scale, _BOTTOM), _GRID if tick else _INK)
        _write(draw, left + tick * scale, _BOTTOM + 18, f"{tick:g}", "mm", 14)
    for number, (label, (value,)) in enumerate(zip(chart.labels, chart.values, strict=True)):
        y, end = top + band * (number + 0.5), left + float(value) * scale
        draw.rectangle((left + 1, y - 0.32 * band, end, y + 0.32 * band), chart.fill())
        _write(draw, left - 10, y, label, "rm")
        _write(draw, end + 8, y, value, "lm", 17)


def _pie(draw: ImageDraw.ImageDraw, chart: Chart) -> None:
    (x, y), radius = (SIZE[0] / 2, 320), 180
    totals = list(accumulate((float(row[0]) for row in chart.values), initial=0.0))
    for number, (start, end) in enumerate(pairwise(360 * total / totals[-1] for total in totals)):
        box = (x - radius, y - radius, x + radius, y + radius)
        draw.pieslice(box, start, end, chart.fill(number), "white", 2)
        across, down = (f(math.radians((start + end) / 2)) for f in (math.cos, math.sin))
        text = f"{chart.labels[number]}: {chart.values[number][0]}"
        anchor = "lm" if across > 0 else "rm"
        _write(draw, x + (radius + 16) * across, y + (radius + 22) * down, text, anchor, 17)


_DRAWERS = {
    "bar": _bars,
    "line": _line,
    "horizontal_bar": _horizontal_bars,
    "pie": _pie,
    "grouped_bar": _bars,
}
KINDS = tuple(_DRAWERS)
