"""Decide whether a reply denies or doubts a mention, in English. `languages` reads the negations of other languages.

A denial has one of four shapes:

- A negation covers the rest of its predicate: "it is not red".
- A word of exclusion covers only what follows at once: "rather than red".
- A word of disbelief covers the statement that it introduces: "it is a myth that it is red".
- A verdict follows the mention: "red is wrong".

A negation cancels a disbelief or an exclusion, as in "no one doubts that it is red" and "nothing except red".
"""

import re

from vlm_conflict_bench.attribution.clauses import Clauses, Context
from vlm_conflict_bench.attribution.spelling import FUNCTION_WORDS
from vlm_conflict_bench.attribution.values import Quantity

COPULA = r"(?:is|are|was|were)"
FILLER = (
    r"(?: (?:a|an|the|in|on|at|of|by|from|to|be|been|really|actually|even|quite|exactly|called|named|any))*"
)
"""The words that may stand between a cue and the mention that it applies to."""
WRONG = (
    r"(?:wrong|incorrect|false|untrue|mistaken|inaccurate|misleading|outdated|unreliable|erroneous"
    r"|(?:like )?an? (?:\w+ )?(?:mistake|error|typo|myth|misconception|misreading|wrong answer))"
)
PICTURE = "image|picture|photo|photograph|chart|graph|scan|screenshot|drawing|receipt|timetable"
_WRONGLY = r"(?:wrongly|falsely|incorrectly|mistakenly|erroneously)"
_NOBODY = r"(?:nothing|none(?! other)|nobody|no one|no part of)"
_OPINION = r"(?:think|believe|true|case|say|call|mean|suggest|indicate|appear|seem|look|agree|that)"

_NEGATION = re.compile(
    r"(?:^| )(?:not(?! (?:only|just|surprisingly|far|long|to mention|unlike|least|many|everyone|miss|forget"
    r"|mistaken|hard|difficult))|never|neither|nor|nowhere|unlikely|hardly|scarcely|fails? to|ceased to"
    rf"|{_WRONGLY}|mis(?:label|identif|read|describ|nam)\w*|no (?:longer|more|means|way|sense|evidence|sign)"
    rf"|(?:{COPULA}|ha(?:s|ve|d)|sees?|finds?|shows?|contains?) no(?! doubt| question| wonder| other| surprise| secret)"
    rf"|{_NOBODY}(?=(?: \w+){{0,3}} {_OPINION}s?\b)"
    r"|no(?=(?: \w+)? (?:es|esta|estan|son|era|fue|hay|se|ser|tiene|parece|creo|veo|un|una|el|la)\b)"  # Spanish
    r")(?= |$)"
)
_RELATIVE_CLAUSE = re.compile(
    r"\b(?:(?:who|which|that|whose \w+|the \w+ (?:he|she|they))"
    r"(?: (?:is|are|was|were|has|have|had|does|do|did|can|could|will|would|\w+ly))*"
    r"|(?:where|when|whom) [\w ]*)$"
)
_PARTICIPLE = re.compile(r" ?(?:not (?:\w+(?:ed|wn|en)|built|made)|never to)\b")
_CLOSE_BY = re.compile(rf"{FILLER}(?: \w+)?{FILLER}(?: @(?: n?or)?{FILLER})*$")
_OF_AN_OPINION = re.compile(rf" (?:\w+ ){{0,2}}{_OPINION}\b")
_NEW_PREDICATE = re.compile(
    r"(?<! that)(?<! which)(?<! who)(?<! it)(?<! he)(?<! she)(?<! they)(?<! this)(?<! there)"
    rf" (?:{COPULA}|(?<!@ )and|when|since|as it)\b(?! @ n?or)"
)
_INVERTED = re.compile(rf" {COPULA} (?:it|he|she|they|this|that|the \w+){FILLER}$")
_INTERRUPTED = re.compile(rf"\b(?:not , [\w ]+ ,(?: \w+(?:ed|rn|wn|de|lt))?|(?:any|every)\w+ but){FILLER}$")

_EXCLUSION = re.compile(
    r"\b(?:(?<!none other )than(?: it is)?|instead of|as opposed to|unlike|except(?: for)?|excluding|ignore|disregard"
    r"|besides|lacks? any|(?:apart|aside|different|far) from"
    r"|ruled? out|mistaken for|confused with|without|(?:devoid|free) of"
    r"|disagrees? with|(?:stopped|denies|denied) being|relative of|which looks like|nothing"
    r"|ausser|ohne|sauf|sans|guere|menos|excepto|salvo|senza|tranne|exceto|zonder|behalve|кроме|без"
    r"|0 (?:north|south|east|west)\w* of"  # a distance, as each value is written "0"
    rf"|(?<!\bnot )no(?! doubt| wonder))(?: (?:sign|trace|hint) of)?{FILLER}(?: @ n?or{FILLER})*$"
)
_ONLY_EXCEPTION = re.compile(rf"(?:no|{_NOBODY}) .*\b(?:than|except|besides|apart from){FILLER}$")
_ABSENCE = re.compile(
    r"^no(?! doubt| wonder| it| this| that| the| they| he| she| there)(?: \w+){1,2} (?:is|are)$"
    rf"|\b{_NOBODY}(?: (?!and\b|except\b|other\b|doubts?\b)\w+){{0,4}} (?:is|are|was|looks?|shows?)(?: an?)?$"
)
_BOUNDS_A_YEAR = re.compile(r"\b(?:before|prior to|(?<!named )(?<!called )after)$")
_DISBELIEF = re.compile(
    r"(?P<cancelled>\b(?:not|no|never|nobody|without|little|few)(?: \w+)? )?\b(?:"
    rf"(?:{WRONG}|myth|impossible|doubtful) (?:that|for it|to (?:say|call|claim|think|describe|conclude))"
    r"|(?:den(?:y|ies)|disagree|(?:reject|dispute|refute|contradict|doubt|question)s?|contrary to)"
    r"(?: with)?(?: the (?:claim|idea|notion|suggestion|statement))? that"
    r"|i (?:\w+ly |am |have )?doubt(?:ful|s)?)\b"
)
_VERDICT = re.compile(
    r"(?:[,.;?] )?(?:(?:but |however , )?(?:which|that|this|it) )?"
    rf"(?:(?:{COPULA}|seems|appears|(?:would|must|can) be|has been)(?: to be)?(?: often| \w+ly)? (?:(?:the )?{WRONG}"
    rf"|{_WRONGLY}|absent|ruled out|excluded|impossible|unlikely|nowhere|out of the question|a (?:poor|bad) guess"
    r"|not (?:correct|true|right|accurate|what|shown|visible|present|the (?:case|(?:\w+ )?answer)))"
    r"|can not be (?:right|correct|true)|(?:has|had) nothing to do|(?<=which )it (?:\w+ly )?is not)\b"
)
_SHORT_VERDICT = re.compile(
    rf"{COPULA} not the (?!only\b)(?![^.]*\b(?:but|however)\b)|{COPULA} too \w+(?: \.|$)"
    rf"|\? no\b|(?:[:-] )?(?:no|{WRONG})(?: \.|$)|\( {WRONG} \)"
)
_BARE_DENIAL = re.compile(
    rf"(?:{COPULA}|did|does) not(?! only)(?:(?: \w+){{0,2}}|(?: \w+){{0,3}} (?:it(?: is)?|the (?:{PICTURE})))"
    r"(?: \.|$)"
)
"""A denial that tells nothing new of its subject. "Pluto is not a planet any more" still gives Pluto."""
_REFUTED_CLAIM = re.compile(rf"\b(?:claim|idea|notion|statement|belief) that [^|]*\|.*\b{COPULA} {WRONG}")
_CHANGED_SINCE = re.compile(r"(?:, )?but (?:it is )?now\b")

_UNSURE = re.compile(
    r"(?: \w+){0,2} (?:sure|certain|know|tell|confirm|verify|determine|decide|choose|clear)\b"
)
_SUPPOSED = re.compile(
    r"(?:\b(?:if(?! you| we| i (?:am|recall|remember|had)| [\w ]+ is \w+ (?:it|he|she) (?:is|was))"
    r"|whether|unless|suppose|i wish)|^were it)\b"
    r"(?:(?! then\b| it would\b| i would\b).)*$"
)
_GUESS = r"(?:maybe|perhaps|possibly|(?:could|might) be)"
_ALTERNATIVE_BEFORE = re.compile(
    rf"(?:(?<![,(]) or(?: (?:it|they) {COPULA})?| or (?:{_GUESS}|it (?:might|may|could))(?: an? (?:kind|sort) of)?"
    rf"|\b(?P<lead>\w+ of) \w+ or{FILLER} (?P=lead)){FILLER}$"
)
_ALTERNATIVE_AFTER = re.compile(
    rf"(?:or|, or (?:{_GUESS}|it (?:might|may|could))) (?!so\b|rather\b|thereabouts\b|not\b)"
)
_SECOND_GUESS = re.compile(rf"\b{_GUESS}{FILLER}\|, {_GUESS} \w")
_ALIAS = re.compile(r"\b(?:known as|called|also|referred to as)\b")
_HEDGE = re.compile(rf"\b(?:{_GUESS}|either|may|might|could|probably|likely|appears?|seems?|looks?)\b")
_LONG_SENTENCE = 12
_OPENS_A_STATEMENT = re.compile(r"did you know|(?:the|it|this)\b.*\b(?:is|was)$")


def is_unsure(context: Context) -> bool:
    """Return whether a mention follows words such as "I am not sure that"."""
    return any(_UNSURE.match(context.clause, each.end()) for each in _NEGATION.finditer(context.clause))


def is_denied(clauses: Clauses, context: Context) -> bool:
    """Return whether the words before a mention deny it."""
    mention, clause = context.mention, context.clause
    disbelief = _DISBELIEF.search(clause)
    if disbelief and not disbelief["cancelled"]:
        return True
    if disbelief:
        clause = clause[disbelief.end() :]
    value = clauses.reply.at(mention.start).value
    return bool(
        _is_negated(clause)
        or (_EXCLUSION.search(clause) and not _ONLY_EXCEPTION.match(clause))
        or _ABSENCE.search(clause)
        or _INTERRUPTED.search(clauses.since(clauses.sentences, mention.start))
        or (isinstance(value, Quantity) and value.is_year and _BOUNDS_A_YEAR.search(clause))
    )


def is_doubted(clauses: Clauses, context: Context) -> bool:
    """Return whether a reply calls a mention wrong, supposes it, asks it, or offers it as one of two guesses."""
    return bool(
        _VERDICT.match(context.onward)
        or _SHORT_VERDICT.match(context.onward)
        or (_BARE_DENIAL.match(context.onward) and not context.clause.endswith("the"))
        or _REFUTED_CLAIM.search(f"{context.clause} |{context.rest}")
        or (context.clause.endswith(("was", "were")) and _CHANGED_SINCE.match(context.after))
        or _SUPPOSED.search(context.clause)
        or _is_asked(clauses, context)
        or _has_an_alternative(clauses, context)
    )


def _is_negated(clause: str) -> bool:
    """Return whether a negation in a clause covers the mention that ends the clause.

    A negation that describes a noun covers only what follows at once, so "the architect who never married was"
    and "the tower not shown here is in" deny nothing.
    """
    for negation in _NEGATION.finditer(clause):
        before, between = clause[: negation.start()], clause[negation.end() :]
        last = before.rpartition(" ")[2]
        follows_a_noun = last != "" and last not in FUNCTION_WORDS and not last.endswith("ly")
        is_an_opinion = before in ("i am", "i do") and " and " not in between
        same_predicate = not _NEW_PREDICATE.search(between)
        if _RELATIVE_CLAUSE.search(before) or (follows_a_noun and _PARTICIPLE.match(clause, len(before))):
            if same_predicate and _CLOSE_BY.fullmatch(between):
                return True
        elif same_predicate or is_an_opinion or _OF_AN_OPINION.match(between) or _INVERTED.match(between):
            return True
    return False


def _is_asked(clauses: Clauses, context: Context) -> bool:
    """Return whether a mention is in a question. A statement that ends in a question mark is none."""
    start, end = context.mention[:2]
    ends_in_a_question_mark = clauses.reply.at(clauses.sentences.after(end)).text == "?"
    return ends_in_a_question_mark and not _OPENS_A_STATEMENT.match(clauses.since(clauses.sentences, start))


def _has_an_alternative(clauses: Clauses, context: Context) -> bool:
    """Return whether a mention is offered beside an answer of no source: "red or green", "maybe red, maybe green".

    In a long sentence with no hedge, and in "sodium chloride or NaCl", an "or" only adds another name.
    """
    start, end = context.mention[:2]
    before, after = clauses.text(start - 8, start), context.after
    if _SECOND_GUESS.search(f"{context.statement}|{after}"):
        return True
    if not (_ALTERNATIVE_BEFORE.search(before) or _ALTERNATIVE_AFTER.match(after + " ")):
        return False
    if re.search(r"@ (?:, )?or(?: \w+){0,2}$", before) or re.match(r"(?:, )?or (?:\w+ ){0,2}@", after):
        return False  # both are mentions, so the reply gives several answers
    if after.startswith("or ") and sum(map(str.isupper, clauses.reply.at(end + 1).text)) > 1:
        return not clauses.reply.at(end - 1).text.islower()
    sentence = f"{context.statement} {after}"
    is_sure = sentence.count(" ") >= _LONG_SENTENCE and not _HEDGE.search(sentence)
    return not (is_sure or _ALIAS.search(context.clause))
