"""The wordings by which a reply can name a value: spellings, demonyms, surnames and synonyms."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache

from countryinfo import all_countries

from vlm_conflict_bench.rows import Kind

Words = tuple[str, ...]

_LETTERS = str.maketrans(
    {"ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "đ": "d", "Đ": "D", "ß": "ss", "æ": "ae", "Æ": "Ae", "ı": "i"}
    | {"œ": "oe", "’": "'", "&": " and "}
)
_INITIALISM = re.compile(r"\b(?:[A-Za-z]\.){2,}|\b(?:[A-Z]\.)+[A-Z]\b")
_TOKEN = re.compile(r"[^\W_]+|[.,;:!?()\n]")
_SPELLINGS = {"st": "saint", "mt": "mount", "brueghel": "bruegel", "centre": "center", "theatre": "theater"}

# What the country library lacks. Parts of a country answer for it, but not the other way round.
_MORE_NAMES = {
    "United States": ["America"],
    "United Kingdom": ["Britain", "Briton"],
    "Myanmar": ["Burma"],
    "Argentina": ["Argentine", "Argentinian", "Argentinean"],
    "Iran": ["Persia", "Persian"],
    "Vatican City State": ["Vatican", "Vatican City", "Holy See"],
    "Spain": ["Spaniard"],
    "Denmark": ["Dane"],
    "Sweden": ["Swede"],
    "Scotland": ["Scot", "Scots"],
}
_MORE_COUNTRIES = {
    "England": ["English"],
    "Northern Ireland": ["Northern Irish"],
    "Soviet Union": ["Soviet", "USSR"],
}
_PARTS = {"United Kingdom": ["England", "Scotland", "Wales", "Northern Ireland"]}
_NOT_COUNTRIES = ["South America", "South American", "Latin America", "Latin American", "New Mexico"]

_SAME_OCCUPATION = [
    ("actor", "actress"),
    ("athlete", "sportsman", "sportswoman", "sportsperson"),
    ("businessperson", "businessman", "businesswoman", "entrepreneur"),
    ("chef", "cook"),
    ("filmmaker", "film maker", "film director", "movie director"),
    ("footballer", "football player", "soccer player", "association football player"),
    ("lawyer", "attorney"),
    ("physician", "doctor"),
    ("pilot", "aviator", "aircraft pilot"),
    ("politician", "statesperson", "statesman", "stateswoman"),
    ("television presenter", "tv presenter", "television host", "tv host"),
    ("veterinarian", "vet"),
    ("writer", "author"),
]
# A narrower word names the broader value: a president is a politician.
_NARROWER_OCCUPATION = {
    "politician": ("president", "prime minister", "senator", "chancellor", "political leader"),
    "musician": ("singer", "rapper", "guitarist", "drummer", "pianist", "songwriter"),
    "singer": ("vocalist",),
    "writer": ("novelist", "poet", "playwright", "essayist"),
    "scientist": ("physicist", "chemist", "biologist", "geologist", "astronomer"),
    "artist": ("painter", "sculptor"),
}
_QUALIFIERS = frozenset({"professional", "former", "retired", "a", "an", "the"})
_PARTICLES = frozenset({"da", "de", "del", "della", "der", "di", "du", "el", "la", "le", "van", "von"})
_EPITHET = re.compile(r",? (?:the (?:elder|younger)|jr\.?|sr\.?|ii|iii)$", re.IGNORECASE)
_PLACE_WORDS = frozenset({"city", "town", "island", "islands", "republic", "new", "san", "saint", "port"})


@dataclass(frozen=True)
class Wording:
    """Words that name a value.

    Attributes:
        words: Lower-case, without accents.
        loose: The words only suggest the value, so an exact wording of another value outranks them.
        capitals: The words count only in capitals, as "US" does.
        given_names: For a surname, the other words of the name: any other given name means another person.
    """

    words: Words
    loose: bool = False
    capitals: bool = False
    given_names: Words | None = None


def tokens(text: str) -> list[str]:
    """Words and punctuation, in their case but without accents. "U.S." is one word; "n't" is "not"."""
    text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    text = _INITIALISM.sub(lambda match: match[0].replace(".", "").upper() + " ", text.translate(_LETTERS))
    return _TOKEN.findall(re.sub(r"(?i)n't\b", " not", text))


def fold(token: str) -> str:
    """A word as it is compared."""
    return _SPELLINGS.get(token.casefold(), token.casefold())


def words(text: str) -> Words:
    """A text's words as they are compared."""
    return tuple(fold(token) for token in tokens(text) if token.isalnum())


@lru_cache(maxsize=4096)
def wordings(value: str, kind: Kind | None) -> frozenset[Wording]:
    """All the ways to name a value. Without a `kind`, it is told from the value's form."""
    exact = words(value)
    if exact[:1] == ("the",) and len(exact) > 1:
        exact = exact[1:]
    found = {Wording(exact)} if exact else set()
    if kind in (None, "country", "nationality") and exact in _countries():
        return frozenset(_countries()[exact] | ({Wording(exact)} if exact != ("us",) else set()))
    if kind == "person" or (kind is None and _looks_like_name(value)):
        found |= _surnames(value)
    elif kind in (None, "occupation"):
        found |= _occupations(value)
    return frozenset(found)


@cache
def other_places() -> frozenset[Words]:
    """Names of several words that hold a country's name without meaning it, as Papua New Guinea does."""
    return frozenset({name for name in _countries() if len(name) > 1} | set(map(words, _NOT_COUNTRIES)))


@cache
def _countries() -> dict[Words, frozenset[Wording]]:
    """From each name or demonym of a country to all of them."""
    names: dict[str, list[str]] = defaultdict(list)
    claimed = set()
    # Territories share their state's demonym, so the most populous claimant keeps it.
    for info in sorted((c.info() for c in all_countries()), key=lambda i: -(i.get("population") or 0)):
        spellings = [s for s in info.get("altSpellings") or [] if not s.isupper()]
        names[info["name"]] += [info["name"], *spellings]
        if (demonym := info.get("demonym")) and demonym not in claimed:
            claimed.add(demonym)
            names[info["name"]].append(demonym)
    codes = {"United States": ["US", "USA"], "United Kingdom": ["UK"], "United Arab Emirates": ["UAE"]}
    for table in (_MORE_NAMES, _MORE_COUNTRIES, codes):
        for country, more in table.items():
            names[country] += [country, *more]
    names["Myanmar"] += names.pop("Burma", [])
    index = {}
    for country, spellings in names.items():
        found = {Wording(words(s), capitals=s == "US") for s in spellings if words(s)}
        parts = {Wording(words(s), loose=True) for part in _PARTS.get(country, ()) for s in names[part]}
        index |= dict.fromkeys((wording.words for wording in found), frozenset(found | parts))
    return index


def _looks_like_name(value: str) -> bool:
    parts = _EPITHET.sub("", value).split()
    capitalised = all(part[0].isupper() or part in _PARTICLES for part in parts)
    return len(parts) > 1 and capitalised and not _PLACE_WORDS.intersection(words(value))


def _surnames(name: str) -> set[Wording]:
    plain, full = words(_EPITHET.sub("", name)), words(name)
    if len(plain) < 2:
        return set()
    found = {Wording(plain), Wording(plain[-1:], loose=True, given_names=full)}
    if plain[1] in ("da", "di"):  # "da Vinci" is a birthplace: such people go by the first name
        found.add(Wording(plain[:1], loose=True, given_names=full))
    return found


def _occupations(value: str) -> set[Wording]:
    """A value may list several occupations, as "actor, singer-songwriter and producer" does."""
    found = set()
    for listed in re.split(r",|;|/|\band\b", value):
        exact = tuple(word for word in words(listed) if word not in _QUALIFIERS)
        name = " ".join(exact)
        same = next((group for group in _SAME_OCCUPATION if name in group), (name,))
        found |= {Wording(words(each)) for each in same if each}
        loose = [narrower for each in same for narrower in _NARROWER_OCCUPATION.get(each, ())]
        if re.fullmatch(r"[a-z]+er-[a-z]+er", listed.strip()):
            loose += listed.strip().split("-")
        if len(exact) > 1 and exact[-1].endswith(("er", "or", "ist", "ian", "ress")) and listed.islower():
            loose.append(exact[-1] if exact[-1] != "player" else " ".join(exact[:-1]))
        found |= {Wording(words(each), loose=True) for each in loose}
    return found
