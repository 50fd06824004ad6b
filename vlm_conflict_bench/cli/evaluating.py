"""`vcb eval` and `vcb merge`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from vlm_conflict_bench.cli.options import (
    Entities,
    Judge,
    JudgeAll,
    JudgeArgs,
    JudgeBackend,
    JudgeBaseUrl,
    JudgeDtype,
    Limit,
    Plugins,
    assignments,
    judge_options,
)
from vlm_conflict_bench.cli.results import show
from vlm_conflict_bench.errors import VcbError

if TYPE_CHECKING:
    from vlm_conflict_bench.evaluators.planning import Plan

commands = typer.Typer()

Text = str | None
Texts = list[str] | None


@commands.command("eval")
def evaluate(
    model: Annotated[str, Option(metavar="ID_OR_PATH", help="A Hub model, a folder, or an API's model.")],
    suite: Annotated[Text, Option(metavar="S", help="standard (the default) or quick.")] = None,
    tasks: Annotated[Text, Option(metavar="T,T", help="Datasets, or tasks as DATASET:CONFIG.")] = None,
    limit: Limit = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The run folder; by default runs/MODEL.")] = None,
    backend: Annotated[
        str, Option(metavar="NAME", help="auto, vllm, transformers, openai or dummy.")
    ] = "auto",
    base_url: Annotated[
        Text, Option(metavar="URL", help="An API's address; its key is OPENAI_API_KEY.")
    ] = None,
    dtype: Annotated[str, Option(metavar="D", help="auto, float32, bfloat16 or float16.")] = "auto",
    processor_arg: Annotated[
        Texts, Option(metavar="KEY=VALUE", help="For the image processor. Repeatable.")
    ] = None,
    engine_arg: Annotated[Texts, Option(metavar="KEY=VALUE", help="For the engine. Repeatable.")] = None,
    revision: Annotated[Text, Option(metavar="R", help="The model's branch, tag or commit.")] = None,
    chat_template: Annotated[Path | None, Option(metavar="FILE", help="In place of the model's own.")] = None,
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Run the model's own code.")
    ] = False,
    extra_tokens: Annotated[
        int, Option(metavar="N", min=0, help="Raise each reply's limit, for reasoning.")
    ] = 0,
    entities: Entities = None,
    domains: Annotated[Path | None, Option(metavar="FILE", help="Your own domains for --entities.")] = None,
    data: Annotated[Texts, Option(metavar="DIR_OR_REPO", help="What `vcb build` wrote. Repeatable.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the generated configs.")] = 0,
    size: Annotated[int | None, Option(metavar="N", help="The size of the generated configs.")] = None,
    controls: Annotated[
        bool, Option("--controls", help="Add the trials that test the headline numbers.")
    ] = False,
    variants: Annotated[
        str,
        Option(
            metavar="V,V",
            help="Add to context-memory: chain-of-thought, same-picture, second-picture, multiple-choice, or all.",
        ),
    ] = "",
    judge: Judge = None,
    judge_all: JudgeAll = False,
    judge_backend: JudgeBackend = "auto",
    judge_base_url: JudgeBaseUrl = None,
    judge_dtype: JudgeDtype = "auto",
    judge_arg: JudgeArgs = None,
    replicas: Annotated[
        int | None, Option(metavar="N", min=1, help="Run N copies of the model on Ray.")
    ] = None,
    ray_address: Annotated[Text, Option(metavar="HOST:PORT", help="A Ray cluster to join, or auto.")] = None,
    shard: Annotated[
        Text, Option(metavar="I/N", help="Run the Ith of N parts, from 1, for `vcb merge`.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count requests and images; load no model.")] = False,
    plugin: Plugins = None,
    thinking: Annotated[
        Text, Option(metavar="on|off", help="For a model with a switch; by default off.")
    ] = None,
    template_arg: Annotated[
        Texts, Option(metavar="KEY=VALUE", help="For the chat template. Repeatable.")
    ] = None,
    adapter: Annotated[Text, Option(metavar="DIR_OR_ID", help="A LoRA adapter to run on the model.")] = None,
) -> None:
    """Run a model and print its results. The same command on the same --out resumes."""
    from vlm_conflict_bench.evaluators import evaluation
    from vlm_conflict_bench.progress import say

    what: dict[str, Any] = {
        "tasks": tasks,
        "suite": suite,
        "limit": limit,
        "extra_tokens": extra_tokens,
        "entities": entities,
        "domains": domains,
        "data": data or [],
        "seed": seed,
        "size": size,
        "controls": controls,
        "variants": variants,
        "shard": _shard(shard),
        "judge": judge_options(judge, judge_all, judge_backend, judge_base_url, judge_dtype, judge_arg),
    }
    how: dict[str, Any] = {
        "out": out,
        "backend": backend,
        "base_url": base_url,
        "dtype": dtype,
        "processor_args": assignments(processor_arg, "--processor-arg"),
        "engine_args": assignments(engine_arg, "--engine-arg"),
        "revision": revision,
        "chat_template": chat_template,
        "trust_remote_code": trust_remote_code,
        "thinking": thinking,
        "template_args": assignments(template_arg, "--template-arg"),
        "adapter": adapter,
        "replicas": replicas,
        "ray_address": ray_address,
    }
    if dry_run:
        _show_sizes(evaluation.plan_evaluation(**what))
        return
    try:
        results = evaluation.evaluate(model, **what, **how)
    except KeyboardInterrupt:
        say("Interrupted: the same command resumes the run.")
        raise typer.Exit(130) from None
    show(results)


@commands.command()
def merge(
    shards: Annotated[list[Path], Argument(metavar="RUN...", help="The folders of all the shards.")],
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the whole run.")],
    plugin: Plugins = None,
) -> None:
    """Join the shards of a run, and print its results."""
    from vlm_conflict_bench.runs import merging

    show(merging.merge(shards, out))


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())):
        raise VcbError(f"--shard takes I/N, such as 1/4, not {text!r}.")
    return int(match[1]), int(match[2])


def _show_sizes(plan: "Plan") -> None:
    from dataclasses import astuple

    from rich.table import Column, Table

    from vlm_conflict_bench.progress import console, say

    for note in plan.notes:
        say(note)
    headings = ("Items", "Trials", "Generate", "Score", "Images")
    table = Table(
        Column("Task", overflow="fold"),
        *(Column(h, justify="right", no_wrap=True) for h in headings),
        box=None,
    )
    sizes = {task: astuple(size) for task, size in plan.sizes().items()}
    total = tuple(map(sum, zip(*sizes.values(), strict=True)))
    for task, counts in (sizes | {"total": total}).items():
        table.add_row(task, *(f"{count:,}" for count in counts))
    out = console(stderr=False)
    out.print(table)
    staged = dict.fromkeys(task.task.partition(":")[0] for task in plan.tasks if task.benchmark.stages > 1)
    out.print(f"{'At most ' if staged else ''}{total[2] + total[3]:,} requests on {total[4]:,} images.")
    for dataset in staged:
        out.print(f"In {dataset}, later trials are asked only where the model passes the earlier ones.")
