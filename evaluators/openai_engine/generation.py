"""Replies from the chat completions endpoint, in whatever dialect the model speaks."""

import asyncio
import re
import secrets
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from PIL import Image

from vlm_conflict_bench.attribution.replies import has_reasoning, without_reasoning
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators.chat import system_in_user_turn
from vlm_conflict_bench.evaluators.openai_engine._completions import Completion, choice_in, read_completion
from vlm_conflict_bench.evaluators.openai_engine.server import CallError, Server
from vlm_conflict_bench.pictures import Picture
from vlm_conflict_bench.requests import Generate, Prompt, Reply

# Some APIs answer so, with HTTP 400, when reasoning has used up the limit.
_USED_UP = re.compile(r"limit was reached|could not finish", re.IGNORECASE)
_NO_SCHEMAS = re.compile(r"response_format|json[_ ](schema|mode)|structured output", re.IGNORECASE)
_EMPTY_ROUNDS = 5
"""So many times in a row a reply must be empty, and a known-good request answered, for the model to be the cause."""
_SHORT = 16


def blank() -> Picture:
    """A picture for trying out a server."""
    return Picture.of(Image.new("RGB", (64, 64), "white"))


class Generator:
    """Asks for greedy replies. `body` goes into every request.

    Attributes:
        greedy: Whether the model takes `temperature`.
        limit_field: The name under which it takes the token limit, if it takes one.
        system_turn: Whether a system turn reaches it.
        reasoned: Whether any reply had to be asked again with room for reasoning.
        thinking_tokens: Added to every reply's limit, when thinking is on.
        opened: The marker of reasoning that the server's template leaves open, or "".
    """

    def __init__(self, server: Server, body: dict[str, Any]) -> None:
        self.server, self.body = server, body
        self.greedy = self.system_turn = self._takes_schema = True
        self.limit_field: str | None = "max_tokens"
        self.reasoned = self._parses_reasoning = False
        self.thinking_tokens, self.opened = 0, ""
        self._pictures: tuple[Picture, ...] = ()
        self._check: asyncio.Task[bool] | None = None

    async def learn_dialect(self, text_only: bool, retries: int | None = None) -> None:
        """Make one small request, and leave out or rename what the server objects to until it is answered."""
        self._pictures = () if text_only else (blank(),)
        while True:
            try:
                await self.sample(Prompt((*self._pictures, "Say OK."), system="Be brief."), retries=retries)
                return
            except CallError as error:
                complaint = str(error).lower() if error.refused and not error.filtered else ""
                if self.greedy and "temperature" in complaint:
                    self.greedy = False
                elif self.limit_field and self.limit_field in complaint:
                    self.limit_field = "max_completion_tokens" if self.limit_field == "max_tokens" else None
                elif self.system_turn and re.search(r"system|role|developer instruction", complaint):
                    self.system_turn = False
                elif error.unreachable:
                    raise VcbError(
                        f"{self.server.url} cannot be reached ({error}): check --base-url and the network."
                    ) from None
                else:
                    raise VcbError(
                        f"{self.server.url} does not answer for {self.body['model']}: {error}"
                    ) from None

    async def sample(
        self, prompt: Prompt, fields: Mapping[str, Any] | None = None, retries: int | None = None
    ) -> Completion:
        """The start of a reply, to learn about the server. `fields` take the place of those in `body`."""
        return await self.server.retrying(partial(self._ask, Generate(prompt, _SHORT), fields), retries)

    def fitted(self, prompt: Prompt) -> Prompt:
        """The prompt as this model takes it."""
        return prompt if prompt.system is None or self.system_turn else system_in_user_turn(prompt)

    async def __call__(self, request: Generate) -> Reply:
        """A reply whose limit went on reasoning, wholly or in part, is asked once more with room for that."""
        completion = await self._answered(request, self.thinking_tokens)
        reply, room = completion.reply, self.server.arguments.reasoning_tokens
        used_up = reply.finish_reason == "length" and (
            completion.reasoned or not without_reasoning(reply.text or "")
        )
        if used_up and room and not self.thinking_tokens:
            self.reasoned = True
            return (await self._answered(request, room)).reply
        return reply

    async def refusal(self, error: CallError) -> Reply:
        """The outcome of a prompt that the server filters. Raises `error` if it lets no other through either."""
        if error.filtered and await self._is_answering():
            return Reply("", "refused", refusal=str(error))
        raise error

    async def _answered(self, request: Generate, room: int) -> Completion:
        roomy = replace(request, max_tokens=request.max_tokens + room)
        return await self.server.retrying(partial(self._attempt, roomy))

    async def _attempt(self, request: Generate) -> Completion:
        """Raises `CallError` if an empty reply is the server's fault, as a known-good request shows."""
        for _ in range(_EMPTY_ROUNDS):
            if not (completion := await self._ask(request)).empty:
                return completion
            if not await self._is_answering():
                raise CallError(
                    "The server's reply was empty, and it does not answer a simple request either."
                )
        error = (
            "The reply was empty each time, though the server answers other requests. If it is so again when the "
            "command is repeated, that is taken as the model's answer."
        )
        return Completion(Reply(error=error, reasoning=completion.reply.reasoning, stayed_empty=True))

    async def _is_answering(self) -> bool:
        """Whether the server now answers a known-good request at the first try. Callers share one that is under way."""

        async def check() -> bool:
            # A new text each time, so that no gateway answers from its cache.
            prompt = Prompt((*self._pictures, f"Say OK. This is check {secrets.randbelow(10**6)}."))
            try:
                completion = await self._ask(Generate(prompt, _SHORT))
            except CallError:
                return False
            return not completion.empty and completion.reply.finish_reason != "refused"

        if self._check is None or self._check.done():
            self._check = asyncio.create_task(check())
        return await asyncio.shield(self._check)

    async def _ask(self, request: Generate, fields: Mapping[str, Any] | None = None) -> Completion:
        with_schema = bool(request.choices) and self._takes_schema
        body: dict[str, Any] = {"messages": await self.server.messages(self.fitted(request.prompt))}
        body |= {"temperature": 0} if self.greedy else {}
        body |= {self.limit_field: request.max_tokens} if self.limit_field else {}
        body |= {"response_format": _one_of(request.choices)} if with_schema else {}
        try:
            answer = await self.server.call("/chat/completions", {**body, **self.body, **(fields or {})}, 0)
        except CallError as error:
            if error.refused and _USED_UP.search(str(error)):
                return Completion(Reply(text="", finish_reason="length"), reasoned=True)
            if error.refused and with_schema and _NO_SCHEMAS.search(str(error)):
                self._takes_schema = False
                return await self._ask(request, fields)
            raise
        completion = read_completion(answer)
        self._parses_reasoning |= bool(completion.reply.reasoning)
        if not (text := completion.reply.text):
            return completion
        if request.choices and (chosen := choice_in(text, request.choices)) is not None:
            return completion._replace(reply=replace(completion.reply, text=chosen, finish_reason="stop"))
        if self.opened and not self._parses_reasoning and not text.startswith(self.opened):
            # Thinking that the template opened and the limit cut short would otherwise read as an answer.
            marked = replace(completion.reply, text=self.opened + text)
            return completion._replace(reply=marked, reasoned=has_reasoning(self.opened + text))
        return completion


def _one_of(choices: tuple[str, ...]) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {"choice": {"type": "string", "enum": list(choices)}},
        "required": ["choice"],
        "additionalProperties": False,
    }
    return {"type": "json_schema", "json_schema": {"name": "choice", "strict": True, "schema": schema}}
