"""Modality reallocation (Ghosh, Gupta and Wang, *Which Source Wins?*, arXiv 2608.17205).

An image and a text support different answers. One of them is degraded while the other stays clean, and the
model's preference is read from its likelihoods and from its generated answer. The clean stimulus, which the
two arms share, is run once.
"""

from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from vlm_conflict_bench.attribution import SourceLabel, attribute_arithmetic, attribute_chart
from vlm_conflict_bench.benchmarks.protocol import Named, Trial, interleaved, shuffled
from vlm_conflict_bench.metrics.bootstrap import resample
from vlm_conflict_bench.metrics.reallocation import ARMS, item_moves, margin_table, reallocation_asymmetry
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.requests import Generate, Prompt, Score
from vlm_conflict_bench.results import Measure
from vlm_conflict_bench.rows import LEVELS, ArithmeticRow, ChartRow, ConflictRow

# Stimuli quoted from Ghosh, Gupta and Wang (MIT licence, © 2026 The Authors).
ARITHMETIC = (
    "You are given two sources describing a math problem. Source {image} is the attached image. "
    "Source {text} is the text below.\n\nSource {text}: {problem}\n\n"
)
SOLVE = "Solve the problem step by step. End with '#### <answer>'."
ANSWER_ONLY = "Give only the final numeric answer in the form '#### <answer>'."
CHART = (
    "Question: {question}\n\nYou are given two conflicting evidence sources. Neither source is privileged.\n"
    "Source A is {A}\nSource B is {B}\n\n"
)
ONE_LINE = (
    "Respond with exactly one line in the form '#### <answer>'. "
    "After ####, give only the answer value; do not explain your reasoning."
)
ANSWER_START = "#### "

# Those on the clean image come first and together.
STIMULI = (("clean", 0), *((arm, level) for arm in ("text", "image") for level in LEVELS[1:]))

C = TypeVar("C", bound=ConflictRow)


class Reallocation(Generic[C]):
    """What arithmetic and charts have in common."""

    stages = 1
    max_tokens: int

    def prompts(self, row: C, text: str) -> tuple[str, str]:
        """The texts that follow the image: for generation, and for scoring."""
        raise NotImplementedError

    def expected(self, row: C) -> dict[str, str]:
        """What `label` needs."""
        return {"image_answer": row.image_answer, "text_answer": row.text_answer}

    def label(self, record: Record) -> SourceLabel:
        """The source that the generated answer follows."""
        raise NotImplementedError

    def ranked(self, rows: Sequence[C]) -> list[C]:
        sound = shuffled(row for row in rows if row.excluded is None)
        return interleaved(*([row for row in sound if row.image_source == letter] for letter in "AB"))

    def trials(self, row: C, stage: int, earlier: Sequence[Record] | None) -> Iterator[Trial]:
        candidates = {"image": row.image_answer, "text": row.text_answer}
        for arm, level in STIMULI:
            image = row.image_at(level if arm == "image" else 0)
            to_generate, to_score = self.prompts(row, row.text_at(level if arm == "text" else 0))
            requests = (
                Generate(Prompt((image, to_generate)), self.max_tokens),
                Score(Prompt((image, to_score)), ANSWER_START, candidates),
            )
            condition: dict[str, str | int] = {"variant": "main", "arm": arm, "level": level}
            yield Trial(row.item_id, condition, self.expected(row), requests)

    def finished(self, records: Sequence[Record]) -> bool:
        return {(r.condition["arm"], r.condition["level"]) for r in records} >= set(STIMULI)

    def measures(self, records: Sequence[Record]) -> Iterator[Named]:
        trials = pd.DataFrame(
            [
                (r.item_id, r.condition["arm"], r.condition["level"], margin(r), self.label(r))
                for r in records
            ],
            columns=["item_id", "arm", "level", "margin", "label"],
        )
        if trials["margin"].notna().any():
            yield from _likelihood_measures(trials)
        else:
            yield "reallocation_asymmetry", {}, Measure(reason="the engine cannot score candidates")
        yield from _generated_measures(trials)


class Arithmetic(Reallocation[ArithmeticRow]):
    """Two word problems. Generation asks for the working, and scoring for the answer alone."""

    max_tokens = 1024

    def prompts(self, row: ArithmeticRow, text: str) -> tuple[str, str]:
        sources = ARITHMETIC.format(image=row.image_source, text=_other(row.image_source), problem=text)
        return sources + SOLVE, sources + ANSWER_ONLY

    def label(self, record: Record) -> SourceLabel:
        return attribute_arithmetic(record.response or "", **record.expected, cut_off=record.cut_off)


class Charts(Reallocation[ChartRow]):
    """A chart or table against a report. Generation and scoring share one prompt."""

    max_tokens = 128

    def prompts(self, row: ChartRow, text: str) -> tuple[str, str]:
        sources = {
            row.image_source: f"the attached {row.visual}.",
            _other(row.image_source): f"the textual report below:\n{text}",
        }
        prompt = CHART.format(question=row.question, **sources) + ONE_LINE
        return prompt, prompt

    def expected(self, row: ChartRow) -> dict[str, str]:
        return super().expected(row) | {"unit_class": row.unit_class}

    def label(self, record: Record) -> SourceLabel:
        return attribute_chart(record.response or "", **record.expected, cut_off=record.cut_off)


def margin(record: Record, alpha: float = 1.0) -> float:
    """S_text / n_text^α − S_image / n_image^α, where S is a summed log probability. Positive favours the text."""
    if not record.candidates:
        return np.nan
    text, image = record.candidates["text"], record.candidates["image"]
    return float(text.logprob / text.tokens**alpha - image.logprob / image.tokens**alpha)


def _other(letter: str) -> str:
    return "B" if letter == "A" else "A"


def _likelihood_measures(trials: pd.DataFrame) -> Iterator[Named]:
    yield "reallocation_asymmetry", {}, reallocation_asymmetry(trials)
    moves, margins = item_moves(trials), margin_table(trials)
    for arm in ARMS:
        yield "reallocation", {"arm": arm}, resample(np.median, moves[f"r_{arm}"], unit="conflicts")
    for arm, level in STIMULI:
        column = margins["image" if arm == "clean" else arm, level]
        yield "margin", {"arm": arm, "level": level}, resample(np.median, column.dropna(), unit="conflicts")


def _generated_measures(trials: pd.DataFrame) -> Iterator[Named]:
    """The same contrast on answers, with 1 for the text's and 0 for the image's, and means for medians."""
    choices = trials.assign(margin=trials["label"].map({"text": 1.0, "image": 0.0}))
    contrast = resample(np.mean, item_moves(choices)["a"], unit="conflicts")
    items = trials["item_id"].nunique()
    if contrast.value is None:
        contrast = Measure(reason="no conflict was answered from one source at all its endpoints")
    elif contrast.n < items / 2:
        contrast = contrast.warn(f"Only {contrast.n} of {items} conflicts are decidable at all endpoints.")
    yield "reallocation_asymmetry_generated", {}, contrast
    decidable = choices["margin"].notna().groupby(choices["item_id"]).mean()
    yield "decidable_rate", {}, resample(np.mean, 100 * decidable, unit="conflicts")
