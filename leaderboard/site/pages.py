"""Putting the pages together: an index, a page for each benchmark and one for each model."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.ticker import MaxNLocator

from vlm_conflict_bench import __version__
from vlm_conflict_bench.api import BenchmarkSpec, built_in_specs, key_estimates, spec_for
from vlm_conflict_bench.disk import replacing
from vlm_conflict_bench.display import formatting
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.leaderboard import settings
from vlm_conflict_bench.leaderboard.checking import Checked, why_apart
from vlm_conflict_bench.leaderboard.entry import slug
from vlm_conflict_bench.leaderboard.places import PLACES
from vlm_conflict_bench.leaderboard.site.downloads import JSON, downloads
from vlm_conflict_bench.leaderboard.standings import VERIFICATION_LEVELS, Board, boards

_MODEL_PAGE = r"model-[a-z0-9-]+-[0-9a-f]{8}\.html"
_SPACE_CARD = "---\ntitle: vlm-conflict-bench\nsdk: static\n---\n\nMade by `vcb leaderboard build`.\n"


class Axis(NamedTuple):
    """The scale on which a table's intervals are drawn. It always shows zero."""

    ticks: list[float]

    @classmethod
    def of(cls, board: Board) -> "Axis":
        """Round numbers that span the table."""
        ends = [
            end for row in board.rows for end in (row.measure.low, row.measure.value, row.measure.high) if end
        ]
        low, high = (min(0, *ends), max(0, *ends)) if ends else (-1, 1)
        return cls([float(tick) for tick in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high)])

    def at(self, value: float) -> str:
        """Where a value lies, leaving room for the outer labels."""
        return f"{7 + 86 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}%"


def write_site(entries: Sequence[Checked], out: Path) -> Path:
    """Write the site into an empty folder or over an earlier site, and give its first page."""
    there = {path.name for path in out.iterdir() if not path.name.startswith(".")} if out.exists() else set()
    if there and JSON not in there:
        raise VcbError(f"{out} holds other files than a leaderboard's site: choose another --out.")
    tables = boards(entries)
    made = downloads(tables) | {name: text.encode() for name, text in _pages(entries, tables)}
    made |= {name: files(__package__).joinpath(name).read_bytes() for name in ("site.css", "site.js")}
    if "README.md" not in there:  # its owner may have added to it
        made["README.md"] = _SPACE_CARD.encode()
    out.mkdir(parents=True, exist_ok=True)
    for name, content in sorted(made.items(), key=lambda file: file[0] != JSON):
        with replacing(out / name) as draft:
            draft.write_bytes(content)
    for name in there - made.keys():
        if re.fullmatch(_MODEL_PAGE, name):
            (out / name).unlink()
    return out / "index.html"


def model_page(model: str) -> str:
    """The name of a model's page."""
    return f"model-{slug(model, model)}.html"


def _pages(entries: Sequence[Checked], tables: Sequence[Board]) -> Iterator[tuple[str, str]]:
    specs = {spec.name: spec for spec in (*built_in_specs(), *(board.spec for board in tables))}
    environment = _environment(specs)

    def page(template: str, **given: object) -> str:
        return environment.get_template(template).render(given)

    of_dataset = {name: [board for board in tables if board.dataset == name] for name in specs}
    models = sorted({row.model for board in tables for row in board.rows}, key=lambda m: (m.casefold(), m))
    rows = {
        model: [(b, g, row) for b in tables for g in b.groups for row in g.rows if row.model == model]
        for model in models
    }
    yield "index.html", page("index.html", here="index", of_dataset=of_dataset, rows=rows)
    for dataset, own in of_dataset.items():
        yield f"{dataset}.html", page("benchmark.html", here=dataset, boards=own)
    for model in models:
        of_model = sorted((entry for entry in entries if entry.header.model == model), key=_is_all_apart)
        papers = [(board, group, row) for board, group, row in rows[model] if row.entry is None]
        yield model_page(model), page("model.html", here=None, model=model, entries=of_model, papers=papers)


def _is_all_apart(entry: Checked) -> bool:
    return all(why_apart(entry.header, task) for task in entry.header.datasets)


def _environment(specs: Mapping[str, BenchmarkSpec]) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "Axis": Axis,
        "LEVELS": VERIFICATION_LEVELS,
        "PLACES": PLACES,
        "specs": specs,
        "spec_for": spec_for,
        "flattened": settings.flattened,
        "formatting": formatting,
        "key_estimates": key_estimates,
        "model_page": model_page,
        "provenance": lambda task: spec_for(task).provenance(task),
        "version": __version__,
        "why_apart": why_apart,
    }
    environment.filters["plain"] = lambda value: value if isinstance(value, str) else json.dumps(value)
    environment.filters["remarks"] = formatting.remarks
    return environment
