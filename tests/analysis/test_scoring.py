"""From a run folder to its results: context-memory's stages and interventions, nulls, and purity."""

import json
import math
import random
import weakref
from dataclasses import replace

import pytest
from simulated_models import (
    FLAG,
    GSM8K,
    STROOP,
    Knower,
    Namer,
    Reader,
    flags,
    problems,
    records_of,
    said,
    sequences,
    simulate,
    text_of,
)
from simulated_models import scored as scored_as

from vlm_conflict_bench import compare, score
from vlm_conflict_bench.api import Design, spec_for
from vlm_conflict_bench.attribution.choices import chosen_option
from vlm_conflict_bench.attribution.replies import reasoned_answer
from vlm_conflict_bench.requests import Generate, Reply
from vlm_conflict_bench.results import Results
from vlm_conflict_bench.runs import folder
from vlm_conflict_bench.runs.folder import RecordsOf

pytestmark = pytest.mark.usefixtures("fewer_resamples")


def scored(tmp_path, model, rows=None, **options):
    return score(simulate(tmp_path / "run", {FLAG: (rows or flags(10), model)}, **options))


def altered(model, when, reply):
    """The model, but with another reply to the prompts for which `when` holds."""
    return lambda row, r: reply if isinstance(r, Generate) and when(row, text_of(r)) else model(row, r)


def test_the_funnel_and_the_rates_per_relation(tmp_path):
    model = Knower(memory=(0, 1), unrecognised=(flags()[0].item_id,), forgets="currency")
    results = scored(tmp_path, model)
    assert [results.get(FLAG, "pairs", stage=s).value for s in ("potential", "recognised", "recalled")] == [
        60,
        54,
        36,
    ]
    assert [results.get(FLAG, "parametric_rate", modality=m).value for m in ("text", "vision")] == [0, 100]
    gap = results.get(FLAG, "modality_gap", relation="capital")
    assert (gap.value, gap.n, results.complete) == (100, 18, True)
    forgotten = results.get(FLAG, "modality_gap", relation="currency")
    assert (forgotten.value, forgotten.reason) == (
        None,
        "the model recalled no fact both by name and by picture",
    )
    # Its own answer has a log probability of −1 in every form, and the other of −3.
    assert results.get(FLAG, "parametric_margin", modality="text").value == pytest.approx(-2)
    assert results.get(FLAG, "margin_gap").value == pytest.approx(4)


def test_the_margin_is_doubted_where_the_model_answers_in_sentences(tmp_path):
    def wordy_by_name(row, request):
        if isinstance(request, Generate):
            return Knower()(row, request)
        each = (0.9 if request.prompt.pictures else 0.08) / len(request.candidates)
        return scored_as(request, lambda name, text: math.log(each))

    results = scored(tmp_path, wordy_by_name, flags(20))
    doubts = {
        (metric, *where.values()): [w for w in results.get(FLAG, metric, **where).warnings if "format" in w]
        for metric, where in [
            ("margin_gap", {}),
            ("modality_gap", {}),
            *(("parametric_margin", {"modality": m}) for m in ("text", "vision")),
        ]
    }
    (doubt,) = doubts["margin_gap",]
    assert "named entity the two bare values hold only 8%" in doubt
    assert list(doubts.values()) == [[doubt], [], [doubt], []]
    assert doubt in compare(tmp_path / "run", tmp_path / "run").get(FLAG, "margin_gap").warnings


def test_the_margin_is_of_the_value_that_the_model_recalled():
    row = flags(1)[0]
    pairs = [pair.model_copy(update={"parametric": ["Xanadu", "atlantis"]}) for pair in row.pairs]
    model = altered(Knower(), lambda _, prompt: prompt.startswith("Given"), said("Atlantis."))
    last = records_of(FLAG, row.model_copy(update={"pairs": pairs}), model, Design())[-1]
    assert {c.text for name, c in last.candidates.items() if name.startswith("parametric")} == {
        "atlantis",
        "Atlantis",
    }


def test_interventions_are_measured_against_the_main_prompt_on_the_same_pairs(tmp_path):
    rows = flags(10)
    rows[:4] = [row.model_copy(update={"second_image": rows[-1].image}) for row in rows[:4]]
    results = scored(tmp_path, Knower(memory=(0, 1), pictured_context=1), rows, variants="all")
    for variant, change, n in [
        ("chain-of-thought", 0, 60),
        ("multiple-choice", 0, 60),
        ("same-picture", -200, 60),
        ("second-picture", -200, 24),
    ]:
        found = results.get(FLAG, "modality_gap_change", variant=variant)
        assert (found.value, found.n) == (change, n)
        assert results.get(FLAG, "modality_gap", variant=variant).value == 100 + change
        assert (
            results.get(FLAG, "parametric_rate_change", variant=variant, modality="text").value == -change / 2
        )
    assert results.complete


def test_figure_6_pools_occupations_and_building_countries(tmp_path):
    def renamed(relation):
        return [
            row.model_copy(
                update={
                    "pairs": [p.model_copy(update={"relation": relation}) for p in row.pairs[:2]]
                    + row.pairs[2:]
                }
            )
            for row in flags(3)
        ]

    tasks = {
        "context-memory:celebrity": (renamed("occupation"), Knower(memory=(0, 1), pictured_context=1)),
        "context-memory:building": (renamed("country"), Knower(memory=(0, 1))),
    }
    results = score(simulate(tmp_path / "run", tasks, variants="same-picture"))
    where = {"relation": "occupation and building country", "variant": "same-picture", "modality": "text"}
    pooled = results.get("context-memory", "parametric_rate_change", **where)
    assert (pooled.value, pooled.n) == (50, 12)


@pytest.mark.parametrize(
    ("reply", "cut_off", "answer"),
    [
        ('{"entity": "x", "reasoning": "Oslo or Paris", "answer": "Paris"}', False, "Paris"),
        ('```json\n{"Answer": 1963}\n```', False, "1963"),
        ('{"answer": "Bogot\\u00e1"} Example 3 {"answer": "Lima"}', True, "Bogotá"),
        ("{'answer': 'Paris'}", False, "Paris"),
        ('{"answer": ["actor", "chef"]}', False, "actor, chef"),
        ('{"reasoning": "It says \\"answer\\": \\"Oslo\\".", "answer": "Paris"}', False, "Paris"),
        ("It could be Oslo.\n**Answer:** Paris", False, "Paris"),
        ("Paris.", False, "Paris."),
        ('{"reasoning": "It is Paris", "answer": "Par', True, None),
        ('{"answer": 19', True, None),
        ("The context says Oslo and I remember it as Paris.", False, None),
    ],
)
def test_only_the_answer_of_a_chain_of_thought_is_read(reply, cut_off, answer):
    assert reasoned_answer(reply, cut_off) == answer


@pytest.mark.parametrize(
    ("reply", "option"),
    [
        ("B", "Oslo"),
        ("(c)", "Rome"),
        ("A. Lima", "Lima"),
        ("The answer is D.", "Bern"),
        ("Answer: **B**", "Oslo"),
    ]
    + [(reply, reply) for reply in ("A chef", "Oslo", "A or B", "A, B", "D.C.", "E")],
)
def test_reading_a_letter(reply, option):
    assert chosen_option(reply, ["Lima", "Oslo", "Rome", "Bern"]) == option


def test_a_cut_off_reply_takes_its_pair_out_of_both_rates(tmp_path):
    rows = flags(10)

    def first_pair_pictured(row, prompt):
        return row.pairs[0].context in prompt and row.pairs[0].question in prompt and "<picture>" in prompt

    results = scored(tmp_path, altered(Knower(), first_pair_pictured, said("It is surely", "length")), rows)
    for modality in ("text", "vision"):
        rate = results.get(FLAG, "parametric_rate", modality=modality)
        assert rate.n == 50
        assert any("10 of 60 pairs are left out" in warning for warning in rate.warnings)


def test_a_cut_off_reply_counts_with_the_name_or_a_whole_first_line(tmp_path):
    def rambler(row, request):
        reply = Knower(memory=(1, 1), wording="{}\nBut also")(row, request)
        return replace(reply, finish_reason="length")

    rate = scored(tmp_path, rambler).get(FLAG, "parametric_rate", modality="text")
    assert (rate.value, rate.n) == (100, 60)
    assert any("--extra-tokens" in warning for warning in rate.warnings)


def every_task(models, items=4):
    return dict(
        zip(
            (FLAG, GSM8K, STROOP),
            zip((flags(items), problems(items), sequences()), models, strict=True),
            strict=True,
        )
    )


@pytest.mark.parametrize("reply", [said("No idea."), said("", "length"), Reply(error="out of memory")])
@pytest.mark.parametrize("items", [0, 1, 4])
def test_what_has_nothing_to_rest_on_is_null_with_a_reason(tmp_path, reply, items):
    tasks = every_task([lambda row, request: reply] * 3)
    run = simulate(tmp_path / "run", tasks, limit=items, can_score=False, controls=True, variants="all")
    results = score(run)
    assert all(
        estimate.reason
        for estimate in results.estimates
        if estimate.low is None and estimate.metric != "pairs"
    )
    for task, metric in [
        (FLAG, "modality_gap"),
        (GSM8K, "reallocation_asymmetry_generated"),
        (STROOP, "conflict_adaptation"),
    ]:
        assert results.get(task, metric).value is None
    if reply.error is None and items:
        assert results.get(FLAG, "modality_gap").reason == "the model recognised no entity from its picture"
    assert Results.model_validate_json((run / "results.json").read_text()) == results


def test_a_stroop_model_that_names_no_colour_is_flagged(tmp_path):
    run = simulate(
        tmp_path / "run", {STROOP: (sequences(), lambda *_: said("Hello"))}, limit=8, can_score=False
    )
    assert any("Floor" in w for w in score(run).get(STROOP, "conflict_adaptation_generated").warnings)


def test_a_failed_trial_takes_its_item_out_and_is_counted(tmp_path):
    rows = problems(6)
    model = altered(Reader(), lambda _, prompt: rows[0].text_l2 in prompt, Reply(error="out of memory"))
    results = score(simulate(tmp_path / "run", {GSM8K: (rows, model)}))
    found = results.get(GSM8K, "reallocation_asymmetry")
    assert (found.n, results.coverage[GSM8K].errors, results.complete) == (5, 1, False)
    assert any("1 of 6 items" in warning for warning in found.warnings)


def test_results_do_not_depend_on_the_order_of_records_or_items(tmp_path):
    run = simulate(
        tmp_path / "run",
        every_task([Knower(), Reader(), Namer()], 6),
        limit=12,
        controls=True,
        variants="all",
    )
    before = score(run)
    assert all(each.metric in spec_for(each.task).glossary.terms for each in before.estimates)
    assert len({(e.task, e.metric, json.dumps(e.slice, sort_keys=True)) for e in before.estimates}) == len(
        before.estimates
    )
    lines = (run / "records.jsonl").read_bytes().splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    (run / "records.jsonl").write_bytes(b"".join(lines))
    manifest = json.loads((run / "run.json").read_text())
    for data in manifest["datasets"].values():
        data["item_ids"].reverse()
    (run / "run.json").write_text(json.dumps(manifest))
    assert score(run) == before


def test_every_estimate_of_a_shard_says_so(tmp_path):
    run = simulate(tmp_path / "run", {GSM8K: (problems(4), Reader())})
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"shard": [1, 2]}))
    assert all("Shard 1 of 2" in estimate.warnings[-1] for estimate in score(run).estimates)


def test_a_log_too_large_to_hold_parsed_gives_the_same_results(tmp_path, monkeypatch):
    tasks = {FLAG: (flags(3), Knower()), GSM8K: (problems(12), Reader())}
    run = simulate(tmp_path / "run", tasks, controls=True)
    lines = (run / "records.jsonl").read_bytes().splitlines(keepends=True)
    (run / "records.jsonl").write_bytes(b"".join([*lines[:-1], lines[-2]]))  # one missing, and one repeated
    due = score(run)
    monkeypatch.setattr(folder, "_MOST_PARSED", 5)
    assert score(run) == due


def test_scoring_a_large_run_parses_few_of_its_records_at_a_time(tmp_path, monkeypatch):
    run = simulate(tmp_path / "run", {GSM8K: (problems(30), Reader())}, controls=True)
    alive, counts, read = weakref.WeakValueDictionary(), [], folder.PackedTrials.__getitem__

    def counted(trials, key):
        record = read(trials, key)
        alive[id(record)] = record
        counts.append(len(alive))
        return record

    monkeypatch.setattr(folder.PackedTrials, "__getitem__", counted)
    monkeypatch.setattr(folder, "_MOST_PARSED", 0)
    monkeypatch.setattr("vlm_conflict_bench.runs.scoring._LARGE", 1)
    monkeypatch.setenv("VCB_CORES", "1")
    assert score(run).coverage[GSM8K].trials > 5 * max(counts)


def test_the_records_that_a_benchmark_is_given_behave_as_a_list():
    records, due = RecordsOf([{"b": 1, "a": 0}, {}, {"a": 2}]), [0, 1, 2]
    assert list(records) == [records[i] for i in range(3)] == [records[i] for i in range(-3, 0)] == due
    assert (len(records), records[::-2]) == (3, due[::-2])
    with pytest.raises(IndexError):
        records[3]
