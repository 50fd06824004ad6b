"""Putting the page together, and writing it with its exports."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2

from vlm_conflict_bench import __version__
from vlm_conflict_bench._plugin_errors import naming_broken_plugins
from vlm_conflict_bench.api import key_estimates, spec_for
from vlm_conflict_bench.disk import replacing
from vlm_conflict_bench.display import EstimateLookup, Table, TableRow, formatting, plots, tables
from vlm_conflict_bench.display.formatting import judging_sentence
from vlm_conflict_bench.display.tables import shown
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.probes import plots as probe_plots
from vlm_conflict_bench.probes import tables as probe_tables
from vlm_conflict_bench.probes.measures import Probed, probes_of
from vlm_conflict_bench.progress import say
from vlm_conflict_bench.report.trials import browser
from vlm_conflict_bench.results import Coverage, Estimate, Results
from vlm_conflict_bench.runs.folder import RunFolder
from vlm_conflict_bench.runs.scoring import results_of
from vlm_conflict_bench.runs.verdicts import Verdicts


@dataclass
class _Drawn:
    name: str
    caption: str
    svg: bytes
    pdf: bytes


@dataclass
class _Section:
    """The part of the page for a task, a pool of tasks or a probe. Only a task has `coverage`."""

    title: str
    anchor: str
    coverage: Coverage | None
    provenance: str
    key_estimates: list[tuple[Estimate, bool]]
    tables: list[Table]
    plots: list[_Drawn]


@naming_broken_plugins()
def write_report(
    run: str | Path,
    out: str | Path | None = None,
    *,
    export: str | Path | None = None,
    pictures_mb: float = 30,
) -> Path:
    """Write a run's report, and give its path. The page loads nothing from anywhere else.

    Args:
        run: The run folder.
        out: The page; by default `report.html` in the run folder.
        export: A folder that also gets each table as CSV and LaTeX, and each plot as PDF.
        pictures_mb: How many megabytes of the page the trials' pictures may take.
    """
    folder = RunFolder(run)
    manifest = folder.manifest()
    path = Path(out or folder.path)
    path = path / "report.html" if path.is_dir() else path
    if path.suffix.lower() not in (".html", ".htm"):
        raise VcbError(f"The report is an HTML file, so its name must end in .html, not {path.name!r}.")
    for place in filter(None, (path.parent, export)):
        try:
            Path(place).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise VcbError(f"{place} cannot be made a folder: {error.strerror}.") from error
    log, verdicts = folder.log(manifest), Verdicts.of_run(folder.path)
    results = results_of(manifest, log, verdicts)
    probes = probes_of(folder.path)
    with plots.style():
        sections = [_section(results, task) for task in dict.fromkeys(e.task for e in results.estimates)]
        sections += map(_probe_section, probes)
    estimates = tables.everything(results.estimates + [e for each in probes for e in each.estimates])
    trials = browser(manifest, log, verdicts, pictures_mb * 1e6, probes)
    for note in trials.notes:
        say(note)
    script, stylesheet = _asset("browser.js"), _asset("page.css")
    page = _template().render(
        manifest=manifest,
        results=results,
        sections=sections,
        estimates=estimates,
        browser=trials,
        judging=results.judge and judging_sentence(results.judge),
        version=__version__,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        stylesheet=stylesheet,
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", newline="\n")
    if export is not None:
        for name, content in _exports(sections, estimates):
            Path(export, name).write_bytes(content)
    return path


def _section(results: Results, task: str) -> _Section:
    ours = EstimateLookup(
        results.model, (estimate for estimate in results.estimates if estimate.task == task)
    )
    spec, coverage = spec_for(task), results.coverage.get(task)
    others = spec.published_on(task)
    made = (
        list(spec.tables(ours, others))
        if spec.tables
        else [tables.listing(spec.glossary, "estimates", "Every estimate.", ours.estimates)]
    )
    made += [_loss_table(coverage)] if coverage else []
    drawn = spec.plots(ours, others) if spec.plots else ()
    title = task if coverage else f"{task}, pooled"
    return _laid_out(title, task, coverage, spec.provenance(task), key_estimates(results, task), made, drawn)


def _loss_table(coverage: Coverage) -> Table:
    table = Table(
        "losses",
        "Replies that were lost, by condition.",
        ["Condition", "Trials", "Cut off", "Refused", "Empty"],
    )
    for loss in coverage.losses:
        counts = (
            tables.Number(count, "d") for count in (loss.trials, loss.cut_off, loss.refused, loss.empty)
        )
        table.rows.append(TableRow([formatting.condition_text(loss.condition), *counts]))
    return table


def _probe_section(probed: Probed) -> _Section:
    made, drawn = probe_tables.tables_of(probed), probe_plots.plots_of(probed)
    return _laid_out(probed.title, probed.title, None, probe_tables.introduction(probed), [], made, drawn)


def _laid_out(
    title: str,
    name: str,
    coverage: Coverage | None,
    source: str,
    headlines: list[tuple[Estimate, bool]],
    made: list[Table],
    drawn: Iterable[plots.Plot],
) -> _Section:
    anchor = re.sub(r"\W+", "-", name)
    for table in made:
        table.name, table.source = f"{anchor}-{table.name}", source
    return _Section(
        title,
        anchor,
        coverage,
        source,
        headlines,
        [table for table in made if table.rows],
        [_Drawn(f"{anchor}-{p.name}", p.caption, *p.saved(source)) for p in drawn],
    )


def _exports(sections: list[_Section], estimates: Table) -> Iterator[tuple[str, bytes]]:
    yield f"{estimates.name}.csv", _csv_bytes(estimates)
    for section in sections:
        for table in section.tables:
            yield f"{table.name}.csv", _csv_bytes(table)
            yield f"{table.name}.tex", table.latex().encode()
        yield from ((f"{plot.name}.pdf", plot.pdf) for plot in section.plots)


def _csv_bytes(table: Table) -> bytes:
    return table.csv().encode("utf-8-sig")  # without the mark, Excel misreads α and ℓ


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals |= {
        "spec_for": spec_for,
        "formatting": formatting,
        "shown": shown,
        "csv_bytes": _csv_bytes,
    }
    environment.filters["remarks"] = formatting.remarks
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.from_string(_asset("page.html"))
