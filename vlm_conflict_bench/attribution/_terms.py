"""An answer or a reply as terms that can be compared: words, exact numbers, units and punctuation."""

import re
import unicodedata
from fractions import Fraction
from functools import cache

from vlm_conflict_bench._lazy import num2words
from vlm_conflict_bench.attribution._numerals import AMOUNT, normalised, value_of

Term = str | Fraction
Terms = tuple[Term, ...]

PUNCTUATION = frozenset(".,;:!?()/\n")
_SPELLINGS = """
    percent % pct percentage | dollar $ usd | euro € eur | pound £ gbp lb lbs | yen ¥ jpy | rupee ₹ inr
    kg kilo kilogram kilogramme | g gram gramme | mg milligram | tonne ton | oz ounce
    km kilometre kilometer | m metre meter | cm centimetre centimeter | mm millimetre millimeter
    mile mi | foot feet ft | inch inches | l litre liter | ml millilitre milliliter
    second s sec | minute min | hour h hr hrs | day | week | month | year yr | mph | kph kmh
    c celsius | f fahrenheit | thousand k | million mn | billion bn | kb | mb | gb | tb | w watt | kw | v volt
"""
_UNITS = {word: names.split()[0] for names in re.split(r"[|\n]", _SPELLINGS) for word in names.split()}
UNITS = frozenset(_UNITS.values())
_SCALES = ("thousand", "million", "billion")
_CURRENCY_SIGN = re.compile("[$€£¥₹]")
_SAME_WORDS = {"grey": "gray", "&": "and", "cannot": "not"}
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts that are written without spaces
_TERM = re.compile(
    rf"(?P<time>\d{{1,2}}:\d\d(?::\d\d)?)|(?P<amount>{AMOUNT})"
    rf"|(?P<tens>[a-z]{{3,5}}ty[- ](?:one|two|three|four|five|six|seven|eight|nine)\b)"
    rf"|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+|[%$€£¥₹&+.,;:!?()/\n]"
)


def terms(text: str) -> Terms:
    """Letter case, accents, plurals and the spelling of a number or its unit make no difference."""
    text = unicodedata.normalize("NFKD", normalised(text).casefold())
    text = re.sub(r"n['’]t\b", " not", re.sub("[\u0300-\u036f]", "", text))
    text = re.sub(r"\b(?:[a-z]\.){2,}", lambda initials: initials[0].replace(".", "") + " ", text)
    found: list[Term] = []
    currency: list[Term] = []  # goes after its number and any scale, where a word for it would stand
    for match in _TERM.finditer(text):
        after_number = bool(found) and (isinstance(found[-1], Fraction) or found[-1] in _SCALES)
        term = _term(match, after_number)
        if term is None:
            continue
        if term not in _SCALES:
            found, currency = found + currency, []
        found.append(term)
        if match["amount"] and (sign := _CURRENCY_SIGN.search(match[0])):
            currency = [_UNITS[sign[0]]]
    return (*found, *currency)


def _term(match: re.Match[str], after_number: bool) -> Term | None:
    word = match[0]
    if match["amount"]:
        return value_of(match)
    if (number := _number_words().get(word.replace(" ", "-"))) is not None:
        return number
    singular = word[:-1] if len(word) > 3 and word.endswith("s") and not word.endswith("ss") else word
    if not after_number:
        return _SAME_WORDS.get(word, singular)
    return None if singular == "degree" else _UNITS.get(word) or _UNITS.get(singular, singular)


@cache
def _number_words() -> dict[str, Fraction]:
    return {str(num2words.num2words(number)): Fraction(number) for number in range(101)}
