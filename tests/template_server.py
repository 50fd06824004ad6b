"""A stand-in for vLLM, SGLang and llama.cpp that applies a real chat template. Each character is a token.

Its model's log probability of a character depends on all that comes before it, so a score at the wrong place shows.
"""

import json
import zlib
from importlib.metadata import distribution

import jinja2
from api_server import ApiServer, completion, refusal, with_fields
from jinja2.sandbox import ImmutableSandboxedEnvironment

_CONTINUE = "CONTINUE_FINAL_MESSAGE_TAG "


def _objection(message):
    raise jinja2.TemplateError(message)


def real_template(name):
    """One of the templates in TRL's wheel."""
    source = distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text(encoding="utf-8")
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **options)
    return environment.from_string(
        source, {"raise_exception": _objection, "bos_token": "", "eos_token": "</s>"}
    )


def logprob(context, character):
    return -1 - zlib.crc32((context + character).encode()) % 1000 / 250


class TemplateServer(ApiServer):
    """`model(prompt, body)` gives the completion of a rendered prompt. `spoil(value)` may change a log probability.

    With `joins_parts`, a turn's parts become one text, as vLLM has it for a template that takes no parts.
    """

    def __init__(self, template, owner="vllm", model=lambda prompt, body: completion("Paris")):
        super().__init__()
        self.template, self.owner, self.model = real_template(template), owner, model
        self.listing = 200, {"data": [{"id": "model", "owned_by": owner, "root": "org/model"}]}
        self.spoil, self.joins_parts, self.prompts = lambda value: value, False, []

    def respond(self, path, body):
        try:
            if path == "/tokenize" and self.owner == "vllm":
                return 200, {
                    "tokens": list(map(ord, body["prompt"] if "prompt" in body else self.render(body)))
                }
            if path == "/detokenize" and self.owner == "vllm":
                return 200, {"prompt": "".join(map(chr, body["tokens"]))}
            if path == "/apply-template" and self.owner == "llamacpp":
                return 200, {"prompt": self.render(body)}
            if path == "/v1/chat/completions":
                return self._complete(self.render(body), body)
        except jinja2.TemplateError as error:
            return refusal(str(error))
        return refusal("Not Found", 404)

    def render(self, body):
        messages = [message | {"content": self._content(message)} for message in body["messages"]]
        continued = body.get("continue_final_message")
        if continued:
            last = messages[-1]
            if isinstance(last["content"], str):
                last["content"] += _CONTINUE
            else:
                last["content"][-1]["text"] += _CONTINUE
        variables = body.get("chat_template_kwargs", {})
        text = self.template.render(messages=messages, add_generation_prompt=not continued, **variables)
        if not continued:
            return text
        return (
            text.partition(_CONTINUE)[0]
            if _CONTINUE in text
            else text.partition(_CONTINUE.strip())[0].rstrip()
        )

    def _content(self, message):
        if isinstance(message["content"], str):
            return message["content"]
        parts = [dict(part) if part["type"] == "text" else {"type": "image"} for part in message["content"]]
        return "\n".join(part.get("text", "<image>") for part in parts) if self.joins_parts else parts

    def _complete(self, prompt, body):
        self.prompts.append(prompt)
        if not body.get("return_token_ids"):
            return with_fields(self.model(prompt, body), usage={"prompt_tokens": len(prompt)})
        reply = completion("x", "length")[1] | {"prompt_token_ids": list(map(ord, prompt))}
        if "prompt_logprobs" in body:
            reply["prompt_logprobs"] = [
                {str(ord(character)): {"logprob": self.spoil(logprob(prompt[:i], character))}}
                for i, character in enumerate(prompt)
            ]
        top = [
            {"token": f"token_id:{token}", "logprob": self.spoil(logprob(prompt, chr(token)))}
            for token in body.get("logprob_token_ids", ())
        ]
        reply["choices"][0]["logprobs"] = {"content": [{"top_logprobs": top}]}
        return 200, reply
