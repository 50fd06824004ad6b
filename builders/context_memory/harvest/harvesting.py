"""Making a domain's entity table: by a new harvest, or again from a lock."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, date, datetime
from itertools import islice
from pathlib import Path

import jsonlines
import pooch

from vlm_conflict_bench.builders.context_memory.harvest import Dropped
from vlm_conflict_bench.builders.context_memory.harvest.client import PER_REQUEST, Client
from vlm_conflict_bench.builders.context_memory.harvest.commons import Commons, terms
from vlm_conflict_bench.builders.context_memory.harvest.discovery import Discovery
from vlm_conflict_bench.builders.context_memory.harvest.items import Wikidata
from vlm_conflict_bench.builders.context_memory.harvest.lock import (
    Locked,
    harvest_folder,
    table_of,
    write_lock,
)
from vlm_conflict_bench.builders.context_memory.harvest.memo import ReplyCache
from vlm_conflict_bench.builders.context_memory.harvest.selection import Drop, EntitySelector
from vlm_conflict_bench.disk import exclusive
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.progress import Bars, say


def harvest(domain: str, size: int, contact: str | None, *, fresh: bool = False) -> None:
    """Find the `size` best-known entities that are sound. `fresh` forgets what earlier harvests were told."""
    with _session(domain, contact, fresh) as (client, memo, commons), Bars("entities") as bars:
        today = memo.one("day", "", lambda: datetime.now(UTC).date().isoformat())
        selection = EntitySelector(
            domain, size, Discovery(domain, client, memo), Wikidata(client, memo), commons
        )
        advance, entities = bars.add(f"harvest of {domain}", size), []
        for entity in islice(selection.entities(date.fromisoformat(today)), size):
            entities.append(entity)
            advance(1)
        _finish(domain, entities, selection.dropped, size)


def restore(locked: Sequence[Locked], contact: str | None, *, skip_changed: bool = False) -> None:
    """Fetch the very pictures of a lock. No fact is asked for again, and nothing if all pictures are here."""
    domain, folder = locked[0].domain, harvest_folder()
    wanted = [
        picture for entity in locked for picture in entity.pictures() if not _intact(folder / picture[0])
    ]
    faults: dict[str, str] = {}
    if wanted:
        with _session(domain, contact, fresh=False) as (_, _, commons), Bars("pictures") as bars:
            advance = bars.add(f"pictures of {domain}", len(wanted))
            for start in range(0, len(wanted), PER_REQUEST):
                batch = wanted[start : start + PER_REQUEST]
                infos = commons.ask([file for _, file, _ in batch])
                for image, file, uploaded in batch:
                    try:
                        if (info := infos.get(file)) is None:
                            raise Dropped("the picture is gone")
                        terms(info)
                        if info["timestamp"] != uploaded:  # overwritten since, but Commons keeps old versions
                            info = commons.ask([file], as_of=uploaded).get(file, info)
                        if commons.download(info) != image:
                            raise Dropped("the picture has changed")
                    except Dropped as reason:
                        faults[image] = str(reason)
                    advance(1)
    dropped = {
        entity.id: Drop(entity.id, entity.name, faults[image])
        for entity in locked
        for image, _, _ in entity.pictures()
        if image in faults
    }
    if dropped and not skip_changed:
        first = next(iter(dropped.values()))
        raise VcbError(
            f"The lock of {domain} cannot be met for {len(dropped):,} of its {len(locked):,} entities, "
            f"such as {first.name}: {first.reason}. {_list(domain, list(dropped.values()))} lists them. "
            "With --skip-changed they are left out, which gives another fingerprint."
        )
    _finish(
        domain, [entity for entity in locked if entity.id not in dropped], list(dropped.values()), len(locked)
    )


@contextmanager
def _session(domain: str, contact: str | None, fresh: bool) -> Iterator[tuple[Client, ReplyCache, Commons]]:
    folder = harvest_folder()
    with closing(Client(contact)) as client:
        folder.mkdir(parents=True, exist_ok=True)
        # Two at once would also break the rate limits.
        with exclusive(folder / ".lock", f"Another harvest is running in {folder}."):
            answers = folder / f"{domain}.answers.sqlite"
            if fresh:
                answers.unlink(missing_ok=True)
            with closing(ReplyCache(answers, client.mirror)) as memo:
                yield client, memo, Commons(client, memo, folder)


def _intact(picture: Path) -> bool:
    with suppress(FileNotFoundError):
        return bool(pooch.file_hash(str(picture)) == picture.stem)
    return False


def _list(domain: str, dropped: Sequence[Drop]) -> Path:
    path = harvest_folder() / f"{domain}.dropped.jsonl"
    with jsonlines.open(path, "w") as file:
        file.write_all(drop._asdict() for drop in dropped)
    return path


def _finish(domain: str, entities: Sequence[Locked], dropped: Sequence[Drop], size: int) -> None:
    listing = _list(domain, dropped)
    if dropped:
        say(f"{domain}: left out {len(dropped):,}, which {listing} lists:")
        for reason, count in Counter(drop.reason for drop in dropped).most_common():
            say(f"{count:8,}  {reason}")
    if not entities:
        raise VcbError(f"No {domain} with sound facts and a free picture was found.")
    write_lock(table_of(domain), entities)
    say(f"{domain}: {len(entities):,} entities, in the table {table_of(domain)}.")
    if len(entities) < size:
        say(f"Shortfall: {domain} has {len(entities):,} of the {size:,} entities that were wanted.")
