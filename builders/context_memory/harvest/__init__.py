"""The Wikimedia harvest: entities from Wikidata, with pictures from Commons, as a table and a lock."""

from dataclasses import dataclass

PAPER_SIZES = {"celebrity": 476, "building": 2705, "artwork": 4721}
"""Entities per domain in Paraselli, Hua and Pavlick. They give 2,856, 16,230 and 18,884 pairs."""


class Dropped(Exception):
    """Leaves an entity or a picture out. The message is the reason, under which the report counts it."""


@dataclass(frozen=True)
class Failure:
    """Stands for the answer to a request that kept failing while the service answered others."""

    reason: str
