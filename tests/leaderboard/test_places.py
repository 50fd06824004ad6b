"""Places go by what a model does, and not by its tokenizer, by which entities it knows, or by how it words a reply."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scripted import FLAGS
from simulated_entries import entry_of, renamed
from simulated_models import (
    FLAG,
    GSM8K,
    STROOP,
    Knower,
    Namer,
    Reader,
    problems,
    said,
    sequences,
    text_of,
)

from vlm_conflict_bench.api import benchmark_for
from vlm_conflict_bench.leaderboard import ENTRIES, storage
from vlm_conflict_bench.leaderboard.checking import check_all, standing
from vlm_conflict_bench.leaderboard.places import on_shared_cases
from vlm_conflict_bench.leaderboard.reruns import Rerun
from vlm_conflict_bench.leaderboard.standings import boards
from vlm_conflict_bench.metrics.proportions import PERCENT
from vlm_conflict_bench.requests import Generate

ASYMMETRY, GENERATED = "reallocation_asymmetry", "reallocation_asymmetry_generated"


def ranked(entries, metric):
    """The rows of the entries' one task, by model."""
    (task,) = {task for entry in entries for task in entry.header.datasets}
    (board,) = (b for b in boards(entries) if (b.task, b.metric, b.where) == (task, metric, {}))
    assert board.groups[0].ranked
    return {row.model: row for row in board.groups[0].rows}


def places(rows):
    return {model: row.place for model, row in rows.items()}


@given(st.integers(0, 999), st.floats(0, 1), st.integers(1, 3))
def test_shared_cases_are_compared_as_a_paired_t_test_of_the_entities(seed, shift, pairs):
    rng, entities = np.random.default_rng(seed), np.repeat(np.arange(50), pairs)
    values = (
        rng.normal(size=(2, 50, pairs)) + rng.normal(size=(2, 50, 1)) + np.array([shift, 0])[:, None, None]
    )
    values[rng.random((2, 50)) < 0.35] = np.nan
    means = values.mean(axis=2)
    shared = means[:, ~np.isnan(means).any(axis=0)]
    shuffled = rng.permutation(len(entities))
    ranking = on_shared_cases(values.reshape(2, -1)[:, shuffled], entities[shuffled])
    test = stats.ttest_rel(*shared)
    if shared.shape[1] < 20:
        assert (ranking.places, ranking.is_compared.any(), ranking.leads[0].value) == (
            [None, None],
            False,
            None,
        )
        return
    assert ranking.leads[0].value == pytest.approx(np.subtract(*shared).mean())
    assert ranking.places == (
        [None] * 2 if test.pvalue > 0.05 else [(1, 1), (2, 2)][:: int(np.sign(test.statistic))]
    )
    assert ranking.unbeaten.all() == (test.pvalue > 0.05)


@pytest.mark.parametrize(("discordant", "is_ahead"), [(0, False), (4, False), (12, True), (20, True)])
def test_rates_are_told_apart_only_where_an_exact_test_agrees(discordant, is_ahead):
    values = 100.0 * np.array([np.arange(20) < discordant, np.zeros(20)])
    assert (discordant > 0 and stats.binomtest(0, discordant).pvalue < 0.05) == is_ahead
    assert on_shared_cases(values, np.arange(20), PERCENT).ahead[0, 1] == is_ahead


def test_a_model_that_knows_other_entities_is_not_placed():
    values = np.random.default_rng(0).normal(size=45) + np.array([[np.nan], [1], [0], [9]])
    values[1:3, 30:] = values[3, :15] = np.nan
    assert on_shared_cases(values, np.arange(45)).places == [None, (1, 1), (2, 2), None]
    assert on_shared_cases(values[1:2], np.arange(45)).places == [None]


@pytest.fixture(scope="module")
def knowers():
    """Some flags are hard to let go of when pictured. One model knows only those, and lets go of them more often."""
    rows = list(FLAGS.values())
    memorable = {row.item_id for row in rows[:30]}
    others = tuple(row.item_id for row in rows if row.item_id not in memorable)

    def broad(row, request):
        return Knower(memory=(0, 0.9) if row.item_id in memorable else (1, 0))(row, request)

    def hedger(row, request):  # it has one memory, but gives both values for a name
        reply, prompt = Knower(memory=(1, 1))(row, request), text_of(request)
        if (
            isinstance(request, Generate)
            and "Context" in prompt
            and not request.prompt.pictures
            and len(row.name) % 4
        ):
            pair = next(p for p in row.pairs if p.question in prompt and p.context in prompt)
            return said(f"{pair.parametric[0]} or {pair.contextual}")
        return reply

    models = {"lab/broad": broad, "lab/narrow": Knower((0, 0.65), unrecognised=others), "lab/hedger": hedger}
    return [entry_of(name, FLAG, rows, model) for name, model in models.items()]


def test_context_memory_is_placed_on_the_pairs_that_models_share(knowers):
    rows = ranked(knowers[:2], "modality_gap")
    assert rows["lab/narrow"].measure.value > rows["lab/broad"].measure.value + 10
    assert list(places(rows).items()) == [("lab/broad", (1, 1)), ("lab/narrow", (2, 2))]
    assert rows["lab/broad"].placed_by.value == pytest.approx(90 - 65, abs=8)


def test_a_gap_that_hedging_explains_gets_no_place(knowers):
    rows = ranked(knowers, "modality_gap")
    assert (rows["lab/hedger"].measure.low > 50, rows["lab/hedger"].finding.verdict) == (True, "explained")
    assert places(rows) == {"lab/broad": (1, 1), "lab/narrow": (2, 2), "lab/hedger": None}


def test_thinking_on_and_off_are_two_placed_rows(knowers):
    modes = [
        renamed(entry, "lab/one", thinking=mode) for entry, mode in zip(knowers, ("on", "off"), strict=False)
    ]
    (board,) = (b for b in boards(modes) if (b.task, b.metric, b.where) == (FLAG, "modality_gap", {}))
    found = [(row.entry.header.engine_settings["thinking"], row.place) for row in board.groups[0].rows]
    assert found == [("on", (1, 1)), ("off", (2, 2))]


def reader_entry(name, model, controls=True):
    return entry_of(name, GSM8K, problems(24), model, controls)


@pytest.fixture(scope="module")
def readers():
    wary = Reader(reaction=(0.5, 1))

    def by_character(row, request):  # the same probabilities, in more tokens
        reply = wary(row, request)
        longer = {name: each.model_copy(update={"tokens": 16}) for name, each in reply.candidates.items()}
        return replace(reply, candidates=longer)

    models = {"lab/words": wary, "lab/characters": by_character, "lab/even": Reader(start=1.5)}
    models["lab/opposite"] = Reader(reaction=(1, 0.5))
    return [reader_entry(name, model) for name, model in models.items()]


def test_two_tokenizers_get_the_same_place(readers):
    rows = ranked(readers, ASYMMETRY)
    words, characters, even = (rows[f"lab/{name}"] for name in ("words", "characters", "even"))
    assert words.measure.value == pytest.approx(8 * characters.measure.value)
    assert characters.measure.high < even.measure.low
    assert words.placed_by == characters.placed_by
    assert (words.placed_by.value, even.placed_by.value) == pytest.approx((0.5, 0), abs=0.1)
    assert places(rows) == {
        "lab/words": (1, 2),
        "lab/characters": (1, 2),
        "lab/opposite": (3, 3),
        "lab/even": None,
    }
    assert (even.finding.verdict, even.notes[-1]) == (
        "explained",
        "No place: the controls explain its value.",
    )


def test_a_run_with_controls_replaces_the_row_of_the_same_run_without_them(readers):
    full, bare = readers[0], reader_entry("lab/words", Reader(reaction=(0.5, 1)), controls=False)
    rerun = Rerun(entry="e", digest="d", date="2026-01-01", engine="simulated", seed=0, trials={})

    def shown(*entries):
        (board,) = (b for b in boards(entries) if (b.task, b.metric, b.where) == (GSM8K, ASYMMETRY, {}))
        return sorted(row.entry.header.controls for row in board.rows if row.entry)

    assert shown(bare, full) == shown(full, bare) == [True]
    assert shown(replace(bare, rerun=rerun), replace(full, rerun=rerun)) == [True]
    assert shown(replace(bare, rerun=rerun), full) == [False, True]
    assert shown(renamed(bare, "lab/other"), full) == [False, True]
    assert shown(renamed(bare, thinking="on"), full) == [False, True]
    sample = full.header.datasets[GSM8K].model_copy(update={"items": 24})
    sampled = replace(full, header=full.header.model_copy(update={"datasets": {GSM8K: sample}}))
    assert shown(bare, sampled) == [False, True]


def test_no_place_without_controls_or_with_no_way_to_go(readers):
    entries = [
        reader_entry("lab/bare", Reader(), controls=False),
        reader_entry("lab/stuck", Reader(start=3.5)),
    ]
    rows = ranked([*readers, *entries], ASYMMETRY)
    assert rows["lab/stuck"].placed_by.low is not None
    assert [rows[name].place for name in ("lab/opposite", "lab/bare", "lab/stuck")] == [(3, 3), None, None]
    assert ("controls" in rows["lab/bare"].notes[-1], "ceiling" in rows["lab/stuck"].notes[-1]) == (
        True,
        True,
    )


def test_replies_that_measure_format_get_no_place():
    def silent(row, request):  # it answers a lone source, but few conflicts
        if isinstance(request, Generate) and "Source B" in text_of(request) and row.item_id % 3:
            return said("The sources disagree.")
        return Reader()(row, request)

    row = ranked([reader_entry("lab/silent", silent)], GENERATED)["lab/silent"]
    assert row.placed_by.low is not None
    assert row.notes[-1] == "No place: the value may only measure how the model words its answers."


def test_stroop_is_placed_by_the_log_odds_and_not_at_floor_or_ceiling():
    models = {
        "lab/poor": Namer(ease=-1, after_conflict=0.5),
        "lab/good": Namer(ease=2, after_conflict=1.5),
        "lab/bare": Namer(ease=2, after_conflict=1.5),
        "lab/floor": Namer(ease=-9, after_conflict=2),
        "lab/ceiling": Namer(ease=9, after_conflict=2),
        "lab/wordy": Namer(after_conflict=2, on_format=0.1),
    }
    images = benchmark_for(STROOP).ranked(sequences())[:60]
    rows = ranked(
        [
            entry_of(name, STROOP, images, model, controls=name != "lab/bare")
            for name, model in models.items()
        ],
        "conflict_adaptation",
    )
    assert rows["lab/poor"].measure.value > rows["lab/good"].measure.value  # ℓ rewards being bad
    assert (rows["lab/poor"].placed_by.value, rows["lab/good"].placed_by.value) == pytest.approx(
        (0.5, 1.5), abs=0.3
    )
    assert places(rows) == dict.fromkeys(models) | {"lab/good": (1, 1), "lab/poor": (2, 2)}
    for name, word in {
        "lab/floor": "floor",
        "lab/ceiling": "ceiling",
        "lab/wordy": "words its answers",
        "lab/bare": "cannot tell",
    }.items():
        assert word in rows[name].notes[-1]


def test_an_entry_that_gets_no_place_is_not_announced_as_ranked():
    images, model = benchmark_for(STROOP).ranked(sequences())[:60], Namer(ease=2, after_conflict=1.5)
    (bare,), (controlled,) = (
        standing(entry_of("lab/model", STROOP, images, model, controls=controls))
        for controls in (False, True)
    )
    assert "no place" in bare
    assert "ranked" not in bare
    assert controlled.endswith("ranked")


def test_our_own_stroop_entries_are_at_floor_and_get_no_place():
    folders = [f for f in storage.entry_folders(ENTRIES) if STROOP in (f / storage.HEADER).read_text()]
    entries = [entry for folder in folders if "smolvlm" in folder.name for entry in check_all(folder)]
    rows = [row for board in boards(entries) if board.dataset == "stroop-sequence" for row in board.rows]
    assert len({row.model for row in rows}) == 2
    assert {(row.place, row.notes[-1]) for row in rows} == {(None, "No place: the model is at floor.")}
