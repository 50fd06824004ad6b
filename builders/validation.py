"""The check of every row of a built dataset before it is published."""

from itertools import chain

from vlm_conflict_bench.builders.folder import DatasetFolder
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.progress import Bars


def validate(folder: DatasetFolder, *, public: bool) -> None:
    """Checks types, fingerprints and each row's sense, and decodes every picture.

    A public dataset also needs a licence and a credit for every entity.
    """
    with Bars("rows") as bars:
        for config in folder.index.configs:
            rows, seen = folder.rows(config), set()
            advance = bars.add(f"checking {config}", len(rows))
            for row in rows:
                try:
                    repeated = ["it is there twice."] if row.item_id in seen else []
                    for fault in chain(repeated, row.publishing_faults(public)):
                        raise VcbError(fault)
                    for picture in row.pictures().values():
                        picture.load()
                except VcbError as error:
                    raise VcbError(f"Row {row.item_id!r} of {config} cannot be published: {error}") from error
                seen.add(row.item_id)
                advance(1)
