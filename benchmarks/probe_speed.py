"""The probes' sweeps against the tests' plain version, side by side. The method is in docs/speed.md."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from speed import timed

from vlm_conflict_bench.benchmarks.context_memory import conflict_prompt
from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.cli.options import assignments
from vlm_conflict_bench.evaluators.engine import EngineOptions
from vlm_conflict_bench.evaluators.transformers_engine import TransformersEngine
from vlm_conflict_bench.probes import edits
from vlm_conflict_bench.probes.spans import Layout, conflict_spans
from vlm_conflict_bench.probes.sweeper import Sweeper, tokens_for
from vlm_conflict_bench.requests import Score

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path += [str(TESTS), str(TESTS / "probes")]
from plain_probes import Plain  # noqa: E402

WINDOW = 5


def main(model: Annotated[str, typer.Option()], processor_arg: list[str] | None = None) -> None:
    """Both use float32 and fused attention, and each sweep begins with the picture not yet encoded."""
    arguments = assignments(processor_arg, "--processor-arg")
    engine = TransformersEngine(EngineOptions(model, dtype="float32", processor_args=arguments))
    engine.start(list)
    plain = Plain(model, "sdpa", engine.model, **arguments)
    layers = len(plain.layers)
    print("| Sweep | Variants | Plain (s) | Ours (s) | Ratio | Largest score gap |\n" + "|---" * 6 + "|")
    for name, row in zip(
        ("mlp-ablation", "attention-mask"), Catalog().rows("context-memory:flag"), strict=False
    ):
        pair = row.pairs[0]
        answers = {"parametric": f"{pair.parametric[0]}.", "contextual": f"{pair.contextual}."}
        request = Score(conflict_prompt(row, pair, "vision"), "", answers)
        variants = [edits.mlp_window(start, WINDOW) for start in range(layers - WINDOW + 1)]
        if name == "attention-mask":
            variants = [edits.masked(k) for k in range(layers)]
            variants += [edits.masked_and_restored(k, layers) for k in range(layers)]

        def ours(request=request, row=row, variants=variants):
            job, sweeper = engine.prepare(request), Sweeper(engine.model, [], tokens_for(engine.model))
            spans = conflict_spans(Layout.of(engine, job), row.image)
            return spans, sweeper.run(job, spans, [{}, *variants])

        (spans, outcomes), fast = timed(ours)

        def theirs(request=request, row=row, name=name, spans=spans):
            text, target = engine.tokeniser.chat.text(request.prompt, ""), list(spans.target)
            hooks = [plain.ablated(target, range(s, s + WINDOW)) for s in range(layers - WINDOW + 1)]
            if name == "attention-mask":
                clean = plain.restored(target, plain.states(text, [row.image], lambda layer: layer.mlp))
                hooks = [plain.masked(target, spans.context, range(k + 1)) for k in range(layers)]
                hooks += [each + clean for each in hooks]
            # A space that ends the template belongs to the answer's first word.
            space = text[len(text.rstrip(" ")) :]
            spaced = {key: space + answer for key, answer in request.candidates.items()}
            return [plain.scores(text.rstrip(" "), spaced, [row.image], each) for each in [[], *hooks]]

        due, slow = timed(theirs)
        gap = max(abs(sum(o.logprobs[n]) - d[n]) for o, d in zip(outcomes, due, strict=True) for n in answers)
        print(
            f"| {name} | {len(due)} | {slow:.1f} | {fast:.1f} | {slow / fast:.1f}× | {gap:.2g} |", flush=True
        )


if __name__ == "__main__":
    typer.run(main)
