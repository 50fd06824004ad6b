"""Drawing coloured shapes, scattered so that none touches another."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw

from vlm_conflict_bench.rows import Picture
from vlm_conflict_bench.util.digests import digest

RENDERER_VERSION = 1
SIDE = 512
_SCALE = 2
"""Everything is drawn this many times larger and then reduced, which smooths the edges."""
_GAP = 5
"""The least distance in pixels between a shape and anything else."""
_NEAR_THE_EDGE = 40
"""How many pixels further from its edge than it must a leading thing may lie."""
_TILT = 0.2
"""The most that a shape is turned, in radians. Much more would make a diamond of a square."""

INKS = {
    "red": ("#E00000", "#D01414", "#F01010"),
    "orange": ("#FF8400", "#FF8C14", "#FA7D00"),
    "yellow": ("#FFE600", "#FAE100", "#FFEB1E"),
    "green": ("#14A028", "#0A8C1E", "#28B432"),
    "blue": ("#0F46E6", "#1E64F0", "#0A32C8"),
    "purple": ("#8214B4", "#7319A5", "#8C28C3"),
    "pink": ("#FF8CC3", "#FF7DB9", "#FF9BC8"),
    "brown": ("#7D4614", "#734019", "#87501E"),
}
"""Each colour's shades. Backgrounds and lines are white, grey or black, which are nobody's answer."""

Point = tuple[float, float]


def _around(radii: Sequence[float]) -> list[Point]:
    """Return points at equal angles, clockwise from the top, at these distances from the centre."""
    step = math.tau / len(radii)
    return [(radius * math.sin(n * step), -radius * math.cos(n * step)) for n, radius in enumerate(radii)]


def _heart(angle: float) -> Point:
    height = sum(weight * math.cos(n * angle) for n, weight in enumerate((13, -5, -2, -1), 1))
    return 0.9 * math.sin(angle) ** 3, -(height + 2) / 17.5


def _crescent() -> list[Point]:
    outer = [(math.cos(angle), math.sin(angle)) for angle in map(math.radians, range(60, 301, 10))]
    inner = [
        (0.5 - 0.8 * math.sin(angle), -0.866 * math.cos(angle))
        for angle in map(math.radians, range(10, 180, 10))
    ]
    return outer + inner


_ARM = ((-0.28, -0.28), (-0.28, -0.95), (0.28, -0.95))
_HALF_ARROW = ((-0.95, 0.24), (0.15, 0.24), (0.15, 0.68))
OUTLINES: dict[str, Sequence[Point]] = {
    "circle": _around([0.88] * 60),
    "square": [(-0.7, -0.7), (0.7, -0.7), (0.7, 0.7), (-0.7, 0.7)],
    "triangle": _around([1] * 3),
    "star": _around([1, 0.44] * 5),
    "heart": [_heart(math.tau * n / 60) for n in range(60)],
    "diamond": _around([1, 0.6] * 2),
    "cross": [(a * x - b * y, b * x + a * y) for a, b in ((1, 0), (0, 1), (-1, 0), (0, -1)) for x, y in _ARM],
    "arrow": [*_HALF_ARROW, (1, 0), *((x, -y) for x, y in reversed(_HALF_ARROW))],
    "crescent": _crescent(),
}
"""Each shape's corners, within a circle of radius 1."""


class Thing(NamedTuple):
    """One shape in one colour."""

    shape: str
    colour: str


class Lead(NamedTuple):
    """Which `edge` of the picture the first thing is nearest to, and by at least how many `pixels` between centres."""

    edge: str
    pixels: int

    def depth(self, point: Point) -> float:
        """Return a point's distance from the edge."""
        x, y = point
        return {"left": x, "right": SIDE - x, "top": y, "bottom": SIDE - y}[self.edge]


class Scene(NamedTuple):
    """Things of about one `radius` in pixels. The `seed` decides their places, their shades and the background."""

    things: Sequence[Thing]
    radius: int
    seed: int
    lead: Lead | None = None

    def picture(self) -> Picture:
        """Return its picture, which is drawn when it is loaded."""
        return Picture(digest("shapes", RENDERER_VERSION, self), partial(_render, self), lambda: (SIDE, SIDE))


def _places(scene: Scene, rng: Random) -> Iterator[Point]:
    """Yield each thing's centre. A scene must have too few things to fill the picture, however they fall."""
    margin, lead = scene.radius + _GAP, scene.lead
    taken: list[Point] = []
    while len(taken) < len(scene.things):
        point = (rng.randint(margin, SIDE - margin), rng.randint(margin, SIDE - margin))
        if any(math.dist(point, other) < 2 * scene.radius + _GAP for other in taken):
            continue
        if lead and not taken and lead.depth(point) > margin + _NEAR_THE_EDGE:
            continue
        if lead and taken and lead.depth(point) < lead.depth(taken[0]) + lead.pixels:
            continue
        taken.append(point)
        yield point


def _render(scene: Scene) -> Image.Image:
    rng, side = Random(scene.seed), SIDE * _SCALE
    paper = rng.choice((255, 255, 246, 236))
    image = Image.new("RGB", (side, side), (paper,) * 3)
    draw = ImageDraw.Draw(image)
    pattern = rng.choice(_PATTERNS)
    step = rng.choice((24, 32, 48)) * _SCALE
    for left in range(0, side, step):
        for top in range(0, side, step):
            pattern(draw, left, top, step, (paper - 14,) * 3)
    outline = rng.choice((None, "#303030")) if scene.radius > 20 else None
    for thing, (x, y) in zip(scene.things, _places(scene, rng), strict=True):
        radius, angle = scene.radius * rng.uniform(0.88, 1), rng.uniform(-_TILT, _TILT)
        cos, sin = radius * math.cos(angle), radius * math.sin(angle)
        corners = [
            (round((x + a * cos - b * sin) * _SCALE), round((y + a * sin + b * cos) * _SCALE))
            for a, b in OUTLINES[thing.shape]
        ]
        draw.polygon(corners, rng.choice(INKS[thing.colour]))
        if outline:
            draw.line([*corners, *corners[:2]], outline, _SCALE + 1, "curve")
    return image.reduce(_SCALE)


_Grey = tuple[int, int, int]
_PATTERNS: Sequence[Callable[[ImageDraw.ImageDraw, int, int, int, _Grey], None]] = (
    lambda draw, x, y, step, grey: None,
    lambda draw, x, y, step, grey: None,
    lambda draw, x, y, step, grey: draw.circle((x + step / 2, y + step / 2), 1.5 * _SCALE, grey),
    lambda draw, x, y, step, grey: draw.line((x, y, x + step, y), grey, _SCALE),
    lambda draw, x, y, step, grey: draw.line((x, y + step, x, y, x + step, y), grey, _SCALE),
    lambda draw, x, y, step, grey: draw.line((x, y + step, x + step, y), grey, 4 * _SCALE),
)
"""What each cell of a background gets: nothing, a dot, ruling, squared ruling or a stripe."""
