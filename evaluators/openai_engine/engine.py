"""Finds out what a server can do, and keeps it supplied with requests."""

import asyncio
import threading
from collections.abc import Coroutine, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators import self_check
from vlm_conflict_bench.evaluators.chat import SYSTEM_NOTE
from vlm_conflict_bench.evaluators.engine import Engine, EngineInfo, EngineOptions, Workload
from vlm_conflict_bench.evaluators.openai_engine.generation import Generator
from vlm_conflict_bench.evaluators.openai_engine.server import CallError, Server, ServerArguments
from vlm_conflict_bench.evaluators.openai_engine.vllm_server import GREEDY, VllmServer
from vlm_conflict_bench.evaluators.tokens import scored
from vlm_conflict_bench.requests import Generate, Reply, Request

T = TypeVar("T")

_REASONING_NOTE = (
    "Reasoning used up the token limit of some replies, which were asked again with more: "
    "--extra-tokens N saves the first attempt."
)


class OpenAIEngine(Engine):
    """Generation from any chat completions endpoint, and candidate scores from `vllm serve`."""

    pictures_at_hand = 64

    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        given = {
            "--revision": options.revision,
            "--dtype": options.dtype != "auto",
            "--chat-template": options.chat_template,
        }
        if flags := [flag for flag, value in given.items() if value]:
            raise VcbError(f"{flags[0]} is the server's to choose: leave it out with the openai backend.")
        self._arguments = options.parse_engine_args(ServerArguments)
        self._server = Server(options.base_url, self._arguments, self.usage)
        self._generate = Generator(self._server, {"model": options.model, **self._arguments.body})
        self._vllm: VllmServer | None = None
        # A loop in a thread of its own works inside a notebook's too, and never holds up Ctrl-C.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="vcb-openai", daemon=True).start()
        try:
            self.info = self._submit(self._meet()).result()
        except BaseException:
            self.close()
            raise

    def check(self, request: Request) -> None:
        if self._vllm is not None:
            self._vllm.check(request.prompt)
        if request.prompt.system and not self._generate.system_turn and SYSTEM_NOTE not in self.notes:
            self.notes.append(SYSTEM_NOTE)

    def start(self, workload: Workload) -> None:
        if self._vllm is None or not self.info.can_score:
            return
        try:
            gap = self._submit(self._vllm.compare(self.options.text_only)).result()
        except CallError as error:
            raise VcbError(f"{self._server.url} does not score candidates: {error}") from None
        self._vllm.cached = gap <= max(self_check.TOLERANCE.values())  # the server does not tell its dtype
        if not self._vllm.cached:
            self.notes.append(self_check.UNCACHED_NOTE.format(gap=gap))

    def run(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Reply]]:
        stream = iter(requests)
        running: dict[Future[Reply], Request] = {}
        try:
            while True:
                more = islice(stream, 2 * self._arguments.concurrency - len(running))
                running |= {self._submit(self._answer(request)): request for request in more}
                if not running:
                    return
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(done), done.result()
        finally:
            for future in running:
                future.cancel()
            if self._generate.reasoned and _REASONING_NOTE not in self.notes:
                self.notes.append(_REASONING_NOTE)

    def close(self) -> None:
        async def finish() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await self._server.close()

        if self._loop.is_running():
            self._submit(finish()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _answer(self, request: Request) -> Reply:
        try:
            if isinstance(request, Generate):
                reply = await self._generate(request)
                opened = (
                    self._vllm is not None and self._vllm.opens_reasoning and reply.finish_reason == "length"
                )
                # Thinking that the template opened and the limit cut short would otherwise read as an answer.
                return (
                    replace(reply, text=f"<think>{reply.text}")
                    if opened and "</think>" not in (reply.text or "")
                    else reply
                )
            if self._vllm is None or not self.info.can_score:
                return Reply(error="This server cannot score candidates.")
            return scored(request, await self._vllm.logprobs(request))
        except CallError as error:
            return Reply(error=str(error))

    async def _meet(self) -> EngineInfo:
        options, generate = self.options, self._generate
        card = await self._model_card()
        if card.get("owned_by") == "vllm":
            generate.body = GREEDY | generate.body
            generate.body |= (
                {"mm_processor_kwargs": dict(options.processor_args)} if options.processor_args else {}
            )
            self._vllm = VllmServer(generate)
        elif options.processor_args:
            raise VcbError("Only a vLLM server takes --processor-arg: leave it out.")
        await generate.learn_dialect(options.text_only)
        if self._vllm is not None:
            try:
                await self._vllm.learn_template(options.text_only)
            except CallError as error:
                if not error.refused:
                    raise VcbError(f"{self._server.url} does not answer: {error}") from None
                self._vllm = None  # a gateway that passes on only the OpenAI protocol
        can_score = self._vllm is not None and self._vllm.can_score
        if not can_score:
            self.notes.append(
                "The server cannot score candidates, so only the metrics of generated answers are given."
            )
        if not generate.greedy:
            self.notes.append(
                "The model takes no temperature, so its replies are sampled and vary between runs."
            )
        settings = {
            "base_url": self._server.url,
            "served_model": card.get("root"),
            "system_turn": generate.system_turn,
            "token_limit_field": generate.limit_field,
            **self._arguments.model_dump(include={"reasoning_tokens", "detail", "body"}),
        }
        temperature = self._arguments.body.get("temperature", 0 if generate.greedy else None)
        return EngineInfo("openai", options.model, None, None, can_score, settings, ("openai",), temperature)

    async def _model_card(self) -> dict[str, Any]:
        """The server's entry for the model; empty if it lists none, which many do not."""
        try:
            listed = (await self._server.call("/models", retries=min(5, self._arguments.retries))).get(
                "data"
            ) or []
        except CallError as error:
            if not error.refused:
                raise VcbError(
                    f"{self._server.url} cannot be reached ({error}): check --base-url and the network."
                ) from None
            return {}
        cards = {card.get("id"): card for card in listed}
        if self.options.model not in cards and any(card.get("owned_by") == "vllm" for card in listed):
            raise VcbError(f"{self._server.url} serves {', '.join(cards)}, not {self.options.model}.")
        return dict(cards.get(self.options.model, {}))
