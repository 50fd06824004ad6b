"""What the engines that hold a checkpoint have in common: its processor, chat template and tokeniser."""

import warnings
from collections.abc import Mapping
from typing import Any

import transformers
from PIL import Image

from vlm_conflict_bench.digests import digest
from vlm_conflict_bench.errors import VcbError, first_line
from vlm_conflict_bench.evaluators.chat import SYSTEM_NOTE, Chat, Message
from vlm_conflict_bench.evaluators.checkpoint import Checkpoint
from vlm_conflict_bench.evaluators.engine import Engine, EngineInfo, EngineOptions
from vlm_conflict_bench.evaluators.tokens import Tokeniser
from vlm_conflict_bench.requests import Request, Score


class LocalEngine(Engine):
    """An engine that writes its own prompts. `settings` are its arguments that can change a reply."""

    name: str
    libraries: tuple[str, ...]

    def __init__(self, options: EngineOptions, settings: Mapping[str, Any], on_cpu: bool = False) -> None:
        super().__init__(options)
        if options.base_url:
            raise VcbError(f"--base-url is for the openai backend, not for {self.name}.")
        self.checkpoint = checkpoint = Checkpoint(options)
        if not (checkpoint.sees or options.text_only):
            raise VcbError(f"{options.model} is a text-only model, and every task here shows pictures.")
        self.processor = self._load_processor()
        self._check_processor_args()
        tokenizer = getattr(self.processor, "tokenizer", self.processor)
        template = (
            options.chat_template or getattr(self.processor, "chat_template", None) or tokenizer.chat_template
        )
        if isinstance(template, dict):
            template = template.get("default")
        if not template:
            raise VcbError(f"{options.model} has no chat template: give one with --chat-template FILE.")

        def render(messages: list[Message], generation_prompt: bool) -> str:
            arguments = {
                "chat_template": template,
                "tokenize": False,
                "add_generation_prompt": generation_prompt,
            }
            return str(tokenizer.apply_chat_template(messages, **arguments))

        image_token = "" if options.text_only else getattr(self.processor, "image_token", None)
        chat = Chat(render, self._unnamed_image_token() if image_token is None else str(image_token))
        eos = (checkpoint.read("generation_config.json") or checkpoint.config).get("eos_token_id")
        self.tokeniser = Tokeniser(tokenizer, chat, eos)
        # Most CPUs are slower in half precision, which is noisier too.
        dtype = options.dtype if options.dtype != "auto" else "float32" if on_cpu else checkpoint.half_dtype
        prompting = {
            "chat_template": digest(template),
            "system_turn": chat.keeps_system_turn,
            "stop_token_ids": self.tokeniser.stop_ids,
        }
        own = {"custom_chat_template": True} if options.chat_template else {}
        recorded = {**prompting, **own, **settings}
        self.info = EngineInfo(
            self.name, options.model, checkpoint.revision, dtype, True, recorded, self.libraries
        )

    def check(self, request: Request) -> None:
        chat = self.tokeniser.chat
        chat.text(request.prompt, request.start if isinstance(request, Score) else None)
        if request.prompt.system and not chat.keeps_system_turn and SYSTEM_NOTE not in self.notes:
            self.notes.append(SYSTEM_NOTE)

    def _unnamed_image_token(self) -> str:
        """What stands for a picture, when the processor does not say."""
        raise VcbError(f"transformers has no image processor for {self.options.model}: try --backend vllm.")

    def _load_processor(self) -> Any:
        """For a model that transformers does not know, or that has no processor, this is its tokenizer."""
        checkpoint = self.checkpoint
        foreign = checkpoint.config.get("model_type") not in transformers.CONFIG_MAPPING
        if foreign and "auto_map" in checkpoint.config:
            checkpoint.require_trust()
        loader: Any = (
            transformers.AutoTokenizer if foreign and self.name == "vllm" else transformers.AutoProcessor
        )
        # Mistral's own tokenizer, which transformers prefers where it can, takes no chat template.
        own = {"mistral_format": False} if (checkpoint.folder / "tekken.json").exists() else {}
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                return loader.from_pretrained(checkpoint.folder, trust_remote_code=checkpoint.trusted, **own)
        except (OSError, ValueError, ImportError) as error:
            if "trust_remote_code" in str(error):
                checkpoint.require_trust()
            raise VcbError(
                f"The processor of {checkpoint.name} cannot be loaded: {first_line(error)}"
            ) from error

    def _check_processor_args(self) -> None:
        """Refuse a bad argument now. The processor would ignore an unknown one, with only a logged warning."""
        arguments, processor = self.options.processor_args, getattr(self.processor, "image_processor", None)
        if not arguments or processor is None or not type(processor).__module__.startswith("transformers."):
            return
        known = processor.valid_kwargs.__annotations__
        if unknown := sorted(set(arguments) - set(known)):
            raise VcbError(
                f"{type(processor).__name__} has no argument {unknown[0]!r}: it takes {', '.join(sorted(known))}."
            )
        try:
            processor(Image.new("RGB", (64, 64)), **arguments)
        except Exception as error:  # processors raise all kinds
            raise VcbError(
                f"The processor refuses {dict(arguments)}: {' '.join(str(error).split())}"
            ) from error
