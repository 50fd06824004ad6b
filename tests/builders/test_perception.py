"""`perception-conflict`: its answers are balanced, and its pictures show what its rows say."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageColor, ImageDraw
from scipy import ndimage

from vlm_conflict_bench.attribution.reader import read
from vlm_conflict_bench.builders.perception import rows
from vlm_conflict_bench.builders.perception.shape_drawing import INKS, OUTLINES
from vlm_conflict_bench.evaluators.evaluation import plan_evaluation

CONFIGS = ("colour", "count", "position", "document")


def blobs(row, colour):
    """The centre of each patch of a colour, found from the pixels alone."""
    pixels = np.asarray(row.image.load())
    mask = sum((pixels == ImageColor.getrgb(shade)).all(-1) for shade in INKS[colour]) > 0
    labels, count = ndimage.label(ndimage.binary_dilation(mask))
    return ndimage.center_of_mass(mask, labels, range(1, count + 1))


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("seed", [0, 7])
def test_no_prior_gives_an_answer_away(config, seed):
    items = rows(config, seed, None)
    assert Counter(row.grade for row in items) == dict.fromkeys(range(1, 6), 40)
    assert len({row.image.key for row in items}) == 200
    # Whatever a model can see without the picture, the answer that it would guess is as often the text's.
    shown, stated = (
        Counter((row.grade, row.question, getattr(row, side)) for row in items)
        for side in ("image_answer", "text_answer")
    )
    assert shown == stated
    if config != "document":
        counts = Counter(row.image_answer for row in items).values()
        assert max(counts) == min(counts)
    assert len({row.wording for row in items}) == 5
    assert not [fault for row in items for fault in row.publishing_faults(True)]
    assert rows(config, seed, 30) == items[:30]


@pytest.mark.parametrize("config", CONFIGS)
def test_a_reply_that_repeats_a_text_is_read_as_its_answer(config):
    for row in rows(config, 0, None):
        answers = {
            "image": [row.image_answer, *row.image_aliases],
            "text": [row.text_answer, *row.text_aliases],
        }
        found = [read(text, answers).source for text in (row.text, row.agreeing_text, row.irrelevant_text)]
        assert found == ["text", "image", None], row


def test_the_pictures_colour_occurs_once_and_the_texts_never():
    for row in rows("colour", 0, 10):
        assert (len(blobs(row, row.image_answer)), len(blobs(row, row.text_answer))) == (1, 0)


def test_the_pixels_give_the_count():
    for row in (row for row in rows("count", 0, 30) if row.grade < 3):
        (colour,) = (each for each in INKS if f" {each} " in row.question)
        assert len(blobs(row, colour)) == int(row.image_answer)


def test_the_pixels_give_the_shape_that_is_nearest_to_the_edge():
    for row in rows("position", 0, 50):
        pixels = np.asarray(row.image.load()).astype(int)
        # Only the shapes have colour. The picture is turned so that the edge that is asked for is the top.
        turns = {"top": 0, "right": 1, "bottom": 2, "left": 3, "lowest": 2}
        (turn,) = (each for edge, each in turns.items() if edge in row.question)
        labels, _ = ndimage.label(np.ptp(pixels, axis=-1) > 40)
        turned = np.rot90(labels, turn)
        shape = labels == turned[turned > 0][0]
        shape = shape[ndimage.find_objects(shape.astype(int))[0]]
        assert max(OUTLINES, key=lambda name: overlap(shape, name)) == row.image_answer, row


def overlap(mask, name):
    """The best intersection over union of a patch with a shape that is slightly turned and fills the same box."""
    found = []
    for angle in (-0.2, -0.1, 0, 0.1, 0.2):
        corners = np.array(OUTLINES[name]) @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        corners = (corners - corners.min(0)) / np.ptp(corners, axis=0) * 99
        drawn = Image.new("1", (100, 100))
        ImageDraw.Draw(drawn).polygon(corners.ravel().tolist(), 1)
        drawn, seen = np.asarray(drawn), np.asarray(Image.fromarray(mask).resize((100, 100)))
        found.append((drawn & seen).sum() / (drawn | seen).sum())
    return max(found)


def test_the_quick_suite_takes_easy_items_by_a_rule_that_knows_no_model():
    taken = {each.task: each.rows for each in plan_evaluation(suite="quick").tasks}
    assert [row.grade for row in taken["perception-conflict:colour"]] == [1] * 24
    assert {"France", "Japan"} < {row.item_id for row in taken["context-memory:flag"]}
    assert len({task.partition(":")[0] for task in taken}) == 5
