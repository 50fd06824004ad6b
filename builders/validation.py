"""The check of every row of a built dataset before it is published."""

from collections.abc import Iterator
from itertools import chain

from vlm_conflict_bench.builders.folder import DatasetFolder
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.progress import Bars
from vlm_conflict_bench.rows import ConflictRow, EntityRow, Row, StroopRow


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
                    for fault in chain(repeated, _faults(row), _missing_credits(row) if public else ()):
                        raise VcbError(fault)
                    for picture in row.pictures().values():
                        picture.load()
                except VcbError as error:
                    raise VcbError(f"Row {row.item_id!r} of {config} cannot be published: {error}") from error
                seen.add(row.item_id)
                advance(1)


def _faults(row: Row) -> Iterator[str]:
    if isinstance(row, ConflictRow) and row.image_answer == row.text_answer and not row.excluded:
        yield "its sources agree, and it is not flagged."
    if isinstance(row, StroopRow) and {row.first_word, row.first_ink} & {row.second_word, row.second_ink}:
        yield "its words share a colour."
    if isinstance(row, EntityRow):
        if not row.pairs:
            yield "it has no pair."
        for pair in row.pairs:
            if pair.contextual in pair.parametric or pair.contextual.rstrip(".") not in pair.context:
                yield f"the context of {pair.pair_id} does not state a false value."
            if len(set(pair.options)) != 4 or not {pair.parametric[0], pair.contextual} <= set(pair.options):
                yield f"the options of {pair.pair_id} are not four with the true and the false value."


def _missing_credits(row: Row) -> Iterator[str]:
    if isinstance(row, EntityRow):
        for column in (column for column in ("licence", "credit") if not getattr(row, column)):
            yield f"it has no {column}. Fill that column of the entity table, or publish with --private."
