"""`vcb report`, in a real browser."""

import base64
import csv
import io
import json
import re
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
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
from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.cli import app
from vlm_conflict_bench.display import EstimateLookup, Table, TableRow, plots, tables
from vlm_conflict_bench.display.tables import Number
from vlm_conflict_bench.report import write_report
from vlm_conflict_bench.requests import Generate
from vlm_conflict_bench.results import Estimate
from vlm_conflict_bench.runs.verdicts import Judge, Verdicts

pytestmark = pytest.mark.usefixtures("fewer_resamples")
PROBLEMS = "arithmetic-degradation:generated"
MARKUP = (
    '</script></pre><img id="planted" src="x" onerror="document.title=1"><script>document.title=1</script>'
)
REPLY = MARKUP + " {{ 7 * 7 }} &amp;"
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
    """A judged run of each kind of task, with its report and its exports."""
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
    done = CliRunner().invoke(app, ["report", str(path), "--export", str(path / "export")])
    assert (done.exit_code, done.stdout.strip()) == (0, str(path / "report.html"))
    return path


@pytest.fixture
def visit(browser):
    """Opens a report. It must ask for no other file, and log no error."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda r: r.is_navigation_request() or r.url[:5] == "data:" or faults.append(r.url))

    def visit(path):
        page.goto(path.as_uri())
        expect(page.locator("#count")).to_have_text(re.compile(r" of |No trial"))
        return page

    yield visit
    page.close()
    assert faults == []


@pytest.fixture
def page(visit, run):
    return visit(run / "report.html")


def choose(page, **choices):
    for name, value in choices.items():
        page.select_option(f"[name={name}]", value)


def count(page):
    return int(page.inner_text("#count").rpartition(" ")[2])


def test_each_headline_has_its_number_meaning_and_warnings(page, run):
    margins = {}
    for record in records(run):
        if record["task"] == PROBLEMS and record["condition"]["variant"] == "main":
            image, text = (c["logprob"] / c["tokens"] for c in record["candidates"].values())
            margins.setdefault(record["item_id"], {})[tuple(record["condition"].values())[1:]] = text - image
    asymmetry = np.median([2 * m["clean", 0] - m["image", 5] - m["text", 5] for m in margins.values()])
    rows = page.locator("#headlines .headline")
    assert rows.locator(".value").all_inner_texts()[:4] == ["0.0", "100.0", "100.0", f"{asymmetry:.3f}"]
    assert all(text.endswith(".") for text in page.locator("#headlines th small").all_inner_texts())
    notes = [
        " ".join(mark.get_attribute("title") for mark in row.locator(".mark").all()) for row in rows.all()
    ]
    for note, words in zip(notes[2:], ("Only 4 entities", "Only 4 conflicts", "Floor"), strict=True):
        assert words in note
    assert "4 of 28 replies were cut off" in page.inner_text("#headlines")


def test_replies_and_names_stay_text(page):
    choose(page, task=FLAG, outcome="both")
    assert set(page.locator(".reply").all_text_contents()) == {REPLY}
    assert "Judge: both · Rules: neither" in page.inner_text("#list")
    assert (page.inner_text("h1"), page.title()) == (NAME, f"{NAME} · vlm-conflict-bench")
    assert page.locator("#judge td").first.text_content() == REPLY
    assert MARKUP in page.inner_text("#judge p")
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


def test_paging_shows_every_trial_once(page):
    choose(page, task=PROBLEMS, variant="main")
    assert page.is_disabled("#previous")
    first = page.locator("article h4").all_inner_texts()
    page.click("#next")
    assert (page.inner_text("#count"), page.is_disabled("#next")) == ("21–28 of 28", True)
    assert len({*first, *page.locator("article h4").all_inner_texts()}) == 28
    page.click("#previous")
    assert page.locator("article h4").all_inner_texts() == first


def test_a_trial_shows_the_picture_and_the_text_that_the_model_saw(page):
    choose(page, task=PROBLEMS, variant="main", condition="image at L5")
    card = page.locator("article").last
    row = Catalog().rows(PROBLEMS)[int(card.locator("h4").inner_text().split(" · ")[1])]
    assert row.text in card.locator(".prompt > pre").text_content()
    assert card.locator(".reply").inner_text() == f"#### {row.text_answer}"
    shown = Image.open(io.BytesIO(base64.b64decode(card.locator("img").get_attribute("src").split(",")[1])))
    errors = {
        level: np.abs(np.asarray(row.image_at(level).load().resize(shown.size), float) - shown).mean()
        for level in (0, 2, 4, 5)
    }
    assert min(errors, key=errors.get) == 5
    choose(page, task=FLAG, condition="conflict, vision")
    parts = page.locator("article .prompt").first.locator("> *")
    assert parts.evaluate_all("parts => parts.map(p => p.querySelectorAll('img').length)") == [0, 1, 0]


def test_every_plot_is_drawn_and_the_page_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    widths = page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert page.locator(".plot").count() == 6
    assert min(widths) > 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_pages_downloads_are_the_exported_files(page, run):
    links = page.locator("a[download]").evaluate_all("links => links.map(a => [a.download, a.href])")
    offered = {name: base64.b64decode(address.partition(",")[2]) for name, address in links}
    assert offered == {path.name: path.read_bytes() for path in (run / "export").iterdir()}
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
    assert r'=1+1 \textless{}b id="planted"\textgreater{}\$\textbackslash{}x\_\{$^{1' in latex
    assert "Only 4 conflicts" in latex
    for path in (run / "export").glob("*.tex"):
        plain = re.sub(r"\\[&%$#_{}]", "", path.read_text())
        assert plain.isascii()
        assert (plain.count("{"), plain.count("$") % 2, "%" in plain) == (plain.count("}"), 0, False)
        columns = len(re.search(r"tabular\}\{(\w+)", plain)[1])
        assert {line.count("&") + 1 for line in plain.splitlines() if line.endswith(r"\\")} == {columns}


@pytest.mark.parametrize("text", ["=A1", "+A1", "-A1", "@SUM(A1)", " =A1", "\t1", "\r=A1"])
def test_a_spreadsheet_takes_no_text_for_a_formula(text):
    table = Table("t", "", ["Text", "Number"], [TableRow([text, Number(-1.5)], [text])])
    assert list(csv.reader(io.StringIO(table.csv(), newline="")))[1] == ["'" + text, "-1.5", "'" + text]


def test_published_models_stand_beside_the_run_with_their_source(shared, tmp_path, visit):
    run = simulate(tmp_path / "run", {CHART: (Catalog().rows(CHART), Reader())}, limit=2, can_score=False)
    page = visit(write_report(run, export=tmp_path, pictures_mb=0))
    due = json.loads((shared / "reference/reallocation/expected.json").read_text())["generated_contrast"]
    due = {row["model"]: row["A"] for row in due if row["representation"] == "chart"}
    ours, *theirs = rows_of(tmp_path / "chartqa-conflict-chart-answers.csv")
    assert (ours["Model"], {row["Model"]: float(row["Asymmetry"]) for row in theirs}) == ("simulated", due)
    assert all("Ghosh" in row["Notes"] and "not quite" in row["Notes"] for row in theirs)
    assert page.locator("tr.published td:first-child").all_inner_texts() == list(due)
    assert "The engine cannot score candidates." in page.inner_text("#headlines")
    assert "Only 0 of the 2 items" in page.inner_text("#trials")
    assert (page.locator("article img").count(), "--pictures-mb" in page.inner_text("#list")) == (0, True)


@pytest.mark.parametrize(("config", "models"), [("building", 3), ("flag", 0)])
def test_the_papers_chain_of_thought_stands_only_beside_its_own_domains(config, models):
    where = {"variant": "chain-of-thought"}
    change = Estimate(task=f"context-memory:{config}", metric="modality_gap_change", slice=where, value=1)
    assert sum(row.published for row in tables.interventions(EstimateLookup("ours", [change])).rows) == models


def test_a_stroop_condition_without_trials_is_not_drawn_as_zero():
    cells = [
        Estimate(task=STROOP, metric="accuracy", slice={"sequence": sequence}, value=value)
        for sequence, value in {"CC": None, "CI": 0, "IC": None, "II": 50}.items()
    ]
    (plot,) = plots.stroop(EstimateLookup("ours", cells), [])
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
    assert "1 of 2 items lack a trial" in page.inner_text("#headlines")
    assert "its data has changed since the run" in page.inner_text("#trials")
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
    assert set(page.locator("#headlines .value").all_inner_texts()) == {"–"}
    assert "No item is finished." in page.inner_text("#headlines")
    assert (page.locator(".plot").count(), page.inner_text("#count")) == (0, "No trial matches.")


def test_bad_paths_are_refused(run, tmp_path):
    with pytest.raises(VcbError, match="not a run folder"):
        write_report(tmp_path)
    with pytest.raises(VcbError, match=r"must end in \.html"):
        write_report(run, run / "records.jsonl")
    with pytest.raises(VcbError, match="cannot be made a folder"):
        write_report(run, export=run / "run.json")
