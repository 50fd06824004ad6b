"""The files of a model or a LoRA adapter: a folder, or a Hub repository pinned to one commit."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from vlm_conflict_bench.errors import VcbError, first_line
from vlm_conflict_bench.util.digests import digest, file_digest
from vlm_conflict_bench.util.files import read_text

ADAPTER_CONFIG = "adapter_config.json"
_SMALL_FILES = ("*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py")
_WEIGHTS = ("*.safetensors", "*.bin")
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_TEMPLATE = "chat_template.jinja"
_MAX_TEMPLATE_BYTES = 1_000_000


class ModelFiles:
    """A model's small files, such as its configuration. The library that loads the model fetches its weights."""

    _kind: Literal["model", "adapter"] = "model"
    _fetched: tuple[str, ...] = _SMALL_FILES
    _digested: tuple[str, ...] = _SMALL_FILES + _WEIGHTS

    def __init__(self, name: str, revision: str | None) -> None:
        from vlm_conflict_bench.util import hub

        self.name = name
        self.local = Path(name).is_dir()
        if self.local and revision:
            raise VcbError(f"{name} is a folder, so --revision has no meaning for it.")
        self.folder = Path(name) if self.local else hub.snapshot(name, self._kind, revision, self._fetched)

    def read(self, name: str) -> dict[str, Any]:
        """Return the content of one of the JSON files, or an empty dict if the file is absent."""
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes())) if path.is_file() else {}
        except (ValueError, TypeError) as error:
            raise VcbError(f"{path} is not valid JSON: {error}.") from error

    @cached_property
    def revision(self) -> str:
        """The Hub commit, or for a folder a digest of its files, so that overwritten weights are noticed."""
        if not self.local:
            return self.folder.name
        paths = sorted(path for pattern in self._digested for path in self.folder.glob(pattern))
        with ThreadPoolExecutor() as pool:
            return "files:" + digest([path.name for path in paths], list(pool.map(file_digest, paths)))

    @property
    def pinned(self) -> str | None:
        """The Hub revision that gives these files again, or None for a folder."""
        return None if self.local else self.folder.name

    @property
    def has_adapter(self) -> bool:
        """Whether the files include a PEFT adapter's configuration or weights."""
        return (self.folder / ADAPTER_CONFIG).is_file() or any(self.folder.glob("adapter_model.*"))

    @property
    def has_own_weights(self) -> bool:
        """Whether a folder holds a whole model. As in transformers, an adapter on the Hub goes on its named base."""
        weights = ("model*.safetensors", "pytorch_model*.bin")
        return self.local and any(path for pattern in weights for path in self.folder.glob(pattern))


class Adapter(ModelFiles):
    """A LoRA adapter as PEFT saves it. Its weights are fetched at once, and its revision ignores a trainer's files."""

    _kind = "adapter"
    _digested = (ADAPTER_CONFIG, *_ADAPTER_WEIGHTS)
    _fetched = (*_digested, _TEMPLATE)

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name, revision)
        if not (self.folder / ADAPTER_CONFIG).is_file():
            raise VcbError(f"{name} cannot be run as an adapter: it has no {ADAPTER_CONFIG}.")
        weights = [self.folder / each for each in _ADAPTER_WEIGHTS if (self.folder / each).is_file()]
        if not weights:
            raise VcbError(f"The adapter {name} has no weights: {_ADAPTER_WEIGHTS[0]} is missing.")
        self._weights, self.config = weights[0], self.read(ADAPTER_CONFIG)
        # The others change the prompt, or need PEFT's own `generate`.
        kind = (
            "activated LoRA" if self.config.get("alora_invocation_tokens") else self.config.get("peft_type")
        )
        if kind != "LORA":
            raise VcbError(f"The adapter {name} is of the type {kind}, and only LoRA adapters can be run.")

    @classmethod
    def named(cls, name: str) -> "Adapter":
        """Return the adapter that `--adapter` names: a folder, or a Hub repository with an optional `@REVISION`."""
        if Path(name).is_dir():
            return cls(name, None)
        repo, _, revision = name.partition("@")
        return cls(repo, revision or None)

    def base(self) -> tuple[str, str | None]:
        """Return the name of the model that the adapter was trained on, and its revision if it is on the Hub."""
        name, revision = self.config.get("base_model_name_or_path"), self.config.get("revision")
        if not (name and isinstance(name, str)):
            raise VcbError(
                f"The adapter {self.name} names no base model: use --model BASE --adapter {self.name}."
            )
        return name, None if Path(name).is_dir() else revision

    @property
    def chat_template(self) -> str | None:
        """The chat template that was saved with the adapter, if any."""
        path = self.folder / _TEMPLATE
        return read_text(path, _MAX_TEMPLATE_BYTES) if path.is_file() else None

    def weights(self, device: str = "cpu") -> dict[str, Any]:
        """Return the adapter's tensors by name. On the device "meta", only their names and shapes are read."""
        from transformers.modeling_utils import load_state_dict

        try:
            return dict(load_state_dict(str(self._weights), map_location=device))
        except Exception as error:  # safetensors and pickle raise their own
            raise VcbError(f"{self._weights} cannot be read: {first_line(error)}") from error
