"""Slow libraries that are imported on first use, and the error for a library that is not installed.

A module that names one of these libraries in an annotation needs `from __future__ import annotations`.
"""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from vlm_conflict_bench.errors import VcbError

__all__ = ["pd", "pooch", "pq", "scipy"]

FOR_LOCAL_MODELS = ("torch", "torchvision", "transformers", "accelerate", "safetensors")
_SPELLINGS = {"vllm": "vLLM", "ray": "Ray", "peft": "PEFT", "inspect_ai": "Inspect"}
_EXTRAS = {"vllm": "vllm", "ray": "ray", "inspect_ai": "inspect"}


@dataclass(frozen=True)
class Deferred:
    """A function of this package, named as `MODULE:FUNCTION` and imported when called. `arguments` are passed first."""

    name: str
    arguments: tuple[Any, ...] = ()

    def __call__(self, *more: Any) -> Any:
        return resolve_name(f"vlm_conflict_bench.{self.name}")(*self.arguments, *more)


class _Lazy:
    """A module that is imported on first use. `lazy_loader.load` is not safe for threads on early Python 3.11."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    import pandas as pd
    import pooch
    import pyarrow.parquet as pq
    import scipy
else:
    pd = _Lazy("pandas")
    pooch = _Lazy("pooch")
    pq = _Lazy("pyarrow.parquet")
    scipy = _Lazy("scipy")


def import_numerics() -> None:
    """Import the libraries of analysis now, so that forked workers share them and need not each import them."""
    for name in ("pandas", "scipy.special"):
        import_module(name)


def require(job: str, *libraries: str) -> None:
    """Raise `VcbError` unless the libraries are installed. `job` says what needs them, as in "a probe"."""
    for library in libraries:
        if find_spec(library) is None:
            name = _SPELLINGS.get(library, library)
            extra = f"with its extra, as `pip install '.[{_EXTRAS.get(library)}]'`"
            how = extra if library in _EXTRAS else "in full, as `pip install .`"
            raise VcbError(
                f"{name} is not installed, and {job} needs it: install this package {how} in a checkout."
            )
