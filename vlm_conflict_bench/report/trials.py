"""The data of the page's trial browser. Records hold no prompts or pictures, so these are made again."""

import base64
import gzip
import heapq
import io
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from vlm_conflict_bench.api import Trial, benchmark_for, possible_trials, spec_for
from vlm_conflict_bench.builders.catalog import Catalog
from vlm_conflict_bench.errors import VcbError, first_line
from vlm_conflict_bench.pictures import Picture
from vlm_conflict_bench.probes.measures import Probed
from vlm_conflict_bench.probes.outcomes import describe_probed, probed_prompt
from vlm_conflict_bench.records import Record, condition_key
from vlm_conflict_bench.requests import Prompt, Score
from vlm_conflict_bench.rows import ItemId, Row, fingerprint
from vlm_conflict_bench.runs.folder import Log
from vlm_conflict_bench.runs.manifest import Manifest
from vlm_conflict_bench.runs.verdicts import Verdicts, with_verdicts

_SIDE, _QUALITY = 720, 60
_PROBE_RECORDS = 10_000


@dataclass
class _Item:
    task: str
    records: list[Record]
    finished: bool
    row: Row | None = None
    trials: dict[str, Trial] = field(default_factory=dict)
    credits: dict[Picture, str] = field(default_factory=dict)

    @property
    def pictures(self) -> list[Picture]:
        asked = (self.trials.get(condition_key(record.condition)) for record in self.records)
        return list(dict.fromkeys(p for trial in asked if trial for p in trial.requests[0].prompt.pictures))


@dataclass
class Browser:
    """`trials` is JSON, gzipped and in base64. `pictures` are WebP in base64. `notes` say what is missing."""

    trials: str
    pictures: list[str]
    notes: list[str]


def browser(
    manifest: Manifest, log: Log, verdicts: Verdicts | None, budget: float, probes: Sequence[Probed] = ()
) -> Browser:
    """Every trial, and the pictures of as many items as `budget` bytes allow."""
    notes: list[str] = []
    tasks = [list(_items(task, manifest, log, verdicts, notes)) for task in manifest.datasets]
    pictures = _thumbnails(tasks, budget, notes)
    places = {picture: place for place, picture in enumerate(pictures)}
    texts: dict[str, int] = {}

    def text(value: str) -> int:
        """Many prompts and replies recur, so each text is kept once."""
        return texts.setdefault(value, len(texts))

    def parts(prompt: Prompt, item: _Item) -> list[Any]:
        return [
            text(part) if isinstance(part, str) else [places.get(part), text(item.credits.get(part, ""))]
            for part in ((f"System: {prompt.system}",) if prompt.system else ()) + prompt.parts
        ]

    rows = []
    for item in (item for items in tasks for item in items):
        for record, seen in zip(item.records, spec_for(item.task).describe(item.records), strict=True):
            trial = item.trials.get(condition_key(record.condition))
            prompt = trial.requests[0].prompt if trial else None
            scored = (
                [r.prompt for r in trial.requests if isinstance(r, Score)]
                if trial and record.candidates
                else []
            )
            if record.error is not None or record.unanswered:
                seen = seen._replace(
                    outcome="error" if record.error is not None else str(record.finish_reason)
                )
            if not item.finished:
                seen = seen._replace(detail=f"{seen.detail} · In no estimate, as the item is unfinished")
            fields = (item.task, str(record.item_id), record.variant, *seen)
            rows.append(
                [
                    *map(text, (*fields, _reply_text(record))),
                    int(record.cut_off),
                    parts(prompt, item) if prompt else None,
                    next((text(str(each.parts[-1])) for each in scored if each != prompt), None),
                ]
            )
    by_id = {(item.task, item.records[0].item_id): item for items in tasks for item in items}
    for probed in probes:
        if len(probed.records) > _PROBE_RECORDS:
            notes.append(f"Only the first {_PROBE_RECORDS:,} records of {probed.title} are here.")
        for record in probed.records[:_PROBE_RECORDS]:
            own = by_id.get((record.task, record.item_id)) or _Item(record.task, [], False)
            prompt = probed_prompt(probed, record, own.row) if own.row else None
            names = (record.task, str(record.item_id), f"{probed.name}: {record.variant}")
            shown = map(text, (*names, *describe_probed(record), record.response or ""))
            rows.append([*shown, int(record.cut_off), parts(prompt, own) if prompt else None, None])
    packed = gzip.compress(json.dumps({"texts": list(texts), "trials": rows}).encode(), 6, mtime=0)
    return Browser(base64.b64encode(packed).decode(), list(pictures.values()), notes)


def _reply_text(record: Record) -> str:
    reasoning = (
        f"[Reasoning, which is not read as the answer]\n{record.reasoning}\n[Answer]\n"
        if record.reasoning
        else ""
    )
    return record.error or record.refusal or reasoning + (record.response or "")


def _items(
    task: str, manifest: Manifest, log: Log, verdicts: Verdicts | None, notes: list[str]
) -> Iterator[_Item]:
    """A task's items: first those with the most trials, as these went furthest, and then as samples take them."""
    benchmark, by_item = benchmark_for(task, manifest.design), defaultdict(list)
    for record in with_verdicts(task, log.records(task), verdicts):
        by_item[record.item_id].append(record)
    rows = {row.item_id: row for row in benchmark.ranked(_rows(task, manifest, notes))}
    finished = {records[0].item_id for records in log.finished(task)}
    ids: list[ItemId] = [item_id for item_id in {**rows, **by_item} if item_id in by_item]
    for item_id in sorted(ids, key=lambda each: -len(by_item[each])) if benchmark.stages > 1 else ids:
        item = _Item(task, by_item[item_id], item_id in finished, rows.get(item_id))
        if row := item.row:
            item.trials = {condition_key(trial.condition): trial for trial in possible_trials(benchmark, row)}
            item.credits = row.picture_credits()
            order = {key: place for place, key in enumerate(item.trials)}
            item.records.sort(key=lambda record: order.get(condition_key(record.condition), 0))
        yield item


def _rows(task: str, manifest: Manifest, notes: list[str]) -> Sequence[Row]:
    try:
        rows = Catalog(**manifest.inputs).rows(task)
    except KeyError:
        cause = "run.json does not say where its data is"
    except (VcbError, OSError) as error:
        cause = f"its data cannot be read ({first_line(error).rstrip('.')})"
    else:
        if fingerprint(rows) == manifest.datasets[task].fingerprint:
            return rows
        cause = "its data has changed since the run"
    notes.append(f"The prompts and pictures of {task} are not shown, as {cause}.")
    return ()


def _thumbnails(tasks: Sequence[Sequence[_Item]], budget: float, notes: list[str]) -> dict[Picture, str]:
    """The next item always comes from the task that has spent least, so small pictures are all included."""
    made: dict[Picture, str] = {}
    queue, total = [(0, index, 0) for index, items in enumerate(tasks) if items], 0
    while queue:
        spent, index, place = heapq.heappop(queue)
        item = tasks[index][place]
        try:
            new = {picture: _webp(picture) for picture in item.pictures if picture not in made}
        except (VcbError, OSError) as error:
            notes.append(f"Some pictures of {item.task} cannot be read: {first_line(error)}")
            continue
        size = sum(map(len, new.values()))
        if total + size > budget:
            notes.append(
                f"Only {place} of the {len(tasks[index])} items of {item.task} have their pictures here."
            )
            continue
        made.update(new)
        total += size
        if place + 1 < len(tasks[index]):
            heapq.heappush(queue, (spent + size, index, place + 1))
    return made


def _webp(picture: Picture) -> str:
    image, buffer = picture.load().copy(), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(buffer, "WEBP", quality=_QUALITY, method=1)
    return base64.b64encode(buffer.getvalue()).decode()
