"""The plain path: one whole forward pass per candidate, and the library's own `generate`."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers

from vlm_conflict_bench.evaluators.tokens import Branch, Ids
from vlm_conflict_bench.evaluators.transformers_engine.jobs import Job, Outcome, Stem
from vlm_conflict_bench.evaluators.transformers_engine.loading import inference
from vlm_conflict_bench.evaluators.transformers_engine.sampling import Noise


def on_device(model: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a processor's output on the model's device and in its dtype."""
    return dict(transformers.BatchFeature(dict(inputs)).to(model.device, dtype=model.dtype))


def inputs_for(stem: Stem, ids: Ids, kept: int) -> dict[str, Any]:
    """Return a prompt's inputs for a sequence `ids` that begins with its first `kept` tokens and goes on in text."""
    columns = torch.arange(len(ids)).clamp(max=kept - 1)
    inputs = {
        name: value[:, columns]
        if name.endswith(("attention_mask", "type_ids")) and "pixel" not in name
        else value
        for name, value in stem.inputs.items()
    }
    return inputs | {"input_ids": torch.tensor([ids])}


class _AnswerOver(transformers.StoppingCriteria):  # type: ignore[misc]
    def __init__(self, job: Job) -> None:
        self._job = job

    def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        over = self._job.is_over(input_ids[0, len(self._job.stem.ids) :].tolist())
        return torch.tensor([over], device=input_ids.device)


class _WithNoise(transformers.LogitsProcessor):  # type: ignore[misc]
    def __init__(self, noise: Noise) -> None:
        self._noise = noise

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        return self._noise.added_to(scores)


class PlainPath:
    """A runner for any model that transformers supports, one request at a time."""

    def __init__(self, model: Any, stop_ids: Sequence[int]) -> None:
        self._model = model
        self._keeps_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
        # `generate` fills whatever it is not told from this, so the checkpoint's sampling defaults must go.
        model.generation_config = transformers.GenerationConfig(
            do_sample=False, eos_token_id=list(stop_ids) or None, pad_token_id=next(iter(stop_ids), None)
        )

    @inference()
    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        """Return an outcome for each job."""
        outcomes = []
        for job in jobs:
            outcome = Outcome(
                logprobs={n: self.logprobs(job.stem, b) for n, b in job.tokenised.branches.items()}
            )
            if job.max_tokens:
                inputs = on_device(self._model, job.stem.inputs)
                over = transformers.StoppingCriteriaList([_AnswerOver(job)] if job.thinking_tokens else [])
                noisy = transformers.LogitsProcessorList(
                    [_WithNoise(noise)] if (noise := job.noise()) else []
                )
                whole = self._model.generate(
                    **inputs, max_new_tokens=job.max_tokens, stopping_criteria=over, logits_processor=noisy
                )
                outcome.tokens = whole[0, len(job.stem.ids) :].tolist()
            outcomes.append(outcome)
        return outcomes

    @inference()
    def logprobs(self, stem: Stem, branch: Branch) -> list[float]:
        """Return the log probability of each of the branch's scored tokens."""
        inputs = inputs_for(stem, branch.after(stem.ids), len(stem.ids) - branch.drop)
        ids = inputs["input_ids"]
        options = {"logits_to_keep": branch.scored + 1} if self._keeps_logits else {}
        output = self._model(**on_device(self._model, inputs), use_cache=False, **options)
        logprobs = output.logits[0, -branch.scored - 1 : -1].float().log_softmax(-1).cpu()
        return list(logprobs.gather(1, ids[0, -branch.scored :, None])[:, 0].tolist())
