"""A stand-in for Wikimedia on loopback. SPARQL runs on Oxigraph; other replies have the recorded shapes.

It limits, lags and fails as the services are reported to, by the clock `now`, which only `sleep` moves on.
"""

import hashlib
import io
import threading
import zlib
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import pandas as pd
import pyoxigraph as ox
from local_http import Reply, serving
from PIL import Image

WD, WDT = "http://www.wikidata.org/entity/", "http://www.wikidata.org/prop/direct/"
XSD = "http://www.w3.org/2001/XMLSchema#"
LABEL, SITELINKS = "http://www.w3.org/2000/01/rdf-schema#label", "http://wikiba.se/ontology#sitelinks"
UNKNOWN, NONE = {"snaktype": "somevalue"}, {"snaktype": "novalue"}
TIMED_OUT = b"SPARQL-QUERY: queryStr=...\njava.util.concurrent.TimeoutException\n\tat java.util.concurrent"
QLEVER_TIMED_OUT = Reply({"status": "ERROR", "exception": "Operation timed out. Last operation: Join"}, 429)
QLEVER_CUT_SHORT = Reply(b'{"results": {"bindings": [\n !!!!>># An error has occurred: Operation timed out.')
STANDARD_WIDTHS = (20, 40, 60, 120, 250, 330, 500, 960, 1280, 1920, 3840)


def snak(value):
    """From an item's id, a text, or a snak."""
    if isinstance(value, dict):
        return value
    if value[0] == "Q" and value[1:].isdigit():
        return _valued(
            "wikibase-entityid", {"entity-type": "item", "numeric-id": int(value[1:]), "id": value}
        )
    return _valued("string", value)


def when(year, month=0, day=0, precision=None, calendar="Q1985727"):
    time = f"{year:+05}-{month:02}-{day:02}T00:00:00Z"
    precision = precision or (11 if day else 9)
    rest = {"timezone": 0, "before": 0, "after": 0}
    return _valued("time", {"time": time, **rest, "precision": precision, "calendarmodel": WD + calendar})


def words(text, language="en"):
    return _valued("monolingualtext", {"text": text, "language": language})


def claim(value, rank="normal", **qualifiers):
    extra = {"qualifiers": {name: [snak(each)] for name, each in qualifiers.items()}} if qualifiers else {}
    return {"mainsnak": snak(value), "type": "statement", "rank": rank, **extra}


def _valued(kind, value):
    return {"snaktype": "value", "datavalue": {"value": value, "type": kind}}


def placeholder(name, size=(240, 180)):
    """A JPEG that is unlike any other name's."""
    image = Image.frombytes("RGB", (5, 4), hashlib.sha512(name.encode()).digest()[:60]).resize(size)
    image.save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


@dataclass
class File:
    """A file on Commons. Its `content` is bytes, an HTTP status, or by default a placeholder.

    Bytes are served as they are. Of a `source` picture, a thumbnail is scaled to its width.
    """

    licence: str = "CC BY-SA 4.0"
    artist: str = '<a href="//commons.wikimedia.org/wiki/User:A" title="User:A">A &amp; B</a>'
    content: bytes | int | None = None
    timestamp: str = "2020-01-01T00:00:00Z"
    width: int = 3000
    height: int | None = None
    mediatype: str = "BITMAP"
    older: "File | None" = None
    source: Path | None = None
    api_error: str | None = None
    """The code with which `imageinfo` fails any request that includes the file."""


@dataclass
class Limit:
    """So many requests in so many seconds. One more gets a 429, as do all that ignore its `Retry-After`."""

    requests: int
    seconds: float
    retry_after: int


class Wikimedia:
    """Add items and files, then serve them. `interfere(request)` may give a reply in place of its own."""

    def __init__(self):
        self.entities, self.files, self.leads, self.redirects, self.moved = {}, {}, {}, {}, {}
        self.requests, self.most_at_once, self.infos_per_reply = [], 0, 30
        self.interfere, self.picture, self.address = lambda request: None, placeholder, None
        self._store, self._open, self._lock = ox.Store(), 0, threading.Lock()
        self.articles, self.renamed, self.disambiguations = {}, {}, set()
        self.now, self.query_lag, self.entities_per_reply, self.widths = 0.0, 0, 50, STANDARD_WIDTHS
        self.limits, self.refusals = {"original": Limit(10, 600, 600)}, Counter()
        self._times, self._barred, self._failed_scalings = defaultdict(list), defaultdict(float), Counter()

    def sleep(self, seconds):
        self.now += seconds

    def add(
        self, id_, label, links=0, *, description=None, aliases=(), article=None, language="en", **claims
    ):
        """An item. Each property is a value, a claim, a list of them, or None. Its pictures go on Commons."""
        lists = {name: each if isinstance(each, list) else [each] for name, each in claims.items() if each}
        claims = {
            n: [c if isinstance(c, dict) and "rank" in c else claim(c) for c in cs] for n, cs in lists.items()
        }
        self.entities[id_] = {
            "type": "item",
            "id": id_,
            "lastrevid": 1000,
            "labels": {language: {"language": language, "value": label}},
            "descriptions": {"en": {"language": "en", "value": description}} if description else [],
            "aliases": {"en": [{"language": "en", "value": each} for each in aliases]} if aliases else [],
            "claims": claims or [],
            "sitelinks": {
                site: {"site": site, "title": article or label, "badges": []}
                for site in ["enwiki" if article else "dewiki", *(f"x{n}wiki" for n in range(1, links))][
                    :links
                ]
            },
        }
        self.articles |= {article: id_} if article else {}
        self._triple(WD + id_, LABEL, ox.Literal(label, language=language))
        self._triple(WD + id_, SITELINKS, ox.Literal(links))
        for name, each in claims.items():
            rank = "preferred" if any(c["rank"] == "preferred" for c in each) else "normal"
            for main in (c["mainsnak"] for c in each if c["rank"] == rank and c["mainsnak"] != NONE):
                self._triple(WD + id_, WDT + name, _term(main))
            for value in (c["mainsnak"].get("datavalue", {}) for c in each):
                if value.get("type") == "string":
                    self.files.setdefault(value["value"], File())
        return id_

    def _triple(self, subject, predicate, value):
        self._store.add(ox.Quad(ox.NamedNode(subject), ox.NamedNode(predicate), value))

    @contextmanager
    def served(self):
        with serving(self._answer) as self.address:
            yield self.address

    def asked(self, service):
        return [request for request in self.requests if request.path.startswith(f"/{service}")]

    def _answer(self, request):
        with self._lock:
            self.requests.append(request)
            self._open += 1
            self.most_at_once = max(self.most_at_once, self._open)
        try:
            if "(" not in request.headers.get("User-Agent", ""):
                return Reply(b"Please set a user-agent", 403)
            if any(request.fields.get(name, "").count("|") >= 50 for name in ("ids", "titles")):
                return Reply({"error": {"code": "toomanyvalues", "info": "The limit is 50."}})
            service = request.path.split("/")[1]
            return self.interfere(request) or self._limit(service) or getattr(self, "_" + service)(request)
        finally:
            with self._lock:
                self._open -= 1

    def _limit(self, service):
        if not (limit := self.limits.get(service)):
            return None
        recent = self._times[service] = [t for t in self._times[service] if t > self.now - limit.seconds]
        if len(recent) < limit.requests and self.now >= self._barred[service]:
            recent.append(self.now)
            return None
        self._barred[service] = self.now + limit.retry_after
        self.refusals[service] += 1
        return Reply(b"Too many requests", 429, {"Retry-After": limit.retry_after})

    def _sparql(self, request):
        if "application/sparql-results+json" not in request.headers.get("Accept", ""):
            return Reply(b'<?xml version="1.0"?><sparql/>')
        try:
            return Reply(
                self._store.query(request.fields["query"]).serialize(format=ox.QueryResultsFormat.JSON)
            )
        except SyntaxError as error:
            return Reply(f"MalformedQueryException: {error}".encode(), 400)

    def _wikidata(self, request):
        if self.query_lag / 60 > float(request.fields.get("maxlag", "inf")):
            lag = {"code": "maxlag", "type": "wikibase-queryservice", "queryserviceLag": self.query_lag}
            return Reply({"error": lag}, headers={"Retry-After": 5})
        found, languages = {}, request.fields["languages"].split("|")
        ids, site = request.fields["ids"].split("|"), request.fields.get("sitefilter")
        for asked in ids[: self.entities_per_reply]:
            if entity := self.entities.get(target := self.redirects.get(asked, asked)):
                labels = {code: label for code, label in entity["labels"].items() if code in languages}
                moved = {"redirects": {"from": asked, "to": target}} if target != asked else {}
                links = {name: link for name, link in entity["sitelinks"].items() if site in (name, None)}
                parts = (
                    "type",
                    "id",
                    "redirects",
                    *request.fields["props"].replace("info", "lastrevid").split("|"),
                )
                whole = entity | moved | {"labels": labels, "sitelinks": links}
                found[asked] = {name: whole[name] for name in parts if name in whole}
            else:
                found[asked] = {"id": asked, "missing": ""}
        cut = (
            {"warnings": {"result": {"warnings": "This result was truncated."}}}
            if len(found) < len(ids)
            else {}
        )
        return Reply({"entities": found, "success": 1} | cut)

    def _wikipedia(self, request):
        query = {"redirects": [], "pages": []}
        for asked in request.fields["titles"].split("|"):
            title = self.renamed.get(asked, asked)
            query["redirects"] += [{"from": asked, "to": title}] if title != asked else []
            page = {"ns": 0, "title": title}
            if title not in self.articles:
                page["missing"] = True
            elif request.fields["prop"] == "pageprops":
                page["pageprops"] = {"wikibase_item": self.articles[title]}
                page["pageprops"] |= {"disambiguation": ""} if title in self.disambiguations else {}
            elif title in self.leads:
                page["pageimage"] = self.leads[title].replace(" ", "_")
            query["pages"].append(page)
        return Reply({"batchcomplete": True, "query": query})

    def _commons(self, request):
        titles, start = request.fields["titles"].split("|"), int(request.fields.get("iicontinue", 0))
        query, end = {"normalized": [], "redirects": [], "pages": []}, start + self.infos_per_reply
        onward = {"iicontinue": end, "continue": "||"} if end < len(titles) else None
        for number, title in enumerate(titles):
            name = title.removeprefix("File:").replace("_", " ")
            if "_" in title:
                query["normalized"].append({"fromencoded": False, "from": title, "to": f"File:{name}"})
            if name in self.moved:
                query["redirects"].append({"from": f"File:{name}", "to": f"File:{self.moved[name]}"})
                name = self.moved[name]
            page, file = {"ns": 6, "title": f"File:{name}"}, self.files.get(name)
            while file and file.timestamp > request.fields.get("iistart", "9"):
                file = file.older
            if file is None:
                page |= {"missing": True, "imagerepository": ""}
            elif start <= number < end:
                if file.api_error:
                    return Reply({"error": {"code": file.api_error, "info": f"Failed on {name}."}})
                info = self._info(name, file, int(request.fields["iiurlwidth"]))
                page |= {"imagerepository": "local", "imageinfo": [info]}
                if file.older and len(titles) == 1:
                    onward = {"iistart": file.older.timestamp, "continue": "||"}
            query["pages"].append(page)
        return Reply({"query": query} | ({"continue": onward} if onward else {"batchcomplete": True}))

    def _info(self, name, file, width):
        original = f"{self.address}/original/{file.width}/{file.timestamp}/{quote(name)}"
        scaled = f"{self.address}/thumb/{width}/{file.timestamp}/{quote(name)}"
        metadata = {"LicenseShortName": file.licence, "Artist": file.artist}
        return {
            "timestamp": file.timestamp,
            "width": file.width,
            "height": file.height or file.width * 3 // 4,
            "mediatype": file.mediatype,
            "url": original,
            "thumburl": scaled if width < file.width else original,
            "descriptionurl": f"https://commons.wikimedia.org/wiki/File:{quote(name.replace(' ', '_'))}",
            "extmetadata": {k: {"value": v, "source": "commons-desc-page"} for k, v in metadata.items() if v},
        }

    def _thumb(self, request):
        if int(request.path.split("/")[2]) not in self.widths:
            return Reply(b"Use thumbnail sizes that are listed", 400)
        if self._failed_scalings[request.path] >= 4:
            return Reply(b"Too many thumbnail requests for failing image", 429)
        reply = self._original(request)
        self._failed_scalings[request.path] += reply.status == 500
        return reply

    def _original(self, request):
        _, _, width, timestamp, name = request.path.split("/", 4)
        file, width = self.files[name], int(width)
        while file.timestamp != timestamp:
            file = file.older
        if isinstance(file.content, int):
            return Reply(status=file.content)
        if file.source:
            return Reply(file.source.read_bytes() if width == file.width else _scaled(file.source, width))
        return Reply(file.content or self.picture(name if width == 960 else f"{width}px-{name}"))


def _scaled(source, width):
    with Image.open(source) as image:
        size = (width, round(width * image.height / image.width))
        image.convert("RGB").resize(size).save(buffer := io.BytesIO(), "JPEG", quality=80)
    return buffer.getvalue()


def _term(main):
    if main["snaktype"] != "value":
        return ox.BlankNode()
    kind, value = main["datavalue"]["type"], main["datavalue"]["value"]
    if kind == "time":
        time = value["time"].removeprefix("+").replace("-00-", "-01-").replace("-00T", "-01T")
        return ox.Literal(time, datatype=ox.NamedNode(XSD + "dateTime"))
    if kind == "monolingualtext":
        return ox.Literal(value["text"], language=value["language"])
    return ox.NamedNode(WD + value["id"]) if kind == "wikibase-entityid" else ox.Literal(value)


def load_pictures(wikimedia, *tables):
    """Puts the real pictures of entity tables in the place of the placeholders of the items that are here."""
    for table in tables:
        for row in pd.read_csv(table).itertuples():
            if row.id in wikimedia.entities:
                name = wikimedia.entities[row.id]["claims"]["P18"][0]["mainsnak"]["datavalue"]["value"]
                with Image.open(source := table.parent / row.image) as image:
                    size = {"width": image.width, "height": image.height}
                wikimedia.files[name] = File(row.licence, row.credit, source=source, **size)


def load_facts(wikimedia, folder, rows=None):
    """Adds the first `rows` of the tables of people, buildings and artworks in a folder.

    What they lack is made up: pictures, most architects and articles, and sitelinks in the order of fame.
    """
    made = {}

    def named(kind, label, **claims):
        if (kind, label) not in made:
            made[kind, label] = wikimedia.add(f"Q{900_000_000 + len(made)}", label, **claims)
        return made[kind, label]

    def table(name):
        frame = pd.read_parquet(folder / f"{name}.parquet").head(rows)
        for rank, row in enumerate(frame.astype(object).where(frame.notna(), None).itertuples()):
            if row.qid not in wikimedia.entities:
                file = row.commons_file or f"Placeholder {row.qid}.jpg"
                second = getattr(row, "second_image_file", None)
                links = int(row.sitelinks or max(1, 60 / (1 + rank / 150)))
                address = getattr(row, "wikipedia", None)
                article = unquote(address.partition("/wiki/")[2]).replace("_", " ") if address else row.name
                article = None if article in wikimedia.articles else article
                yield row, links, {"P18": [file, second] if second else file, "article": article}

    for row, links, pictures in table("people"):
        day = map(int, row.birth_date.split("-")) if row.birth_date else [int(row.birth_year)]
        state = row.nationality and named(
            "state", f"State of the {row.nationality}", P1549=words(row.nationality)
        )
        jobs = [named("job", job) for job in dict.fromkeys([row.occupation, *row.occupations]) if job]
        claims = {"P31": "Q5", "P569": when(*day), "P27": state, "P106": jobs}
        wikimedia.add(row.qid, row.name, links, description=row.description, **claims, **pictures)
    building = wikimedia.add("Q41176", "building", P279="Q811979")
    for row, links, pictures in table("buildings"):
        architect = row.architect or f"Placeholder Architect {zlib.crc32(row.qid.encode()) % 500}"
        years = {"P1619": row.year_opened, "P571": row.year_inception}
        claims = {p: when(int(y), precision=9 if y % 100 else 7) for p, y in years.items() if y}
        claims |= {"P31": building, "P84": named("person", architect), "P17": named("country", row.country)}
        wikimedia.add(row.qid, row.name, links, **claims, **pictures)
    for row, links, pictures in table("artworks"):
        country = row.country and named("country", row.country)
        holder = row.museum and named(f"museum in {row.country}", row.museum, P17=country)
        claims = {
            "P31": "Q3305213",
            "P170": named("person", row.artist),
            "P571": when(int(row.year)),
            "P195": holder,
        }
        wikimedia.add(row.qid, row.name, links, **claims, **pictures)
