"""Calls to the server: so many at a time, retried, counted, and with failures sorted into grave and slight."""

import asyncio
import base64
import json
import os
from collections import Counter
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import openai
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators.chat import Message
from vlm_conflict_bench.frozen import Frozen
from vlm_conflict_bench.pictures import Picture
from vlm_conflict_bench.requests import Prompt

KEY_VARIABLE = "OPENAI_API_KEY"
GIVE_UP_AFTER = 40
"""So many calls in a row that fail through all their retries mean that the server is gone."""


class ServerArguments(Frozen):
    """What `--engine-arg` can set.

    Attributes:
        timeout: Seconds for one attempt.
        reasoning_tokens: Added to the limit when a reply is asked again because reasoning used it up.
        detail: The `detail` of each image, if any.
        body: Further fields of every request, such as `reasoning_effort`.
    """

    concurrency: PositiveInt = 16
    timeout: PositiveFloat = 300
    retries: NonNegativeInt = 10
    reasoning_tokens: NonNegativeInt = 4096
    detail: str | None = None
    body: dict[str, Any] = Field(default_factory=dict)


class CallError(Exception):
    """One call failed. `status` is None if no reply came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def refused(self) -> bool:
        """Whether the server found fault with the request, so that the same one would fail again."""
        return self.status is not None and 400 <= self.status < 500 and self.status not in (408, 409, 429)


class Server:
    """The OpenAI client, whose retries back off and honour Retry-After."""

    def __init__(self, base_url: str | None, arguments: ServerArguments, usage: Counter[str]) -> None:
        self.arguments, self._usage, self._failures = arguments, usage, 0
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise VcbError(f"{KEY_VARIABLE} holds characters that no key has.")
        if base_url is not None:
            parts = urlsplit(base_url)
            if (
                parts.scheme not in ("http", "https")
                or not parts.hostname
                or "@" in parts.netloc
                or parts.query
            ):
                raise VcbError(
                    f"--base-url must be like http://HOST:PORT/v1, with any key in {KEY_VARIABLE}."
                )
        elif not self._key and "OPENAI_BASE_URL" not in os.environ:
            raise VcbError(f"Set {KEY_VARIABLE}, or give --base-url for a server that needs no key.")
        self._client = openai.AsyncOpenAI(
            base_url=base_url,
            api_key=self._key or "none",
            timeout=arguments.timeout,
            max_retries=arguments.retries,
        )
        self.url = str(self._client.base_url.copy_with(userinfo=b"", query=None)).rstrip("/")
        self.names_pictures = False  # vLLM caches a picture under the name that it is given
        self._slots = asyncio.Semaphore(arguments.concurrency)
        self._encoded = lru_cache(maxsize=64)(
            lambda picture: asyncio.create_task(asyncio.to_thread(_data_url, picture))
        )

    async def messages(self, prompt: Prompt, pixels: bool = True) -> list[Message]:
        """A prompt in the protocol's form, with its pictures as PNG. Without `pixels`, they are only named."""
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else await self._image_part(part, pixels)
            for part in prompt.parts
        ]
        system = [{"role": "system", "content": prompt.system}] if prompt.system is not None else []
        return [*system, {"role": "user", "content": content}]

    async def call(
        self, path: str, body: dict[str, Any] | None = None, retries: int | None = None
    ) -> dict[str, Any]:
        """POST, or GET without a body. Raises `CallError`, or `VcbError` if no further call can succeed."""
        options: Any = {} if retries is None else {"max_retries": retries}
        try:
            async with self._slots:
                if body is None:
                    raw = await self._client.get(path, cast_to=bytes, options=options)
                else:
                    raw = await self._client.post(path, cast_to=bytes, body=body, options=options)
            reply = dict(json.loads(raw.decode().replace(self._key, "[key]") if len(self._key) > 11 else raw))
        except openai.APIStatusError as error:
            if error.status_code == 401:
                state = "wrong" if self._key else "not set"
                raise VcbError(f"{self.url} refused the key (HTTP 401): {KEY_VARIABLE} is {state}.") from None
            if error.code == "insufficient_quota":
                raise VcbError(f"{self.url} says that the key's quota is used up.") from None
            said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
            raise self._failure(f"HTTP {error.status_code}: {said}", error.status_code) from None
        except openai.APIConnectionError as error:
            raise self._failure(error.message) from None
        except (ValueError, TypeError):
            raise self._failure("The reply is not a JSON object.") from None
        self._failures = 0
        self._count(reply.get("usage") or {})
        return reply

    async def close(self) -> None:
        """Drop the connections."""
        await self._client.close()

    async def _image_part(self, picture: Picture, pixels: bool) -> Message:
        detail = {"detail": self.arguments.detail} if self.arguments.detail else {}
        try:
            image = {"url": await self._encoded(picture), **detail} if pixels else None
        except VcbError as error:
            raise CallError(str(error)) from error
        return {"type": "image_url", "image_url": image} | (
            {"uuid": picture.key} if self.names_pictures else {}
        )

    def _failure(self, message: str, status: int | None = None) -> Exception:
        message = message.replace(self._key, "[key]") if self._key else message  # servers do echo it
        error = CallError(" ".join(message.split())[:400], status)
        self._failures += not error.refused or status in (402, 403, 404)
        if self._failures >= GIVE_UP_AFTER:
            return VcbError(
                f"{self._failures} calls in a row to {self.url} failed ({error}): the same command resumes the run."
            )
        return error

    def _count(self, usage: dict[str, Any]) -> None:
        usage = usage | (usage.get("completion_tokens_details") or {})
        self._usage.update(
            {k: usage[k] for k in ("prompt_tokens", "completion_tokens", "reasoning_tokens") if usage.get(k)}
        )


def _data_url(picture: Picture) -> str:
    return "data:image/png;base64," + base64.b64encode(picture.png(compress_level=2)).decode()
