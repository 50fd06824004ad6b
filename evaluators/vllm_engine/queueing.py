"""Keeps a running vLLM's queue full, and puts each request together from the sequences that it took."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from typing import Any

from vlm_conflict_bench.errors import VcbError, first_line, in_one_line
from vlm_conflict_bench.evaluators import trie
from vlm_conflict_bench.evaluators.batching import ahead, by_picture
from vlm_conflict_bench.evaluators.tokens import Ids, Tokenised, Tokeniser, scored
from vlm_conflict_bench.requests import Generate, Reply, Request, Score

Logprobs = dict[str, list[float]]


@dataclass
class QueuedRequest:
    """A request, the sequences that vLLM runs for it, and their outputs so far."""

    request: Request
    tokenised: Tokenised | None = None
    pictures: dict[str, Any] = field(default_factory=dict)
    sequences: dict[Ids, dict[str, Any]] = field(default_factory=dict)
    outputs: dict[Ids, Any] = field(default_factory=dict)
    error: str | None = None

    @property
    def candidates(self) -> trie.Sequences:
        """Each candidate's tokens, with a placeholder for each picture."""
        assert self.tokenised is not None
        return {name: (b.after(self.tokenised.ids), b.scored) for name, b in self.tokenised.branches.items()}


class Queue:
    """Runs requests on a `vllm.LLM`, with about `depth` sequences waiting or running.

    Attributes:
        cached: Score a token at a time, which reads the prefix cache. Otherwise each candidate takes
            `prompt_logprobs`, which repeats the prompt and needs logits for all of it. Never make that read the
            cache: cached positions then come back as uninitialised memory.

    Args:
        lora: vLLM's request for the adapter that every sequence runs with, if there is one.
        context: How many tokens the model itself takes, if that is known.
    """

    def __init__(
        self, llm: Any, tokeniser: Tokeniser, depth: int, lora: Any = None, context: int | None = None
    ) -> None:
        self._lora, self._context = lora, context
        self._engine, self._tokeniser, self._depth = llm.llm_engine, tokeniser, depth
        self._load = lru_cache(maxsize=64)(lambda picture: picture.load())
        self._names = map(str, count())
        self.cached = True

    def run(self, requests: Iterable[Request]) -> Iterator[QueuedRequest]:
        """Each request's job, once it has all its outputs or an error."""
        from vllm.exceptions import VLLMError

        groups = ahead([self._prepare(request) for request in group] for group in by_picture(requests))
        running: dict[str, tuple[QueuedRequest, Ids]] = {}
        try:
            while True:
                # A picture's requests go in together, so that its encoding is still cached for the last.
                while len(running) < self._depth and (group := next(groups, None)):
                    for job in group:
                        running |= self._submit(job)
                        if job.error:
                            yield job
                if not running:
                    return
                for output in self._engine.step():
                    job, ids = running.pop(output.request_id)
                    job.outputs[ids] = output
                    if len(job.outputs) == len(job.sequences) and not job.error:
                        yield job
        except (VLLMError, RuntimeError) as error:  # with the engine in this process, torch's own arrive
            raise VcbError(
                f"vLLM stopped with {type(error).__name__}: {in_one_line(error)} "
                "Its log may say why, and the same command resumes the run."
            ) from error
        finally:
            if running:
                with suppress(VLLMError):  # a dead engine refuses this too
                    self._engine.abort_request(list(running))

    def forget_pictures(self) -> None:
        """Drop the pictures that are kept loaded."""
        self._load.cache_clear()

    def logprobs(self, job: QueuedRequest) -> Logprobs:
        """A finished scoring job's token log probabilities."""
        if self.cached:
            answers = {ids: output.outputs[0].logprobs[0] for ids, output in job.outputs.items()}
            values = {
                ids: {token: each.logprob for token, each in found.items()} for ids, found in answers.items()
            }
            return trie.token_logprobs(job.candidates, values)
        return {
            name: [job.outputs[ids].prompt_logprobs[i][ids[i]].logprob for i in range(-length, 0)]
            for name, (ids, length) in job.candidates.items()
        }

    def reply(self, job: QueuedRequest) -> Reply:
        """A finished job's reply."""
        endings = {output.outputs[0].finish_reason for output in job.outputs.values()} - {"stop", "length"}
        if job.error or endings or job.tokenised is None:
            return Reply(error=job.error or f"vLLM ended the request with {endings.pop()!r}.")
        if isinstance(job.request, Score):
            return scored(job.request, self.logprobs(job))
        output = job.outputs[job.tokenised.ids]
        ids = output.outputs[0].token_ids
        if output.outputs[0].finish_reason == "length" and len(ids) < self._due(job.request, output):
            return Reply(error="The reply ran into the context's end: raise --engine-arg max_model_len=N.")
        return self._tokeniser.generated(job.tokenised, ids)

    def _due(self, request: Generate, output: Any) -> int:
        """The tokens that a reply must have been allowed. Only the model's own context may shorten its thinking."""
        wanted = request.max_tokens + self._tokeniser.thinking_tokens
        free = self._context - len(output.prompt_token_ids) if self._context else wanted
        return max(request.max_tokens, min(wanted, free))

    def _prepare(self, request: Request) -> QueuedRequest:
        try:
            job = QueuedRequest(request, self._tokeniser(request))
            if pictures := request.prompt.pictures:
                # vLLM trusts these ids in place of the pixels, which is safe as a key determines its pixels.
                job.pictures["multi_modal_uuids"] = {"image": [picture.key for picture in pictures]}
                job.pictures["multi_modal_data"] = {"image": [self._load(picture) for picture in pictures]}
        except VcbError as error:
            return QueuedRequest(request, error=str(error))
        assert job.tokenised is not None
        if isinstance(request, Generate):
            limit, stops = request.max_tokens + self._tokeniser.thinking_tokens, self._tokeniser.stop_ids
            job.sequences = {job.tokenised.ids: {"max_tokens": limit, "stop_token_ids": stops}}
        elif self.cached:
            wanted = trie.questions(job.candidates)
            job.sequences = {
                ids: {"max_tokens": 1, "logprob_token_ids": tokens} for ids, tokens in wanted.items()
            }
        else:
            job.sequences = {
                ids: {"max_tokens": 1, "prompt_logprobs": 0} for ids, _ in job.candidates.values()
            }
        return job

    def _submit(self, job: QueuedRequest) -> dict[str, tuple[QueuedRequest, Ids]]:
        from vllm.exceptions import VLLMClientError
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        added = {}
        try:
            for (ids, sampling), name in zip(job.sequences.items(), self._names, strict=False):
                (prompt,) = self._engine.renderer.render_cmpl(
                    [{"prompt_token_ids": list(ids), **job.pictures}]
                )
                final = RequestOutputKind.FINAL_ONLY
                parameters = SamplingParams(temperature=0, detokenize=False, output_kind=final, **sampling)
                self._engine.add_request(name, prompt, parameters, lora_request=self._lora)
                added[name] = (job, ids)
        except (VLLMClientError, ValueError) as error:
            job.error = f"vLLM refused the request: {first_line(error)}"
        job.pictures = {}
        return added
