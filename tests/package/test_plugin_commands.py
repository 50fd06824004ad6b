"""The example through the commands, each in a process of its own."""

import json

import datasets

NAME = "counting-conflict"


def test_the_example_goes_through_eval_score_report_compare_and_build(vcb, plugin, tmp_path):
    given = ("--plugin", plugin())

    def command(*words):
        done = vcb(*words, *given, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "60 rows" in command("build", NAME, "--out", "data")
    table = datasets.load_dataset(
        str(tmp_path / "data"), "dots", split="test", cache_dir=str(tmp_path / "hf")
    )
    assert (len(table), table[0]["image"].size, table[0]["dots"], table[0]["caption"]) == (
        60,
        (256, 256),
        2,
        3,
    )
    assert "# Counting against a caption" in (tmp_path / "data" / "README.md").read_text()
    run = ("eval", "--tasks", NAME, "--backend", "dummy")
    shown = command(*run, "--model", "one", "--out", "one")
    assert "follows the caption (%)" in shown
    assert command("score", "one") == shown
    command(*run, "--model", "two", "--out", "two", "--data", "data")
    assert [each["n"] for each in json.loads(command("compare", "one", "two", "--json"))["differences"]] == [
        60
    ] * 3
    command("report", "one", "--export", "tables")
    page = (tmp_path / "one" / "report.html").read_text()
    card = page[page.index('class="card"') : page.index('id="details"')]
    assert ("How many dots are there?" in card, card.count("<img")) == (True, 2)
    assert "How often the reply gives the caption" in page
    command("report", "one", "two", "--export", "study")
    assert (tmp_path / "study" / "differences.csv").read_text().count("one,two,") == 3
    assert {f"{NAME}-dots-{name}" for name in ("headlines.pdf", "margin.tex")} <= {
        path.name for path in (tmp_path / "study").iterdir()
    }
    assert (tmp_path / "tables" / f"{NAME}-dots-estimates.tex").exists()

    without = vcb("score", tmp_path / "one")
    assert (without.returncode, "--plugin FILE" in without.stderr, "Traceback" in without.stderr) == (
        2,
        True,
        False,
    )


def test_a_broken_plugin_ends_the_command_without_a_traceback(vcb, plugin):
    done = vcb("tasks", "--plugin", plugin("rows.append(", "rows.add("))
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "mine.py failed: AttributeError" in done.stderr


def test_tasks_lists_sizes_suites_and_needs_without_a_download(vcb, plugin):
    done = vcb("tasks", "--plugin", plugin(), env={"VCB_SOURCES": "", "COLUMNS": "80"})
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in done.stdout.splitlines() if line.strip()}
    assert rows["stroop-sequence:left_right"] == "630 standard, quick nothing"
    assert rows["chartqa-conflict:chart"] == "226 standard a download"
    assert rows["chartqa-conflict:generated"].startswith("200 quick nothing")
    assert rows["context-memory:celebrity"].startswith("– standard a harvest")
    assert rows[f"{NAME}:dots"] == "60 none nothing"
