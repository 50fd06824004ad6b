"""`evaluate`: from a model's name to its results."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vlm_conflict_bench.benchmarks import Design
from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.builders.entity_table import read_text
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators.backends import make_engine
from vlm_conflict_bench.evaluators.engine import DTYPES, Engine, EngineOptions
from vlm_conflict_bench.evaluators.planning import Plan, check_pictures, make_plan
from vlm_conflict_bench.evaluators.runner import run_task
from vlm_conflict_bench.progress import Bars, say
from vlm_conflict_bench.results import Results
from vlm_conflict_bench.runs import Manifest, RunFolder
from vlm_conflict_bench.scoring import score

_LIBRARIES = ("vlm-conflict-bench", "pillow", "numpy", "scipy")


def evaluate(
    model: str | Path,
    tasks: str | Sequence[str] | None = None,
    *,
    suite: str | None = None,
    limit: int | None = None,
    out: str | Path | None = None,
    backend: str = "auto",
    dtype: str = "auto",
    processor_args: Mapping[str, Any] | None = None,
    engine_args: Mapping[str, Any] | None = None,
    entities: str | Path | None = None,
    data: str | Path | Sequence[str | Path] = (),
    revision: str | None = None,
    chat_template: str | Path | None = None,
    trust_remote_code: bool = False,
    extra_tokens: int = 0,
    controls: bool = False,
    variants: Sequence[str] = (),
) -> Results:
    """Run a model on tasks, or resume that run, and score it. The arguments are those of `vcb eval`.

    A trial that fails does not raise: `Results.complete` is false, and the same call tries it again.

    Raises:
        VcbError: For anything that the user can mend, if possible before the model is loaded.
    """
    if dtype not in DTYPES:
        raise VcbError(f"Unknown dtype {dtype!r}: choose from {', '.join(DTYPES)}.")
    options = EngineOptions(
        model=str(model),
        revision=revision,
        dtype=dtype,
        processor_args=dict(processor_args or {}),
        chat_template=None if chat_template is None else read_text(Path(chat_template), 1_000_000),
        trust_remote_code=trust_remote_code,
        engine_args=dict(engine_args or {}),
    )
    folder = RunFolder(out or default_folder(str(model)))
    design = Design(controls=controls, variants=tuple(sorted(set(variants))))
    catalog = Catalog(entities, [data] if isinstance(data, str | Path) else data)
    plan = make_plan(
        catalog, tasks.split(",") if isinstance(tasks, str) else tasks, suite, limit, design, extra_tokens
    )
    with closing(make_engine(backend, options)) as engine:
        _check_prompts(plan, engine)
        manifest = _manifest(plan, engine, limit, design, extra_tokens)
        with folder.locked():
            _run(plan, engine, manifest, folder)
            return score(folder.path)


def default_folder(model: str) -> Path:
    """Where a model's run goes when no folder is given."""
    return Path("runs", re.sub(r"[^\w.-]+", "--", model).strip(".-") or "model")


def _check_prompts(plan: Plan, engine: Engine) -> None:
    for task in plan.tasks:
        check_pictures(task.rows)
        try:
            for trial in task.possible_trials(task.rows[:1]):
                for request in task.requests(trial, engine.info.can_score):
                    engine.check(request)
        except VcbError as error:
            raise VcbError(f"{task.task} cannot be run. {error}") from error


def _manifest(plan: Plan, engine: Engine, limit: int | None, design: Design, extra_tokens: int) -> Manifest:
    info = engine.info
    return Manifest(
        model=info.model,
        revision=info.revision,
        engine=info.name,
        dtype=info.dtype,
        engine_settings={"can_score": info.can_score, **info.settings},
        processor=dict(engine.options.processor_args),
        decoding={"temperature": 0, "repetition_penalty": 1.0, "extra_tokens": extra_tokens},
        limit=limit,
        design=design,
        libraries={name: version(name) for name in _LIBRARIES + info.libraries},
        datasets=plan.datasets,
    )


def _run(plan: Plan, engine: Engine, manifest: Manifest, folder: RunFolder) -> None:
    stored = folder.check(manifest)
    notes = list(plan.notes)
    if stored is not None:
        changed = [
            f"{name} {now}" for name, now in manifest.libraries.items() if stored.libraries.get(name) != now
        ]
        notes += [f"The run was resumed with other libraries: {', '.join(changed)}."] if changed else []
        manifest = stored
    shown: set[str] = set()

    def tell(save: bool = True) -> None:
        for note in (note for note in notes + engine.notes if note not in shown):
            say(note)
            shown.add(note)
        if save:
            manifest.notes = list(dict.fromkeys(manifest.notes + notes + engine.notes))
            folder.write_manifest(manifest)

    tell(save=False)
    log = folder.log(manifest)
    open_tasks = [task for task in plan.tasks if len(log.finished(task.task)) < len(task.rows)]
    if open_tasks:
        engine.start(lambda: plan.requests(engine.info.can_score))
    # Saved only now, so that settings under which the model does not load leave the folder free for others.
    tell()
    folder.tidy(log)
    with Bars("trials") as bars, folder.appending() as append:
        steps = [
            bars.add(task.task, sum(1 for _ in task.possible_trials()), len(log.records(task.task)))
            for task in open_tasks
        ]
        for task, advance in zip(open_tasks, steps, strict=True):
            for record in run_task(task, engine, log.items[task.task], advance):
                append(record)
            tell()
