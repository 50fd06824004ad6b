"""Putting the pages together: the board, a page for each benchmark and each model, and one to compare models."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from vlm_conflict_bench import __version__
from vlm_conflict_bench.api import built_in_specs, spec_for
from vlm_conflict_bench.disk import replacing
from vlm_conflict_bench.display import page_environment, theme
from vlm_conflict_bench.errors import VcbError
from vlm_conflict_bench.leaderboard import settings
from vlm_conflict_bench.leaderboard._profiles import ORIGINS, profiles
from vlm_conflict_bench.leaderboard._tables import bound_sign, capitalised, listed, part_title
from vlm_conflict_bench.leaderboard.checking import Checked
from vlm_conflict_bench.leaderboard.entry import slug
from vlm_conflict_bench.leaderboard.places import PLACES
from vlm_conflict_bench.leaderboard.site._addresses import Addresses
from vlm_conflict_bench.leaderboard.site._views import Axis, doubts, headlines, tables_by_model
from vlm_conflict_bench.leaderboard.site.downloads import JSON, Downloads, details
from vlm_conflict_bench.leaderboard.standings import VERIFICATION_LEVELS, Board, boards
from vlm_conflict_bench.results import Measure

_MODEL_PAGE = r"model-[a-z0-9-]+-[0-9a-f]{8}\.html"
_SPACE_CARD = "---\ntitle: vlm-conflict-bench\nsdk: static\n---\n\nMade by `vcb leaderboard build`.\n"


def write_site(entries: Sequence[Checked], out: Path, addresses: Addresses | None = None) -> Path:
    """Write the site into an empty folder or over an earlier site, and give its first page."""
    there = {path.name for path in out.iterdir() if not path.name.startswith(".")} if out.exists() else set()
    if there and JSON not in there:
        raise VcbError(f"{out} holds other files than a leaderboard's site: choose another --out.")
    tables, folder = boards(entries), files(__package__)
    numbers = Downloads(tables)
    texts = dict(_pages(tables, numbers, addresses or Addresses()))
    texts |= {name: folder.joinpath(name).read_text("utf-8") for name in ("site.css", "site.js", "search.js")}
    texts["site.css"] = theme() + texts["site.css"]
    if "README.md" not in there:  # its owner may have added to it
        texts["README.md"] = _SPACE_CARD
    made = numbers.files() | {name: text.encode() for name, text in texts.items()}
    out.mkdir(parents=True, exist_ok=True)
    for name, content in sorted(made.items(), key=lambda file: file[0] != JSON):
        with replacing(out / name) as draft:
            draft.write_bytes(content)
    for name in there - made.keys():
        if re.fullmatch(_MODEL_PAGE, name):
            (out / name).unlink()
    return out / "index.html"


def model_page(model: str) -> str:
    """The name of a model's page. Under any other name of the model, it is a page that leads there."""
    return f"model-{slug(model, model)}.html"


def _pages(tables: Sequence[Board], numbers: Downloads, addresses: Addresses) -> Iterator[tuple[str, str]]:
    specs = {spec.name: spec for spec in (*built_in_specs(), *(board.spec for board in tables))}
    names: dict[str, set[str]] = defaultdict(set)
    measures: dict[tuple[str, str], list[Measure]] = defaultdict(list)
    for board in tables:
        for row in board.rows:
            names[row.identity].add(row.model)
            if not board.where:
                measures[board.dataset, board.metric].append(row.measure)
    other_names = {model: sorted(own - {model}) for model, own in names.items()}
    environment = _environment(specs=specs, addresses=addresses, lines=numbers.lines, other_names=other_names)

    def page(template: str, here: str | None = None, **given: Any) -> str:
        return environment.get_template(template).render(given, here=here)

    everyone = profiles(tables)
    across: dict[str, Any] = {"profiles": everyone, "boards": [board for board in tables if not board.where]}
    axes = {key: Axis.over(own) for key, own in measures.items()}
    shown = {(row.task, row.metric) for each in everyone for name in specs for row in headlines(each, name)}
    yield "index.html", page("index.html", "index", axes=axes, shown=shown, **across)
    yield "compare.html", page("compare.html", "compare", **across)
    for dataset in specs:
        own = [board for board in tables if board.dataset == dataset]
        yield f"{dataset}.html", page("benchmark.html", dataset, boards=own)
    for model, own in tables_by_model(tables).items():
        yield model_page(model), page("model.html", model=model, boards=own)
        yield from ((model_page(name), page("moved.html", model=model)) for name in other_names[model])


def _environment(**of_site: object) -> jinja2.Environment:
    environment = page_environment(__package__)
    functions = (bound_sign, details, doubts, headlines, model_page, part_title, spec_for, settings.flattened)
    environment.globals |= {function.__name__: function for function in functions} | of_site
    environment.globals |= {
        "Axis": Axis,
        "LEVELS": VERIFICATION_LEVELS,
        "ORIGINS": ORIGINS,
        "PLACES": PLACES,
        "version": __version__,
    }
    environment.filters |= {
        "capitalised": capitalised,
        "listed": listed,
        "number_in": lambda note, notes: notes.index(note) + 1,
        "part_title": part_title,
        "plain": lambda value: value if isinstance(value, str) else json.dumps(value),
        "shell": shlex.quote,
    }
    return environment
