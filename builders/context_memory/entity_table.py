"""Entity tables, in CSV or JSON Lines, as people and spreadsheets save them."""

import csv
import difflib
import io
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

from vlm_conflict_bench.builders.context_memory.domains import Domain, tidy
from vlm_conflict_bench.builders.context_memory.pairs import PROVENANCE, Entity
from vlm_conflict_bench.builders.photos import photo
from vlm_conflict_bench.disk import read_text
from vlm_conflict_bench.errors import VcbError

MAX_BYTES = 100_000_000
MAX_CELL = 10_000
REQUIRED = ("domain", "name", "image")
OPTIONAL = ("id", "aliases", "second_image", *PROVENANCE)

_SPELLINGS = {"license": "licence", "second_license": "second_licence", "alias": "aliases"}
NO_VALUE = frozenset({"", "-", "–", "—", "?", "n/a", "#n/a", "na", "nan", "null", "none", "unknown"})

Cells = dict[str, str]


def read_entities(path: Path, domains: Mapping[str, Domain]) -> list[Entity]:
    """The table's entities. Any fault is an error that names its line."""
    text = read_text(path, MAX_BYTES)
    lines = _json_lines(text) if path.suffix.lower() in (".jsonl", ".ndjson", ".json") else _csv_lines(text)
    entities: dict[tuple[str, str], Entity] = {}
    checked = set()
    try:
        for line, cells in lines:
            try:
                if (columns := tuple(cells)) not in checked:
                    _check_columns(columns, domains)
                    checked.add(columns)
                entity = _entity(cells, path.parent, domains)
            except VcbError as error:
                raise VcbError(f"line {line}: {error}") from error
            if entities.setdefault((entity.domain, entity.id), entity) is not entity:
                raise VcbError(f"line {line}: {entity.id!r} is listed twice. Give each entity its own id.")
    except VcbError as error:
        raise VcbError(f"{path}, {error}") from error
    if not entities:
        raise VcbError(f"{path} lists no entity.")
    return list(entities.values())


def column_name(heading: str) -> str:
    """A heading as it is compared: "Birth year" is `birth_year`."""
    name = re.sub(r"[ -]", "_", tidy(heading).lower())
    return _SPELLINGS.get(name, name)


def _check_columns(names: Collection[str], domains: Mapping[str, Domain]) -> None:
    """Other columns are ignored, but one that is nearly a known one would lose its facts unseen."""
    known = {*REQUIRED, *OPTIONAL, *(column for domain in domains.values() for column in domain.columns)}
    for name in names:
        if name not in known and (meant := difflib.get_close_matches(name, known - set(names), 1, 0.85)):
            raise VcbError(f"the column {name} is unknown: rename it, to {meant[0]} if that is meant.")


def _csv_lines(text: str) -> Iterator[tuple[int, Cells]]:
    """The header is the first row that has the required columns, under whichever separator gives them."""
    lines = io.StringIO(text).readlines()
    found = (
        (number, separator, header)
        for number, line in enumerate(lines[:50], start=1)
        for separator in ",;\t|"
        if set(REQUIRED) <= set(header := [column_name(cell.strip(' "\n')) for cell in line.split(separator)])
    )
    start, separator, header = next(found, (0, "", []))
    if not header:
        raise VcbError(f"line 1: no header with the columns {', '.join(REQUIRED)} was found.")
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise VcbError(f"line {start}: the column {min(repeated)} is there twice.")
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if not any(map(str.strip, row)) or [column_name(cell) for cell in row] == header:
                continue
            if any(cell.strip() for cell in row[len(header) :]):
                raise csv.Error(
                    f"more cells than the header has: put quotes around a value with {separator!r}"
                )
            yield start + reader.line_num, dict.fromkeys(header, "") | dict(zip(header, row, strict=False))
    except csv.Error as error:
        raise VcbError(f"line {start + reader.line_num}: {error}.") from error


def _json_lines(text: str) -> Iterator[tuple[int, Cells]]:
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise VcbError(f"line {number}: not a JSON object on one line ({error}).") from error
        if not isinstance(row, dict):
            raise VcbError(f"line {number}: each line must be one JSON object.")
        cells = {}
        for name, value in row.items():
            values = value if isinstance(value, list) else [value]
            if any(isinstance(each, list | dict) for each in values):
                raise VcbError(f"line {number}: {name} must be a text, a number or a list of them.")
            cells[column_name(name)] = "|".join(str(each) for each in values if each is not None)
        yield number, cells


def _entity(cells: Cells, folder: Path, domains: Mapping[str, Domain]) -> Entity:
    if long := [name for name, cell in cells.items() if len(cell) > MAX_CELL]:
        raise VcbError(f"{long[0]} is longer than the limit of {MAX_CELL:,} characters.")
    files = {name: cells.get(name, "").strip().replace("\\", "/") for name in ("image", "second_image")}
    cells = {name: tidy(cell) for name, cell in cells.items()}
    literal = (*REQUIRED, "credit", "second_credit")
    cells = {n: cell for n, cell in cells.items() if cell.lower() not in NO_VALUE or (cell and n in literal)}
    if missing := [name for name in REQUIRED if name not in cells]:
        raise VcbError(f"the entity has no {missing[0]}.")
    domain_name = column_name(cells["domain"])
    if domain_name not in domains:
        raise VcbError(
            f"unknown domain {cells['domain']!r}: choose from {', '.join(domains)}, "
            "or define it in --domains FILE."
        )
    domain = domains[domain_name]
    facts = _facts(cells, domain)
    if not domain.stated(facts):
        missing = [name for name in domain.columns if name not in facts]
        raise VcbError(
            f"{cells['name']} has no fact that a context can state: it lacks {', '.join(missing)}."
        )
    return Entity(
        id=_whole(cells.get("id", cells["name"])),
        domain=domain_name,
        name=cells["name"],
        image=photo(folder / files["image"]),
        facts=facts,
        aliases=_values(cells.get("aliases", "")),
        second_image=photo(folder / files["second_image"]) if "second_image" in cells else None,
        provenance={name: cells[name] for name in PROVENANCE if name in cells},
    )


def _whole(cell: str) -> str:
    """A whole number without the decimals that a spreadsheet may give it."""
    return re.sub(r"^(\d+)\.00?$", r"\1", cell)


def _values(cell: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, cell.split("|")))))


def _facts(cells: Cells, domain: Domain) -> dict[str, list[str]]:
    facts = {name: values for name in domain.columns if (values := _values(cells.get(name, "")))}
    for name in facts:
        if name == "year" or (name in domain.relations and domain.relations[name].kind == "year"):
            facts[name] = [_year(name, value) for value in facts[name]]
        elif name in domain.relations and not any(
            re.fullmatch(r"\d+\.\d+", v) for v in domain.relations[name].pool
        ):
            facts[name] = [_whole(value) for value in facts[name]]
    for name, relation in domain.relations.items():
        if relation.date is not None and relation.date in facts:
            day = _date(relation.date, facts[relation.date][0])
            facts[relation.date] = [day.isoformat()]
            if facts.setdefault(name, [str(day.year)])[0] != str(day.year):
                raise VcbError(f"{name} {facts[name][0]} disagrees with {relation.date} {day}.")
    return facts


def _year(column: str, value: str) -> str:
    match = re.fullmatch(r"0*([1-9],?\d{3}|[1-9]\d{0,2})(?:[.,]0{1,2})?", value)
    if not match:
        raise VcbError(f"{column} is {value!r}, not an exact year such as 1889. Leave a vague one empty.")
    return match[1].replace(",", "")


def _date(column: str, value: str) -> date:
    """Only forms that leave no doubt: the year first, or the month by name."""
    for form in ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"):
        with suppress(ValueError):
            return datetime.strptime(re.sub("[-,]", " ", value), form).date()
    try:
        return date.fromisoformat(re.sub(r"[ T]00:00(:00)?Z?$", "", value).replace("/", "-"))
    except ValueError:
        raise VcbError(f"{column} is {value!r}: write it as year-month-day, such as 1989-12-13.") from None
