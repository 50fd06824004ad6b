"""Finding a model's files, and what they say of it, before any weights are fetched."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from vlm_conflict_bench import hub
from vlm_conflict_bench.digests import digest
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.evaluators.engine import EngineOptions

_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py"]
_WEIGHTS = ["*.safetensors", "*.bin"]


class Checkpoint:
    """A folder, or a Hub model held to one commit for the whole run."""

    def __init__(self, options: EngineOptions) -> None:
        self.name, self.trusted = options.model, options.trust_remote_code
        self.local = Path(self.name).is_dir()
        if self.local and options.revision:
            raise VcbError(f"{self.name} is a folder, so --revision has no meaning for it.")
        self.folder = (
            Path(self.name)
            if self.local
            else hub.snapshot(self.name, "model", options.revision, _SMALL_FILES)
        )
        if not (self.folder / "config.json").is_file():
            raise VcbError(f"{self.name} is not a model folder: it has no config.json.")
        self.config = self.read("config.json")

    def read(self, name: str) -> dict[str, Any]:
        """One of the checkpoint's JSON files; empty if there is none."""
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes())) if path.is_file() else {}
        except (ValueError, TypeError) as error:
            raise VcbError(f"{path} is not valid JSON: {error}.") from error

    @cached_property
    def revision(self) -> str:
        """The commit; for a folder a digest of its files, so that overwritten weights are noticed."""
        if not self.local:
            return self.folder.name
        paths = sorted(path for pattern in _SMALL_FILES + _WEIGHTS for path in self.folder.glob(pattern))
        with ThreadPoolExecutor() as pool:
            return "files:" + digest([path.name for path in paths], list(pool.map(_sha256, paths)))

    @property
    def loading(self) -> dict[str, Any]:
        """The arguments that make a library load exactly this checkpoint, with the weights that it needs."""
        return {"revision": None if self.local else self.revision, "trust_remote_code": self.trusted}

    @property
    def half_dtype(self) -> str:
        """The 16-bit type in which the weights were saved, or else bfloat16."""
        return (
            "float16" if (self._setting("dtype") or self._setting("torch_dtype")) == "float16" else "bfloat16"
        )

    @property
    def context(self) -> int | None:
        """How many tokens the model takes, if it says."""
        length: int | None = self._setting("max_position_embeddings")
        return length

    @property
    def sees(self) -> bool:
        """Whether the model takes pictures."""
        keys = [*self.config, *(self.config.get("thinker_config") or {})]
        return any(mark in key for key in keys for mark in ("vision", "visual", "image", "img"))

    def _setting(self, key: str) -> Any:
        sections = [self.config.get(name) or {} for name in ("text_config", "llm_config")] + [self.config]
        return next((section[key] for section in sections if section.get(key)), None)

    def require_trust(self) -> None:
        """Refuse to go on with a checkpoint that brings its own code, unless the user allowed it."""
        if not self.trusted:
            raise VcbError(
                f"{self.name} needs to run code from its own repository: read that code, "
                "then pass --trust-remote-code."
            )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
