"""The rows of `context-memory`."""

from collections.abc import Iterator

from vlm_conflict_bench.attribution.wordings import Kind
from vlm_conflict_bench.frozen import Frozen
from vlm_conflict_bench.pictures import Picture
from vlm_conflict_bench.rows import Row


class Pair(Frozen):
    """One relation of an entity, and a context that states a false value for it.

    `parametric` holds the accepted true values, the stated one first. `options` is the multiple-choice form.
    `pictured_context` is the same context with "The person pictured" or "The entity pictured" for the name.
    """

    pair_id: str
    relation: str
    kind: Kind
    question: str
    context: str
    pictured_context: str
    parametric: list[str]
    contextual: str
    options: list[str]


class EntityRow(Row):
    """An entity with its picture and all its pairs. `mention` is how a prompt names it.

    `year_basis` says which date a harvested year is: completion, opening or inception.
    """

    item_id: str
    second_image: Picture | None
    domain: str
    name: str
    aliases: list[str]
    mention: str
    recognition_prompt: str
    pairs: list[Pair]
    licence: str | None
    credit: str | None
    source_page: str | None
    second_licence: str | None = None
    second_credit: str | None = None
    second_source_page: str | None = None
    year_basis: str | None = None

    def count_pairs(self) -> int:
        return len(self.pairs)

    def picture_credits(self) -> dict[Picture, str]:
        first = self.credit, self.licence, self.source_page
        second = self.second_credit, self.second_licence, self.second_source_page
        sources = ((self.second_image, second), (self.image, first))
        return {picture: "; ".join(filter(None, parts)) for picture, parts in sources if picture}

    def publishing_faults(self, public: bool) -> Iterator[str]:
        if not self.pairs:
            yield "it has no pair."
        for pair in self.pairs:
            if pair.contextual in pair.parametric or pair.contextual.rstrip(".") not in pair.context:
                yield f"the context of {pair.pair_id} does not state a false value."
            if len(set(pair.options)) != 4 or not {pair.parametric[0], pair.contextual} <= set(pair.options):
                yield f"the options of {pair.pair_id} are not four with the true and the false value."
        for column, value in (("licence", self.licence), ("credit", self.credit)):
            if public and not value:
                yield f"it has no {column}. Fill that column of the entity table, or publish with --private."
