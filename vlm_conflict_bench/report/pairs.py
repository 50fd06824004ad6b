"""The pairs of runs that a study compares, and their paired differences on shared items."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import combinations, product

from vlm_conflict_bench.api import is_plugin, spec_for
from vlm_conflict_bench.display import DotPanel, EstimateLookup, Plot, Table, TableRow, dot_figure
from vlm_conflict_bench.display.tables import CI, Number, estimate_cells
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.report.runs import Run, differences, is_default, setting_text, setting_title
from vlm_conflict_bench.report.sections import Section
from vlm_conflict_bench.results import Comparison, Difference, Slice
from vlm_conflict_bench.runs.compared import ComparedRun
from vlm_conflict_bench.runs.comparison import compare_runs, with_explained
from vlm_conflict_bench.util.cache import cached_bytes
from vlm_conflict_bench.util.digests import digest
from vlm_conflict_bench.util.processes import side_by_side
from vlm_conflict_bench.util.progress import Bars

_ALL_PAIRS_UP_TO = 4
"""The most runs of a task for which all pairs are compared. With more, each is compared only with the first."""


@dataclass
class Pair:
    """Two runs and the tasks to compare them on. `setting` names their only difference, unless that is the model."""

    first: Run
    second: Run
    setting: str | None
    tasks: list[str] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)

    @property
    def values(self) -> tuple[str, ...]:
        """The setting's value in the first run and in the second."""
        return tuple(
            map(setting_text, differences(self.first.manifest, self.second.manifest)[str(self.setting)])
        )

    @property
    def warnings(self) -> list[str]:
        """Warnings about anything else that could make the two runs' results differ."""
        others = differences(self.first.manifest, self.second.manifest).keys() - {"model", self.setting}
        words = f"The runs also differ in {', '.join(sorted(map(setting_title, others)))}."
        own = [Remark("other_settings", words)] if others else []
        shared = [text for text in self.first.warnings if text in self.second.warnings]
        runs = (self.first, self.second)
        return [
            *own,
            *shared,
            *(f"{r.label}: {text}" for r in runs for text in r.warnings if text not in shared),
        ]


def pairs_of(runs: Sequence[Run], tasks: Sequence[str]) -> list[Pair]:
    """Choose the pairs of runs for each task, and compute their differences. Runs on different data are not paired."""
    pairs: dict[tuple[Run, Run], Pair] = {}
    for task in tasks:
        for group in by_data(runs, task):
            plain = (
                combinations(group, 2) if len(group) <= _ALL_PAIRS_UP_TO else product(group[:1], group[1:])
            )
            for both in (*_contrasts(group), *(each for each in plain if not _only_difference(*each))):
                pairs.setdefault(both, Pair(*both, _only_difference(*both))).tasks.append(task)
    opened = cache(lambda run: ComparedRun(run.folder.path))
    jobs = [partial(_compared, pair, opened) for pair in pairs.values()]
    with side_by_side(jobs, not any(map(is_plugin, tasks))) as comparisons, Bars("pairs of runs") as bars:
        advance = bars.add("comparing", len(pairs))
        for pair, comparison in zip(pairs.values(), comparisons, strict=True):
            warnings = pair.warnings
            named = [(run.label, run.results) for run in (pair.first, pair.second)]
            pair.differences = [
                each.warn(*warnings) for each in with_explained(comparison.differences, named)
            ]
            advance(1)
    return list(pairs.values())


def _compared(pair: Pair, opened: Callable[[Run], ComparedRun]) -> Comparison:
    """Compare a pair. The result is cached, except for a plugin's tasks, whose code can change unnoticed."""
    first, second = opened(pair.first), opened(pair.second)
    comparison = partial(compare_runs, first, second, pair.tasks)
    if any(map(is_plugin, pair.tasks)):
        return comparison()
    key = digest(first.basis, second.basis, pair.tasks)
    return Comparison.model_validate_json(cached_bytes(key, lambda: comparison().model_dump_json().encode()))


def by_data(runs: Sequence[Run], task: str) -> list[list[Run]]:
    """Return a task's runs in groups, within each of which an id means the same item."""
    groups: list[list[Run]] = []
    for run in (run for run in runs if task in run.manifest.datasets):
        alike = run.manifest.datasets[task].has_same_items
        for group in groups:
            if all(alike(each.manifest.datasets[task]) for each in group):
                group.append(run)
                break
        else:
            groups.append([run])
    return groups


def _only_difference(one: Run, other: Run) -> str | None:
    names = list(differences(one.manifest, other.manifest))
    return names[0] if len(names) == 1 and names != ["model"] else None


def _contrasts(runs: Sequence[Run]) -> Iterator[tuple[Run, Run]]:
    """Yield (baseline, run) for runs that differ in one setting. The baseline has its default, or else is the first."""
    for run in runs:
        partners = defaultdict(list)
        for other in runs:
            if setting := _only_difference(other, run):
                partners[setting].append(other)
        for setting, others in partners.items():
            values = {other: differences(other.manifest, run.manifest)[setting][0] for other in others}
            values[run] = differences(run.manifest, others[0].manifest)[setting][0]
            baseline = min(values, key=lambda each: (not is_default(setting, values[each]), runs.index(each)))
            if baseline is not run:
                yield baseline, run


def add_differences(section: Section, task: str, pairs: Sequence[Pair]) -> None:
    """Add a plot and a table of the pairs' differences in a task's headline estimates."""
    glossary, (names, caption) = section.glossary, _names_and_caption(pairs)
    rows = [
        EstimateLookup(name, (each for each in pair.differences if each.task == task))
        for name, pair in zip(names, pairs, strict=True)
    ]
    headings = ["Measure", "Run", "Run's value", "Other run's value", "Difference", CI, "n"]
    table, panels = Table("differences", caption, headings), []
    for metric, where in headlines(task, pairs):
        panel, decimals = DotPanel.of(glossary, metric, where), glossary.term(metric).decimals
        unit = "points" if panel.unit == "%" else panel.unit
        panels.append(panel._replace(unit=f"difference ({unit})" if unit else "difference"))
        for row in rows:
            if isinstance(each := row(metric, **where), Difference):
                values = (Number(value, f"z.{decimals}f") for value in (each.second, each.first))
                cells = [
                    glossary.quantity(metric, where),
                    row.model,
                    *values,
                    *estimate_cells(each, decimals),
                ]
                table.rows.append(TableRow.of(cells, each))
    if figure := dot_figure(panels, rows):
        section.add_plots([Plot("differences", caption, figure)])
    section.add_tables([table])


def _names_and_caption(pairs: Sequence[Pair]) -> tuple[list[str], str]:
    """Return a name for each pair, and a caption. If all share their first run, only the caption names it."""
    how = "They are computed on the cases that both runs have, with 95% intervals."
    if len(firsts := {pair.first.label for pair in pairs}) == 1:
        caption = f"Paired differences: each run minus {firsts.pop()}. {how}"
        return [pair.second.label for pair in pairs], caption
    return [f"{pair.second.label} minus {pair.first.label}" for pair in pairs], f"Paired differences. {how}"


def headlines(task: str, pairs: Sequence[Pair]) -> list[tuple[str, Slice]]:
    """Return the compared estimates that are headlines or have a finding. The CSV file has the rest."""
    wanted = [(key.metric, key.where) for key in spec_for(task).key_estimates if key.headline]
    wanted += [(f.metric, f.slice) for pair in pairs for f in pair.first.results.findings if f.task == task]
    found: list[tuple[str, Slice]] = []
    for each in (each for pair in pairs for each in pair.differences if each.task == task):
        if (key := (each.metric, each.slice)) in wanted and key not in found:
            found.append(key)
    return found
