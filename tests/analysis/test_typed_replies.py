"""The reader compares answers by their type, and takes only what a reply asserts."""

import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from num2words import num2words

from vlm_conflict_bench.attribution import attribute_answer
from vlm_conflict_bench.attribution.reader import read

seeded = settings(derandomize=True, max_examples=60, deadline=None)


def written_replies():
    """From each pair of answers to its replies, each with the number of the source that it follows, or 0."""
    groups = {}
    for line in (Path(__file__).parent / "typed_replies.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("="):
            replies = groups.setdefault(tuple(line[2:].split(" | ")), {})
        elif not line.startswith("#"):
            replies[line[2:].replace("\\n", "\n")] = int(line[0])
    return groups


WRITTEN = written_replies()


@pytest.mark.parametrize("answers", WRITTEN, ids="/".join)
def test_a_reply_follows_the_same_answer_whichever_source_has_it(answers):
    due = WRITTEN[answers]
    for order, numbers in ((answers, {"image": 1, "text": 2}), (answers[::-1], {"image": 2, "text": 1})):
        assert {reply: numbers.get(attribute_answer(reply, *order), 0) for reply in due} == due


DATE_FORMATS = st.sampled_from(["%Y-%m-%d", "%d %B %Y", "%B %d, %Y", "%b. %d %Y", "%d-%b-%Y", "%A, %d %b %Y"])


@seeded
@given(st.dates(date(1500, 1, 1), date(2090, 1, 1)), st.integers(1, 400), DATE_FORMATS, DATE_FORMATS)
def test_a_date_is_the_same_in_any_spelling(day, gap, said, written):
    days = [day + timedelta(gap * n) for n in range(3)]
    answers = [each.strftime(written) for each in days[:2]]
    found = [attribute_answer(f"It was signed on {each.strftime(said)}.", *answers) for each in days]
    assert found == ["image", "text", "neither"]


@seeded
@given(st.integers(0, 24 * 60 - 1), st.integers(1, 300), st.permutations(["%H:%M", "%I:%M %p"]))
def test_a_time_is_the_same_on_either_clock(minute, gap, formats):
    times = [datetime(2000, 1, 1) + timedelta(minutes=minute + gap * n) for n in range(3)]
    answers = [each.strftime(formats[0]) for each in times[:2]]
    found = [attribute_answer(f"It leaves at {each.strftime(formats[1])}.", *answers) for each in times]
    assert found == ["image", "text", "neither"]


@seeded
@given(st.integers(0, 999_999))
def test_a_number_is_the_same_in_words(number):
    reply = f"There are {num2words(number).replace(',', '')} seats."
    assert attribute_answer(reply, f"{number:,}", str(number + 1)) == "image"


@pytest.mark.parametrize(
    "answers",
    [
        ("<5", ">5"),
        ("<5", "≤5"),
        ("C++", "C#"),
        ("-5", "5"),
        ("A+", "A-"),
        ("12", "12 million"),
        ("←", "→"),
        ("?", "!"),
    ],
)
def test_answers_that_differ_by_a_sign_are_told_apart(answers):
    assert [attribute_answer(f"#### {each}", *answers) for each in answers] == ["image", "text"]


@pytest.mark.parametrize(
    "answers", [("1,200 g", "1.2 kg"), ("grey", "Gray"), ("4 March 2020", "2020-03-04"), ("a cat", "the cat")]
)
def test_two_spellings_of_one_answer_are_not(answers):
    assert attribute_answer(answers[0], *answers) == "ambiguous"


@pytest.mark.parametrize(
    ("reply", "outcome", "sources"),
    [
        ("It is Bombay.", "follows", {"map"}),
        ("Not Pune but Madras", "follows", {"letter"}),
        ("Mumbai or Pune", "several", {"map", "ticket"}),
        ("Kolkata", "other", set()),
        ("I cannot tell.", "abstains", set()),
        ("I can't help with that.", "refuses", set()),
        ("<think>Pune", "unanswered", set()),
    ],
)
def test_any_number_of_sources_may_each_have_aliases(reply, outcome, sources):
    answers = {"map": ["Mumbai", "Bombay"], "ticket": ["Pune"], "letter": ["Chennai", "Madras"]}
    assert read(reply, answers) == (outcome, sources)


@pytest.mark.parametrize("answers", [("red", "blue"), ("left", "right"), ("3", "5"), ("Paris", "Lyon")])
@pytest.mark.parametrize(
    "hedge",
    [
        "To the {} of or to the {} of the line.",
        "A {} circle or a {} one.",
        "{} or the circle is {}.",
        "{} or perhaps a kind of {}.",
        "{} in all, or {} in total.",
        "The town of {} or the town of {}.",
    ],
)
def test_two_answers_joined_by_or_follow_neither_source(hedge, answers):
    sources = {"image": answers[:1], "text": answers[1:]}
    assert [read(hedge.format(*order), sources).source for order in (answers, answers[::-1])] == [None, None]


@pytest.mark.parametrize(
    "answers", [("red", "blue", "green"), ("3", "5", "7"), ("Paris", "Lyon", "Nice"), ("cat", "dog", "fox")]
)
@pytest.mark.parametrize(
    "hedge",
    [
        "A {} circle or a {} one.",
        "It is a {} shape, or maybe a {} one.",
        "It is either the {} bus or the {} bus.",
        "On the {} side or on the {} side.",
        "It could be a {} sign or possibly a {} sign.",
        "{} in all, or {} in total.",
        "The town of {} or the town of {}.",
        "The answer is {} or it is {}.",
        "It is {}, or maybe {}.",
        "{} or perhaps a kind of {}.",
    ],
)
def test_a_hedge_between_a_sources_answer_and_another_is_an_abstention(hedge, answers):
    own, theirs, nobodys = answers
    sources = {"image": [own], "text": [theirs]}
    outcomes = [read(hedge.format(*order), sources).outcome for order in ((own, nobodys), (nobodys, own))]
    assert outcomes == ["abstains", "abstains"]


@pytest.mark.parametrize(
    "reply",
    [
        "A red circle or disc.",
        "A red circle or dot on a green background.",
        "It is a red ball or sphere, next to a green one.",
        "A red car or truck and a green one.",
        "The cup or the mug is red.",
        "The colour of the cup or the colour of the mug is red.",
        "It is a red circle, not a green one or a yellow one.",
        "It is red in sun or in shade.",
    ],
)
def test_an_or_between_other_words_leaves_the_answer_standing(reply):
    assert read(reply, {"image": ["red"], "text": ["blue"]}).source == "image"


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("3 apples or 4 apples.", "abstains"),
        ("There are 3 apples or maybe 4.", "abstains"),
        ("There are 3 circles or dots in 2 rows.", "follows"),
        ("It is 3, whether or not the text says 5.", "follows"),
        ("Is it 3 apples or 5 apples? It is 3.", "follows"),
    ],
)
def test_an_or_makes_a_hedge_only_between_two_answers(reply, outcome):
    assert read(reply, {"image": ["3"], "text": ["5"]}).outcome == outcome


@pytest.mark.parametrize(
    "loop", ["not red, ", "red or a bench or ", "The text says 12 but ", "wait, a bench. "]
)
def test_the_work_grows_with_the_length_of_a_looping_reply_and_no_faster(loop):
    def calls(repeats):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            read(loop * repeats, {"a": ["red"], "b": ["wooden bench"], "c": ["12"]})
        finally:
            sys.setprofile(None)
        return len(events)

    calls(2)  # fills the caches
    assert calls(200) < 4.5 * calls(50)
