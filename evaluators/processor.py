"""A checkpoint's Hugging Face processor, with the user's arguments and chat template."""

import warnings
from collections.abc import Mapping
from typing import Any

import transformers

from vlm_conflict_bench.errors import VcbError, first_line
from vlm_conflict_bench.evaluators.chat import Chat, Message
from vlm_conflict_bench.evaluators.checkpoint import Checkpoint
from vlm_conflict_bench.evaluators.engine import EngineOptions
from vlm_conflict_bench.evaluators.tokens import Tokeniser
from vlm_conflict_bench.pictures import digest


def load_processor(checkpoint: Checkpoint) -> Any:
    """The processor; for a model that has none, its tokenizer."""
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return transformers.AutoProcessor.from_pretrained(
                checkpoint.folder, trust_remote_code=checkpoint.trusted
            )
    except (OSError, ValueError, ImportError) as error:
        if "trust_remote_code" in str(error):
            checkpoint.require_trust()
        raise VcbError(f"The processor of {checkpoint.name} cannot be loaded: {first_line(error)}") from error


def check_processor_args(processor: Any, arguments: Mapping[str, Any]) -> None:
    """Refuse an argument that the processor would ignore with no more than a logged warning."""
    schema = getattr(getattr(processor, "image_processor", None), "valid_kwargs", None)
    if schema is None or not type(processor).__module__.startswith("transformers."):
        return
    if unknown := sorted(set(arguments) - set(schema.__annotations__)):
        raise VcbError(
            f"{type(processor).__name__} has no argument {unknown[0]!r}: "
            f"it takes {', '.join(sorted(schema.__annotations__))}."
        )


def make_tokeniser(
    checkpoint: Checkpoint, processor: Any, options: EngineOptions, image_token: str
) -> tuple[Tokeniser, dict[str, Any]]:
    """The tokeniser, and the settings that record how it writes prompts and ends replies."""
    tokenizer = getattr(processor, "tokenizer", processor)
    template = options.chat_template or getattr(processor, "chat_template", None) or tokenizer.chat_template
    if isinstance(template, dict):
        template = template.get("default")
    if not template:
        raise VcbError(f"{checkpoint.name} has no chat template: give one with --chat-template FILE.")

    def render(messages: list[Message], generation_prompt: bool) -> str:
        arguments = {"chat_template": template, "tokenize": False, "add_generation_prompt": generation_prompt}
        return str(tokenizer.apply_chat_template(messages, **arguments))

    chat = Chat(render, image_token)
    eos = (checkpoint.read("generation_config.json") or checkpoint.config).get("eos_token_id")
    tokeniser = Tokeniser(tokenizer, chat, eos)
    settings = {
        "chat_template": digest(template),
        "system_turn": chat.keeps_system_turn,
        "stop_token_ids": tokeniser.stop_ids,
    }
    return tokeniser, settings
