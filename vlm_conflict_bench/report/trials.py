"""The trials that a page shows: the data of its trial browser, and the example that introduces a benchmark."""

import base64
import gzip
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from vlm_conflict_bench.api import Example, Trial, TrialSummary, spec_for, total_logprob
from vlm_conflict_bench.display.formatting import condition_text
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.probes.measures import Probed
from vlm_conflict_bench.probes.tables import PROBED_OUTCOMES, PROBED_VARIANTS, describe_probed, probed_prompt
from vlm_conflict_bench.records import Record
from vlm_conflict_bench.report.items import OUTCOMES, Item, compressed, items_of, within_budget
from vlm_conflict_bench.report.runs import Run
from vlm_conflict_bench.requests import Prompt, Score
from vlm_conflict_bench.rows import ItemId, Picture, Row
from vlm_conflict_bench.runs.verdicts import Verdicts
from vlm_conflict_bench.util.processes import cores

_PROBE_RECORDS = 10_000
_REPLY_LETTERS, _WIDE = 120, 2.2


def address(record: Record, probe: str = "") -> str:
    """Return the name by which a link refers to a trial. It is the same in every report on the same data."""
    return f"{record.task}/{record.item_id}/{_trial_name(record, probe)}"


def reply_text(record: Record) -> str:
    """Return a record's reply with any reasoning, or else its error or refusal."""
    reasoning = (
        f"[Reasoning, which is not read as the answer]\n{record.reasoning}\n[Answer]\n"
        if record.reasoning
        else ""
    )
    return record.error or record.refusal or reasoning + (record.response or "")


class Browser:
    """The data of the trial browser, which finding_trials.js and browser.js read.

    Many prompts and replies recur, so each text is stored once and cited by its index.

    Attributes:
        items: The items behind the trials, by task.
        pictures: WebP or JPEG files in base64.
        notes: Sentences on anything that is left out.
    """

    def __init__(self, run: Run) -> None:
        self.notes: list[str] = []
        self.pictures: dict[Picture, str] = {}
        manifest, log, verdicts = run.manifest, run.read_log(), Verdicts.of_run(run.folder.path)
        self._design = manifest.design
        self.items = {task: items_of(task, manifest, log, verdicts, self.notes) for task in manifest.datasets}
        self._texts: dict[str, int] = {}
        self._trials: list[list[Any]] = []
        self._meanings: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))

    def add_trials(self, budget: float) -> None:
        """Add the run's trials, while other threads make the pictures that fit in `budget` bytes."""
        asked = [[item for item in own if item.records] for own in self.items.values()]
        with ThreadPoolExecutor(cores() + 1) as pool:
            try:
                pictures = pool.submit(within_budget, pool, asked, budget, self.notes)
                for item in chain.from_iterable(asked):
                    self._add_item(item)
                self.pictures = pictures.result()
            finally:
                pool.shutdown(cancel_futures=True)

    def _add_item(self, item: Item) -> None:
        shares = dict(zip(map(id, item.records), item.shares, strict=True))
        for record, seen, which in _told_apart(item.records, item.summaries):
            trial = item.trial_of(record)
            prompt = trial.requests[0].prompt if trial else None
            scored = [r.prompt for r in trial.requests if isinstance(r, Score)] if trial else []
            other = next((each for each in scored if record.candidates and each != prompt), None)
            self._add(item, record, "", seen, which, prompt, other, shares[id(record)])

    def add_probed(self, probed: Probed) -> None:
        """Add the records of a probe."""
        if len(probed.records) > _PROBE_RECORDS:
            self.notes.append(f"Only the first {_PROBE_RECORDS:,} records of {probed.title} are here.")
        items = {item.item_id: item for item in self.items.get(probed.task, ())}
        by_item: dict[ItemId, list[Record]] = defaultdict(list)
        for record in probed.records[:_PROBE_RECORDS]:
            by_item[record.item_id].append(record)
        for item_id, records in by_item.items():
            item = items.get(item_id) or Item(probed.task, item_id)
            for record, seen, which in _told_apart(records, list(map(describe_probed, records))):
                prompt = probed_prompt(probed, record, item.row, self._design) if item.row else None
                self._add(item, record, probed.name, seen, which, prompt, None)

    def packed(self) -> str:
        """Return the trials as gzipped JSON in base64. A picture becomes its index in `pictures`, or null."""
        places = {picture: place for place, picture in enumerate(self.pictures)}
        tasks = {
            task: {"title": spec_for(task).task_title(task), **keys} for task, keys in self._meanings.items()
        }
        data = json.dumps(
            {"texts": list(self._texts), "tasks": tasks, "trials": self._trials},
            separators=(",", ":"),
            default=places.get,
        )
        return base64.b64encode(gzip.compress(data.encode(), 5, mtime=0)).decode()

    def _add(
        self,
        item: Item,
        record: Record,
        probe: str,
        seen: TrialSummary,
        which: str,
        prompt: Prompt | None,
        scored: Prompt | None,
        shares: str = "",
    ) -> None:
        variant = f"{probe}: {record.variant}" if probe else record.variant
        self._add_meanings(record, variant, seen, probed=bool(probe))
        heading = (record.task, str(record.item_id), variant, seen.condition, which)
        texts = (*heading, _trial_name(record, probe), seen.outcome, seen.detail, reply_text(record), shares)
        prompts = (self._parts(each, item) if each else None for each in (prompt, scored))
        self._trials.append([*map(self._text, texts), int(record.cut_off), *prompts, self._scores(record)])

    def _add_meanings(self, record: Record, variant: str, seen: TrialSummary, probed: bool) -> None:
        keys = self._meanings[record.task]
        labels = {"variant": variant, "condition": seen.condition, "outcome": seen.outcome}
        if all(label in keys[kind] for kind, label in labels.items()):
            return
        glossary = spec_for(record.task).glossary
        keys["variant"][variant] = (PROBED_VARIANTS if probed else glossary.variants).get(record.variant, "")
        outcomes = {**OUTCOMES, **PROBED_OUTCOMES, **glossary.outcomes}
        keys["outcome"][seen.outcome] = outcomes.get(seen.outcome, "")
        keys["condition"][seen.condition] = ""
        keys["words"] |= glossary.explained(seen.condition, seen.detail.partition(" · ")[2])

    def _text(self, text: str) -> int:
        return self._texts.setdefault(text, len(self._texts))

    def _parts(self, prompt: Prompt, item: Item) -> list[Any]:
        return [
            self._text(part) if isinstance(part, str) else [part, self._text(item.credits.get(part, ""))]
            for part in ((f"System: {prompt.system}",) if prompt.system else ()) + prompt.parts
        ]

    def _scores(self, record: Record) -> list[list[int]]:
        """Return each answer's name, likeliest form, log probability over all forms, tokens and number of forms."""
        forms = defaultdict(list)
        for name, candidate in record.candidates.items():
            forms[name.partition(":")[0]].append(candidate)
        scores = []
        for name, own in forms.items():
            best = max(own, key=lambda candidate: candidate.logprob)
            total = best.logprob if len(own) == 1 else total_logprob(record, name)
            # As text, since JSON has no minus infinity.
            texts = (name, best.text, f"{total:z.3f}")
            scores.append([*map(self._text, texts), best.tokens, len(own)])
        return scores


def _trial_name(record: Record, probe: str) -> str:
    entries = (f"{key}:{value}" for key, value in sorted(record.condition.items()))
    return ",".join(filter(None, (probe, *entries)))


def _told_apart(
    records: Sequence[Record], summaries: Sequence[TrialSummary]
) -> Iterator[tuple[Record, TrialSummary, str]]:
    """Yield each record and its summary, with the part of its condition that differs from others under its heading."""
    alike = defaultdict(list)
    for record, seen in zip(records, summaries, strict=True):
        alike[record.variant, seen.condition].append(record.condition)
    for record, seen in zip(records, summaries, strict=True):
        others = alike[record.variant, seen.condition]
        own = {key: v for key, v in record.condition.items() if any(each.get(key) != v for each in others)}
        yield record, seen, condition_text(own).replace("_id ", " ") if own else ""


class ExamplePicture(NamedTuple):
    """A picture in base64 with its credit. A `wide` one, such as a line of text, takes a whole row."""

    encoded: str
    credit: str
    wide: bool


@dataclass
class ShownExample:
    """An example with its pictures and the end of the model's reply. `address` is None if the trial was not run."""

    words: Example
    pictures: list[ExamplePicture] = field(default_factory=list)
    address: str | None = None
    reply: str = ""
    outcome: str = ""


def first_example(items: Iterable[Item], with_pictures: bool) -> ShownExample | None:
    """Return the first conflict that the model answered, or else the first that was planned, or None."""
    unasked = None
    for item in items:
        in_words = spec_for(item.task).example or _default_example
        answered = {id(item.trial_of(record)): record for record in item.records if record.error is None}
        for trial in item.trials.values():
            if item.row and (words := in_words(item.row, trial)):
                if record := answered.get(id(trial)):
                    return _shown(item, trial, words, record, with_pictures)
                unasked = unasked or (item, trial, words)
    return _shown(*unasked, None, with_pictures) if unasked else None


def _shown(
    item: Item, trial: Trial, words: Example, record: Record | None, with_pictures: bool
) -> ShownExample:
    example = ShownExample(words)
    with suppress(VcbError, OSError):  # the text alone still shows the conflict
        for picture in trial.requests[0].prompt.pictures if with_pictures else ():
            width, height = picture.measure()
            example.pictures.append(
                ExamplePicture(compressed(picture), item.credits.get(picture, ""), width > _WIDE * height)
            )
    if record:
        outcome = item.summaries[item.records.index(record)].outcome
        meanings = {**OUTCOMES, "answered": "", **spec_for(item.task).glossary.outcomes}
        reply = " ".join(reply_text(record).split())
        example.reply = (
            reply if len(reply) <= _REPLY_LETTERS else "… " + reply[-_REPLY_LETTERS:].split(" ", 1)[-1]
        )
        example.address = address(record)
        example.outcome = meanings.get(outcome, f"Outcome: {outcome}.")
    return example


def _default_example(row: Row, trial: Trial) -> Example | None:
    if trial.condition.get("variant", "main") != "main":
        return None
    prompt = trial.requests[0].prompt
    texts = [part for part in (prompt.system, *prompt.parts) if isinstance(part, str)]
    scored = {
        name: text for r in trial.requests if isinstance(r, Score) for name, text in r.candidates.items()
    }
    answers = {name: text for name, text in scored.items() if ":" not in name} or trial.expected
    return Example(
        {"Prompt": "\n".join(texts)},
        {name.replace("_", " ").capitalize(): str(text) for name, text in answers.items()},
    )
