"""The libraries that only some jobs need, and what to install when one is missing."""

from importlib.util import find_spec

from vlm_conflict_bench.errors import VcbError

FOR_LOCAL_MODELS = ("torch", "torchvision", "transformers", "accelerate", "safetensors")
_HOW_TO_GET = {
    **dict.fromkeys((*FOR_LOCAL_MODELS, "peft"), "install this package in full, as `pip install .`"),
    "vllm": "install this package with its extra, as `pip install '.[vllm]'`",
    "ray": "install this package with its extra, as `pip install '.[ray]'`",
}
_SPELLINGS = {"vllm": "vLLM", "ray": "Ray", "peft": "PEFT"}


def require(job: str, *libraries: str) -> None:
    """Raise `VcbError` unless the libraries are installed. `job` says what needs them, as in "a probe"."""
    for library in libraries:
        if find_spec(library) is None:
            name = _SPELLINGS.get(library, library)
            raise VcbError(f"{name} is not installed, and {job} needs it: {_HOW_TO_GET[library]}.")
