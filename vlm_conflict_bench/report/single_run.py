"""The contents of one run's report: its plain answers, each benchmark's card, and each task's and probe's section."""

from dataclasses import dataclass, replace

from vlm_conflict_bench.api import BenchmarkSpec, key_estimates, spec_for
from vlm_conflict_bench.display import Table, TableRow, formatting, tables
from vlm_conflict_bench.probes import plots as probe_plots
from vlm_conflict_bench.probes import tables as probe_tables
from vlm_conflict_bench.probes.measures import Probed, probes_of
from vlm_conflict_bench.report import answers, sections
from vlm_conflict_bench.report.runs import Run, published_beside, setting_text, setting_title
from vlm_conflict_bench.report.sections import Files, Section
from vlm_conflict_bench.report.trials import Browser, ShownExample, first_example
from vlm_conflict_bench.results import Coverage, Estimate, Finding
from vlm_conflict_bench.util.progress import say


@dataclass
class Card:
    """A benchmark's summary. `leads` has each task's first finding. The example and plot show the leading `task`."""

    spec: BenchmarkSpec
    section: Section
    task: str
    leads: list[Finding]
    example: ShownExample | None = None


@dataclass
class TaskPart:
    """The section of a task, or of a pool of tasks, which has no `coverage`."""

    section: Section
    coverage: Coverage | None
    findings: list[Finding]
    key_estimates: list[tuple[Estimate, bool]]

    @property
    def words(self) -> list[str]:
        """The names and units of the key estimates."""
        glossary = self.section.glossary
        return [
            f"{glossary.title(e.metric, e.slice)}, {glossary.unit(e.metric, e.slice)}"
            for e, _ in self.key_estimates
        ]


class Report:
    """Everything that page.html shows. Making it adds its downloads to `files`.

    The trials' pictures take at most `budget` bytes. Each probe's section is paired with its introduction.
    """

    def __init__(self, run: Run, files: Files, budget: float) -> None:
        results, probes = run.results, probes_of(run.folder.path)
        self.run, self.settings = run, _settings(run)
        self.answers = [answers.Answer.of(run, each) for each in results.answers]
        self.slices = [_slices(files, answer) for answer in self.answers]
        tasks = dict.fromkeys(estimate.task for estimate in results.estimates)
        self.tasks = [_task_part(run, files, task) for task in tasks]
        estimates = tables.everything(results.estimates + [e for each in probes for e in each.estimates])
        estimates.about, estimates.warnings = _about(run), run.warnings
        files.add_csv(estimates)
        self.cards = [_card(run, files, spec) for spec in dict.fromkeys(map(spec_for, results.coverage))]
        self.probes = [(_probe_section(run, files, each), probe_tables.introduction(each)) for each in probes]
        self.judge = _judge_section(run, files)
        with files.drawing_plots():
            self.browser = Browser(run)
            self.browser.add_trials(budget)
            for probed in probes:
                self.browser.add_probed(probed)
            for card in self.cards:
                card.example = first_example(self.browser.items[card.task], budget > 0)
        for note in self.browser.notes:
            say(note)


def _slices(files: Files, answer: answers.Answer) -> Section:
    """Return the curves and tables of a task's shares by each column, and by prompt."""
    section = _section(answer.run, files, answer.task)
    for key, values in answers.slices_of(answer).items():
        section.add_plots(answers.curve(answer, key, values))
        section.add_tables([answers.slice_table(answer, key, values)])
    section.add_tables([answers.prompt_table(answer)])
    return section


def _card(run: Run, files: Files, spec: BenchmarkSpec) -> Card:
    """Build a benchmark's card. The task whose first finding has the most cases leads, whatever its verdict."""
    tasks = [task for task in run.results.coverage if spec_for(task) is spec]
    leads = [finding for task in tasks for finding in formatting.findings_shown(run.results, task)[:1]]
    leads.sort(key=lambda lead: -run.measure_of(lead).n)
    task = leads[0].task if leads else tasks[0]
    section, ours = _section(run, files, task), run.estimates(task)
    for lead in leads[:1]:  # the plot's PDF must not say more than the finding does
        verdict = f"{formatting.verdict_text(lead)}: {lead.sentence}"
        section.warnings = [verdict, *run.measure_of(lead).warnings, *section.warnings]
    plot = spec.summary_plot(ours) if spec.summary_plot else sections.summary_plot(spec, ours)
    section.add_plots([plot] if plot else [])
    return Card(spec, section, task, leads)


def _task_part(run: Run, files: Files, task: str) -> TaskPart:
    spec, coverage, ours = spec_for(task), run.results.coverage.get(task), run.estimates(task)
    section = _section(run, files, task)
    others, section.source = published_beside([run], task)
    section.add_plots(spec.plots(ours, others) if spec.plots else ())
    section.add_tables(spec.tables(ours, others) if spec.tables else sections.run_tables(spec, ours, others))
    section.add_tables([_loss_table(coverage)] if coverage else [])
    return TaskPart(
        section, coverage, formatting.findings_shown(run.results, task), key_estimates(run.results, task)
    )


def _section(run: Run, files: Files, task: str) -> Section:
    spec, about = spec_for(task), _about(run) | {"Task": task}
    if coverage := run.results.coverage.get(task):
        about["Items"] = f"{coverage.finished_items} of {run.manifest.datasets[task].rows}"
    return Section(files, spec.task_title(task), task, spec.glossary, about, run.warnings)


def _probe_section(run: Run, files: Files, probed: Probed) -> Section:
    spec, coverage = spec_for(probed.task), probed.coverage
    about = _about(run) | {"Task": probed.task, "Probe": probed.name}
    about["Trials"] = f"{coverage.finished_items} of {coverage.items}"
    glossary = replace(spec.glossary, words={**spec.glossary.words, **probe_tables.WORDS})
    title = f"Probe {probed.name}, on {spec.task_title(probed.task)}"
    section = Section(files, title, probed.title, glossary, about, run.warnings)
    section.add_plots(probe_plots.plots_of(probed))
    section.add_tables(probe_tables.tables_of(probed))
    return section


def _judge_section(run: Run, files: Files) -> Section | None:
    if (judging := run.results.judge) is None:
        return None
    glossary = next(spec.glossary for spec in map(spec_for, run.results.coverage) if spec.judge)
    about = _about(run) | {"Judge's model": judging.model}
    section = Section(files, "Judge and rules", "judge", glossary, about, run.warnings)
    table = Table(
        "disagreements",
        "The answers that the judge and the rules label differently. The judge's label is used.",
        formatting.DISAGREEMENT_HEADINGS,
    )
    for each in judging.disagreements:
        values = (" | ".join(values) for values in (each.parametric, each.contextual))
        table.rows.append(
            TableRow([each.answer, *values, each.rules, each.judge, tables.Number(each.trials, "d")])
        )
        table.terms |= {k: glossary.outcomes[k] for k in (each.rules, each.judge) if k in glossary.outcomes}
    section.add_tables([table])
    return section


def _loss_table(coverage: Coverage) -> Table:
    headings = ["Condition", "Trials", "Cut off", "Refused", "Empty"]
    table = Table("losses", "Replies that were lost, by condition.", headings)
    for loss in coverage.losses:
        counts = (tables.Number(n, "d") for n in (loss.trials, loss.cut_off, loss.refused, loss.empty))
        table.rows.append(TableRow([formatting.condition_text(loss.condition), *counts]))
    return table


def _about(run: Run) -> dict[str, str]:
    return {"Model": run.label} | {name.capitalize(): setting_text(v, 200) for name, v in run.changes.items()}


def _settings(run: Run) -> dict[str, str]:
    shown: dict[str, str] = {}
    for name, value in run.manifest.shown().items():
        entries = {f"{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {name: value}
        shown |= {
            setting_title(k): setting_text(v) for k, v in entries.items() if v not in (None, [], (), {})
        }
    for task, data in run.manifest.datasets.items():
        shown[task] = f"{len(data.item_ids)} of {data.rows} items, fingerprint {data.fingerprint[:16]}"
    return shown
