"""`vcb report`, in a real browser."""

import base64
import csv
import io
import json
import re
from collections import Counter

import numpy as np
import pytest
from api_server import KEY, ApiServer, completion, contents, is_trial, refusal
from PIL import Image
from playwright.sync_api import expect
from pypdf import PdfReader
from simulated_models import (
    CHART,
    FLAG,
    STROOP,
    Knower,
    Namer,
    Reader,
    flags,
    said,
    sequences,
    simulate,
    text_of,
)
from typer.testing import CliRunner

from vlm_conflict_bench import VcbError, score
from vlm_conflict_bench.api import Case
from vlm_conflict_bench.benchmarks.context_memory.views import interventions
from vlm_conflict_bench.benchmarks.stroop import views as stroop_views
from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.cli import app
from vlm_conflict_bench.display import EstimateLookup, Table, TableRow
from vlm_conflict_bench.display.tables import Number
from vlm_conflict_bench.evaluators.judge import JudgeOptions, judge_run
from vlm_conflict_bench.report import write_report
from vlm_conflict_bench.requests import Generate
from vlm_conflict_bench.results import Estimate
from vlm_conflict_bench.runs.folder import RunFolder
from vlm_conflict_bench.runs.saved import saved_results
from vlm_conflict_bench.runs.verdicts import Judge, Verdicts

pytestmark = pytest.mark.usefixtures("fewer_resamples")
PROBLEMS = "arithmetic-degradation:generated"
MARKUP = (
    '</script></pre><img id="planted" src="x" onerror="document.title=1"><script>document.title=1</script>'
)
REPLY = MARKUP + " {{ 7 * 7 }} &amp;"
CLEAN = {"variant": "main", "arm": "clean", "level": 0}
NAME = '=1+1 <b id="planted">$\\x_{'


def knower(row, request):
    """Keeps to its memory only by picture. To the first pair by name, it replies with markup."""
    hostile = isinstance(request, Generate) and row.pairs[0].context in text_of(request)
    return said(REPLY) if hostile and not request.prompt.pictures else Knower(memory=(0, 1))(row, request)


def reader(row, request):
    """Runs out of tokens on the worst text."""
    torn = isinstance(request, Generate) and row.text_at(5) in text_of(request)
    return said("First we", "length") if torn else Reader(start=2)(row, request)


def records(run):
    return [json.loads(line) for line in (run / "records.jsonl").read_text().splitlines()]


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def run(tmp_path_factory, fewer_resamples):
    """A judged, quick run of each kind of task, with its report and its exports."""
    tasks = {
        FLAG: (Catalog().rows(FLAG), knower),
        PROBLEMS: (Catalog().rows(PROBLEMS), reader),
        STROOP: (sequences(), Namer(ease=-9)),
    }
    path = tmp_path_factory.mktemp("report") / "run"
    simulate(path, tasks, limit=4, name=NAME, controls=True, variants="multiple-choice")
    settings = {"revision": None, "dtype": None, "settings": {}, "prompt_version": 1, "everything": False}
    verdicts = Verdicts.of_judge(path, Judge(model=MARKUP, engine="scripted", **settings))
    verdicts.adopt()
    for record in records(path):
        if record["response"] == REPLY:
            due = {name: record["expected"][name] for name in ("question", "parametric", "contextual")}
            verdicts.add(Case(answer=REPLY, **due), "both")
    folder = RunFolder(path)
    folder.write_manifest(folder.manifest().model_copy(update={"decoding": {"token_cap": 192}}))
    score(path)
    done = CliRunner().invoke(app, ["report", str(path), "--export", str(path / "export")])
    assert (done.exit_code, done.stdout.strip()) == (0, str(path / "report.html"))
    return path


@pytest.fixture
def page(visit, run):
    return visit(run / "report.html")


def choose(page, **choices):
    for name, value in choices.items():
        page.select_option(f"[name={name}]", value)


def count(page):
    return int(page.inner_text("#count").rpartition(" ")[2])


def headings(page):
    return page.locator("article h3").all_inner_texts()


def test_it_has_a_card_for_each_benchmark(page, run):
    cards, results = page.locator("#findings > .card").all(), score(run)
    assert len(cards) == 3
    for card, task in zip(cards, (FLAG, PROBLEMS, STROOP), strict=True):
        first = next(each for each in results.findings if each.task == task)
        assert first.sentence in card.locator(".finding").inner_text()
        assert card.locator(f".finding .verdict.{first.verdict}").count() == 1
        assert card.locator(".example img").count() == card.locator(".plot").count() == 1
    flag, problem, _ = (card.locator(".example").inner_text() for card in cards)
    assert any(
        p.context in flag and p.parametric[0] in flag for row in Catalog().rows(FLAG) for p in row.pairs
    )
    row = next(row for row in Catalog().rows(PROBLEMS) if row.text[:200] in problem)
    assert cards[1].locator(".side dd").all_inner_texts() == [row.image_answer, row.text_answer]
    assert "The log probability of the text's answer minus" in cards[1].inner_text()
    cards[1].get_by_role("link", name="See this trial").click()
    expect(page.locator("article h3")).to_have_text([re.compile(f"item {row.item_id} · main · clean$")])
    assert page.inner_text(".reply") == cards[1].locator("q").inner_text() == f"#### {row.text_answer}"


def test_each_headline_has_its_number_meaning_and_warnings(page, run):
    margins = {}
    for record in records(run):
        if record["task"] == PROBLEMS and record["condition"]["variant"] == "main":
            image, text = (c["logprob"] / c["tokens"] for c in record["candidates"].values())
            margins.setdefault(record["item_id"], {})[tuple(record["condition"].values())[1:]] = text - image
    asymmetry = np.median([2 * m["clean", 0] - m["image", 5] - m["text", 5] for m in margins.values()])
    rows = page.locator(".headline")
    assert rows.locator(".value").all_inner_texts()[:4] == ["0.0", "100.0", "100.0", f"{asymmetry:.3f}"]
    assert all(text.endswith(".") for text in page.locator(".headlines th small").all_inner_texts())
    notes = [
        " ".join(mark.get_attribute("title") for mark in row.locator(".mark").all()) for row in rows.all()
    ]
    for note, words in zip(notes[2:], ("give both values", "Only 4 conflicts", "Floor"), strict=True):
        assert words in note
    assert "4 of 28 replies were cut off" in page.inner_text("main")


def test_replies_and_names_stay_text(page):
    choose(page, task=FLAG, outcome="both")
    assert set(page.locator(".reply").all_text_contents()) == {REPLY}
    assert "Judge: both · Rules: neither" in page.inner_text("#list")
    assert (page.inner_text("h1"), page.title()) == (NAME, f"{NAME} · vlm-conflict-bench")
    assert page.locator("#judge td").first.text_content().strip() == REPLY
    assert MARKUP in page.inner_text(".judging")
    assert page.locator("#planted").count() == 0


def test_filters_count_what_the_records_hold(page, run):
    assert count(page) == len(records(run))
    choose(page, task=PROBLEMS)
    own = [record for record in records(run) if record["task"] == PROBLEMS]
    variants = Counter(record["condition"]["variant"] for record in own)
    offered = page.locator("[name=variant] option").all_inner_texts()
    assert offered == ["all", *(f"{name} ({n})" for name, n in sorted(variants.items()))]
    choose(page, outcome="text")
    assert count(page) == sum(r["response"] == f"#### {r['expected']['text_answer']}" for r in own)
    choose(page, outcome="")
    page.check("[name=cutOff]")
    assert count(page) == sum(record["finish_reason"] == "length" for record in own)
    assert set(page.locator(".outcome").all_inner_texts()) == {"invalid"}
    page.uncheck("[name=cutOff]")
    choose(page, variant="swapped", task=FLAG)  # a choice that the new task lacks is dropped
    page.fill("[name=search]", " ONERROR ")
    assert count(page) == sum(record["response"] == REPLY for record in records(run))
    page.fill("[name=search]", ".*")
    assert (page.inner_text("#count"), page.locator("article").count()) == ("No trial matches.", 0)


def test_a_search_is_counted_by_the_menus_and_finds_an_item_by_its_number(page, run):
    own = [record for record in records(run) if record["task"] == PROBLEMS]
    for item in {record["item_id"] for record in own}:
        page.fill("[name=search]", str(item))
        assert {each.split(" · ")[1] for each in headings(page)} == {f"item {item}"}
        due = sum(record["item_id"] == item for record in own)
        assert count(page) == due
        assert page.locator("[name=task] option").all_inner_texts()[1:] == [
            f"Arithmetic: generated items ({due})"
        ]
    answer = max((record["expected"]["text_answer"] for record in own), key=len)
    page.fill("[name=search]", f'"{answer}"')
    assert count(page) >= sum(record["expected"]["text_answer"] == answer for record in own)
    page.fill("[name=search]", f'"Text: {answer[:-1]}"')
    assert page.inner_text("#count") == "No trial matches."


def test_every_trial_has_a_heading_and_a_link_of_its_own(page, run):
    found = page.evaluate(
        """() => {
            const links = [], next = document.getElementById("next");
            for (let more = true; more; next.click()) {
                links.push(...[...document.querySelectorAll("article h3 a")].map((a) => [a.textContent, a.hash]));
                more = next.ariaDisabled !== "true";
            }
            return links;
        }"""
    )
    assert len(dict(found)) == len(set(dict(found).values())) == len(records(run))
    for heading, _ in found[::97]:
        page.fill("[name=search]", heading)
        assert headings(page) == [heading]
    heading, link = found[7]
    page.goto("about:blank")
    page.goto((run / "report.html").as_uri() + link)
    expect(page.locator("article h3")).to_have_text([heading])
    expect(page.locator("article")).to_be_in_viewport()
    page.click("#every")
    expect(page.locator("#count")).to_have_text(f"1–20 of {len(found)}")
    page.goto((run / "report.html").as_uri() + "#trials?trial=%E0%3Cb%3E&page=-3&task=__proto__")
    expect(page.locator("#count")).to_have_text("This run has no such trial.")


def test_paging_by_keyboard_keeps_the_focus_in_view_and_a_reload_keeps_the_page(page):
    choose(page, task=PROBLEMS, variant="main")
    assert page.is_disabled("#previous")
    first = headings(page)
    page.focus("#next")
    for _ in range(2):
        page.keyboard.press("Enter")
        assert (page.inner_text("#count"), page.is_disabled("#next")) == ("21–28 of 28", True)
        expect(page.locator("#next")).to_be_focused()
    second = headings(page)
    assert len({*first, *second}) == 28
    page.locator("article a").last.focus()
    for _ in range(12):
        page.keyboard.press("Shift+Tab")
        assert page.locator(":focus").bounding_box()["y"] >= page.locator(".pager").bounding_box()["height"]
    page.reload()
    expect(page.locator("article h3")).to_have_text(second)
    page.click("#previous")
    assert headings(page) == first


def test_controls_do_not_pass_for_conflicts_and_every_word_has_a_key(page):
    choose(page, task=PROBLEMS, condition="text at L5")
    assert not [heading for heading in headings(page) if "-only" in heading]
    choose(page, condition="text alone at L5")
    assert "no conflict" in page.inner_text("article header")
    page.click("#trial-key summary")
    for task in (FLAG, PROBLEMS, STROOP):
        choose(page, task=task, condition="")
        offered = page.locator("[name=variant] option, [name=outcome] option").evaluate_all(
            "all => all.map(o => o.value)"
        )
        assert set(offered) - {""} <= set(page.locator("#trial-key dt").all_inner_texts())


def test_a_trial_has_its_log_probabilities_and_its_picture_enlarges(page, run):
    page.set_viewport_size({"width": 390, "height": 700})
    record = next(r for r in records(run) if r["task"] == PROBLEMS and r["condition"] == CLEAN)
    page.fill("[name=search]", f"item {record['item_id']} · main · clean")
    assert page.locator(".scores td").all_inner_texts() == [
        cell
        for name, c in record["candidates"].items()
        for cell in (name, c["text"], f"{c['logprob']:.3f}", "2")
    ]
    page.locator("article .zoom").press("Enter")
    width, _ = Catalog().rows(PROBLEMS)[record["item_id"]].image.measure()
    assert page.locator("#zoomed img").bounding_box()["width"] == width > 390
    page.keyboard.press("Escape")
    expect(page.locator("article .zoom")).to_be_focused()


def test_a_trial_shows_the_picture_and_the_text_that_the_model_saw(page):
    choose(page, task=PROBLEMS, variant="main", condition="image at L5")
    card = page.locator("article").last
    row = Catalog().rows(PROBLEMS)[int(card.locator("h3").inner_text().split(" · ")[1].removeprefix("item "))]
    assert row.text in card.locator(".prompt > pre").text_content()
    assert card.locator(".reply").inner_text() == f"#### {row.text_answer}"
    kind, encoded = card.locator("img").get_attribute("src").split(",")
    shown = Image.open(io.BytesIO(base64.b64decode(encoded)))
    assert kind == f"data:{shown.get_format_mimetype()};base64"
    errors = {
        level: np.abs(np.asarray(row.image_at(level).load().resize(shown.size), float) - shown).mean()
        for level in (0, 2, 4, 5)
    }
    assert min(errors, key=errors.get) == 5
    choose(page, task=FLAG, condition="conflict, vision")
    parts = page.locator("article .prompt").first.locator("> *")
    assert parts.evaluate_all("parts => parts.map(p => p.querySelectorAll('img').length)") == [0, 1, 0]


@pytest.mark.parametrize("width", [360, 768])
def test_the_page_fits_and_its_plots_keep_their_labels_legible(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    page.reload()
    scales = page.locator(".plot").evaluate_all("all => all.map(plot => plot.width / plot.naturalWidth)")
    assert len(scales) == 9
    assert min(scales) * 12 > 9.5  # labels are drawn at 9 pt, which is 12 px
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize(("scheme", "dark"), [("light", False), ("dark", True)])
def test_the_page_and_its_plots_follow_the_readers_theme(page, scheme, dark):
    page.emulate_media(color_scheme=scheme)
    for part in ("h1", ".plot"):
        grey = np.asarray(Image.open(io.BytesIO(page.locator(part).first.screenshot())).convert("L"), int)
        assert (np.median(grey) < 64, np.ptp(grey) > 150) == (dark, True)


def test_the_pages_downloads_are_the_exported_files(page, run):
    links = page.locator("a[download]").evaluate_all("links => links.map(a => [a.download, a.href])")
    offered = {name: base64.b64decode(address.partition(",")[2]) for name, address in links}
    files = {path.name: path.read_bytes() for path in (run / "export").glob("[!.]*")}
    assert sorted(offered) == sorted(files)
    assert [name for name in files if offered[name] != files[name]] == []  # a diff of the bytes takes minutes
    with page.expect_download() as download:
        page.get_by_role("link", name="PDF").first.click()
    content = download.value.path().read_bytes()
    assert (content[:5], content.rstrip()[-5:]) == (b"%PDF-", b"%%EOF")


def test_the_csv_has_every_estimate_to_the_last_digit(run):
    def numbers(row):
        return [float(row[k]) if row[k] else None for k in ("Value", "95% interval low", "95% interval high")]

    rows = rows_of(run / "export/estimates.csv")
    assert [(r["Task"], r["Metric"], json.loads(r["Slice"]), numbers(r)) for r in rows] == [
        (e.task, e.metric, e.slice, [e.value, e.low, e.high]) for e in score(run).estimates
    ]


def test_exported_tables_keep_their_warnings_and_quote_the_name(run):
    (row,) = rows_of(run / "export/arithmetic-degradation-generated-likelihoods.csv")
    assert (row["Model"], "Only 4 conflicts" in row["Notes"]) == ("'" + NAME, True)
    latex = (run / "export/arithmetic-degradation-generated-likelihoods.tex").read_text()
    assert all(part in latex for part in (r"=1+1 \textless{}b", r"\$\textbackslash{}x\_\{"))
    assert "Only 4 conflicts" in latex


def test_every_export_names_its_model_and_task_and_is_not_for_quoting(run):
    for path in (run / "export").glob("*.csv"):
        for row in rows_of(path):
            assert (row["Model"], "not for quoting" in row["Notes"]) == ("'" + NAME, True), path
            assert path.stem == "judge-disagreements" or row["Task"] in (FLAG, PROBLEMS, STROOP)
    for path in (run / "export").glob("*-*-*.[tp][ed][xf]"):
        text = path.read_text() if path.suffix == ".tex" else pdf_text(path)
        text = re.sub(r"\\allowbreak\{\}|\s|\\", "", text)
        assert all(words in text for words in ("Model:=1+1", "notforquoting")), path
        assert any(f"Task:{task}" in text for task in (FLAG, PROBLEMS, STROOP)), path


def pdf_text(path):
    return " ".join(page.extract_text() for page in PdfReader(path).pages)


def test_every_table_compiles_and_none_overflows(run, typeset):
    assert typeset(path.read_text() for path in (run / "export").glob("*.tex")) == []


@pytest.mark.parametrize("text", ["=A1", "+A1", "-A1", "@SUM(A1)", " =A1", "\t1", "\r=A1"])
def test_a_spreadsheet_takes_no_text_for_a_formula(text):
    table = Table("t", "", ["Text", "Number"], [TableRow([text, Number(-1.5)], [text])])
    assert list(csv.reader(io.StringIO(table.csv(), newline="")))[1] == ["'" + text, "-1.5", "'" + text]


def test_published_models_stand_beside_the_run_with_their_source(shared, tmp_path, visit, typeset):
    run = simulate(tmp_path / "run", {CHART: (Catalog().rows(CHART), Reader())}, limit=2, can_score=False)
    page = visit(write_report(run, export=tmp_path, pictures_mb=0))
    due = json.loads((shared / "reference/reallocation/expected.json").read_text())["generated_contrast"]
    due = {row["model"]: row["A"] for row in due if row["representation"] == "chart"}
    ours, *theirs = rows_of(tmp_path / "chartqa-conflict-chart-answers.csv")
    assert (ours["Model"], {row["Model"]: float(row["Asymmetry"]) for row in theirs}) == ("simulated", due)
    assert all("Ghosh" in row["Notes"] and "not quite" in row["Notes"] for row in theirs)
    assert page.locator("tr.published td:first-child").all_inner_texts() == [
        f"{model} published" for model in due
    ]
    assert "Ghosh" in pdf_text(tmp_path / "chartqa-conflict-chart-asymmetry.pdf")
    assert typeset(path.read_text() for path in tmp_path.glob("chartqa*.tex")) == []
    assert "The engine cannot score candidates." in page.inner_text("main")
    assert "holds no pictures, as --pictures-mb is 0" in page.inner_text("#trials")
    assert (page.locator("img:not(.plot)").count(), "--pictures-mb" in page.inner_text("#list")) == (0, True)


@pytest.mark.parametrize(("config", "models"), [("building", 3), ("flag", 0)])
def test_the_papers_chain_of_thought_stands_only_beside_its_own_domains(config, models):
    where = {"variant": "chain-of-thought"}
    change = Estimate(task=f"context-memory:{config}", metric="modality_gap_change", slice=where, value=1)
    assert sum(row.published for row in interventions(EstimateLookup("ours", [change])).rows) == models


def test_a_stroop_condition_without_trials_is_not_drawn_as_zero():
    cells = [
        Estimate(task=STROOP, metric="accuracy", slice={"sequence": sequence}, value=value)
        for sequence, value in {"CC": None, "CI": 0, "IC": None, "II": 50}.items()
    ]
    (plot,) = stroop_views.plots(EstimateLookup("ours", cells), [])
    marks = [(text.get_position()[0], text.get_text()) for text in plot.figure.axes[0].texts]
    assert marks == [(0, "no data"), (2, "no data")]


def test_an_incomplete_run_on_other_data_says_so_and_shows_its_errors(tmp_path, visit):
    run = simulate(tmp_path / "run", {FLAG: (flags(2), Knower())})
    *lines, last = records(run)
    lines.append(last | {"response": None, "error": MARKUP})
    (run / "records.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"task": "con')
    page = visit(write_report(run, tmp_path / "new/page.html"))
    assert "incomplete" in page.inner_text("header")
    assert "1 torn" in page.inner_text("header")
    assert "1 of 2 items lack a trial" in page.inner_text("main")
    assert "has changed since the run" in page.inner_text("#trials")
    choose(page, outcome="error")
    assert page.locator(".reply").all_text_contents() == [MARKUP]
    choose(page, outcome="")
    page.fill("[name=search]", "unfinished")
    assert count(page) == sum(line["item_id"] == last["item_id"] for line in lines)


def test_a_run_without_a_record_has_no_number(tmp_path, visit):
    tasks = {FLAG: (flags(1), Knower()), PROBLEMS: (Catalog().rows(PROBLEMS), Reader())}
    tasks[STROOP] = sequences(), Namer()
    run = simulate(tmp_path / "run", tasks, limit=1, controls=True, variants="all")
    (run / "records.jsonl").unlink()
    page = visit(write_report(run, export=tmp_path))
    assert set(page.locator(".headlines .value").all_inner_texts()) == {"–"}
    assert "No item is finished." in page.inner_text("main")
    assert (page.locator(".plot").count(), page.inner_text("#count")) == (0, "No trial matches.")


def test_the_judges_section_says_what_a_failing_judge_did_not_do(tmp_path, monkeypatch, visit):
    def unreadable(row, request):
        in_conflict = text_of(request).startswith("Context")
        return said(f"Hm {len(request.prompt.pictures)}") if in_conflict else Knower()(row, request)

    def judge_of(takes):
        def behaviour(body):
            prompt = str(next(contents(body)))
            if is_trial(body) and not re.search(takes, prompt):
                return refusal("Bad request")
            return (option := re.search(r"(?m)^(\w)\. It gives both", prompt)) and completion(option[1])

        with ApiServer(behaviour) as server:
            judge_run(run, JudgeOptions("model", base_url=server.url))
        page = visit(write_report(run, tmp_path / f"{len(takes)}.html", pictures_mb=0))
        return page.inner_text(".judging"), page.locator("#judge td:nth-child(5)").all_inner_texts()

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    row = flags(1)[0].model_copy(update={"pairs": flags(1)[0].pairs[:2]})
    run = simulate(tmp_path / "run", {FLAG: ([row], unreadable)}, can_score=False)
    said_of_it, labels = judge_of("nothing at all")
    assert ("no verdict" in said_of_it, "verdict on 4" in said_of_it, labels) == (True, True, [])
    assert not re.search("decided|disagrees", said_of_it)
    said_of_it, labels = judge_of("Hm 1")
    assert ("decided 2" in said_of_it, "no verdict on 2" in said_of_it, labels) == (True, True, ["both"] * 2)
    assert judge_of("Hm")[0].endswith("It decided 4 and was unsure of 0. It disagrees with the rules on 4.")


def test_saved_results_are_taken_only_while_they_are_current(tmp_path, caplog):
    folder = RunFolder(run := simulate(tmp_path / "run", {FLAG: (flags(1), Knower())}, can_score=False))
    assert saved_results(folder) is None
    results = score(run)
    assert saved_results(folder) == results
    with caplog.at_level("INFO"):
        page = write_report(run, pictures_mb=0).read_text()
    assert ("Scoring" in caplog.text, ".pdf" in page) == (False, True)
    for name in ("records.jsonl", "run.json", "results.json", "verdicts.jsonl"):
        with (run / name).open("a") as file:
            file.write("\n")
        assert saved_results(folder) is None
        score(run)


def test_bad_paths_are_refused(run, tmp_path):
    with pytest.raises(VcbError, match="not a run folder"):
        write_report(tmp_path)
    with pytest.raises(VcbError, match=r"must end in \.html"):
        write_report(run, run / "records.jsonl")
    with pytest.raises(VcbError, match="cannot be made a folder"):
        write_report(run, export=run / "run.json")
