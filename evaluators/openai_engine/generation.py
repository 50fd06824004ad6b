"""Replies from the chat completions endpoint, in whatever dialect the model speaks."""

import json
import re
from dataclasses import replace
from typing import Any

from PIL import Image

from vlm_conflict_bench.attribution.replies import without_reasoning
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators.chat import system_in_user_turn
from vlm_conflict_bench.evaluators.openai_engine.server import CallError, Server
from vlm_conflict_bench.pictures import Picture
from vlm_conflict_bench.requests import Generate, Prompt, Reply

# Some APIs answer so, with HTTP 400, when reasoning has used up the limit.
_USED_UP = re.compile(r"limit was reached|could not finish", re.IGNORECASE)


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
    """

    def __init__(self, server: Server, body: dict[str, Any]) -> None:
        self.server, self.body = server, body
        self.greedy = self.system_turn = True
        self.limit_field: str | None = "max_tokens"
        self.reasoned = False

    async def learn_dialect(self, text_only: bool) -> None:
        """Make one small request, and leave out or rename what the server objects to until it is answered."""
        prompt = Prompt(("Say OK.",) if text_only else (blank(), "Say OK."), system="Be brief.")
        while True:
            try:
                await self._ask(Generate(prompt, 16))
                return
            except CallError as error:
                complaint = str(error).lower() if error.refused else ""
                if self.greedy and "temperature" in complaint:
                    self.greedy = False
                elif self.limit_field and self.limit_field in complaint:
                    self.limit_field = "max_completion_tokens" if self.limit_field == "max_tokens" else None
                elif self.system_turn and re.search(r"system|role|developer instruction", complaint):
                    self.system_turn = False
                else:
                    raise VcbError(
                        f"{self.server.url} does not answer for {self.body['model']}: {error}"
                    ) from None

    def fitted(self, prompt: Prompt) -> Prompt:
        """The prompt as this model takes it."""
        return prompt if prompt.system is None or self.system_turn else system_in_user_turn(prompt)

    async def __call__(self, request: Generate) -> Reply:
        """A reply whose limit went on reasoning is asked once more, with room for that."""
        reply, room = await self._ask(request), self.server.arguments.reasoning_tokens
        if room and reply.finish_reason == "length" and not without_reasoning(reply.text or ""):
            self.reasoned = True
            reply = await self._ask(replace(request, max_tokens=request.max_tokens + room))
        return reply

    async def _ask(self, request: Generate) -> Reply:
        body: dict[str, Any] = {"messages": await self.server.messages(self.fitted(request.prompt))}
        body |= {"temperature": 0} if self.greedy else {}
        body |= {self.limit_field: request.max_tokens} if self.limit_field else {}
        body |= {"response_format": _one_of(request.choices)} if request.choices else {}
        try:
            answer = await self.server.call("/chat/completions", body | self.body)
        except CallError as error:
            if error.refused and _USED_UP.search(str(error)):
                return Reply(text="", finish_reason="length")
            raise
        try:
            return _reply(answer["choices"][0], request.choices)
        except (LookupError, TypeError, AttributeError, ValueError):
            raise CallError(
                f"The reply is not a chat completion of the form asked for: {answer!s:.200}"
            ) from None


def _one_of(choices: tuple[str, ...]) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {"choice": {"type": "string", "enum": list(choices)}},
        "required": ["choice"],
        "additionalProperties": False,
    }
    return {"type": "json_schema", "json_schema": {"name": "choice", "strict": True, "schema": schema}}


def _reply(choice: dict[str, Any], choices: tuple[str, ...]) -> Reply:
    text, ending = (
        choice["message"].get("content") or choice["message"].get("refusal") or "",
        choice.get("finish_reason"),
    )
    if isinstance(text, list):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    text = text.encode(errors="replace").decode()  # a reply can be cut within a surrogate pair
    if ending == "length":
        return Reply(text=text.lstrip(), finish_reason="length")
    if ending in ("content_filter", "error", "abort"):
        return Reply(error=f"The server ended the reply with {ending!r}.")
    if choices:
        text = choices[choices.index(json.loads(without_reasoning(text))["choice"])]
    return Reply(text=text.strip(), finish_reason="stop")
