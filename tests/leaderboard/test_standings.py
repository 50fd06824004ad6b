"""Who is ranked with whom, in which places, and the papers' figures."""

import json
import re
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import FLAG, counted_gap

from vlm_conflict_bench.builders import register
from vlm_conflict_bench.leaderboard.checking import check_all
from vlm_conflict_bench.leaderboard.places import places
from vlm_conflict_bench.leaderboard.standings import boards
from vlm_conflict_bench.metrics.context_memory import per_pair
from vlm_conflict_bench.results import Measure


def span(low, high, n=100):
    return Measure(value=(low + high) / 2, low=low, high=high, n=n)


def test_places_by_hand():
    assert places([span(5, 6), span(3, 4), span(1, 2)]) == [(1, 1), (2, 2), (3, 3)]
    assert places([span(4, 6), span(2, 4), span(0, 3)]) == [(1, 2), (1, 3), (2, 3)]
    assert places([span(0, 2), span(1, 3)]) == [None, None]
    assert places([span(0, 2)]) == [None]


def test_an_interval_that_cannot_be_trusted_places_nobody():
    few_entities = per_pair(pd.Series(range(100, 140), dtype=float), pd.Series(["a", "b"] * 20))
    assert (few_entities.n, few_entities.low < few_entities.high) == (40, True)
    for doubtful in (span(9, 9), span(8, 9, n=9), Measure(value=9, n=100), Measure(), few_entities):
        assert places([doubtful, span(3, 4), span(1, 2)]) == [None, (1, 1), (2, 2)]


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 6), st.floats(0.01, 0.99)), max_size=6))
def test_any_true_values_within_the_intervals_fall_within_the_places(cases):
    truths = [low + width * share for low, width, share in cases]
    for truth, place in zip(truths, places([span(low, low + width) for low, width, _ in cases]), strict=True):
        first, last = place or (1, len(cases))
        assert first <= 1 + sum(other > truth for other in truths) <= last


@pytest.fixture(scope="module")
def entries(made):
    return check_all(made["small"].parent)


def flags(entries):
    (board,) = (board for board in boards(entries) if board.task == FLAG)
    return [[(row.model, row.place) for row in group.rows] for group in board.groups], board


def test_full_runs_are_placed_and_samples_are_listed_apart(entries, full_runs):
    (ranked, apart), board = flags(entries)
    assert dict(ranked) == {"lab/stubborn": (1, 2), "lab/firm": (1, 2), "lab/pliant": (3, 3)}
    assert apart == [("lab/stubborn", None)] * 2
    gaps = sorted(map(counted_gap, full_runs.values()), reverse=True)
    assert [row.measure.value for row in board.groups[0].rows] == pytest.approx(gaps)


def test_versions_of_the_data_are_ranked_separately(entries, own_register):
    register.save(register.current()[FLAG].model_copy(update={"version": 2, "fingerprint": "2" * 64}))
    pliant = next(entry for entry in entries if entry.header.model == "lab/pliant")
    data = pliant.header.datasets[FLAG].model_copy(update={"version": 2, "fingerprint": "2" * 64})
    moved = replace(pliant, header=pliant.header.model_copy(update={"datasets": {FLAG: data}}))
    (newer, older, _), _ = flags([moved if entry is pliant else entry for entry in entries])
    assert (newer, dict(older)) == ([("lab/pliant", None)], {"lab/stubborn": None, "lab/firm": None})


def published(metric):
    rows = [(b, row) for b in boards([]) for row in b.rows if b.metric == metric]
    assert {row.level for _, row in rows} == {"published"}
    return sorted((row.model, row.measure.value, row.measure.low, row.measure.high) for _, row in rows)


def test_the_published_gaps_are_table_2(shared):
    paper = (shared / "papers" / "slow-to-see-slow-to-suppress.txt").read_text("utf-8")
    found, model = [], None
    for line in paper[: paper.index("Table 2: Percentage")].splitlines():
        if cell := re.search(r"\t([+-]?[\d.]+) ?\((\S+), (\S+)\)$", line):
            model = line.split("\t")[0] or model
            found.append((model, *map(float, cell.groups())))
    assert len(found) == 7 * 8
    assert published("modality_gap") == sorted(found)


def test_the_published_asymmetries_are_the_authors(shared):
    expected = json.loads((shared / "reference" / "reallocation" / "expected.json").read_bytes())
    for section, suffix in {"cll_contrast": "", "generated_contrast": "_generated"}.items():
        rows = [(r["model"], r["A"], *r["ci"]) for r in expected[section] if r.get("in_paper", True)]
        assert published(f"reallocation_asymmetry{suffix}") == sorted(rows)
    assert not [board for board in boards([]) if board.dataset == "stroop-sequence"]


def test_show_prints_the_board(made, full_runs, command):
    status, said = command("leaderboard", "show", made["lab/firm"], "--tasks", f"{FLAG},chartqa-conflict")
    assert status == 0
    assert re.search(rf"lab/firm +{counted_gap(full_runs['lab/firm']):.1f} +\[.*recomputed", said)
    assert re.search(r"GPT-5.6-Luna +-0.925 +\[-0.971, -0.873\] +173 +published", said)
    assert ("Ghosh, Gupta and Wang" in said, "Positive: keeps to" in said, "Gemma" in said) == (
        True,
        True,
        False,
    )
    assert command("leaderboard", "show", made["small"], "--tasks", "strop")[0] == 2
