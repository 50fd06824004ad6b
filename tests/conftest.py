"""What all tests share. They reach only loopback and the model cache."""

import gc
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

# Set before any library reads them.
os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    VLLM_NO_USAGE_STATS="1",
    VLLM_HOST_IP="127.0.0.1",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # keeps Ray on loopback
    RAY_USAGE_STATS_ENABLED="0",
    RAY_worker_niceness="0",  # or Ray's workers crawl beside other tests
)

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
gc.set_threshold(20_000)  # as the command does, since Python's own 700 slows the import of torch

ROOT = Path(__file__).resolve().parent.parent
SOURCES = str(Path(os.environ.get("VCB_SOURCES") or ROOT.parent / "shared" / "sources").resolve())


# These load a model, start processes or simulate many runs. `pytest -m quick` takes the others.
_SLOW = (
    "analysis/test_comparison",
    "analysis/test_controls",
    "analysis/test_crossed_designs",
    "analysis/test_field",
    "analysis/test_findings",
    "analysis/test_interval_coverage",
    "analysis/test_judge",
    "analysis/test_pooled_runs",
    "analysis/test_published",
    "analysis/test_report",
    "analysis/test_scoring",
    "analysis/test_several_cores",
    "analysis/test_study",
    "analysis/test_survival",
    "builders/test_built_folders",
    "builders/test_harvest_load",
    "builders/test_harvest_runs",
    "builders/test_publishing",
    "builders/test_releasing",
    "builders/test_stimuli",
    "engines/",
    "leaderboard/",
    "package/test_light_install",
    "package/test_plugin_commands",
    "package/test_start_up",
    "probes/",
    "released/",
    "runs/test_batches",
    "runs/test_built_in_contracts",
    "runs/test_command_line",
    "runs/test_costs",
    "runs/test_docs.py::test_the_python_examples",
    "runs/test_harnesses",
    "runs/test_own_work",
    "runs/test_resuming",
    "runs/test_shards",
    "runs/test_surroundings",
)

# These score the same records again and again, and test something other than the measures.
_RESCORING = (
    "analysis/test_judge",
    "analysis/test_report",
    "analysis/test_served_judge",
    "analysis/test_study",
    "engines/",
    "probes/",
    "runs/test_batches",
    "runs/test_command_line",
    "runs/test_defaults",
    "runs/test_own_work",
    "runs/test_resuming",
    "runs/test_shards",
    "runs/test_surroundings",
)


def _is_among(node, prefixes):
    return node.nodeid.removeprefix("tests/").startswith(prefixes)


def pytest_itemcollected(item):
    if not _is_among(item, _SLOW) and "shared" not in item.fixturenames:
        item.add_marker("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Only a test that asks for `shared` finds the upstream files, so none can pass here and fail for outsiders."""
    os.environ.pop("VCB_SOURCES", None)
    if "shared" in item.fixturenames:
        os.environ["VCB_SOURCES"] = SOURCES


@pytest.fixture(scope="session")
def need():
    """Skips for outsiders who lack something, and fails under `.ci/run`, which must have it."""

    def need(available, reason):
        if not available:
            (pytest.fail if os.environ.get("VCB_SKIP_NOTHING") else pytest.skip)(reason)

    return need


@pytest.fixture(scope="session")
def shared(need):
    """The maintainers' folder of upstream files and reference results, beside the checkout."""
    folder = ROOT.parent / "shared"
    need(
        (folder / "reference").is_dir(),
        "needs the reference data in ../shared, which is not in the repository",
    )
    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["VCB_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """Closing an engine collects garbage, which would go through all of torch and transformers each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def _measure_equal_records_once(request):
    """A task's measures are a pure function of its records, and computing them is half of these tests' time."""
    if not _is_among(request.node, _RESCORING):
        yield
        return
    from vlm_conflict_bench.api import benchmark_for, spec_for
    from vlm_conflict_bench.metrics import bootstrap
    from vlm_conflict_bench.runs import scoring

    known = {}

    def remembering(task, design):
        def measures(records):
            key = (task, spec_for(task), design, bootstrap.RESAMPLES, repr([vars(each) for each in records]))
            if key not in known:
                known[key] = list(benchmark_for(task, design).measures(records))
            return known[key]

        return SimpleNamespace(measures=measures)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scoring, "benchmark_for", remembering)
        yield


def pytest_sessionfinish():
    gc.unfreeze()  # or libraries report leaks at exit


@pytest.fixture(scope="session")
def vcb():
    """Runs the command in a process of its own."""

    def vcb(*arguments, env=None, cwd=None):
        command = [sys.executable, "-m", "vlm_conflict_bench", *map(str, arguments)]
        environment = os.environ | {"COLUMNS": "120"} | (env or {})
        return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True, check=False)

    return vcb


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of a family's tiny random model. Copy it before changing it."""
    import tiny_models

    root = tmp_path_factory.mktemp("models")

    def tiny(family="llava"):
        if not (root / family).exists():
            tiny_models.save(root / family, *getattr(tiny_models, family)())
        return root / family

    return tiny


@pytest.fixture(scope="module")
def browser(need):
    """Chromium. It is closed with each module, as Playwright's event loop would get in the way of others."""
    from playwright.sync_api import sync_playwright

    # The headless shell opens a page in less than half the time.
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    need(program, "needs chromium-headless-shell or chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Opens a report or a study. It must ask for no other file, and log no error."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda r: r.is_navigation_request() or r.url[:5] == "data:" or faults.append(r.url))

    def visit(path, anchor=""):
        page.goto(path.resolve().as_uri() + anchor)
        page.locator("#count", has_text="Loading").wait_for(state="detached")
        return page

    yield visit
    page.close()
    assert faults == []


@pytest.fixture
def typeset(need, tmp_path):
    """Compiles LaTeX tables in a plain `article`, and gives TeX's errors and what overflows a line or a page."""
    need(shutil.which("pdflatex"), "needs pdflatex on the PATH, with the booktabs package")

    def typeset(tables, size=10, columns="onecolumn"):
        body = "\\clearpage\n".join(tables)
        assert r"\begin{table*}" in body
        head = rf"\documentclass[{size}pt,{columns}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
        (tmp_path / "tables.tex").write_text(f"{head}\n{body}\\end{{document}}", encoding="ascii")
        command = ["pdflatex", "-draftmode", "-interaction=batchmode", "-no-shell-escape", "tables.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        log = (tmp_path / "tables.log").read_text(errors="replace")
        faults = re.findall(r"(?m)^(?:!|Overfull|Missing character|.*Float too large).*", log)
        return faults or ([log] if done.returncode else [])

    return typeset
