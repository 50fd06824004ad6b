"""From a probe's records to its estimates. Needs no model and no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vlm_conflict_bench.probes import conflict_measures
from vlm_conflict_bench.probes.store import ProbeFolder, Sweep
from vlm_conflict_bench.probes.supernode_search import measures as feature_measures
from vlm_conflict_bench.probes.supernode_search.findings import Findings, findings_file
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.remarks import Remark
from vlm_conflict_bench.results import Coverage, Estimate, Results
from vlm_conflict_bench.runs.scoring import score


@dataclass
class Probed:
    """One sweep on one task. `coverage` counts its trials as items, and its records as trials."""

    name: str
    task: str
    sweep: Sweep
    records: list[Record]
    coverage: Coverage
    findings: Findings | None
    estimates: list[Estimate] = field(default_factory=list)

    @property
    def title(self) -> str:
        """The sweep and the task."""
        return f"{self.name} on {self.task}"


def probed(folder: ProbeFolder) -> list[Probed]:
    """A sweep's tasks. A trial with a failed or missing record is in no estimate."""
    sweep = folder.sweep()
    finished, found = folder.finished(sweep), []
    for task, planned in sweep.trials.items():
        trials = [records for key, records in finished.items() if key[0] == task]
        sound = [records for records in trials if all(record.error is None for record in records)]
        records = [record for each in sound for record in each]
        coverage = Coverage(
            items=max(planned, len(trials)),
            finished_items=len(sound),
            trials=len(records),
            errors=len(trials) - len(sound),
            cut_off=sum(record.cut_off for record in records),
        )
        findings = None
        if sweep.slice["probe"] == "supernodes":
            findings = Findings.model_validate_json(findings_file(folder.path, task).read_bytes())
        own = Probed(folder.path.name, task, sweep, records, coverage, findings)
        notes = [Remark("other_settings", note) for note in sweep.notes]
        if missing := coverage.items - coverage.finished_items:
            notes.append(
                Remark(
                    "incomplete",
                    f"Incomplete: {missing} of {coverage.items} trials are left out ({coverage.errors} failed).",
                )
            )
        named = (
            feature_measures.measures(findings, records) if findings else conflict_measures.measures(records)
        )
        for metric, where, measure in named:
            fields = dict(measure.warn(*notes))
            own.estimates.append(Estimate(task=task, metric=metric, slice={**sweep.slice, **where}, **fields))
        found.append(own)
    return found


def probes_of(run: str | Path) -> list[Probed]:
    """Every sweep of a run, by task."""
    return [each for folder in ProbeFolder.within(run) for each in probed(folder)]


def estimates_of_run(run: str | Path) -> list[Estimate]:
    """The estimates of all a run's probes. Each has `probe` in its slice."""
    return [estimate for each in probes_of(run) for estimate in each.estimates]


def results_of_probes(run: str | Path, folders: Sequence[ProbeFolder]) -> Results:
    """Bring the run's `results.json` up to date, and give the part that these sweeps make."""
    model, parts = score(run).model, [each for folder in folders for each in probed(folder)]
    return Results(
        model=model,
        estimates=[estimate for each in parts for estimate in each.estimates],
        coverage={each.title: each.coverage for each in parts},
    )
