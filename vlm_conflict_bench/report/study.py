"""The contents of a study of several runs: their answers and findings, each task's models, and CSV files."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from vlm_conflict_bench.api import BenchmarkSpec, spec_for
from vlm_conflict_bench.display import Table, TableRow, remarks
from vlm_conflict_bench.display.tables import Cell, Number
from vlm_conflict_bench.report.answers import Answer
from vlm_conflict_bench.report.conclusions import Conclusions
from vlm_conflict_bench.report.items import planned_items
from vlm_conflict_bench.report.matrix import Matrix
from vlm_conflict_bench.report.pairs import Pair, add_differences, by_data, pairs_of
from vlm_conflict_bench.report.runs import Run, published_beside, setting_text, setting_title, size_text
from vlm_conflict_bench.report.sections import Files, Section, study_plots, study_tables
from vlm_conflict_bench.report.trials import ShownExample, first_example
from vlm_conflict_bench.results import Estimate, Finding, Measure

_ITEMS_FOR_AN_EXAMPLE = 20
_OTHER_DATA = (
    "The runs were not all made on the same data of this task. Only runs on the same data are paired."
)
_OTHER_ITEMS = "The runs finished different numbers of items, so compare them by their paired differences."
_NUMBERS = ("value", "low", "high", "n", "p_wilcoxon", "p_signflip")
_Observation = tuple[dict[str, Cell], Estimate | Finding, Measure, Sequence[str]]
"""One row: its leading columns, the estimate or finding, its numbers, and further notes."""


class TaskPart(NamedTuple):
    """A task's section with all the models, its runs, cautions about comparing them, and their paired differences."""

    section: Section
    runs: list[Run]
    cautions: list[str]
    paired: Section


class BenchmarkPart(NamedTuple):
    """A benchmark with an example, and its tasks."""

    spec: BenchmarkSpec
    example: ShownExample | None
    tasks: list[TaskPart]


class Contrast(NamedTuple):
    """The pairs of runs that differ in one setting alone, and a section for each of their tasks."""

    title: str
    pairs: list[Pair]
    sections: list[Section]


class Study:
    """Everything that study.html shows, for a page in `folder`. Making it adds its downloads to `files`.

    `reports` has the relative address of each run's own report, if it exists.
    """

    def __init__(self, runs: Sequence[Run], files: Files, folder: Path, with_pictures: bool) -> None:
        by_spec: dict[BenchmarkSpec, list[str]] = defaultdict(list)
        for task in dict.fromkeys(task for run in runs for task in run.results.coverage):
            by_spec[spec_for(task)].append(task)
        tasks = [task for own in by_spec.values() for task in own]
        self.runs, self.warnings = runs, _warnings(runs)
        self.matrix, pairs = Matrix.of(runs, tasks), pairs_of(runs, tasks)
        self.conclusions = Conclusions(pairs, tasks)
        self.answers = {
            task: [Answer.of(run, run.results.answer(task)) for run in runs if task in run.results.coverage]
            for task in tasks
        }
        files.contents["findings.tex"] = self.matrix.latex().encode()
        self.size = Section(files, "Against model size", "size", warnings=self.warnings)
        self.size.add_plots(filter(None, [self.matrix.size_plot()]))
        self.settings = Section(files, "The runs", "runs")
        self.settings.add_tables([_run_table(runs)])
        parts = {task: _task_part(runs, pairs, files, task) for task in tasks}
        self.contrasts = [
            _contrast(files, setting, [pair for pair in pairs if pair.setting == setting], tasks)
            for setting in dict.fromkeys(filter(None, (pair.setting for pair in pairs)))
        ]
        self.benchmarks = []
        with files.drawing_plots():
            files.add_csv(_tidy("findings", _findings(runs)))
            files.add_csv(_tidy("estimates", _estimates(runs)))
            files.add_csv(_tidy("differences", _differences(pairs)))
            for spec, own in by_spec.items():
                items = planned_items(own[0], parts[own[0]].runs[0].manifest, [])
                example = first_example(islice(items, _ITEMS_FOR_AN_EXAMPLE), with_pictures)
                self.benchmarks.append(BenchmarkPart(spec, example, [parts[task] for task in own]))
        self.reports = {
            run: quote(Path(os.path.relpath(path, folder)).as_posix())
            for run in runs
            if (path := run.folder.path / "report.html").is_file()
        }


def _task_part(runs: Sequence[Run], pairs: Sequence[Pair], files: Files, task: str) -> TaskPart:
    spec, own = spec_for(task), [run for run in runs if task in run.results.coverage]
    cautions = [_OTHER_DATA] if len(by_data(own, task)) > 1 else []
    if not cautions and len({run.results.coverage[task].finished_items for run in own}) > 1:
        cautions.append(_OTHER_ITEMS)
    published, source = published_beside(own, task)
    warnings = [*cautions, *_warnings(own)]
    section = Section(files, spec.task_title(task), task, spec.glossary, {"Task": task}, warnings, source)
    # A run that changed the protocol is never set beside published figures.
    official = [run for run in own if not run.changes]
    views = [("", own, published)] if official == own or not published else [("", own, [])]
    views += [("-published", official, published)] if official != own and published else []
    for suffix, shown, figures in views:
        models = [run.estimates(task) for run in shown]
        plots = (spec.study_plots or partial(study_plots, spec))(models, figures)
        section.add_plots(plot._replace(name=plot.name + suffix) for plot in plots)
        tables = (spec.study_tables or partial(study_tables, spec))(models, figures)
        section.add_tables(replace(table, name=table.name + suffix) for table in tables)
    paired = _paired(files, task, task, [pair for pair in pairs if not pair.setting], {})
    return TaskPart(section, own, cautions, paired)


def _contrast(files: Files, setting: str, pairs: list[Pair], tasks: Sequence[str]) -> Contrast:
    title = setting_title(setting)
    shared = [task for task in tasks if any(task in pair.tasks for pair in pairs)]
    sections = [
        _paired(files, f"contrast-{title}-{task}", task, pairs, {"Contrast": title}) for task in shared
    ]
    return Contrast(title, pairs, sections)


def _paired(files: Files, name: str, task: str, pairs: Sequence[Pair], about: dict[str, str]) -> Section:
    spec, own = spec_for(task), [pair for pair in pairs if task in pair.tasks]
    warnings = _warnings([run for pair in own for run in (pair.first, pair.second)])
    section = Section(files, spec.task_title(task), name, spec.glossary, {"Task": task} | about, warnings)
    add_differences(section, task, own)
    return section


def _warnings(runs: Sequence[Run]) -> list[str]:
    """Return each of the runs' warnings once, prefixed with the runs that have it."""
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for run in runs:
        for warning in run.warnings:
            labels[warning][run.label] = None
    count = len({run.label for run in runs})
    return [f"{'Every run' if len(own) == count else '; '.join(own)}: {text}" for text, own in labels.items()]


def _run_table(runs: Sequence[Run]) -> Table:
    headings = ["Run", "Model", "Parameters", "Engine", "Trials asked for", "Its own settings"]
    table = Table("settings", "The runs. A setting is listed if the runs differ in it.", headings)
    for run in runs:
        manifest, unlike = run.manifest, run.settings_unlike(runs)
        own = {name: value for name, value in unlike.items() if name not in ("model", "engine", "dtype")}
        extent = [
            f"{manifest.limit} items a task" if manifest.limit else "",
            "with controls" if manifest.design.controls else "no controls",
            *manifest.design.variants,
        ]
        cells = [
            run.label,
            manifest.model,
            size_text(run.parameters) if run.parameters else "unknown",
            ", ".join(filter(None, (manifest.engine, manifest.dtype))),
            ", ".join(filter(None, extent)),
            "; ".join(f"{name}: {setting_text(value, 200)}" for name, value in own.items()),
        ]
        table.rows.append(TableRow(cells, run.warnings))
    return table


def _estimates(runs: Sequence[Run]) -> list[_Observation]:
    """Return every estimate of every run."""
    return [(_run_columns(run), e, e, run.warnings) for run in runs for e in run.results.estimates]


def _findings(runs: Sequence[Run]) -> list[_Observation]:
    """Return every finding, with the estimate that it is about."""
    observations: list[_Observation] = []
    for run in runs:
        for each in run.results.findings:
            words = {"verdict": each.verdict, "sentence": each.sentence, "advice": each.advice or ""}
            observations.append(({**_run_columns(run), **words}, each, run.measure_of(each), run.warnings))
    return observations


def _differences(pairs: Sequence[Pair]) -> list[_Observation]:
    """Return every paired difference. `setting` is filled if the two runs differ in only one."""
    observations: list[_Observation] = []
    for pair in pairs:
        names = {"first_run": pair.first.label, "second_run": pair.second.label}
        names["setting"] = setting_title(pair.setting or "")
        for each in pair.differences:
            values = {"first_value": Number(each.first), "second_value": Number(each.second)}
            observations.append(({**names, **values}, each, each, ()))
    return observations


def _run_columns(run: Run) -> dict[str, Cell]:
    return {
        "run": run.label,
        "model": run.manifest.model,
        "parameters": Number(run.parameters),
        **run.changes,
    }


def _tidy(name: str, observations: Sequence[_Observation]) -> Table:
    """Return a table with a row for each observation, and a column for each key of a slice."""
    own = list(dict.fromkeys(column for columns, *_ in observations for column in columns))
    keys = list(dict.fromkeys(key for _, subject, *_ in observations for key in subject.slice))
    taken = {*own, "task", "metric", "unit", *_NUMBERS}
    slices = [f"slice_{key}" if key in taken else key for key in keys]
    table = Table(name, "", [*own, "task", "metric", *slices, "unit", *_NUMBERS])
    for columns, subject, measure, notes in observations:
        parts = (subject.slice.get(key, "") for key in keys)
        cells = [
            *(columns.get(column, "") for column in own),
            subject.task,
            subject.metric,
            *(part if isinstance(part, str) else Number(part) for part in parts),
            spec_for(subject.task).glossary.unit(subject.metric, subject.slice),
            *(Number(getattr(measure, number)) for number in _NUMBERS),
        ]
        table.rows.append(TableRow(cells, [*notes, *remarks(measure)]))
    return table
