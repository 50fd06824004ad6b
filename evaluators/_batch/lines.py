"""The lines of the OpenAI Batch format, in and out."""

import json
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from pydantic import Field, NonNegativeInt

from vlm_conflict_bench.evaluators.chat import system_in_user_turn
from vlm_conflict_bench.evaluators.openai_engine import _faults, _software
from vlm_conflict_bench.evaluators.openai_engine._completions import Completion, read_completion, token_counts
from vlm_conflict_bench.evaluators.openai_engine._faults import CallError
from vlm_conflict_bench.frozen import Frozen
from vlm_conflict_bench.pictures import Picture
from vlm_conflict_bench.requests import Generate, Reply

ENDPOINT = "/v1/chat/completions"


class BatchArguments(Frozen):
    """What `--engine-arg` can set. No server can be asked what it takes, so the user says.

    Attributes:
        server: With a known program, the fields that override a checkpoint's own sampling defaults are sent.
        system_turn: If false, a system turn goes first in the user's.
        reasoning_tokens: Added to the limit when a reply is asked again because reasoning used the limit up.
        detail: The `detail` of each image, if any.
        body: Further fields of every request. One that is null is left out, such as `temperature`.
    """

    server: Literal["vllm", "sglang"] | None = None
    token_limit_field: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens"
    system_turn: bool = True
    reasoning_tokens: NonNegativeInt = 4096
    detail: str | None = None
    body: dict[str, Any] = Field(default_factory=dict)


def request_line(
    custom_id: str, model: str, request: Generate, arguments: BatchArguments, url_of: Callable[[Picture], str]
) -> bytes:
    """One line of an input file, without its line break."""
    prompt = request.prompt
    if prompt.system is not None and not arguments.system_turn:
        prompt = system_in_user_turn(prompt)
    detail = {"detail": arguments.detail} if arguments.detail else {}
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": url_of(part), **detail}}
        for part in prompt.parts
    ]
    system = [] if prompt.system is None else [{"role": "system", "content": prompt.system}]
    body = {
        "model": model,
        "messages": [*system, {"role": "user", "content": content}],
        "temperature": 0,
        arguments.token_limit_field: request.max_tokens,
        **_software.FIELDS.get(arguments.server, {}),
        **arguments.body,
    }
    given = {name: value for name, value in body.items() if value is not None}
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": ENDPOINT, "body": given}).encode()


class Answer(NamedTuple):
    """What a line of an output or error file says.

    Attributes:
        completion: Its reply has an `error` if the request failed.
        body: The chat completion, or nothing.
    """

    custom_id: str
    completion: Completion
    body: dict[str, Any]

    @property
    def usage(self) -> dict[str, int]:
        """The tokens that it took."""
        return token_counts(self.body)


def read_answer(line: dict[str, Any]) -> Answer:
    """OpenAI puts an error in the response's body, or beside a null response. vLLM puts it beside an empty one."""
    response = line.get("response")
    response = response if isinstance(response, dict) else {}
    body = response.get("body", response)
    status = response.get("status_code") if isinstance(response.get("status_code"), int) else None
    error = (
        line.get("error")
        or _faults.error_within(body)
        or (status not in (None, 200) and (body or "no words"))
    )
    try:
        if error:
            words = _faults.one_line(f"{f'HTTP {status}: ' if status else ''}{_faults.words_of(error)}")
            raise CallError(words, None if status == 200 else status, json.dumps(error))
        return Answer(line["custom_id"], read_completion(body), body)
    except CallError as fault:
        reply = Reply("", "refused", refusal=str(fault)) if fault.filtered else Reply(error=str(fault))
        return Answer(line["custom_id"], Completion(reply), {})
