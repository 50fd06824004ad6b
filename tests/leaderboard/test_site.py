"""The site, in a real browser."""

import csv
import io
import json
import mimetypes
from dataclasses import replace

import pytest
from local_http import Reply, serving
from planted import CHARTS, FLAG, STROOP, SUMS, counted_gap, editing
from playwright.sync_api import expect

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.leaderboard.checking import check_all
from vlm_conflict_bench.leaderboard.site import write_site

HOSTILE = '=1+1<script>document.title="x"</script><img src=x>" onfocus="alert(1)' + "W" * 80
FOLDER = "/project/"


@pytest.fixture(scope="module")
def site(made, tmp_path_factory):
    entries = check_all(made["small"].parent)
    small = next(entry for entry in entries if entry.name == made["small"].name)
    header = small.header.model_copy(update={"model": HOSTILE, "revision": None, "judge": HOSTILE})
    scores = small.scores._replace(judged=small.scores.results.estimates)
    entries.append(replace(small, name=header.name, header=header, scores=scores))
    return write_site(entries, tmp_path_factory.mktemp("site")).parent


@pytest.fixture
def page(browser, site):
    """A page of the site, served from a subfolder as GitHub Pages does. Any error or stray request fails."""

    def answer(request):
        path = site / request.path.removeprefix(FOLDER)
        if not (request.path.startswith(FOLDER) and path.is_file()):
            return Reply(status=404)
        return Reply(path.read_bytes(), headers={"Content-Type": mimetypes.guess_type(path)[0]})

    faults = []
    with serving(answer) as address, browser.new_context(base_url=address + FOLDER) as context:
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        yield page
    assert not faults


def flag_table(page):
    page.goto("context-memory.html")
    return page.locator(".task", has_text=FLAG).locator("table")


def test_the_table_shows_and_draws_the_counted_values(page, full_runs):
    table = flag_table(page)
    ticks = {float(t.text_content()): t.bounding_box() for t in table.locator("thead text").all()}
    zero, top = (ticks[tick]["x"] + ticks[tick]["width"] / 2 for tick in (0, max(ticks)))
    for model, run in full_runs.items():
        row, gap = table.locator(".ranked tr", has_text=model), counted_gap(run)
        expect(row.locator(".value")).to_contain_text(f"{gap:.1f} [")
        expect(row.locator(".place")).to_have_text("3" if model == "lab/pliant" else "1–2")
        dot, bar = (row.locator(shape).bounding_box() for shape in ("circle", ".interval"))
        assert dot["x"] + dot["width"] / 2 == pytest.approx(zero + (top - zero) * gap / max(ticks), abs=1.5)
        assert bar["x"] < dot["x"] < dot["x"] + dot["width"] < bar["x"] + bar["width"]
    expect(table.locator("caption")).to_contain_text("Positive: keeps to memory more when pictured")
    expect(table.locator(".apart .place")).to_have_text(["–"] * 3)


def test_sorting_and_filtering_by_keyboard(page, full_runs):
    table = flag_table(page)
    names = table.locator(".ranked .model a:first-child")
    table.get_by_role("button", name="Model").focus()
    page.keyboard.press("Enter")
    expect(names).to_have_text(sorted(full_runs))
    page.keyboard.press("Tab")
    for order in ("descending", "ascending"):
        page.keyboard.press("Space")
        expect(table.locator(f"[aria-sort={order}]")).to_have_text("Value")
        by_gap = sorted(
            full_runs, key=lambda model: counted_gap(full_runs[model]), reverse=order == "descending"
        )
        expect(names).to_have_text(by_gap)

    page.goto("context-memory.html")
    for key in ("Tab", "Enter", "Tab"):  # the link that skips the navigation, then the first field
        page.keyboard.press(key)
    page.keyboard.type("GEMMA 27b")
    expect(page.locator("tr[data-level]:visible .model a:first-child")).to_have_text(["Gemma-3-27B"] * 8)
    page.get_by_label("Model or setting").fill("")
    page.get_by_label("Level").select_option("recomputed")
    expect(page.locator(".task:visible h2")).to_have_text([FLAG])
    expect(page.locator("output")).to_have_text("6 of 62 rows")


def test_a_models_entries_come_together_on_its_page(page):
    page.goto("index.html")
    page.get_by_role("link", name="lab/stubborn").click()
    for task, count in {FLAG: 3, STROOP: 1, CHARTS: 1, SUMS: 1}.items():
        expect(page.get_by_role("heading", name=task)).to_have_count(count)
    expect(page.locator(".settings", has_text="c0ffee00" * 5)).to_have_count(3)


def test_an_entrys_text_stays_text(page):
    flag_table(page).get_by_role("link", name=HOSTILE).click()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator("caption").last).to_contain_text(HOSTILE)
    assert page.title().startswith(HOSTILE)
    for name in (page.url, "index.html", "context-memory.html"):
        page.goto(name)
        expect(page.locator("body script, img, [onfocus]")).to_have_count(0)


def test_pages_fit_a_phone_and_their_links_lead_somewhere(page, site):
    page.set_viewport_size({"width": 340, "height": 700})
    own = [path for path in site.glob("*.html") if not path.name.startswith("model-")]
    for path in (*own, *site.glob("model-1-1-*"), *site.glob("model-lab-stubborn-*")):
        page.goto(path.name)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, path.name
        for link in page.evaluate("[...document.links].map(link => link.getAttribute('href'))"):
            assert (
                f'id="{link[1:]}"' in path.read_text("utf-8") if link[0] == "#" else (site / link).is_file()
            )


def test_the_downloads_agree_and_are_safe_in_a_spreadsheet(page, site, full_runs):
    page.goto("index.html")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    table = list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))
    rows = json.loads((site / "leaderboard.json").read_bytes())["rows"]
    assert [float(row["value"]) if row["value"] else None for row in table] == [row["value"] for row in rows]
    assert {row["model"] for row in table} - {row["model"] for row in rows} == {f"'{HOSTILE}"}
    (pliant,) = (row for row in rows if row["model"] == "lab/pliant")
    assert (pliant["value"], pliant["first_place"]) == (
        pytest.approx(counted_gap(full_runs["lab/pliant"])),
        3,
    )
    assert all("Published figures are from" in row["Notes"] for row in table if row["level"] == "published")


def test_a_build_replaces_only_its_own_files(made, copy, command, tmp_path):
    entry, out = copy(made["small"]), tmp_path / "site"
    assert command("leaderboard", "build", entry.parent, "--out", out) == (0, f"{out / 'index.html'}\n")
    assert "\nsdk: static\n" in (out / "README.md").read_text()
    with editing(entry / "results.json") as results:
        results["estimates"][0]["value"] = 1234
    assert command("leaderboard", "build", entry.parent, "--out", out)[0] == 2
    assert len(list(out.glob("model-lab-*"))) == 1
    (out / "CNAME").touch()
    write_site([], out)
    assert (list(out.glob("model-lab-*")), (out / "CNAME").exists()) == ([], True)
    with pytest.raises(VcbError, match="holds other files"):
        write_site([], entry)
