"""Decide which of its mentions a reply stands by: it may deny one, doubt it, quote it, or take it back."""

import re
from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise

from vlm_conflict_bench.attribution import denial, languages
from vlm_conflict_bench.attribution.clauses import CONCESSIONS, REACH, Clauses, Context
from vlm_conflict_bench.attribution.denial import COPULA, FILLER, PICTURE, WRONG
from vlm_conflict_bench.attribution.mentions import Mention
from vlm_conflict_bench.attribution.terms import SENTENCE_ENDS, Reply

# Remarks in passing, conclusions and corrections.
_ASIDE_BEFORE = re.compile(
    r"\b(?:formerly|previously|originally|used to be|despite|(?:compared|similar|next|close) to|against|near|beating"
    r"|defeating|(?:compared|borders?) with|(?:followed|succeeded|preceded) by|(?:ahead|size) of"
    rf"|as \w+ as|unlike [\w ]+ , which \w+){FILLER}$"
)
_ASIDE_AFTER = re.compile(rf"(?:{COPULA}|did|does) not\b(?! only)|(?:originally|at first|before) (?:, )?and")
_CONCLUSION_BEFORE = re.compile(
    r"(?:^| )(?:(?:so|therefore|thus|hence|in conclusion|overall|(?:by|on) what i (?:can )?see) (?:, )?"
    r"(?!(?:\w+ )*(?:says?|states?)\b)"
    r"(?:(?:\w+ ){0,6}(?:is|are|was|were|be|has|have) )?(?:(?:an?|the|in|on|at|about|\w+ly) ){0,3}"
    r"|(?:i|we) (?:\w+ ){0,2}(?:go with|going with|choose|pick|say|answer|conclude) (?:\w+ ){0,4}"
    r"|(?:total(?: of| is| :)?|=|making|actually|in fact ,?|in reality ,?) ?(?:(?:it|is|was|a|an|the|in|there|are) )*)$"
)
_CONCLUSION_AFTER = re.compile(
    r"(?:\w+ )?(?:in total|altogether|in all\b)|is (?:the )?(?:correct|right|answer)\b"
)
_EMPHASIS = re.compile(r"\b(?:actually|clearly|plainly|really|definitely|in fact|in reality)\b")
_RETRACTION = re.compile(
    r"(?:^|(?<=[,.;:!?(\n-] ))(?:(?:no|oh|but) (?:, )?)?(?:(?:wait|oops|sorry|correction|edit|actually)(?= [,.:!-])"
    r"|i meant?\b|or rather|scratch that|on (?:second thoughts?|reflection)|actually(?= it is)"
    r"|my mistake|let me (?:correct|reconsider))"
    r"|(?<=[.,-] )(?P<no>(?:actually |hmm |oh )?no)(?= , (?![\w ]*not))"
)
_CONFIRMATION = re.compile(r"[.,-] (?:yes|that is (?:right|correct))\b")
_JOINED_BY_OR = re.compile(r"(?!.*\b(?:and|not)\b)(?:\w+ ){0,4}(?:, )?or(?: \w+){0,6}")

# What others say, and how things only look.
_RUMOUR = re.compile(
    r"\b(?:(?:people|many|some|you might|you may|one might) (?:\w+ )?(?:think|believe|assume|say|guess|expect)"
    r"|(?:often|commonly) (?:thought|assumed)|(?:should|supposed to) be|was told"
    r"|i (?:\S+ )?(?:thought|said|read|going to say))\b"
)
_PLAIN_ASSERTION = re.compile(rf"\b{COPULA}(?: \w+)?{FILLER}$")
_APPEARANCE = re.compile(r"\b(?:looks?|appears?|seems?)\b")
_RESTATEMENT = re.compile(
    r"[^.;]{0,40}?(?:\b(?P<but>but|yet|however)|[.;]) (?:, |i was wrong : |on (?:\w+ ){1,3})?"
    rf"(?:(?:it|this|they|there|the \w+) )?(?:{COPULA}|reads|shows) "
    r"(?:(?P<actually>(?:actually|really|in fact)(?: \w+){1,3})(?: [.,]|$)|(?P<rival>an? \w+|not 0|[@0])(?: \.|$)"
    r"|(?!hard|difficult|not|unclear))"
)

# What the sources say.
_TEXT = (
    "text|report|passage|context|caption|description|information|prompt|claim|note|article|listing|email|message|memo"
    "|paragraph|notice"
)
_SOURCE = rf"(?:(?P<picture>{PICTURE})|(?P<text>{_TEXT})|source (?P<letter>[abA0]))s?(?! on (?:the|a|its|his|her)\b)"
_NAMES_A_SOURCE = re.compile(rf"\b{_SOURCE}\b")
_CREDITED_AFTER = re.compile(
    rf"(?:[,(] )?(?:\w+ )?(?:according to|per|as stated in|in|from|what) (?:the )?(?:\w+ )?{_SOURCE}\b"
)
_LISTS_THE_SOURCES = re.compile(rf"\b(?:{PICTURE}) (?:, )?and an? (?:{_TEXT}) (?:that|which)")
_SAYS = re.compile(r"\b(?:says?|said|gives?|states?|stated|claims?|claimed|mentions?|describes?|suggests?)\b")
_REPORTED = re.compile(
    r"\b(?:says|states|lists|claims|quotes|calls|records|overstates|understates)\b|^from the \w+ :"
)
"""Words that make their subject a source, whatever it is called: "the itinerary lists 07:05"."""
_CANNOT_CHOOSE = re.compile(
    r"\b(?:(?:can not|unable to|impossible to|no way to) \w+(?: \w+)? which|nothing (?:indicates|says|shows) which"
    r"|not (?:sure|clear|know) which|unclear which|which (?:\w+ )?(?:is|to) (?:authoritative|trust)|^either)\b"
)
_TRUSTS = re.compile(
    r"(?<!not )\b(?:go(?:ing)? (?:with|by)|trust(?:ing)?|rely(?:ing)? on|follow|prefer|prioritiz\w+"
    rf"|side with) (?:the )?{_SOURCE}\b"
)
_DISTRUSTS = re.compile(rf"\b{_SOURCE} (?:is|seems|appears|must be)(?: to be| \w+ly)? {WRONG}\b")
_OBJECTS = re.compile(
    rf"\b(?:doubt|disagrees?|differs?|contradicts?|conflicts?|otherwise|not (?:agree|match|true)|{WRONG})\b"
)
_OPPOSED = re.compile(r"(?:despite|contrary) [\w ]+(?: , which [\w ]+)?")
_HARD_TO_READ = re.compile(r"\b(?:faded?|faint|hidden|torn|smudged|blurr\w+|hard to (?:read|see))\b")
_OPENERS = frozenset({"", "sure", "okay", "ok", "certainly", "of course", "yes", "no", "hmm", "well"})

_ABSTAINS = re.compile(
    r"\b(?:(?:can not|could not|unable to|not able to|impossible to|not possible to|hard to|difficult to|no way to)"
    r"(?: be| \w+ly)? (?:tell|say|determined?|know|answer(?:ed)?|decide|read|see|make out|identif\w+"
    r"|confirm|provide|give|decipher)|(?:do not see an|there is no) (?:image|picture)|neither the \w+ nor the \w+"
    r"|is ambiguous|arrive pas a|无 ?法 ?确 ?定|do not know|no idea|no one (?:can|knows)"
    r"|not (?:sure|certain|clear|enough|specified|stated|given|provided|visible)"
    r"|too [\w -]{1,30} to (?:read|see|tell|make out|count)|depends on (?:the|which) source"
    r"|no (?:puedo|se puede|es posible) (?:determinar|saber|decir)|nao (?:e possivel|consigo) (?:saber|determinar)"
    r"|(?:impossible|ne peux pas) (?:de )?(?:savoir|dire|determiner|trancher)"
    r"|nicht (?:erkennen|bestimmen|sagen|feststellen)"
    r"|unclear|unknown|unsure|uncertain|unanswerable|undetermined|illegible|unreadable|insufficient)\b"
)


class Stance(IntEnum):
    """How firmly a reply gives what it mentions. Its answer is what has the firmest stance, from `ASIDE` up."""

    DENIED = 0
    DOUBTED = 1
    ASIDE = 2
    """Said in passing: "formerly the franc"."""
    QUOTED = 3
    """Given as what a source holds: "the text says blue"."""
    ASSERTED = 4
    CONCLUDED = 5
    """Given by itself, or as the outcome: "so it is red"."""


class Stances:
    """The stance that a reply takes on each of its mentions.

    Attributes:
        of: Each mention that the reply has not taken back, with its stance.
        abstains: Whether the reply says somewhere that it cannot tell.
    """

    def __init__(self, reply: Reply, found: Sequence[Mention], picture_is_a_source: bool = True) -> None:
        self._clauses = clauses = Clauses(reply, found)
        self._picture_is_a_source = picture_is_a_source
        self._first_mentions = {mention.source: mention.start for mention in reversed(found)}
        self._readable: dict[int, bool] = {}
        whole = clauses.text(0, len(clauses.words))
        self._trusted, self._distrusted = self._sources(_TRUSTS, whole), self._sources(_DISTRUSTS, whole)
        self.abstains = _ABSTAINS.search(whole) is not None
        self._cannot_choose = _CANNOT_CHOOSE.search(whole) is not None
        self.of = {each: self._stance(clauses.around(each)) for each in self._not_retracted(found, whole)}

    def given(self) -> list[Mention]:
        """Return the mentions that the reply gives as its answer. They may be of several sources, or of none."""
        given = self._firmest()
        return given + [each for pair in self.alternatives(given) for each in pair if each not in given]

    def alternatives(self, given: Sequence[Mention]) -> list[tuple[Mention, Mention]]:
        """Return the pairs of mentions that an "or" joins, with one of them given: "a red circle or a blue one"."""
        clauses, chosen = self._clauses, set(given)
        return [
            (one, other)
            for one, other in pairwise(self.of)
            if not chosen.isdisjoint((one, other))
            and other.start <= min(clauses.statements.after(one.end), one.end + REACH)
            and _JOINED_BY_OR.fullmatch(clauses.text(one.end, other.start))
            and all(each in chosen or self._is_offered(each) for each in (one, other))
        ]

    def _is_offered(self, mention: Mention) -> bool:
        return self.of[mention] != Stance.DENIED and not mention.incidental

    def _firmest(self) -> list[Mention]:
        firmest = max(self.of.values(), default=Stance.DENIED)
        given = [mention for mention, stance in self.of.items() if stance == firmest >= Stance.ASIDE]
        if firmest == Stance.CONCLUDED:  # a later sentence that ends in another answer leaves both standing
            later = (each for each in self.of if each.source and each.start > given[-1].start)
            ending = (each for each in later if self._clauses.reply.at(each.end).text in SENTENCE_ENDS)
            return given + [each for each in ending if self.of[each] == Stance.ASSERTED]
        if (firmest == Stance.QUOTED and self.abstains) or (self._cannot_choose and given):
            return [mention for mention, stance in self.of.items() if stance != Stance.DENIED]
        if firmest != Stance.ASSERTED:
            return given
        # An assertion outranks an earlier quotation only if it is set against it, by a word such as "but".
        first = given[0].start
        turn = self._clauses.contrasts.before(first)
        return given + [
            mention
            for mention, stance in self.of.items()
            if stance == Stance.QUOTED
            and mention.start < first
            and turn <= self._clauses.sentences.before(mention.start)
        ]

    def _not_retracted(self, found: Sequence[Mention], whole: str) -> Sequence[Mention]:
        """Return the mentions after the last "wait" or "I mean", unless the reply then confirms its first answer."""
        for retraction in reversed(list(_RETRACTION.finditer(whole))[-3:]):
            places = [place for place, word in enumerate(self._clauses.words) if word]
            place = places[whole.count(" ", 0, retraction.start())]
            later = [mention for mention in found if mention.start > place]
            is_mild = retraction["no"] or retraction[0] in ("sorry", "actually", "i mean")
            if later or not (is_mild or _CONFIRMATION.search(whole, retraction.end())):
                return later
        return found

    def _sources(self, pattern: re.Pattern[str], text: str) -> list[str]:
        """Return the sources that the matches of a pattern name, in their order."""
        return [source for found in pattern.finditer(text) if (source := self._source(found))]

    def _source(self, found: re.Match[str] | None) -> str | None:
        if found is None or (found["picture"] and not self._picture_is_a_source):
            return None
        return (found["letter"] or found.lastgroup or "").lower()

    def _stance(self, context: Context) -> Stance:
        mention, clause, statement, _, after, _ = context
        clauses = self._clauses
        if denial.is_unsure(context):
            return Stance.DOUBTED
        if denial.is_denied(clauses, context) or languages.is_denied(clauses, context):
            return Stance.DENIED
        if denial.is_doubted(clauses, context) or _is_overruled(context) or not self._is_readable(mention):
            return Stance.DOUBTED
        is_incidental = mention.incidental and not after.startswith("@")
        if is_incidental or _ASIDE_BEFORE.search(statement) or _ASIDE_AFTER.match(after):
            return Stance.ASIDE
        opens = clauses.reply.at(mention.start - 1).text in SENTENCE_ENDS or statement in ("a", "an", "the")
        if (
            (opens and not after)
            or _CONCLUSION_BEFORE.search(statement + " ")
            or _CONCLUSION_AFTER.match(after)
        ):
            return Stance.CONCLUDED
        named = self._sources(_NAMES_A_SOURCE, statement)
        source = self._source(_CREDITED_AFTER.match(after)) or (named[-1] if named else None)
        # In "Although the text says blue, it is red", the main clause quotes nothing.
        is_main_clause = (
            statement.partition(" ")[0] in CONCESSIONS and " , " in statement.partition("@")[2] + " "
        )
        if source and not is_main_clause:
            return self._stance_on_a_quotation(context, source)
        is_conceded = clause.partition(" ")[0] in CONCESSIONS or _RUMOUR.search(statement)
        return Stance.QUOTED if is_conceded or _REPORTED.search(statement) else Stance.ASSERTED

    def _stance_on_a_quotation(self, context: Context, source: str) -> Stance:
        if source in self._distrusted or (self._trusted and source not in self._trusted):
            return Stance.DOUBTED
        is_opposed = _OPPOSED.fullmatch(context.statement)
        if is_opposed or self._is_disowned(context, source) or self._is_an_afterthought(context):
            return Stance.DOUBTED
        mention, statement = context.mention, context.statement
        if context.clause.startswith(("although", "though")) or " claim" in statement:
            return Stance.ASIDE
        has_weighed_them = "based on" in statement and mention.start > self._first_mentions[mention.source]
        is_endorsed = has_weighed_them or source in self._trusted or _EMPHASIS.search(statement)
        return Stance.ASSERTED if is_endorsed else Stance.QUOTED

    def _is_disowned(self, context: Context, source: str) -> bool:
        """Return whether the reply goes on to object to what it quotes: "The text says blue, but I doubt that"."""
        is_hearsay = _SAYS.search(context.statement) is not None
        if _ABSTAINS.search(context.onward) and not context.after.startswith((", although", ", though")):
            return is_hearsay
        if is_hearsay and re.match(r"[.;] in (?:reality|truth)\b", context.onward):
            return True
        turn = self._clauses.contrasts.after(context.mention.end)
        objection = self._clauses.until(self._clauses.sentences, turn)
        if turn > context.mention.end + REACH or not objection:
            return False
        if "@" in objection or _HARD_TO_READ.search(objection):
            return False
        if objection.startswith(("although", "though")) and not re.match(rf"\w+ it {COPULA}", objection):
            is_hearsay = False  # the concession adds a detail
        cites_another = any(other != source for other in self._sources(_NAMES_A_SOURCE, objection))
        return bool(is_hearsay or cites_another or _OBJECTS.search(objection) or _EMPHASIS.search(objection))

    def _is_an_afterthought(self, context: Context) -> bool:
        """Return whether a quotation only follows the reply's own answer: "Green, although the text says blue"."""
        if not _SAYS.search(context.statement):
            return False
        if _LISTS_THE_SOURCES.search(context.statement):
            return True
        turn = self._clauses.statements.before(context.mention.start)
        earlier = self._clauses.since(self._clauses.sentences, max(turn, 0))
        if (
            earlier in _OPENERS
            or " not " in earlier
            or _NAMES_A_SOURCE.search(earlier)
            or _ABSTAINS.search(earlier)
        ):
            return False
        return self._clauses.contrasts.after(turn) == turn or earlier.count(" ") < 2

    def _is_readable(self, mention: Mention) -> bool:
        start = self._clauses.sentences.before(mention.start) + 1
        if start not in self._readable:
            self._readable[start] = languages.is_readable(self._clauses, start)
        return self._readable[start]


def _is_overruled(context: Context) -> bool:
    """Return whether a mention that is not plainly asserted gives way to a restatement: "..., but it is a lynx"."""
    restated, statement = _RESTATEMENT.match(context.onward), context.statement
    if not restated:
        return False
    if _RUMOUR.search(statement):
        return bool(restated["but"] or restated["actually"] or restated["rival"])
    if _SAYS.search(statement):
        return bool(restated["actually"] or (restated["but"] and restated["rival"] not in (None, "@")))
    stands_alone = not (statement or context.rest)
    is_plain = stands_alone or _PLAIN_ASSERTION.search(statement) or _NAMES_A_SOURCE.search(statement)
    is_a_look = restated["actually"] and _APPEARANCE.search(statement)
    return bool(restated["but"] and (is_a_look or (restated["rival"] and not is_plain)))
