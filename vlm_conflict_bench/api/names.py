"""How datasets, configs and tasks are named. A task is `DATASET:CONFIG`."""

DATASET_NAME = r"[a-z][a-z0-9_-]{0,49}"

CONFIG_NAME = r"[a-z][a-z0-9_-]{0,49}"
"""The form of a config's name, and so of a user's domain."""


def split(task: str) -> tuple[str, str]:
    """A task's dataset and config."""
    dataset, _, config = task.partition(":")
    return dataset, config
