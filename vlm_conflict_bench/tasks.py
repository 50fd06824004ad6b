"""The names of datasets, tasks and suites."""

from collections.abc import Iterable

from vlm_conflict_bench.errors import VcbError

CONFIGS = {
    "context-memory": ("celebrity", "building", "artwork", "flag"),
    "chartqa-conflict": ("chart", "table", "generated"),
    "arithmetic-degradation": ("gsm8k", "svamp", "generated"),
    "stroop-sequence": ("left_right", "top_bottom"),
}
CONFIG_NAME = r"[a-z][a-z0-9_]{0,49}"
"""The form of a config's name, and so of a user's domain."""

# A suite maps each of its tasks to the number of items taken when no limit is given.
SUITES: dict[str, dict[str, int | None]] = {
    "standard": dict.fromkeys(CONFIGS),
    "quick": {
        "context-memory:flag": 16,
        "chartqa-conflict:generated": 2,
        "arithmetic-degradation:generated": 2,
        "stroop-sequence": 6,
    },
}
TOKEN_CAPS = {"quick": 192}
"""A suite's own limit on replies. A small model's loops to 1,024 tokens would take longer than all the rest."""


def split(task: str) -> tuple[str, str]:
    """A task's dataset and config."""
    dataset, _, config = task.partition(":")
    return dataset, config


def expand(names: Iterable[str], more: Iterable[str] = ()) -> list[str]:
    """The distinct tasks that names stand for. A bare dataset means all its configs but `generated`.

    `more` holds tasks that exist besides the built-in ones, as users' own domains do.
    """
    tasks, others = [], [split(task) for task in more]
    for name in names:
        dataset, config = split(name.strip().lower())
        if dataset not in CONFIGS:
            raise VcbError(f"Unknown dataset {dataset!r}: choose from {', '.join(CONFIGS)}.")
        configs = dict.fromkeys([*CONFIGS[dataset], *(each for owner, each in others if owner == dataset)])
        if config and config not in configs:
            raise VcbError(f"{dataset} has no config {config!r}: choose from {', '.join(configs)}.")
        chosen = [config] if config else [each for each in configs if each != "generated"]
        tasks += [f"{dataset}:{each}" for each in chosen]
    return list(dict.fromkeys(tasks))
