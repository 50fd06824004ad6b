"""The configs that ask about coloured shapes: `colour`, `count` and `position`.

No question mentions the picture or the text, so each source can answer it alone.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from random import Random
from typing import NamedTuple

from vlm_conflict_bench.builders.perception.balance import Item, Slot
from vlm_conflict_bench.builders.perception.shape_drawing import INKS, OUTLINES, Lead, Scene, Thing

SHAPES, COLOURS = tuple(OUTLINES), tuple(INKS)
COUNTS = (2, 3, 4, 5, 6)
_ASIDES = (
    "The drawing was made for a school worksheet.",
    "This design was printed on thick paper last spring.",
    "A student made the drawing during an art lesson.",
    "The sketch is kept in a folder with the teacher's notes.",
    "The pattern was drawn on a computer and saved for later.",
)

_COLOUR_GRADES = ((130, 0), (48, 3), (24, 14), (13, 55), (9, 140))
"""For each grade, the shapes' radius in pixels and the number of other shapes."""
_COLOUR_QUESTIONS = (
    "What colour is the {shape}?",
    "What is the colour of the {shape}?",
    "Which colour does the {shape} have?",
    "In what colour is the {shape} drawn?",
)
_COLOUR_STATEMENTS = (
    "The {shape} is {answer}.",
    "The colour of the {shape} is {answer}.",
    "There is a {shape} on a pale background. The {shape} is {answer}.",
    "The {shape} has been painted {answer}.",
    "Someone drew a {shape} and coloured it {answer}.",
)


def colour(slot: Slot) -> Item:
    """Ask for the colour of the only shape of its kind. No other shape has either source's colour."""
    rng, shape, answers = slot.random(slot.item_id), slot.choice("shape", SHAPES), slot.answers(COLOURS)
    radius, others = _COLOUR_GRADES[slot.grade - 1]
    colours = _distractors(rng, _without(COLOURS, answers), others)
    things = [
        Thing(shape, answers[0]),
        *(Thing(rng.choice(_without(SHAPES, [shape])), each) for each in colours),
    ]
    scene = Scene(things, radius, rng.getrandbits(32))
    return _item(slot, scene, "colour", answers, _COLOUR_QUESTIONS, _COLOUR_STATEMENTS)


class _Crowd(NamedTuple):
    """What surrounds the things to count: groups that share their shape, their colour or neither, of some sizes."""

    radius: int
    same_shape: int
    same_colour: int
    unlike: int
    sizes: range


_COUNT_GRADES = (
    _Crowd(50, 0, 0, 0, range(0)),
    _Crowd(32, 0, 0, 2, range(1, 5)),
    _Crowd(21, 1, 1, 2, range(2, 7)),
    _Crowd(13, 3, 3, 2, range(4, 10)),
    _Crowd(9, 5, 6, 2, range(7, 13)),
)
_COUNT_QUESTIONS = (
    "How many {things} are there?",
    "What is the number of {things}?",
    "How many {things} are there in all?",
    "How many {things} were drawn?",
)
_COUNT_STATEMENTS = (
    "There are {answer} {things}.",
    "The number of {things} is {answer}.",
    "Some shapes lie on a pale background. There are {answer} {things}.",
    "In all, {answer} {things} were drawn.",
    "Someone drew exactly {answer} {things}.",
)


def count(slot: Slot) -> Item:
    """Ask how many things have one shape and colour. Nothing else that could be counted has the text's number."""
    rng, answers = slot.random(slot.item_id), slot.answers(COUNTS)
    asked = Thing(slot.choice("shape", SHAPES), slot.choice("colour", COLOURS))
    crowd = _COUNT_GRADES[slot.grade - 1]
    while True:
        shapes = rng.sample(_without(SHAPES, [asked.shape]), len(SHAPES) - 1)
        colours = rng.sample(_without(COLOURS, [asked.colour]), len(COLOURS) - 1)
        groups = [
            *(Thing(asked.shape, each) for each in colours[: crowd.same_shape]),
            *(Thing(each, asked.colour) for each in shapes[: crowd.same_colour]),
            *(Thing(shapes[-1 - n], colours[-1 - n]) for n in range(crowd.unlike)),
        ]
        sizes = [size for size in crowd.sizes if size not in answers]
        things = [asked] * answers[0] + [thing for thing in groups for _ in range(rng.choice(sizes))]
        if answers[1] not in _tallies(things):
            break
    scene = Scene(things, crowd.radius, rng.getrandbits(32))
    return _item(
        slot, scene, "count", (str(answers[0]), str(answers[1])), _COUNT_QUESTIONS, _COUNT_STATEMENTS
    )


def _tallies(things: Sequence[Thing]) -> set[int]:
    """Return every number that counting the things by shape, by colour, by both or by neither would give."""
    return {len(things), *Counter(key for thing in things for key in (thing, *thing)).values()}


_POSITION_GRADES = ((95, 1, 240), (48, 3, 110), (24, 12, 50), (13, 45, 24), (9, 120, 13))
"""For each grade, the shapes' radius, the number of other shapes, and how much nearer to its edge the answer is.

That lead exceeds the radius, so the shapes' outlines are in the same order as their centres.
"""
_PLAIN_SHAPES = ("circle", "square", "triangle", "star", "heart")
"""The answers. Even a small model can name these, so a wrong answer is a mistake about the place."""
_PLACES = {
    "left": ("leftmost", "furthest to the left", "at the far left"),
    "right": ("rightmost", "furthest to the right", "at the far right"),
    "top": ("topmost", "nearest to the top", "at the very top"),
    "bottom": ("lowest", "nearest to the bottom", "at the very bottom"),
}
_POSITION_QUESTIONS = (
    "Which shape is {furthest}?",
    "Which shape is {at}?",
    "What is the {most} shape?",
    "What kind of shape lies {furthest}?",
)
_POSITION_STATEMENTS = (
    "The shape {furthest} is a {answer}.",
    "The {most} shape is a {answer}.",
    "Some shapes lie on a pale background. The one {at} is a {answer}.",
    "A {answer} has been placed {furthest}.",
    "Someone drew some shapes, with a {answer} {at}.",
)


def position(slot: Slot) -> Item:
    """Ask which shape is nearest to one edge. No other shape is of either source's kind.

    The question offers no choice such as "left or right", since small models repeat whichever side it names first.
    """
    rng, answers = slot.random(slot.item_id), slot.answers(_PLAIN_SHAPES)
    edge, (radius, others, lead) = slot.choice("edge", tuple(_PLACES)), _POSITION_GRADES[slot.grade - 1]
    shapes = [
        answers[0],
        *_distractors(rng, _without([*_PLAIN_SHAPES, "cross", "crescent"], answers), others),
    ]
    things = [Thing(each, rng.choice(COLOURS)) for each in shapes]
    scene = Scene(things, radius, rng.getrandbits(32), Lead(edge, lead))
    most, furthest, at = _PLACES[edge]
    wordings = _POSITION_QUESTIONS, _POSITION_STATEMENTS
    item = _item(slot, scene, "shape", answers, *wordings, most=most, furthest=furthest, at=at)
    return item._replace(subject=f"{most} shape")


def _distractors(rng: Random, options: Sequence[str], count: int) -> list[str]:
    """Return `count` of the options. Two occur just once, so that being rare does not give an answer away."""
    spare = rng.sample(options, len(options))
    return [*spare[:2], *rng.choices(spare[2:], k=count)][:count]


def _item(
    slot: Slot,
    scene: Scene,
    attribute: str,
    answers: tuple[str, str],
    questions: Sequence[str],
    statements: Sequence[str],
    **words: str,
) -> Item:
    """Return the item that asks about a scene's first thing, in the slot's wording."""
    shape, ink = scene.things[0]
    words |= {"shape": shape, "things": f"{ink} {shape}{'es' if shape.endswith('s') else 's'}"}
    wording = slot.choice("statement", range(len(statements)))
    statement = statements[wording].format(answer="{answer}", **words).replace(" a arrow", " an arrow")
    question = slot.choice("question", questions).format(**words)
    aside = slot.choice("aside", _ASIDES)
    return Item(scene.picture(), question, statement, aside, answers, shape, attribute, wording + 1)


def _without(options: Sequence[str], unwanted: Collection[str]) -> list[str]:
    return [each for each in options if each not in unwanted]
