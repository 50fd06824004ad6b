"""`vcb eval`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from vlm_conflict_bench.cli.options import Entities, Limit, assignments
from vlm_conflict_bench.cli.results import show


commands = typer.Typer()


@commands.command("eval")
def evaluate(
    model: Annotated[str, Option(metavar="ID_OR_PATH", help="A Hub model or a folder.")],
    suite: Annotated[str | None, Option(metavar="S", help="standard (the default) or quick.")] = None,
    tasks: Annotated[str | None, Option(metavar="T,T", help="Datasets, or tasks as DATASET:CONFIG.")] = None,
    limit: Limit = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The run folder; by default runs/MODEL.")] = None,
    backend: Annotated[str, Option(metavar="NAME", help="auto or transformers.")] = "auto",
    dtype: Annotated[str, Option(metavar="D", help="auto, float32, bfloat16 or float16.")] = "auto",
    processor_arg: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="An argument of the image processor. Repeatable.")
    ] = None,
    engine_arg: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="An argument of the engine. Repeatable.")
    ] = None,
    entities: Entities = None,
    data: Annotated[
        list[str] | None, Option(metavar="DIR_OR_REPO", help="A dataset that `vcb build` wrote. Repeatable.")
    ] = None,
    revision: Annotated[str | None, Option(metavar="R", help="The model's branch, tag or commit.")] = None,
    chat_template: Annotated[
        Path | None, Option(metavar="FILE", help="A Jinja template to use in place of the model's.")
    ] = None,
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Let the model's repository run its own code.")
    ] = False,
    extra_tokens: Annotated[
        int,
        Option(metavar="N", min=0, help="Add N tokens to every reply's limit, for models that reason first."),
    ] = 0,
    controls: Annotated[
        bool, Option("--controls", help="Add the trials that say whether a number means what it seems to.")
    ] = False,
    variants: Annotated[
        str, Option(metavar="V,V", help="Add context-memory's interventions on the prompt.")
    ] = "",
) -> None:
    """Run a model and print its results. The same command on the same --out resumes."""
    from vlm_conflict_bench.evaluators import evaluation
    from vlm_conflict_bench.progress import say

    out = out or evaluation.default_folder(model)
    try:
        results = evaluation.evaluate(
            model,
            tasks,
            suite=suite,
            limit=limit,
            out=out,
            backend=backend,
            dtype=dtype,
            processor_args=assignments(processor_arg, "--processor-arg"),
            engine_args=assignments(engine_arg, "--engine-arg"),
            entities=entities,
            data=data or (),
            revision=revision,
            chat_template=chat_template,
            trust_remote_code=trust_remote_code,
            extra_tokens=extra_tokens,
            controls=controls,
            variants=[name.strip() for name in variants.split(",") if name.strip()],
        )
    except KeyboardInterrupt:
        say("Interrupted: the same command resumes the run.")
        raise typer.Exit(130) from None
    say(f"The run is in {out}.")
    show(results)
