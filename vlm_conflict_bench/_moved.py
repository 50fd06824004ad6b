"""Keeps the import paths of earlier releases working. Nothing in the package itself uses them.

An old path gives the very module that took its place, so that patching one patches the other.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MODULES = {
    "benchmarks.context_memory_measures": "benchmarks.context_memory.measures",
    "benchmarks.design": "api.design",
    "benchmarks.fact_labels": "benchmarks.context_memory.labels",
    "benchmarks.protocol": "api.benchmark",
    "benchmarks.reallocation_measures": "benchmarks.reallocation.measures",
    "benchmarks.stroop_measures": "benchmarks.stroop.measures",
    "builders.arithmetic": "builders.reallocation.arithmetic",
    "builders.chartqa": "builders.reallocation.chartqa",
    "builders.degradation": "builders.reallocation.degradation",
    "builders.domain_file": "builders.context_memory.domain_file",
    "builders.domains": "builders.context_memory.domains",
    "builders.entity_table": "builders.context_memory.entity_table",
    "builders.flag_drawing": "builders.context_memory.flag_drawing",
    "builders.flags": "builders.context_memory.flags",
    "builders.fonts": "fonts",
    "builders.generated": "builders.reallocation.generated",
    "builders.harvest": "builders.context_memory.harvest",
    "builders.table_drawing": "builders.reallocation.table_drawing",
    "comparison": "runs.comparison",
    "evaluators.transformers_engine.growing": "evaluators.transformers_engine.speculative_decoding",
    "glossary": "display.glossary",
    "leaderboard.answers": "api.answer_key",
    "leaderboard.register": "builders.register",
    "merging": "runs.merging",
    "metrics.tables": "metrics.validation",
    "probes.features": "probes.supernode_search",
    "probes.kept": "probes.trial_selection",
    "report.exports": "display.tables",
    "report.outcomes": "probes.outcomes",
    "report.plots": "display.plots",
    "report.probe_plots": "probes.plots",
    "report.probe_tables": "probes.tables",
    "report.published": "display.lookup",
    "report.tables": "display.tables",
    "scoring": "runs.scoring",
    "summary": "cli.summary",
    "tasks": "api.tasks",
    "verdicts": "runs.verdicts",
}
"""Old path → new path, for modules that moved. A package takes its modules with it."""

NAMES = {
    "benchmarks": {"api": "Benchmark Design Trial benchmark_for sample"},
    "benchmarks.context_memory": {"benchmarks.context_memory.trials": "*"},
    "benchmarks.context_memory_measures": {
        "benchmarks.context_memory.pairs": "PAIR by_pair conflict_table margin pair_mean",
        "benchmarks.context_memory.pooled": "pooled_visual_context",
    },
    "benchmarks.design": {"benchmarks.context_memory.conditions": "VARIANTS"},
    "benchmarks.fact_labels": {"benchmarks.context_memory.conditions": "STAGES"},
    "benchmarks.protocol": {"api": "cut_off_warning"},
    "benchmarks.reallocation": {
        "benchmarks.reallocation.trials": "* Reallocation=ReallocationBenchmark",
        "benchmarks.reallocation.conditions": "Cell",
    },
    "benchmarks.reallocation_measures": {"results": "NO_SCORES"},
    "benchmarks.stroop": {"benchmarks.stroop.trials": "*"},
    "benchmarks.stroop_measures": {
        "benchmarks.stroop.conditions": "SEQUENCES",
        "benchmarks.stroop.labels": "logprob outcome",
    },
    "builders.catalog": {
        "_released": "PINNED",
        "builders.context_memory.sources": "HARVESTED harvested_rows",
    },
    "builders.context_memory": {"builders.context_memory.pairs": "*"},
    "builders.harvest.memo": {"builders.context_memory.harvest.memo": "Memo=ReplyCache"},
    "builders.harvest.selection": {"builders.context_memory.harvest.selection": "Selection=EntitySelector"},
    "builders.sources": {"disk": "exclusive"},
    "builders.stroop": {"benchmarks.stroop.drawing": "CENTRES INKS RENDERER_VERSION SIZE picture"},
    "comparison": {"_released": "Both"},
    "evaluators.openai_engine.server": {"evaluators.openai_engine.server": "Arguments=ServerArguments"},
    "evaluators.planning": {"rows": "check_pictures"},
    "evaluators.transformers_engine.engine": {
        "evaluators.transformers_engine.engine": "Arguments=TransformersArguments"
    },
    "evaluators.vllm_engine.queueing": {"evaluators.vllm_engine.queueing": "Job=QueuedRequest"},
    "glossary": {
        "_released": "TERMS meaning phrase title unit",
        "display.formatting": "interval_text remarks value_text",
        "results": "Slice",
    },
    "leaderboard.answers": {"benchmarks.stroop.answers": "Colour"},
    "leaderboard.standings": {
        "_released": "QUESTIONS Question",
        "leaderboard.places": "PLACES placeable places",
        "leaderboard.standings": "LEVELS=VERIFICATION_LEVELS",
    },
    "pictures": {"digests": "digest"},
    "report.exports": {"display.tables": "Row=TableRow"},
    "report.outcomes": {"api": "Seen=TrialSummary", "_released": "describe"},
    "report.plots": {
        "benchmarks.context_memory.plots": "context_memory=plots interventions",
        "benchmarks.reallocation.plots": "reallocation=plots",
        "benchmarks.stroop.plots": "stroop=plots",
    },
    "report.published": {"display.lookup": "Figures=EstimateLookup", "_released": "provenance published"},
    "report.tables": {
        "benchmarks.context_memory.tables": "context_memory=tables interventions",
        "benchmarks.reallocation.tables": "reallocation=tables",
        "benchmarks.stroop.tables": "stroop=tables",
    },
    "rows": {
        "attribution.wordings": "Kind",
        "benchmarks.context_memory.rows": "EntityRow Pair",
        "benchmarks.reallocation.rows": "ArithmeticRow ChartRow ConflictRow GeneratedArithmeticRow GeneratedChartRow",
        "benchmarks.stroop.rows": "COLOURS StroopRow",
        "frozen": "Frozen",
        "metrics.reallocation": "LEVELS",
    },
    "runs": {"runs.folder": "Log PROBES RunFolder", "runs.manifest": "FORMAT_VERSION Manifest TaskData"},
    "scoring": {"runs.verdicts": "judged_items with_verdicts"},
    "summary": {"api": "key_estimates", "display.formatting": "judging_sentence"},
    "tasks": {"_released": "CONFIGS SUITES", "api.names": "CONFIG_NAME split"},
    "verdicts": {"api": "Case Verdict"},
}
"""Old path → new path → the names that went there. `OLD=NEW` is a renaming, and `*` is all of that module's names."""

_PREFIX = f"{__package__}."


def new_path(path: str) -> str:
    """Where a module is now. Both paths are within the package."""
    package, _, last = path.rpartition(".")
    return MODULES.get(path) or (f"{new_path(package)}.{last}" if package else path)


def _moved_names(path: str) -> dict[str, tuple[str, str]]:
    """For the module that is now at `path`, each name that has left it, with its new module and its new name."""
    return {
        word.partition("=")[0]: (_PREFIX + home, word.rpartition("=")[2])
        for old, homes in NAMES.items()
        if new_path(old) == path
        for home, words in homes.items()
        for word in words.split()
    }


def _forward(module: ModuleType, moved: dict[str, tuple[str, str]]) -> None:
    """Have a module hand on the names that have left it."""

    def lookup(name: str) -> Any:
        if name in moved:
            return getattr(import_module(moved[name][0]), moved[name][1])
        if name == "__all__" or not name.startswith("_"):
            successor = vars(import_module(moved["*"][0])) if "*" in moved else {}
            if name == "__all__":  # for `from module import *`
                return [each for each in {*vars(module), *successor, *moved} if each[0] not in "_*"]
            if name in successor and not isinstance(successor[name], ModuleType):
                return successor[name]
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = lookup


class _Alias(Loader):
    """Loads an old path, as the module that took its place."""

    def exec_module(self, module: ModuleType) -> None:
        path = new_path(module.__name__.removeprefix(_PREFIX))
        sys.modules[module.__name__] = import_module(_PREFIX + path)


class _Forwarding(Loader):
    """Loads a module in the usual way, and then has it hand on the names that have left it."""

    def __init__(self, usual: Loader, moved: dict[str, tuple[str, str]]) -> None:
        self._usual, self._moved = usual, moved

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._usual
        self._usual.exec_module(module)
        _forward(module, self._moved)


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(_PREFIX):
            return None
        own = fullname.removeprefix(_PREFIX)
        if new_path(own) != own:
            return ModuleSpec(fullname, _Alias())
        if not (moved := _moved_names(own)):
            return None
        found = (finder.find_spec(fullname, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, found), None)
        if spec and spec.loader:
            spec.loader = _Forwarding(spec.loader, moved)
        return spec


def install() -> None:
    """Make the old paths importable."""
    sys.meta_path.insert(0, _Finder())
