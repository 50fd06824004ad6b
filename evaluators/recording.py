"""Filling a run folder: its manifest, and the records that it still lacks."""

from collections import Counter
from functools import partial
from importlib.metadata import version

from vlm_conflict_bench.api import check_finished, is_plugin
from vlm_conflict_bench.evaluators._failures import Failures
from vlm_conflict_bench.evaluators.engine import Engine
from vlm_conflict_bench.evaluators.planning import Plan
from vlm_conflict_bench.evaluators.runner import run_task
from vlm_conflict_bench.progress import Bars, say
from vlm_conflict_bench.runs.folder import RunFolder
from vlm_conflict_bench.runs.manifest import Manifest, ServerFacts

_LIBRARIES = ("vlm-conflict-bench", "pillow", "numpy", "scipy")


def record_run(plan: Plan, engine: Engine, folder: RunFolder) -> None:
    """Start or resume the run. The caller holds the folder's lock. With nothing to do, no model is loaded."""
    manifest, notes = _manifest(plan, engine), list(plan.notes)
    if (stored := folder.check(manifest)) is not None:
        if changed := [
            f"{name} {now}" for name, now in manifest.libraries.items() if stored.libraries.get(name) != now
        ]:
            notes.append(f"The run was resumed with other libraries: {', '.join(changed)}.")
        manifest = _resumed(stored, manifest)
    used, shown, failures = Counter(manifest.usage), 0, Failures("trials")

    def tell() -> None:
        nonlocal shown
        for note in (notes + engine.notes)[shown:]:
            say(note)
            shown += 1

    def usage() -> dict[str, int]:
        return dict(used + engine.usage.copy())  # a copy, as the engine may be counting in another thread

    def save() -> None:
        manifest.notes = list(dict.fromkeys(manifest.notes + notes + engine.notes))
        manifest.usage = usage()
        folder.write_manifest(manifest)

    tell()
    log = folder.log(manifest)
    unfinished = [task for task in plan.tasks if len(log.finished(task.task)) < len(task.rows)]
    if unfinished:
        engine.start(lambda: plan.requests(engine.info.can_score))
        manifest.parameters = engine.count_parameters()
    tell()
    save()  # only now, so that settings under which the model does not load leave the folder free for others
    folder.tidy(log)
    stayed_empty = folder.stayed_empty()
    try:
        with Bars("trials") as bars, folder.appending() as append:
            totals = [sum(1 for _ in task.possible_trials()) for task in unfinished]
            steps = [
                bars.add(t.task, n, len(log.records(t.task))) for t, n in zip(unfinished, totals, strict=True)
            ]
            for task, advance in zip(unfinished, steps, strict=True):
                rule_out = partial(bars.shorten, task.task)
                failed = False
                for record in run_task(task, engine, log.items[task.task], advance, rule_out, stayed_empty):
                    append(record)
                    if usage() != manifest.usage:
                        save()  # so that a killed run keeps its token count
                    if record.error is not None:
                        failed = True
                        failures.add(record.error)
                    tell()
                if is_plugin(task.task) and not failed:
                    check_finished(task.task, len(task.rows) - len(folder.log(manifest).finished(task.task)))
                save()
    finally:
        tell()
        failures.tell()
        save()
        if manifest.usage:
            say(
                "Tokens used: "
                + ", ".join(f"{n:,} {kind.removesuffix('_tokens')}" for kind, n in manifest.usage.items())
                + "."
            )


def server_facts(engine: Engine) -> ServerFacts | None:
    """What an engine's server says of itself, if it has one. The engine keeps this up to date, and heeds it."""
    facts = getattr(engine, "server_facts", None)
    return facts if isinstance(facts, ServerFacts) else None


def _resumed(stored: Manifest, now: Manifest) -> Manifest:
    """The stored manifest, with today's paths to the data and to the server."""
    if now.server is not None and stored.server is not None:
        now.server.add(stored.server)
    address = {name: value for name, value in now.engine_settings.items() if name == "base_url"}
    return stored.model_copy(
        update={
            "inputs": now.inputs,
            "server": now.server,
            "engine_settings": stored.engine_settings | address,
        }
    )


def _manifest(plan: Plan, engine: Engine) -> Manifest:
    info, selection = engine.info, plan.selection
    return Manifest(
        model=info.model,
        revision=info.revision,
        engine=info.name,
        dtype=info.dtype,
        engine_settings={"can_score": info.can_score, **info.settings},
        processor=dict(engine.options.processor_args),
        decoding={
            "temperature": info.temperature,
            "repetition_penalty": 1.0,
            "extra_tokens": selection.extra_tokens,
            "token_cap": selection.token_cap,
        },
        limit=selection.limit,
        design=selection.design,
        libraries={name: _version(name) for name in _LIBRARIES + info.libraries},
        asked_for=selection.names,
        inputs=plan.inputs,
        shard=selection.shard,
        server=server_facts(engine),
        datasets=plan.datasets,
    )


def _version(library: str) -> str:
    try:
        return version(library)
    except ModuleNotFoundError:  # a Ray driver need not have what its replicas run
        return "unknown"
