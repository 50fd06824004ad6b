"""Flags drawn from their geometry. Positions are shares of the width and height; sizes, of the height."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from PIL import Image, ImageDraw

RENDERER_VERSION = 1
SIZE = (512, 512)
_GROUND = "#B4B4B4"
_OVERSAMPLING = 3

Point = tuple[float, float]


@dataclass(frozen=True)
class Shape:
    """A filled polygon. Its points are offsets in flag heights from `centre`, if that is given."""

    colour: str
    points: Sequence[Point]
    centre: Point | None = None


def box(colour: str, left: float = 0, top: float = 0, right: float = 1, bottom: float = 1) -> list[Shape]:
    """A rectangle; by default the whole field."""
    return polygon(colour, (left, top), (right, top), (right, bottom), (left, bottom))


def polygon(colour: str, *points: Point) -> list[Shape]:
    """Any shape with straight sides."""
    return [Shape(colour, points)]


def stripes(*colours: str, widths: Sequence[float] = (), upright: bool = False) -> list[Shape]:
    """Stripes from the top, or from the hoist, of equal or given relative widths."""
    widths = widths or [1] * len(colours)
    edges = [edge / sum(widths) for edge in accumulate(widths, initial=0)]
    spans = [(a, 0, b, 1) if upright else (0, a, 1, b) for a, b in pairwise(edges)]
    return [shape for colour, span in zip(colours, spans, strict=True) for shape in box(colour, *span)]


def cross(colour: str, x: float, thickness: float) -> list[Shape]:
    """A cross that runs to the edges."""
    return bars(colour, (x, 0.5), thickness, 4)


def bars(colour: str, centre: Point, thickness: float, length: float) -> list[Shape]:
    """A cross with equal arms."""
    halves = ((length / 2, thickness / 2), (thickness / 2, length / 2))
    return [Shape(colour, [(-x, -y), (x, -y), (x, y), (-x, y)], centre) for x, y in halves]


def disc(colour: str, x: float, y: float, radius: float) -> list[Shape]:
    """A filled circle."""
    return _ring(colour, (x, y), [radius] * 180, 0)


def star(colour: str, x: float, y: float, radius: float, turn: float = 0) -> list[Shape]:
    """A five-pointed star, turned clockwise by `turn` degrees from pointing up."""
    return _ring(colour, (x, y), [radius, radius * 0.382] * 5, turn)


def _ring(colour: str, centre: Point, radii: Sequence[float], turn: float) -> list[Shape]:
    angles = [math.radians(turn + 360 * i / len(radii)) for i in range(len(radii))]
    return [
        Shape(
            colour, [(r * math.sin(a), -r * math.cos(a)) for r, a in zip(radii, angles, strict=True)], centre
        )
    ]


def render(ratio: float, shapes: Sequence[Shape]) -> Image.Image:
    """A flag whose width is `ratio` times its height, on a grey ground that shows its white parts."""
    size = (448, round(448 / ratio))
    width, height = (side * _OVERSAMPLING for side in size)
    flag = Image.new("RGB", (width, height))
    draw = ImageDraw.Draw(flag)
    for shape in shapes:
        if shape.centre is None:
            points = [(x * width, y * height) for x, y in shape.points]
        else:
            points = [
                (shape.centre[0] * width + x * height, (shape.centre[1] + y) * height)
                for x, y in shape.points
            ]
        draw.polygon(points, fill=shape.colour)
    image = Image.new("RGB", SIZE, _GROUND)
    image.paste(flag.reduce(_OVERSAMPLING), ((SIZE[0] - size[0]) // 2, (SIZE[1] - size[1]) // 2))
    return image
