"""What `vllm serve` offers beyond the OpenAI protocol: its tokenizer, and log probabilities of given tokens."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators import self_check, trie
from vlm_conflict_bench.evaluators.chat import Message, opens_reasoning, shared_prefix
from vlm_conflict_bench.evaluators.openai_engine.generation import Generator, blank
from vlm_conflict_bench.evaluators.openai_engine.server import CallError
from vlm_conflict_bench.evaluators.tokens import Ids
from vlm_conflict_bench.requests import Prompt, Score

Logprobs = dict[str, list[float]]

GREEDY = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
"""The server takes any of these that a request leaves out from the checkpoint's own defaults."""

_CONTINUE = {"add_generation_prompt": False, "continue_final_message": True}
_ANCHOR = 2
"""So many tokens before a candidate's must be the same in the server's prompt as in ours."""


class _RetokenisedError(Exception):
    """The server made other tokens of an answer's start than were meant, as when its template trims a space."""


class VllmServer:
    """Scores candidates. The endpoint takes text, so every reply's token ids are checked against those meant.

    Attributes:
        keeps_order: Whether a picture stays where it is in the user turn.
        opens_reasoning: Whether the template ends the prompt in `<think>`.
        cached: Whether scores are asked a token at a time, which reads the prefix cache.
    """

    def __init__(self, generator: Generator) -> None:
        self._generator, self._server = generator, generator.server
        self._tokens = lru_cache(maxsize=8192)(lambda text: asyncio.create_task(self._tokenise(prompt=text)))
        self._text = lru_cache(maxsize=8192)(lambda ids: asyncio.create_task(self._detokenise(ids)))
        self._head = ""
        self._retokenised: set[str] = set()
        self.keeps_order = self.cached = True
        self.opens_reasoning = False

    async def learn_template(self, text_only: bool) -> None:
        """See what the server's chat template does to a prompt. Raises `CallError` if it will not show."""
        if not text_only:
            text = await self._rendered(Prompt(("@@one@@", blank(), "@@two@@")))
            self.keeps_order = bool(text.partition("@@one@@")[2].partition("@@two@@")[0].strip())
        if self._generator.system_turn:
            self._generator.system_turn = "@@one@@" in await self._rendered(Prompt(("?",), system="@@one@@"))
        self.opens_reasoning = opens_reasoning(await self._rendered(Prompt(("?",))))
        self._head = (await self._rendered(Prompt(("?",)), "@@one@@")).partition("@@one@@")[0]
        self._server.names_pictures = True

    @property
    def can_score(self) -> bool:
        """Not if the answer would stand inside `<think>`."""
        return not opens_reasoning(self._head)

    async def compare(self, text_only: bool) -> float:
        """How far the cached scores are from uncached `prompt_logprobs`; infinite if the server has none."""
        requests = [
            r for r in self_check.requests(text_only) if self.keeps_order or not moves_picture(r.prompt)
        ]
        requests = [replace(r, candidates=dict([*r.candidates.items()][:1])) for r in requests]
        plain = [await self._whole(r, await self._sequences(r)) for r in requests]
        try:
            fast = [await self._stepwise(r, await self._sequences(r)) for r in requests]
        except (CallError, _RetokenisedError):
            return math.inf
        return self_check.difference(
            *([list(chain(*each.values())) for each in way] for way in (fast, plain))
        )

    async def logprobs(self, request: Score) -> Logprobs:
        """Each candidate's token log probabilities."""
        sequences = await self._sequences(request)
        if self.cached and request.start not in self._retokenised:
            try:
                return await self._stepwise(request, sequences)
            except _RetokenisedError as error:
                if error.args == (request.start,):
                    self._retokenised.add(request.start)
        return await self._whole(request, sequences)

    async def _sequences(self, request: Score) -> trie.Sequences:
        """The candidates' tokens after a short stand-in for the prompt, which ends as the prompt does."""
        context = self._head + request.start
        texts = [
            context if request.start else context.rstrip(" "),
            *(context + c for c in request.candidates.values()),
        ]
        try:
            given, *wholes = await asyncio.gather(*map(self._tokens, texts))
        except CallError:
            self._tokens.cache_clear()  # or the failure would be remembered
            raise
        return {
            name: (ids, len(ids) - shared_prefix(given, ids))
            for name, ids in zip(request.candidates, wholes, strict=True)
        }

    async def _stepwise(self, request: Score, sequences: trie.Sequences) -> Logprobs:
        first = min(len(ids) - scored for ids, scored in sequences.values()) - _ANCHOR

        async def ask(prefix: Ids, tokens: list[int], pixels: bool = False) -> dict[int, float]:
            try:
                start = (await self._text(prefix))[len(self._head) :]
            except CallError:
                self._text.cache_clear()
                raise
            options = {"logprobs": True, "logprob_token_ids": tokens, "return_tokens_as_token_ids": True}
            answer = await self._complete(request.prompt, start, options, pixels)
            if not _ends_with(answer["prompt_token_ids"], prefix[first:]):
                raise _RetokenisedError(start)
            found = {
                t["token"]: t["logprob"]
                for t in answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
            }
            if any(f"token_id:{token}" not in found for token in tokens):
                raise CallError("The server does not take logprob_token_ids.")
            return {token: found[f"token_id:{token}"] for token in tokens}

        # The first goes alone, so that the others find the prompt and its pictures in the caches.
        root, *others = (wanted := trie.questions(sequences)).items()
        answers = [
            await ask(*root, pixels=True),
            *await asyncio.gather(*(ask(*question) for question in others)),
        ]
        return trie.token_logprobs(sequences, dict(zip(wanted, answers, strict=True)))

    async def _whole(self, request: Score, sequences: trie.Sequences) -> Logprobs:
        logprobs = {}
        # One at a time: each takes logits over the whole prompt, for which vLLM reserves no memory.
        for name, (ids, scored) in sequences.items():
            answer = await self._complete(
                request.prompt, request.start + request.candidates[name], {"prompt_logprobs": 0}
            )
            if not _ends_with(answer["prompt_token_ids"], ids[-scored - _ANCHOR :]):
                raise CallError(f"The server's template changes the answer {request.candidates[name]!r}.")
            logprobs[name] = [answer["prompt_logprobs"][i][str(ids[i])]["logprob"] for i in range(-scored, 0)]
        return logprobs

    async def _complete(
        self, prompt: Prompt, start: str, options: dict[str, Any], pixels: bool = True
    ) -> dict[str, Any]:
        body = await self._conversation(self._generator.fitted(prompt), start, pixels)
        body |= {"max_tokens": 1, "temperature": 0, "return_token_ids": True}
        try:
            return await self._server.call(
                "/chat/completions", self._generator.body | body | options, None if pixels else 0
            )
        except CallError:
            if pixels:
                raise
            return await self._complete(
                prompt, start, options
            )  # the picture may have left the server's cache

    async def _conversation(self, prompt: Prompt, start: str, pixels: bool = True) -> dict[str, Any]:
        answer: list[Message] = [{"role": "assistant", "content": start}] if start else []
        return {"messages": await self._server.messages(prompt, pixels) + answer} | (
            _CONTINUE if start else {}
        )

    async def _rendered(self, prompt: Prompt, start: str = "") -> str:
        shaping = {
            k: v
            for k, v in self._generator.body.items()
            if k in ("chat_template_kwargs", "mm_processor_kwargs")
        }
        return await self._detokenise(
            await self._tokenise(**await self._conversation(prompt, start), **shaping)
        )

    async def _tokenise(self, **body: Any) -> Ids:
        return tuple((await self._beside_api("tokenize", body | {"add_special_tokens": False}))["tokens"])

    async def _detokenise(self, ids: Ids) -> str:
        return str((await self._beside_api("detokenize", {"tokens": list(ids)}))["prompt"])

    async def _beside_api(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        url = f"{self._server.url.removesuffix('/v1')}/{path}"
        return await self._server.call(url, body | {"model": self._generator.body["model"]})

    def check(self, prompt: Prompt) -> None:
        """Refuse a prompt whose picture the server would move."""
        if not self.keeps_order and moves_picture(self._generator.fitted(prompt)):
            raise VcbError(
                "The server's chat template moves pictures to the front: start it with a --chat-template that "
                "keeps their place, or use --backend vllm."
            )


def moves_picture(prompt: Prompt) -> bool:
    """Whether putting the pictures first would change the prompt."""
    return prompt.parts[: len(prompt.pictures)] != prompt.pictures


def _ends_with(ids: Sequence[int], tail: Ids) -> bool:
    return tuple(ids[-len(tail) :]) == tail
