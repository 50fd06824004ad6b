"""The leaderboard's tables, filled from entries and published figures."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vlm_conflict_bench.api import BenchmarkSpec, built_in_specs, spec_for, split
from vlm_conflict_bench.api.registry import listing_of
from vlm_conflict_bench.display import EstimateLookup, remarks
from vlm_conflict_bench.leaderboard.boards import (
    ORIGINS,
    Board,
    Group,
    Standing,
    capitalised,
    part_title,
    profiles,
    sort_name,
)
from vlm_conflict_bench.leaderboard.checking import Checked, why_apart
from vlm_conflict_bench.leaderboard.places import compare_rates, place, place_by_intervals
from vlm_conflict_bench.metrics.bootstrap import FEW, NO_VARIATION
from vlm_conflict_bench.remarks import Remark, kind_of, listed
from vlm_conflict_bench.results import Estimate, Measure, Slice

_POOLED = Remark(
    "derived",
    "Pooled here, with each part weighted by its n. The interval allows for any correlation between the parts, so it "
    "is conservative.",
)
_API = "Served through an API: the revision and dtype are unknown, and the model may since have changed."
_OLDER = "Run by an earlier release, which had other token limits and controls."
_UNIT_RANGES = {"%": (0, 100), "points": (-100, 100)}


def pooled(parts: Mapping[str, Measure], unit: str = "") -> Measure:
    """Return the mean of several named means, each weighted by its n.

    A weighted sum's standard error is at most the weighted sum of its terms' errors. So the ends of the interval are
    pooled like the values, which needs no independence: the parts may share their entities. A part that
    is too small for an interval counts with the whole range that its `unit` allows.
    """
    known = {name: part for name, part in parts.items() if part.value is not None}
    if len(known) < 2:
        return next(iter((known or parts).values()))
    if unit in _UNIT_RANGES and any(part.low is not None for part in known.values()):
        widest = dict(zip(("low", "high"), _UNIT_RANGES[unit], strict=True))
        known |= {name: part.model_copy(update=widest) for name, part in known.items() if part.low is None}
    counts = [part.n for part in known.values()]
    ends = {end: [getattr(part, end) for part in known.values()] for end in ("value", "low", "high")}
    means = {end: np.average(own, weights=counts) for end, own in ends.items() if None not in own}
    warnings = []
    for name, part in known.items():
        for text in part.warnings:
            if all(text in other.warnings for other in known.values()):
                warnings.append(text)
            elif kind_of(text) != "derived":
                warnings.append(Remark(kind_of(text), f"{capitalised(name)}: {text}"))
    reason = next((part.reason for part in known.values() if part.low is None), None)
    return Measure(**means, n=sum(counts), reason=reason).warn(*dict.fromkeys([*warnings, _POOLED]))


def published_on(task: str) -> Iterator[EstimateLookup]:
    """Yield each model's published figures, with derived and pooled ones, and with a run's usual warnings."""
    spec, listing = spec_for(task), listing_of(task)
    for figures in spec.published_on(task):
        own = list(listing.paper.derive(figures) if listing.paper else figures.estimates)
        wholes = _pooled_over(spec, own, listing.split_by) if listing.split_by and listing.rate else ()
        yield EstimateLookup(figures.model, map(_with_interval_warnings, [*wholes, *own]))


def _identities(tasks: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """Return each name's canonical model name. Case is ignored, and a paper's short name maps to the Hub's name."""
    known = {
        name.casefold(): on_hub
        for task in tasks
        if (paper := listing_of(task).paper)
        for in_paper, on_hub in paper.hub_names.items()
        for name in (in_paper, on_hub)
    }
    return {name: known.setdefault(name.casefold(), name) for name in sorted(names)}


def _pooled_over(spec: BenchmarkSpec, estimates: Iterable[Estimate], key: str) -> Iterator[Estimate]:
    """Yield a whole task's figures, by pooling those of its slices over one key."""
    parts: dict[tuple[str, str, tuple[tuple[str, str | float], ...]], dict[str, Measure]] = {}
    for each in (each for each in estimates if key in each.slice and each.n):
        rest = tuple((name, value) for name, value in each.slice.items() if name != key)
        name = spec.glossary.phrase(key, each.slice[key])
        parts.setdefault((each.task, each.metric, rest), {})[name] = each
    for (task, metric, rest), own in parts.items():
        yield Estimate(**dict(pooled(own)) | {"task": task, "metric": metric, "slice": dict(rest)})


def _with_interval_warnings(figure: Estimate) -> Estimate:
    if figure.low is None:
        return figure
    if 0 < figure.n < FEW:
        figure = figure.warn(Remark("few_cases", f"Only {figure.n} cases: the interval is too narrow."))
    return figure.warn(NO_VARIATION) if figure.low == figure.high else figure


class _Source(NamedTuple):
    """One model's figures on one task, from a paper or an entry."""

    figures: EstimateLookup
    entry: Checked | None = None
    apart: Sequence[str] = ()


def boards(entries: Sequence[Checked]) -> list[Board]:
    """Return every table that has a row, with the papers' figures included.

    The summaries come first, and then the tasks that have a ranked entry.
    """
    sources, names = _sources_and_names(entries)
    found = [board for task, own in sources.items() for board in _boards(task, own, names) if board.rows]
    datasets = dict.fromkeys(board.dataset for board in found if board.listing.rate)
    summaries = (_summary(dataset, found) for dataset in datasets)
    return [*(summary for summary in summaries if summary.rows), *found]


def answers(entries: Sequence[Checked]) -> list[Board]:
    """Return the tables that answer the front page's questions. A run that is listed apart is in none."""
    sources, names = _sources_and_names(entries)
    found = []
    for task, own in sources.items():
        for table in listing_of(task).tables:
            board, rows = Board(task, table.metric, table.where, listed=table), []
            for figures, entry, apart in own:
                if not apart and (measure := figures(table.metric, **table.where)).value is not None:
                    row = Standing(
                        figures.model, names[figures.model], task, table.metric, table.where, measure, entry
                    )
                    row.beside = _columns(row, figures, table.beside)
                    row.notes = _notes(row)
                    rows.append(row)
            rows.sort(key=lambda row: (-(row.measure.value or 0), sort_name(row.identity), row.settings))
            board.groups = _grouped(board, rows)
            for group in board.groups:
                place_by_intervals(group)
            found += [board] if rows else []
    return found


def _sources_and_names(entries: Sequence[Checked]) -> tuple[dict[str, list[_Source]], dict[str, str]]:
    """Return each task's sources, with the tasks that have a ranked entry first, and each model's canonical name."""
    built_in = [task for spec in built_in_specs() for task in spec.tasks]
    tasks = dict.fromkeys([*built_in, *sorted(task for each in entries for task in each.header.datasets)])
    sources = {task: list(_sources(task, entries)) for task in tasks}
    ordered = sorted(tasks, key=lambda task: not any(s.entry and not s.apart for s in sources[task]))
    names = _identities(tasks, {s.figures.model for own in sources.values() for s in own})
    return {task: sources[task] for task in ordered}, names


def _sources(task: str, entries: Sequence[Checked]) -> Iterator[_Source]:
    runs = [entry for entry in entries if task in entry.header.datasets]
    for entry in (entry for entry in runs if not any(_replaces(other, entry, task) for other in runs)):
        own = (estimate for estimate in entry.scores.results.estimates if estimate.task == task)
        yield _Source(EstimateLookup(entry.header.model, own), entry, why_apart(entry.header, task))
    yield from map(_Source, published_on(task))


def _replaces(fuller: Checked, entry: Checked, task: str) -> bool:
    """Return whether one entry repeats another's run of a task with the controls added, and is confirmed as far.

    With a row for each, a model would be placed against itself, and would count twice in the others' places.
    """
    new, old = fuller.header, entry.header
    if old.controls or not new.controls or new.model != old.model or (entry.rerun and not fuller.rerun):
        return False
    ours, theirs = (
        (each.label, each.datasets[task], each.variants, each.judge, why_apart(each, task))
        for each in (new, old)
    )
    return ours == theirs and new.protocol >= old.protocol


def _boards(task: str, sources: Sequence[_Source], names: Mapping[str, str]) -> Iterator[Board]:
    listing = listing_of(task)
    headline, *others = listing.metrics
    views: list[tuple[str, Slice]] = [(headline, {})]
    if key := listing.split_by:
        values = sorted({value for source in sources for value in source.figures.slices(key)})
        views += [(headline, {key: value}) for value in values]
    for metric, where in (*views, *((metric, {}) for metric in others)):
        board = Board(task, metric, where)
        # A run without a value on the whole task has a row, which says why.
        shown = (each for each in sources if each.figures.has(metric, **where) or (each.entry and not where))
        board.groups = _grouped(board, [_row(board, each, names[each.figures.model]) for each in shown])
        yield _ordered(board)


def _grouped(board: Board, rows: Sequence[Standing]) -> list[Group]:
    """Return the rows in groups: the full runs on each version of the data, the published, and those apart."""
    versions = defaultdict(list)
    for row in rows:
        if row.entry and not row.apart:
            versions[row.entry.header.datasets[board.task].version or 0].append(row)
    papers, apart = ([row for row in rows if row.origin == origin] for origin in ("published", "apart"))
    groups = [
        *(Group(f"Full runs on data version {v}", True, versions[v]) for v in sorted(versions)[::-1]),
        Group("Published, on the paper's own data", False, papers, board.spec.provenance(board.task)),
        Group(ORIGINS["apart"], False, apart),
    ]
    return [group for group in groups if group.rows]


def _row(board: Board, source: _Source, identity: str) -> Standing:
    listing, where, (figures, entry, apart) = board.listing, board.where, source
    measure = figures(board.metric, **where)
    row = Standing(figures.model, identity, board.task, board.metric, where, measure, entry, apart)
    if board.metric == listing.metrics[0]:
        if rate := listing.rate:
            row.rates = _columns(
                row, figures, {name: (rate.metric, own) for name, own in rate.columns.items()}
            )
        row.beside = _columns(row, figures, listing.beside)
    if entry and board.metric in listing.placed_by:
        row.placed_by = figures(listing.placed_by[board.metric], **where)
    row.notes = _notes(row)
    if entry:
        _add_run(row, entry)
    return row


def _columns(
    row: Standing, figures: EstimateLookup, columns: Mapping[str, tuple[str, Slice]]
) -> dict[str, Standing]:
    """Return a row's standing on each of these columns for which it has a value. Their slices amend its own."""
    return {
        name: row.about(metric, {**row.where, **own}, found)
        for name, (metric, own) in columns.items()
        if (found := figures(metric, **{**row.where, **own})).value is not None
    }


def _notes(row: Standing) -> list[str]:
    """Return the remarks on a row's value, and the warnings on its other columns."""
    columns = (*row.rates.values(), *row.beside.values())
    others = [*(column.measure for column in columns), row.placed_by or Measure()]
    return list(dict.fromkeys([*remarks(row.measure), *(text for each in others for text in each.warnings)]))


def _add_run(row: Standing, entry: Checked) -> None:
    """Add what only a run has: its finding, the value by its judge's labels, and notes on how it was run."""
    key = row.task, row.metric, row.where
    row.finding = next((f for f in entry.scores.results.findings if (f.task, f.metric, f.slice) == key), None)
    if entry.header.protocol == 1:
        row.notes.append(_OLDER)
    if entry.header.remote:
        row.notes.append(_API)
    for judged in entry.scores.judged:
        if (judged.task, judged.metric, judged.slice) == key and judged.value is not None:
            row.judged = judged
            row.notes += [f"With the judge: {note}" for note in remarks(judged) if note not in row.notes]


def _summary(dataset: str, boards: Sequence[Board]) -> Board:
    """Return a table of each model pooled over its tasks. Models with the same tasks and data form a group."""
    own = [board for board in boards if board.dataset == dataset]
    board = Board(dataset, listing_of(dataset).metrics[0], {})
    groups: dict[str, Group] = {}
    for profile in (profile for profile in profiles(own) if profile.origin != "apart"):
        parts = [row for row in profile.rows.values() if row.metric == board.metric and row.measure.n]
        if parts:
            title = f"{ORIGINS[profile.origin]}: {listed([_data_title(part) for part in parts])}"
            source = "" if parts[0].entry else board.spec.provenance(parts[0].task)
            groups.setdefault(title, Group(title, False, [], source)).rows.append(_pooled_row(parts))
    board.groups = list(groups.values())
    return _ordered(board)


def _data_title(row: Standing) -> str:
    version = row.entry.header.datasets[row.task].version if row.entry else 1
    return part_title(row.task) + ("" if version == 1 else f" (data version {version})")


def _pooled_row(parts: Sequence[Standing]) -> Standing:
    first, dataset = parts[0], split(parts[0].task)[0]
    unit = spec_for(first.task).glossary.term(first.metric).unit
    measure = pooled({part_title(part.task): part.measure for part in parts}, unit)
    row = replace(first.about(first.metric, first.where, measure), task=dataset, pooled=parts)
    row.rates = {name: _pooled_row([part.rates[name] for part in parts]) for name in first.rates}
    row.notes = _notes(row) + [note for note in (_OLDER, _API) if any(note in part.notes for part in parts)]
    return row


def _ordered(board: Board) -> Board:
    """Place and sort a table's rows: placed rows first, then the others by value. Rows listed apart go by name."""
    for group in board.groups:
        group.rows.sort(key=lambda row: (sort_name(row.identity), row.settings))
        if any(row.apart for row in group.rows):
            continue
        group.rows.sort(key=lambda row: (row.measure.value is None, -(row.measure.value or 0)))
        compare_rates(board, group)
        if group.ranked:
            place(board, group)
            group.rows.sort(key=_by_place)
    return board


def _by_place(row: Standing) -> tuple[float, float]:
    if not (row.place or row.tied):
        return math.inf, 0
    return sum(row.place or ()), -((row.placed_by or row.measure).value or 0)
