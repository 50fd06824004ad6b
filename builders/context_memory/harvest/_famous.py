"""The packaged lists of famous entities, which are titles of English Wikipedia articles, as Wikidata items."""

from vlm_conflict_bench.builders.context_memory.harvest.client import Client
from vlm_conflict_bench.builders.context_memory.harvest.items import Wikidata
from vlm_conflict_bench.builders.context_memory.harvest.memo import ReplyCache
from vlm_conflict_bench.builders.sources import packaged


def titles(domain: str) -> list[str]:
    """A domain's list. No title can hold a `#`, so that begins a comment."""
    lines = packaged(f"famous_{domain}.txt").splitlines()
    return [title for line in lines if (title := line.partition("#")[0].strip())]


def listed_items(
    domain: str, client: Client, memo: ReplyCache, wikidata: Wikidata
) -> tuple[list[tuple[str, int]], list[str]]:
    """The list's items with their sitelinks, best known first, and the titles that lead to no single item.

    Wikipedia is asked, and not Wikidata, as it follows the redirect that a renamed article leaves.
    """

    def fetch(batch: list[str]) -> dict[str, str]:
        pages = client.pages("wikipedia", batch, prop="pageprops", ppprop="wikibase_item|disambiguation")
        return {
            title: properties["wikibase_item"]
            for title, page in pages
            if "wikibase_item" in (properties := page.get("pageprops", {}))
            and "disambiguation" not in properties
        }

    ids = memo.many("article", listed := titles(domain), fetch)
    counts = wikidata.sitelinks(ids[title] for title in listed if ids[title])
    items = sorted(counts.items(), key=lambda item: (-item[1], int(item[0][1:])))
    return items, [title for title in listed if not ids[title]]
