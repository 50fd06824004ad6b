"""A run's items with their prompts, and compressed copies of their pictures for a page.

Records hold neither prompts nor pictures, so both are rebuilt from the dataset.
"""

import base64
import heapq
import io
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import cached_property, partial

from vlm_conflict_bench.api import Trial, TrialSummary, benchmark_for, possible_trials, spec_for
from vlm_conflict_bench.attribution.refusals import ending, is_lost
from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.errors import VcbError, first_line
from vlm_conflict_bench.records import Record, condition_key
from vlm_conflict_bench.rows import ItemId, Picture, Row
from vlm_conflict_bench.runs.folder import Log
from vlm_conflict_bench.runs.manifest import Manifest
from vlm_conflict_bench.runs.stored_rows import stored_rows
from vlm_conflict_bench.runs.verdicts import Verdicts, with_verdicts
from vlm_conflict_bench.util.cache import cached_bytes
from vlm_conflict_bench.util.digests import digest
from vlm_conflict_bench.util.processes import cores

OUTCOMES = {
    "error": "The trial failed, and is asked again when the run resumes.",
    "refused": "The server refused the prompt, or the model declined to answer.",
    "empty": "The model's reply was empty each time it was asked.",
    "answered": "The model answered. This benchmark does not label single replies.",
    "cut off": "The reply ended at the token limit.",
}
"""The outcomes that a trial of any benchmark can have, with their meanings."""
_PIXELS, _LONGEST = 600_000, 16_000
"""The largest area and side of a copy. Limiting the area keeps a tall chart legible; WebP limits the side."""
_WEBP_QUALITY, _JPEG_QUALITY = 45, 52
_COLOURS_OF_A_DRAWING = 10_000
"""The most colours of a picture saved as WebP, which keeps edges sharp. JPEG saves photos four times as fast."""


@dataclass
class Item:
    """One item's records and, if the dataset is available, its row and its possible trials by condition."""

    task: str
    item_id: ItemId
    row: Row | None = None
    trials: dict[str, Trial] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)
    finished: bool = False

    def trial_of(self, record: Record) -> Trial | None:
        """Return the trial that a record answers, or None if the dataset is not available."""
        return self.trials.get(condition_key(record.condition))

    @cached_property
    def pictures(self) -> list[Picture]:
        """The pictures that the model was shown."""
        asked = filter(None, map(self.trial_of, self.records))
        return list(
            dict.fromkeys(picture for trial in asked for picture in trial.requests[0].prompt.pictures)
        )

    @cached_property
    def credits(self) -> dict[Picture, str]:
        """The credit line of each picture that has one."""
        return self.row.picture_credits() if self.row else {}

    @cached_property
    def summaries(self) -> list[TrialSummary]:
        """A summary of each record, in the same order."""
        described = spec_for(self.task).describe(self.records) if self.records else ()
        return [self._with_status(record, seen) for record, seen in zip(self.records, described, strict=True)]

    @property
    def shares(self) -> list[str]:
        """For each record, the shares of the plain answer in which it counts, with spaces between them."""
        counted = spec_for(self.task).counted(self.records) if self.finished else [None] * len(self.records)
        return [" ".join(each.outcome.counts_as) if each and each.is_headline else "" for each in counted]

    def _with_status(self, record: Record, seen: TrialSummary) -> TrialSummary:
        if record.error is not None or is_lost(record):
            seen = seen._replace(outcome="error" if record.error is not None else str(ending(record)))
        if not self.finished:
            seen = seen._replace(detail=f"{seen.detail} · In no estimate, as the item is unfinished")
        return seen


def planned_items(task: str, manifest: Manifest, notes: list[str]) -> Iterator[Item]:
    """Yield a task's items in sampling order, without records. If the data is unavailable, add the cause to `notes`."""
    benchmark, taken = benchmark_for(task, manifest.design), set(manifest.datasets[task].item_ids)
    for row in benchmark.ranked(_rows(task, manifest, notes)):
        if row.item_id in taken:
            trials = {condition_key(trial.condition): trial for trial in possible_trials(benchmark, row)}
            yield Item(task, row.item_id, row, trials)


def items_of(
    task: str, manifest: Manifest, log: Log, verdicts: Verdicts | None, notes: list[str]
) -> list[Item]:
    """Return a task's items with their records. In a task with stages, items with the most records come first."""
    items, by_item = {item.item_id: item for item in planned_items(task, manifest, notes)}, defaultdict(list)
    for record in with_verdicts(task, log.records(task), log, verdicts):
        by_item[record.item_id].append(record)
    finished = set(log.finished_ids(task))
    for item_id, records in by_item.items():
        item = items.setdefault(item_id, Item(task, item_id))
        order = {key: place for place, key in enumerate(item.trials)}
        item.records = sorted(records, key=lambda record: order.get(condition_key(record.condition), 0))
        item.finished = item_id in finished
    staged = benchmark_for(task, manifest.design).stages > 1
    return sorted(items.values(), key=lambda item: -len(item.records) if staged else 0)


def _rows(task: str, manifest: Manifest, notes: list[str]) -> Sequence[Row]:
    try:
        return stored_rows(Catalog(**manifest.inputs), task, manifest.datasets[task].fingerprint)
    except (VcbError, OSError) as error:
        notes.append(f"The prompts and pictures of {task} are not shown. {first_line(error).rstrip('.')}.")
        return ()


def compressed(picture: Picture) -> str:
    """Return a compressed copy in base64. It is cached, since reports on the same data show the same pictures."""
    name = digest(picture.key, _PIXELS, _WEBP_QUALITY, _JPEG_QUALITY, _COLOURS_OF_A_DRAWING)
    return base64.b64encode(cached_bytes(name, partial(_compress, picture))).decode()


def data_url(encoded: str) -> str:
    """Return the `data:` URL of a `compressed` picture. Every JPEG begins with the same three bytes."""
    return f"data:image/{'jpeg' if encoded.startswith('/9j/') else 'webp'};base64,{encoded}"


def _compress(picture: Picture) -> bytes:
    image, buffer = picture.load(), io.BytesIO()
    if (scale := min(math.sqrt(_PIXELS / math.prod(image.size)), _LONGEST / max(image.size))) < 1:
        image = image.resize((math.ceil(scale * image.width), math.ceil(scale * image.height)))
    if image.getcolors(_COLOURS_OF_A_DRAWING):
        image.save(buffer, "WEBP", quality=_WEBP_QUALITY, method=1)
    else:
        image.save(buffer, "JPEG", quality=_JPEG_QUALITY, optimize=True)
    return buffer.getvalue()


def within_budget(
    pool: Executor, tasks: Sequence[Sequence[Item]], budget: float, notes: list[str]
) -> dict[Picture, str]:
    """Compress items' pictures until the budget is spent, always from the task that has used the fewest bytes."""
    if not budget:
        notes.append("The page holds no pictures, as --pictures-mb is 0.")
        return {}
    made: dict[Picture, str] = {}
    begun: dict[Picture, Future[dict[Picture, str]]] = {}
    queue, total = [(0, index, 0) for index, items in enumerate(tasks) if items], 0
    while queue:
        spent, index, place = heapq.heappop(queue)
        items = tasks[index]
        # One thread takes an item, as its pictures have much in common.
        for item in items[place : place + cores()]:
            if due := [picture for picture in item.pictures if picture not in begun]:
                begun |= dict.fromkeys(due, pool.submit(_all_compressed, due))
        try:
            new = {each: begun[each].result()[each] for each in items[place].pictures if each not in made}
        except (VcbError, OSError) as error:
            notes.append(f"Some pictures of {items[0].task} cannot be read: {first_line(error)}")
            continue
        if total + (size := sum(map(len, new.values()))) > budget:
            share = f"Only {place} of the" if place else "None of the"
            notes.append(f"{share} {len(items)} items of {items[0].task} have their pictures here.")
            continue
        made.update(new)
        total += size
        if place + 1 < len(items):
            heapq.heappush(queue, (spent + size, index, place + 1))
    return made


def _all_compressed(pictures: Sequence[Picture]) -> dict[Picture, str]:
    return {picture: compressed(picture) for picture in pictures}
