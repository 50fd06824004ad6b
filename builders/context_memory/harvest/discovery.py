"""The SPARQL queries: which items belong to a domain, best known first, and which share a name.

An item is as well known as it has sitelinks. A query covers one class and one band of sitelinks, and starts
from whichever is the smaller set. One that times out is split: by band, and then by the items' dates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from vlm_conflict_bench.builders.context_memory.harvest.client import Client, QueryTimeout
from vlm_conflict_bench.builders.context_memory.harvest.memo import ReplyCache
from vlm_conflict_bench.errors import VcbError

PAGE = 5000
BANDS = (10_000, 200, 150, 120, 100, 80, 65, 50, 40, 30, 20, 15, 10, 7, 5, 4, 3, 2, 1)
_FEW_ITEMS_FROM = 30
_ALL_YEARS = (1, 2100)
_PREFIXES = """PREFIX wd: <http://www.wikidata.org/entity/>
PREFIX wdt: <http://www.wikidata.org/prop/direct/>
PREFIX wikibase: <http://wikiba.se/ontology#>
PREFIX rdfs: <http://www.w3.org/2000/01/rdf-schema#>
PREFIX xsd: <http://www.w3.org/2001/XMLSchema#>
PREFIX hint: <http://www.bigdata.com/queryHints#>
"""
_IN_ORDER, _RANGE = 'hint:Query hint:optimizer "None" .', "hint:Prior hint:rangeSafe true ."


class _Scope(NamedTuple):
    """`starts` are patterns that each select part of a domain, and `kind` says that ?item is of its kind."""

    starts: tuple[str, ...]
    kind: str
    dates: tuple[str, ...]
    needs: str


_ART = ("wd:Q3305213", "wd:Q860861", "wd:Q179700")  # painting, sculpture, statue
_STRUCTURE = '?item wdt:P31/wdt:P279* wd:Q811979 . hint:Prior hint:gearing "forward" .'
_SCOPES = {
    "celebrity": _Scope(("?item wdt:P31 wd:Q5 .",), "?item wdt:P31 wd:Q5 .", ("P569",), ""),
    "building": _Scope(("?item wdt:P84 ?architect .",), _STRUCTURE, ("P571", "P1619"), _STRUCTURE),
    "artwork": _Scope(
        tuple(f"?item wdt:P31 {kind} ." for kind in _ART),
        f"?item wdt:P31 ?class . FILTER(?class IN ({', '.join(_ART)}))",
        ("P571",),
        "",
    ),
}


@dataclass(frozen=True)
class _Part:
    """Items with `low` ≤ sitelinks < `high`; given a `date` property, only those in that range of `years`."""

    start: str
    low: int
    high: int
    date: str | None = None
    years: tuple[int, int] = _ALL_YEARS


class Discovery:
    """The queries for one domain."""

    def __init__(self, domain: str, client: Client, memo: ReplyCache) -> None:
        self._domain, self._scope, self._client, self._memo = domain, _SCOPES[domain], client, memo

    def candidates(self) -> Iterator[list[tuple[str, int]]]:
        """Band by band, the items that have a picture, with their sitelinks, best known first."""
        for high, low in pairwise(BANDS):
            found = {q: n for start in self._scope.starts for q, n in self._items(_Part(start, low, high))}
            yield sorted(found.items(), key=lambda item: (-item[1], int(item[0][1:])))

    def namesakes(self, ids: Sequence[str]) -> dict[str, dict[str, int] | None]:
        """For each item, the others of its kind with the same English name, and their sitelinks.

        None if they are too many to list.
        """
        return self._memo.many(f"namesakes/{self._domain}", ids, self._namesakes)

    def _items(self, part: _Part) -> Any:
        return self._memo.one("items", self._query(part), partial(self._fetch, part))

    def _fetch(self, part: _Part) -> list[tuple[str, int]]:
        rows: list[dict[str, str]] = []
        try:
            while True:
                rows += (page := self._client.select(f"{self._query(part)} LIMIT {PAGE} OFFSET {len(rows)}"))
                if len(page) < PAGE:
                    return [(_id(row["item"]), int(row["links"])) for row in rows]
        except QueryTimeout:
            return [item for smaller in self._split(part) for item in self._items(smaller)]

    def _split(self, part: _Part) -> list[_Part]:
        if part.high - part.low > 1:
            middle = min((part.low + part.high) // 2, 2 * part.low)
            return [replace(part, low=middle), replace(part, high=middle)]
        if part.date is None:
            cuts = list(pairwise((_ALL_YEARS[0], 1700, 1850, 1900, 1950, _ALL_YEARS[1])))
            return [replace(part, date=date, years=years) for date in self._scope.dates for years in cuts]
        first, last = part.years
        if last - first == 1:
            raise VcbError(
                "The query service times out on even the smallest query: run the same command later."
            )
        return [replace(part, years=years) for years in pairwise((first, (first + last) // 2, last))]

    def _query(self, part: _Part) -> str:
        links = (
            f"?item wikibase:sitelinks ?links . {_RANGE} FILTER(?links >= {part.low} && ?links < {part.high})"
        )
        patterns = [links, part.start] if part.low >= _FEW_ITEMS_FROM else [part.start, links]
        if part.date:
            first, last = (f'"{year:04}-01-01T00:00:00Z"^^xsd:dateTime' for year in part.years)
            patterns.insert(
                0, f"?item wdt:{part.date} ?date . {_RANGE} FILTER(?date >= {first} && ?date < {last})"
            )
        body = "\n  ".join([_IN_ORDER, *patterns, "?item wdt:P18 ?picture .", self._scope.needs])
        return f"{_PREFIXES}SELECT DISTINCT ?item ?links WHERE {{\n  {body}\n}} ORDER BY ?item"

    def _namesakes(self, ids: list[str]) -> dict[str, dict[str, int] | None]:
        # Names are joined in the service, so no text of Wikidata's is ever written into a query.
        query = f"""{_PREFIXES}SELECT DISTINCT ?own ?item ?links WHERE {{
  {_IN_ORDER}
  {{ SELECT DISTINCT ?own ?label WHERE {{
    VALUES ?own {{ {" ".join(f"wd:{each}" for each in ids)} }}
    ?own rdfs:label ?name . FILTER(LANG(?name) IN ("en", "mul"))
    VALUES ?language {{ "en" "mul" }}
    BIND(STRLANG(STR(?name), ?language) AS ?label)
  }} }}
  ?item rdfs:label ?label .
  ?item wikibase:sitelinks ?links . FILTER(?links > 0 && ?item != ?own)
  {self._scope.kind}
}}"""
        try:
            rows = self._client.select(query)
        except QueryTimeout:
            half = len(ids) // 2
            return self._namesakes(ids[:half]) | self._namesakes(ids[half:]) if half else {ids[0]: None}
        return {q: {_id(row["item"]): int(row["links"]) for row in rows if _id(row["own"]) == q} for q in ids}


def _id(address: str) -> str:
    return f"Q{int(address.rpartition('/Q')[2])}"
