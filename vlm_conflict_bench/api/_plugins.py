"""Getting the specs and degradations out of a plugin: a file, or an entry point."""

import sys
from collections.abc import Callable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from vlm_conflict_bench._plugin_errors import cause_of, note_plugin_code
from vlm_conflict_bench.api._degradations import Degradation
from vlm_conflict_bench.api._spec import BenchmarkSpec
from vlm_conflict_bench.digests import digest
from vlm_conflict_bench.errors import VcbError

Addition = BenchmarkSpec | Degradation
Plugin = str | Path | Addition
"""A spec or a degradation, or the path of a Python file that defines some."""


def in_file(path: Path) -> list[Addition]:
    """Run a Python file, and give what it adds."""
    if not path.is_file():
        raise VcbError(f"There is no plugin file {path}.")
    name = f"vcb_plugin_{digest(str(path.resolve()))[:12]}"
    found = spec_from_file_location(name, path)
    if found is None or found.loader is None:
        raise VcbError(f"The plugin {path} is not a Python file: its name must end in .py.")
    module = sys.modules[name] = module_from_spec(
        found
    )  # pydantic and dataclasses look their module up there

    def run() -> ModuleType:
        exec(
            compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module)
        )  # never stale bytecode
        return module

    return offered_by(run, str(path), name)


def offered_by(load: Callable[[], object], origin: str, module: str) -> list[Addition]:
    """The specs and degradations that a plugin offers.

    Args:
        load: Gives one, a list of them, or a module that defines some.
        origin: What to call the plugin in a message.
        module: The name of the module that holds its code.
    """
    note_plugin_code(module, origin)
    try:
        value = load()
    except (Exception, SystemExit) as error:  # a stranger's code may raise anything
        raise VcbError(f"The plugin {origin} cannot be loaded: {cause_of(error)}") from error
    offered = (
        vars(value).values()
        if isinstance(value, ModuleType)
        else value
        if isinstance(value, list | tuple)
        else [value]
    )
    if found := [each for each in offered if isinstance(each, Addition)]:
        return list(dict.fromkeys(found))
    raise VcbError(f"The plugin {origin} defines no BenchmarkSpec, ImageDegradation or TextDegradation.")
