"""Reading a published dataset as its users will, and comparing it with what was built."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets
import pyarrow.parquet as pq

from vlm_conflict_bench.builders.folder import DatasetFolder
from vlm_conflict_bench.builders.writing import ROW_GROUP
from vlm_conflict_bench.errors import VcbError, in_one_line
from vlm_conflict_bench.progress import say


def read_back(folder: DatasetFolder, repo: str, revision: str) -> None:
    """Checks that `load_dataset` gives every config as the folder has it, pictures included, byte for byte."""
    for config, entry in folder.index.configs.items():
        say(f"Reading {config} back from {repo}.")
        with TemporaryDirectory(prefix=".read-back-", dir=folder.path) as cache, _only_the_repository():
            try:
                loaded = datasets.load_dataset(repo, config, split="test", revision=revision, cache_dir=cache)
                loaded[0]  # decodes its pictures
            except Exception as error:  # `datasets` passes on the errors of several libraries
                raise VcbError(
                    f"load_dataset cannot read {config} from {repo}@{revision} ({in_one_line(error)}). "
                    "Nothing is registered, and the same command tries again."
                ) from error
            if len(loaded) != entry.rows or not _same_rows(loaded, folder.files(entry.shards)):
                raise VcbError(
                    f"{repo}@{revision} gives other rows of {config} than {folder.path} has. Nothing is "
                    "registered: release it under another --tag."
                )


def _same_rows(loaded: datasets.Dataset, shards: list[Path]) -> bool:
    undecoded, start = loaded.with_format("arrow"), 0
    for shard in shards:
        with pq.ParquetFile(shard) as file:
            for batch in file.iter_batches(ROW_GROUP):
                if undecoded[start : start + len(batch)].to_pylist() != batch.to_pylist():
                    return False
                start += len(batch)
    return True


@contextmanager
def _only_the_repository() -> Iterator[None]:
    """Keeps `datasets` from the viewer's copy, which lags behind an upload, and from counting a download."""
    config = datasets.config
    before = config.USE_PARQUET_EXPORT, config.HF_UPDATE_DOWNLOAD_COUNTS
    config.USE_PARQUET_EXPORT = config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        yield
    finally:
        config.USE_PARQUET_EXPORT, config.HF_UPDATE_DOWNLOAD_COUNTS = before
