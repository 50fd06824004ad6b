"""The benchmarks that this process knows: the built-in ones, installed plugins, and plugins that were loaded.

Installed plugins are imported only when a name is not found otherwise, so a broken one stops nothing else.
"""

import sys
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, NamedTuple

from vlm_conflict_bench._plugin_errors import note_plugin_code
from vlm_conflict_bench.api import _plugins
from vlm_conflict_bench.api._plugins import Plugin
from vlm_conflict_bench.api._spec import BenchmarkSpec
from vlm_conflict_bench.api.benchmark import Benchmark
from vlm_conflict_bench.api.design import Design
from vlm_conflict_bench.api.names import split
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.results import Estimate, Results
from vlm_conflict_bench.rows import Row

GROUP = "vlm_conflict_bench.benchmarks"
"""The entry-point group of installed plugins."""

_BUILT_IN = EntryPoint("built-in", "vlm_conflict_bench.benchmarks:SPECS", GROUP)
_registered: dict[str, BenchmarkSpec] = {}


def register(spec: BenchmarkSpec) -> None:
    """Make a benchmark known to this process, in place of any earlier plugin of its name."""
    load_plugins([spec])


def load_plugins(plugins: Iterable[Plugin]) -> None:
    """Register specs, and those that Python files define. Loading a file runs it."""
    found: dict[str, tuple[BenchmarkSpec, str]] = {}
    for plugin in dict.fromkeys(plugins):
        if isinstance(plugin, BenchmarkSpec):
            origin, specs = plugin.name, [plugin]
            for code in (plugin.row, plugin.benchmark, *(config.build for config in plugin.configs.values())):
                note_plugin_code(getattr(code, "__module__", __name__), origin)
        else:
            origin, specs = str(plugin), _plugins.specs_in_file(Path(plugin))
        _admit(specs, origin, found)
    _registered.update({name: spec for name, (spec, _) in found.items()})


@cache
def built_in_specs() -> tuple[BenchmarkSpec, ...]:
    """The benchmarks that come with the package, which alone make the suites."""
    return tuple(_BUILT_IN.load())


def loaded_specs() -> list[BenchmarkSpec]:
    """The built-in benchmarks and those that were registered. No installed plugin is imported for this."""
    return [*built_in_specs(), *_registered.values()]


def all_specs() -> list[BenchmarkSpec]:
    """Every benchmark that can be run. One that was registered stands in for an installed one of its name."""
    return [*loaded_specs(), *(spec for spec in _installed().specs if spec.name not in _registered)]


def broken_plugins() -> list[str]:
    """A sentence on each installed plugin that cannot be used."""
    return list(_installed().faults)


def spec_for(task: str) -> BenchmarkSpec:
    """The spec of a task or of a bare dataset. Raises `VcbError` if there is none."""
    dataset, _ = split(task)
    for specs in (loaded_specs, all_specs):
        if spec := next((each for each in specs() if each.name == dataset), None):
            return spec
    known = ", ".join(each.name for each in all_specs())
    advice = f"choose from {known}. If it is a plugin's, install that or give it with --plugin FILE."
    raise VcbError(" ".join([f"Unknown dataset {dataset!r}: {advice}", *broken_plugins()]))


def is_plugin(task: str) -> bool:
    """Whether a task or dataset is other than a built-in one."""
    return all(spec.name != split(task)[0] for spec in built_in_specs())


def benchmark_for(task: str, design: Design | None = None) -> Benchmark[Any]:
    """The benchmark that runs a task, by default without controls or variants."""
    return spec_for(task).benchmark(design or Design())


def sample(task: str, rows: Sequence[Row], limit: int | None) -> list[Row]:
    """The rows that an evaluation takes, in the dataset's order. A larger limit only adds to them."""
    taken = {row.item_id for row in benchmark_for(task).ranked(rows)[:limit]}
    return [row for row in rows if row.item_id in taken]


def key_estimates(results: Results, task: str) -> list[tuple[Estimate, bool]]:
    """The estimates of a task that a reader needs first, in order, and whether each is a headline."""
    own = [estimate for estimate in results.estimates if estimate.task == task]
    keys = spec_for(task).key_estimates if own else ()
    return [(e, key.headline) for key in keys for e in own if (e.metric, e.slice) == (key.metric, key.where)]


class _Installed(NamedTuple):
    specs: list[BenchmarkSpec]
    faults: list[str]


def _installed() -> _Installed:
    return _installed_on(tuple(sys.path))


@lru_cache(maxsize=1)
def _installed_on(_path: tuple[str, ...]) -> _Installed:
    found: dict[str, tuple[BenchmarkSpec, str]] = {}
    faults = []
    for point in entry_points(group=GROUP):
        origin = f"{point.name} ({point.value})"
        try:
            _admit(_plugins.specs_of(point.load, origin, point.value.partition(":")[0]), origin, found)
        except VcbError as error:
            faults.append(str(error))
    return _Installed([spec for spec, _ in found.values()], faults)


def _admit(specs: Sequence[BenchmarkSpec], origin: str, found: dict[str, tuple[BenchmarkSpec, str]]) -> None:
    """Add a plugin's specs to those `found`. A built-in one that it merely imports is passed over."""
    for spec in (spec for spec in specs if spec not in built_in_specs()):
        if not is_plugin(spec.name):
            raise VcbError(
                f"The plugin {origin} cannot be used: {spec.name} is the name of a built-in benchmark."
            )
        if any(config.source == "harvest" for config in spec.configs.values()):
            raise VcbError(f"The plugin {origin} cannot be used: only built-in benchmarks are harvested.")
        other, owner = found.setdefault(spec.name, (spec, origin))
        if other is not spec:
            raise VcbError(f"The plugin {origin} cannot be used: {owner} also defines {spec.name}.")
