"""The checks of a dataset card's header, which the Hub itself makes only when the data is already uploaded."""

import re
from collections.abc import Collection
from fnmatch import fnmatch

import yaml
from huggingface_hub import DatasetCard, errors

from vlm_conflict_bench.errors import VcbError, in_one_line


def check_card(text: str, repo: str, files: Collection[str]) -> None:
    """The Hub's documented rules on licences, and that the card names only `files`. It needs no network."""
    try:
        header = DatasetCard(text).data
        patterns = [
            pattern
            for config in header.get("configs") or []
            for split in config["data_files"]
            for pattern in ([split["path"]] if isinstance(split["path"], str) else split["path"])
        ]
    except (yaml.YAMLError, ValueError, TypeError, KeyError) as error:
        raise VcbError(
            f"The card of {repo} has a header that cannot be read: {in_one_line(error)}"
        ) from error
    link = header.get("license_link")
    if link and not (re.match("https?://", str(link)) or link in {"LICENSE", "LICENSE.md"} & set(files)):
        raise VcbError(f"The card of {repo} has the license_link {link!r}: give LICENSE or a web address.")
    if absent := [each for each in patterns if not any(fnmatch(name, str(each)) for name in files)]:
        raise VcbError(f"The card of {repo} names {absent[0]}, which is not a file of the dataset.")


def ask_hub_about_card(text: str, repo: str) -> None:
    """The Hub's own check, which stores nothing."""
    try:
        DatasetCard(text).validate()
    except errors.HfHubHTTPError:
        raise
    except ValueError as error:
        raise VcbError(f"The Hub refuses the card of {repo}: {in_one_line(error)}") from error
