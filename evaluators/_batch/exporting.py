"""`vcb export`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vlm_conflict_bench._plugin_errors import naming_broken_plugins
from vlm_conflict_bench._secrets import shown_body
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators._batch.ledger import Ledger
from vlm_conflict_bench.evaluators._batch.lines import BatchArguments
from vlm_conflict_bench.evaluators._manifests import joined, new_manifest
from vlm_conflict_bench.evaluators.engine import EngineInfo, EngineOptions
from vlm_conflict_bench.evaluators.evaluation import Tasks, plan_evaluation
from vlm_conflict_bench.evaluators.openai_engine._software import check_fields
from vlm_conflict_bench.evaluators.openai_engine.vllm_server import moves_picture
from vlm_conflict_bench.evaluators.planning import stored_plans
from vlm_conflict_bench.progress import say
from vlm_conflict_bench.rows import check_pictures
from vlm_conflict_bench.runs.folder import RunFolder
from vlm_conflict_bench.runs.manifest import ServerFacts

_ORDER_NOTE = (
    "Some prompts have a picture after their text, and a batch cannot check that the chat template keeps it there: "
    "give `vllm run-batch` the flag --chat-template-content-format openai."
)


@naming_broken_plugins()
def export_requests(
    model: str,
    tasks: Tasks = None,
    *,
    out: str | Path,
    engine_args: Mapping[str, Any] | None = None,
    **choice: Any,
) -> dict[Path, int]:
    """Write the requests that a run lacks to `out/requests/`, in the OpenAI Batch format.

    Args:
        model: The name that each request gives.
        tasks: As for `evaluate`.
        out: The run folder. It is begun, resumed or added to as by `evaluate`.
        engine_args: The values of `--engine-arg`, by name.
        choice: The arguments of `evaluate` that choose the items and the trials, such as `limit` and `controls`.

    Returns:
        Each file, with its number of requests. There is none if the run is complete.
    """
    arguments = EngineOptions(model, engine_args=engine_args or {}).parse_engine_args(BatchArguments)
    check_fields(arguments.body, {})
    if shown_body(arguments.body) != arguments.body:
        raise VcbError(
            "`body` holds what could be a key, and would be written to every request: leave that out."
        )
    plan, folder = plan_evaluation(tasks, **choice), RunFolder(out)
    for task in plan.tasks:
        check_pictures(task.rows)
    with folder.locked():
        plan = plan.resuming(folder.manifest()) if folder.exists() else plan
        now = new_manifest(plan, _info(model, arguments), {}, ServerFacts(software=arguments.server))
        manifest, notes = (now, []) if _nothing_taken(folder) else joined(folder, now)
        if arguments.server and any(
            moves_picture(request.prompt) for request in plan.requests(can_score=False)
        ):
            notes.append(_ORDER_NOTE)
        manifest.notes = list(dict.fromkeys([*manifest.notes, *plan.notes, *notes]))
        for note in (*plan.notes, *notes):
            say(note)
        others = stored_plans(manifest, [task for task in manifest.datasets if task not in plan.datasets])
        ledger = Ledger(folder, manifest, [*plan.tasks, *others], arguments)
        unanswered = [due for due in ledger.due() if due.record is None]
        ledger.save()
        return ledger.write_requests(unanswered)


def _info(model: str, arguments: BatchArguments) -> EngineInfo:
    """A batch is an API's run in all but how its requests travel."""
    settings = {"batch": True, **arguments.model_dump(exclude={"server"})}
    return EngineInfo("openai", model, None, None, False, settings, (), arguments.body.get("temperature", 0))


def _nothing_taken(folder: RunFolder) -> bool:
    """Whether replies were imported and every one had failed. The settings may then be corrected."""
    if not (folder.exists() and folder.manifest().engine_settings.get("batch")):
        return False
    log = folder.log(folder.manifest())
    return (folder.path / "set-aside.jsonl").exists() and not any(map(log.records, log.items))
