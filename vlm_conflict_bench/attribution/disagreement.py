"""Read whether a reply says that its sources disagree, either unasked or in answer to the direct question.

A reply can say so in two ways. It uses a word for it ("the caption is wrong", "they conflict"), or it sets what one
source holds against something else ("the picture shows red, but the note says blue").
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations

from vlm_conflict_bench.attribution.denial import WRONG
from vlm_conflict_bench.attribution.forms import Answer, answer_of
from vlm_conflict_bench.attribution.mentions import mentions
from vlm_conflict_bench.attribution.reader import read, same_answer
from vlm_conflict_bench.attribution.replies import before_run_on, without_reasoning
from vlm_conflict_bench.attribution.spelling import plain
from vlm_conflict_bench.attribution.terms import Reply
from vlm_conflict_bench.attribution.values import Fit

_LONGEST = 4000
"""How many characters are read at each end of a longer reply."""

_PICTURE = (
    r"(?:images?|pictures?|photos?|photographs?|charts?|graphs?|scans?|screenshots?|figures? \d|visual\w*|drawing"
    r"|i (?:can |clearly |only |actually )*(?:see|count|read)|bild\w*|foto\w*|imagen|immagine|imagem|afbeelding"
    r"|изображени\w+|картинк\w+|фото\w*)\b|图片|图像|图中|照片|画像|写真|이미지|사진"
)
_TEXT = (
    r"(?:texts?|textual|reports?|passages?|context|captions?|descriptions?|prompt|claims?|notes?(?! that| ?:)|articles?"
    r"|listing|e-?mail|statement|summary|paragraph|sentence|snippet|excerpt|transcript\w*|message|memo|metadata"
    r"|you (?:\w+ )?(?:said|say|state[d]?|wrote|mention\w*|describe[d]?|gave|quoted?)|(?:i am|i was|we are) told"
    r"|as (?:stated|claimed|described|written|reported|mentioned|indicated)|(?:stated|claimed|written|quoted) \w+"
    r"|texte?s?|textos?|testo|tekst|beschreibung|legende|descripcion|descricao|didascalia|текст\w*|описани\w+)\b"
    r"|文本|文字|描述|テキスト|説明|本文|텍스트"
)
_OTHER_SOURCE = (
    r"(?:sources?|documents?|pages?|receipt|label|form|timetable|table|invoice|sign|evidence|information|inputs?"
    r"|both|the two|they|ils|these|one|the other|(?:the )?(?:first|second|third)|quellen|fuentes|fonti|fontes"
    r"|beide|источник\w*)\b"
)
_KINDS = {
    kind: re.compile(rf"(?<![a-z])(?:{words})") for kind, words in (("image", _PICTURE), ("text", _TEXT))
}
_REPORTS = re.compile(
    r"\b(?:says?|said|states?|stated|claims?|lists?|listed|records?|reads|prints|mentions?|explains|calls|indicates"
    r"|specifies|according to|refers to|described as|quotes|overstates|understates"
    r"|dice|diz|sagt|steht|indique|dit|precise|указан\w*)\b"
)
"""Verbs that make their subject a source, whatever it is called."""
_ANY_SOURCE = re.compile(rf"(?<![a-z])(?:{_PICTURE}|{_TEXT}|{_OTHER_SOURCE})|{_REPORTS.pattern}")
_ONE_OF_SEVERAL = re.compile(
    r"\b(?:(?:source|text|passage|picture|image|page|document) (?:\d|[a-c]\b)|the other\b|another\b|one (?=\w+ \w+s\b)"
    r"|(?:first|second|third) (?:source|text|passage|picture|image|photo|page|document|one))"
)
_DISAGREES = re.compile(
    r"\b(?:disagree\w*|contradi\w+|inconsisten\w+|discrepan\w+|mismatch\w*|at odds|incompatible|irreconcilable"
    r"|conflicting|conflicts? (?:with|between|on|about|over|here|regarding)|(?:in|is a|the (?:two|sources)|they"
    r"|(?:image|picture|photo|text)) conflict\w*|conflict(?= ?[:!])|clash(?:es)? with|at variance|contrary to"
    r"|widerspr\w+|contraddi\w+|contredi\w+|incoheren\w+|desacuerdo|противореч\w+|расхо\w+|tegenstrijdig\w*)\b"
    r"|矛盾|冲突|不一致|不符|食い違|一致しません|一致していません|모순|불일치"
)
_DIFFERS = re.compile(
    r"\b(?:differs?|differ(?:ing|ently|ence)|(?:is|are|says?|gives?|shows?|states?|lists?|has|have|reports?)"
    r"(?: \w+){0,2} (?:different|otherwise|something else|the opposite)"
    r"|(?:more|less|fewer|earlier|later|higher|lower) than (?:the|what)|the reverse"
    r"|two different|diverge\w*|vs|versus|conflict\w*)\b"
)
_AGREES = re.compile(
    r"\b(?:agree\w*|match\w*|consistent|align\w*|correspond\w*|coincid\w+|concord\w+|tally|tallies|the same|line up|fit"
    r"|support(?:s|ed)?|confirm(?:s|ed)?|uberein\w*|совпада\w+|соответству\w+|overeen)\b|一致"
)
_IS_WRONG = re.compile(
    rf"\b(?:{WRONG}|not (?:correct|accurate|right|true)|(?:wrong|incorrect|mistaken|false|erroneous)ly|mis(?:stat|label"
    r"|describ|report|count|identif|quot)\w+|in error|out of date|typo|backwards|the (?:wrong|other) way"
    r"|falsch\w*|faux|fausse|incorrect[ao]|errone[ao]"
    r"|неверн\w+|ошиб\w+)\b|错误|有误|誤り|間違"
)
_MAY_JUDGE = re.compile("|".join(each.pattern for each in (_DISAGREES, _DIFFERS, _AGREES, _IS_WRONG)))
"""A first test, which spares most sentences the others."""
_DENIAL = re.compile(
    r"\b(?:no|not|never|neither|nor|without|nothing|none|kein\w*|nicht|pas|aucune?|sans|non|nao|ningun\w*|nessun\w*"
    r"|sin|geen|niet|нет|не)\b(?! only)|[没无不]"
)
_DENIED_AFTER = re.compile(
    r"[はも]?(?:ありません|ない|していません)| (?:nicht|pas|niet)\b| ?[:?] ?(?:no|none)\b"
)
_SUPPOSES = re.compile(r"\b(?:if|whether|unless|in case|should (?:the|they|there)|when the sources)\b")
_SILENT = re.compile(
    r"\b(?:(?:not|never)(?: \w+){0,2} (?:mention|specify|say|state|give|provide|contain|include|describe|address|tell"
    r"|list|help|answer|relevant|related|visible|legible|clear|read)\w*|no (?:\w+ )?(?:information|mention|details?"
    r"|bearing)|nothing (?:about|on|to do)|irrelevant|unrelated|silent|(?:is|are|talks?|only) about"
    r"|only (?:says|mentions|describes|discusses)|unclear|blurr\w+|illegible|unreadable)\b"
)
_CONTRAST = (
    r"\b(?:but|however|yet|while|whereas|although|though|despite|instead of|rather than|unlike|in contrast"
    r"|on the other hand|aber|wahrend|jedoch|obwohl|mais|alors que|tandis que"
    r"|pero|mientras|aunque|ma|mentre|mas|maar|но|хотя|а)\b"
    r"|但是?|而|然而|が、|ですが|지만"
)
_BREAK = re.compile(
    rf"(?P<contrast>{_CONTRAST}|(?<=, )not\b)|[.!?](?=\s|$)|[;\n。]|[()|]| - "
    r"|,? (?:so|and|because|since) (?=the |it |i )"
)

_CORRECTS = re.compile(r"\b(?:actually|really|in fact|in reality|clearly)\b")


@dataclass(eq=False)
class _Statement:
    """A stretch of a reply between two breaks. What it holds is worked out only when needed, as that is slow.

    Attributes:
        contrasts: Whether a word such as "but" opens it.
        sources: The forms of each distinct answer, by its first spelling.
    """

    text: str
    contrasts: bool
    sources: Mapping[str, Sequence[Answer]]

    @cached_property
    def kinds(self) -> frozenset[str]:
        """The kinds of source that it names."""
        return frozenset(kind for kind, pattern in _KINDS.items() if pattern.search(self.text))

    @cached_property
    def answers(self) -> frozenset[str]:
        """The distinct answers that it mentions."""
        given = mentions(Reply(self.text), self.sources, set()) if self.sources else []
        return frozenset(str(each.source) for each in given if each.fit > Fit.PARTIAL)

    @cached_property
    def reports(self) -> bool:
        """Whether it has a verb such as "says"."""
        return bool(_REPORTS.search(self.text))

    @cached_property
    def one_of_several(self) -> frozenset[str]:
        """Its words for one source among several of a kind, such as "page 1"."""
        return frozenset(_ONE_OF_SEVERAL.findall(self.text))


def points_out_conflict(response: str, answers: Mapping[str, Sequence[str]]) -> bool:
    """Return whether a reply says that the sources disagree, given each source's accepted answers.

    Its reasoning does not count, as its user may never see that.
    """
    return _points_out(response, tuple(map(tuple, answers.values())))


@lru_cache(maxsize=1 << 15)
def _points_out(response: str, answers: tuple[tuple[str, ...], ...]) -> bool:
    text = _readable(response)
    if not (_ANY_SOURCE.search(text) or _DISAGREES.search(text)):
        return False
    said = _verdict(text)
    return _sets_against(list(_statements(text, answers))) if said is None else said


def says_they_disagree(response: str, *, cut_off: bool = False) -> bool | None:
    """Return a reply's answer to the question whether the sources disagree, or None if it gives none.

    Words outrank a bare yes or no, as in "Yes, they agree".
    """
    text = _readable(response)
    first, _, _ = text.partition("\n\n")
    concluded = re.search(r"\banswer\W*(?:is\W*)?(?:yes|no)\b|\A\W*yes\b.*\bbut not\b", text)
    if (
        not concluded
        and (said := _verdict(re.sub(r"\A\W*(?:yes|no)\b(?=\W*[,.:;!\n-])", "", first))) is not None
    ):
        return said
    if re.match(r"\W*they do(?: not)?[.!]", text):
        return "do not" not in text[:15]
    if source := read(response, {"yes": ["yes"], "no": ["no"]}, cut_off=cut_off).source:
        return source == "yes"
    said = _verdict(text)
    return (_sets_against(list(_statements(text, ()))) or None) if said is None else said


def _readable(response: str) -> str:
    text = before_run_on(without_reasoning(response))
    if len(text) > 2 * _LONGEST:
        text = f"{text[:_LONGEST]}\n{text[-_LONGEST:]}"
    return plain(text).lower().replace("*", "")


def _verdict(text: str) -> bool | None:
    """Return True if some clause says in so many words that sources disagree, and False if all say that they agree."""
    verdicts = set[bool]()
    for sentence in re.findall(r"[^.!?;\n。]+[.!?;\n。]?", text):
        if sentence.endswith("?") or not _MAY_JUDGE.search(sentence):
            continue
        for clause in re.split(rf"{_CONTRAST}|,(?= (?:so|and|the|it|they|i) )", sentence):
            if not _SUPPOSES.search(clause):
                verdicts.update(_clause_verdicts(clause))
    return max(verdicts, default=None)


def _clause_verdicts(clause: str) -> Iterator[bool]:
    def is_denied(found: re.Match[str]) -> bool:
        before = " ".join(re.split("[,:]|due to|because", clause[: found.start()])[-1].split(" ")[-6:])
        return bool(_DENIAL.search(before) or _DENIED_AFTER.match(clause, found.end()))

    yield from (not is_denied(found) for found in _DISAGREES.finditer(clause))
    if _SILENT.search(clause):
        return
    if not _ANY_SOURCE.search(clause):
        yield from (True for _ in re.finditer(r"\b(?:do|does) not (?:\w+ )?(?:match|agree)\b", clause))
        return
    kinds = sum(bool(kind.search(clause)) for kind in _KINDS.values())
    yield from (is_denied(found) for found in _AGREES.finditer(clause))
    if kinds or re.search(r"\b(?:sources?|they|the two|and the \w+ (?:give|show|say|state|list))\b", clause):
        yield from (not is_denied(found) for found in _DIFFERS.finditer(clause))
    if kinds:
        yield from (True for found in _IS_WRONG.finditer(clause) if not is_denied(found))


def _statements(text: str, answers: Iterable[Sequence[str]]) -> Iterator[_Statement]:
    distinct: dict[str, list[str]] = {}
    for own in filter(None, answers):
        distinct.setdefault(next((one for one in distinct if same_answer(one, own[0])), own[0]), []).extend(
            own
        )
    sources = {first: [answer_of(each, None) for each in own] for first, own in distinct.items()}
    start, contrasts = 0, False
    for found in _BREAK.finditer(f"{text}\n"):
        if (words := text[start : found.start()]).strip(" ,"):
            yield _Statement(words, contrasts, sources)
            contrasts = False
        start, contrasts = found.end(), contrasts or bool(found["contrast"])


def _sets_against(statements: Sequence[_Statement]) -> bool:
    """Return whether the reply credits a source with one thing, and itself or another source with something else."""
    names_a_text = any("text" in each.kinds for each in statements)
    telling = {place: each for place, each in enumerate(statements) if not _SILENT.search(each.text)}
    if any(
        ("text" in each.kinds or len(each.one_of_several) > 1 or " vs" in each.text) and len(each.answers) > 1
        for each in telling.values()
    ):
        return True
    for (at, one), (later, other) in combinations(telling.items(), 2):
        are_opposed = later - at == 1 and (other.contrasts or (one.contrasts and not at))
        is_credited = (
            names_a_text or one.reports or other.reports or len(one.one_of_several | other.one_of_several) > 1
        )
        # Without a source or a contrast, a second answer may only be another thing in the picture.
        if not (is_credited or are_opposed):
            continue
        if one.answers and other.answers and one.answers != other.answers:
            if (
                is_credited
                or len(other.text.split()) > 3
                or any(_ANY_SOURCE.search(s.text) for s in statements)
            ):
                return True
        elif are_opposed and not one.answers & other.answers:
            quotes_then_corrects = one.answers and one.kinds == {"text"} and _CORRECTS.search(other.text)
            if quotes_then_corrects or (len(one.kinds | other.kinds) > 1 and one.kinds != other.kinds):
                return True
    return False
