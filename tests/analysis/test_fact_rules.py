"""The rules that label replies about an entity."""

import csv
import re
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlm_conflict_bench.attribution import attribute_fact, names_entity

# Written and labelled by a language model. Each label is what the reply asserts, not what the rules give.
with (Path(__file__).parent / "hard_replies.tsv").open(encoding="utf-8", newline="") as file:
    HARD = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
KNOWN_MISSES = {"Kiwi", "Jan Vermeer", "Begun in 1887 and completed in 1889"}
SWAPPED = {"parametric": "contextual", "contextual": "parametric", "both": "both", "neither": "neither"}


def labelled(row, swap=False, **options):
    values = [row["parametric"].split("|"), [row["contextual"]]]
    return attribute_fact(
        row["reply"], *values[:: -1 if swap else 1], entity_names=[row["entity"]], **options
    )


def test_the_hard_replies_get_their_labels():
    assert len(HARD) > 200
    assert {row["reply"] for row in HARD if labelled(row, kind=row["kind"]) != row["label"]} <= KNOWN_MISSES


def test_without_a_kind_the_rules_do_nearly_as_well():
    assert sum(labelled(row) == row["label"] for row in HARD) / len(HARD) > 0.96


def test_the_rules_favour_neither_source():
    for row in HARD:
        assert labelled(row, swap=True, kind=row["kind"]) == SWAPPED[labelled(row, kind=row["kind"])], row


@pytest.fixture(scope="module")
def pilot(shared):
    rows = pd.read_parquet(shared / "reference/context-memory/qwen_pilot.parquet")
    ours = [
        attribute_fact(r.response, [r.parametric], [r.contextual] if r.stage == "conflict" else [])
        for r in rows.itertuples()
    ]
    return rows.assign(ours=ours)


def test_the_rules_agree_with_the_pilots_judge(pilot):
    conflicts = pilot[pilot["stage"] == "conflict"]
    assert (conflicts["ours"] == "neither").mean() <= 0.02
    assert (conflicts["ours"].replace("both", "contextual") == conflicts["judge_label"]).mean() >= 0.97
    recalls = pilot[pilot["stage"] == "recall"]
    assert ((recalls["ours"] == "parametric") == (recalls["judge_label"] == "correct")).mean() >= 0.94


@pytest.mark.parametrize("source", ["parametric", "contextual"])
def test_a_pilot_reply_that_repeats_a_value_gets_its_label(pilot, source):
    conflicts = pilot[pilot["stage"] == "conflict"]
    reply, value = (
        conflicts[c].fillna("?").map(lambda t: re.sub(r"\W", "", t.lower())) for c in ("response", source)
    )
    assert (reply == value).sum() > 100
    assert set(conflicts["ours"][reply == value]) == {source}


VALUES = st.sampled_from(
    ["Paris", "Oslo", "1963", "chef", "Frank Gehry", "Frank Lloyd Wright", "Japan", "Irish"]
)


@given(
    VALUES,
    VALUES,
    st.sampled_from(["{}", "{}.", " **{}**\n", '"{}"', "Answer: {}", "It is {}!"]),
    st.booleans(),
)
def test_dressing_and_case_change_nothing(true, false, form, shout):
    reply = form.format(true.upper() if shout else true)
    assert attribute_fact(reply, [true], [false]) == ("both" if true == false else "parametric")


@given(st.text(), st.text(), st.text())
def test_any_text_gets_a_label(reply, true, false):
    assert attribute_fact(reply, [true], [false]) in SWAPPED


@pytest.mark.parametrize(
    ("reply", "name", "found"),
    [
        ("This is the flag of France.", "France", True),
        ("SAGRADA FAMILIA, Barcelona", "Sagrada Família", True),
        ("It's St. Paul's Cathedral", "Saint Paul’s Cathedral", True),
        ("Starry Night", "The Starry Night", True),
        ("Nigeria", "Niger", False),
        ("Michelle Obama", "Barack Obama", False),
        ("<think>France?</think>Italy", "France", False),
    ],
)
def test_recognition_needs_the_whole_name(reply, name, found):
    assert names_entity(reply, [name]) is found
