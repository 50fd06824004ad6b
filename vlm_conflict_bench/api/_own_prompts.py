"""`--system` and `--instruction`: the user's own words in the conflict trials of any benchmark."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from vlm_conflict_bench.api.benchmark import Benchmark, Trial
from vlm_conflict_bench.api.design import Design
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.requests import Prompt


def reworded(prompt: Prompt, design: Design) -> Prompt:
    """The prompt with the user's system turn before any of its own, and the instruction as its last paragraph."""
    parts = prompt.parts
    if design.instruction:
        ends_in_text = bool(parts) and isinstance(parts[-1], str)
        ending = f"{parts[-1]}\n\n" if ends_in_text else ""
        parts = (*(parts[:-1] if ends_in_text else parts), ending + design.instruction)
    return Prompt(parts, "\n\n".join(filter(None, (design.system, prompt.system))) or prompt.system)


class WithOwnPrompts:
    """A benchmark whose conflict trials are `reworded`. In all else it is the one that it is given."""

    def __init__(self, benchmark: Benchmark[Any], design: Design) -> None:
        self._benchmark, self._design = benchmark, design

    def __getattr__(self, name: str) -> Any:
        return getattr(self._benchmark, name)

    def trials(self, row: Any, stage: int, earlier: Sequence[Record] | None) -> Iterator[Trial]:
        """As `Benchmark.trials`."""
        for trial in self._benchmark.trials(row, stage, earlier):
            requests = (replace(each, prompt=reworded(each.prompt, self._design)) for each in trial.requests)
            yield replace(trial, requests=tuple(requests)) if trial.has_conflict else trial
