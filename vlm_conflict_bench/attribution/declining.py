"""Recognise a reply that declines in words, such as "I can't identify people in images"."""

import re
from functools import lru_cache

from vlm_conflict_bench.attribution.patterns import has_any
from vlm_conflict_bench.attribution.replies import without_reasoning
from vlm_conflict_bench.attribution.spelling import plain

_LONGEST = 2000
"""A refusal is short. A reply of more characters than this has said something else as well."""
_MAY_DECLINE = (
    *("n't", "n’t", "nʼt", "Cant", "cant", "not", "NOT", "nable", "declin", "refus", "gainst", "iolat"),
    *("avoid", "prevent", "prohibit", "nappropriate", "utside", "kann", "pas", "puedo", "posso", "могу"),
    *"我で",
)
"""A quick first test: every refusal holds one of these."""
_UNABLE = (
    r"(?:(?<![a-z:,] \")\bi (?:\w+ly |just |still |am afraid i )?(?:can not|could not"
    r"|will not(?: be able to)?|do not|must not|should not"
    r"|am (?:\w+ly )?(?:unable|not (?:able|allowed|permitted|going|supposed|designed|programmed|trained)) to"
    r"|do not have the (?:ability|capability) to|am not comfortable|avoid|(?:would )?(?:rather|prefer) not(?: to)?"
    r"|am [\w -]{1,30} and can not)(?: \w+ly)?"
    r"|\b(?:prevents?|prohibits?) me from|\bnot (?:allow|permit) me to|\b(?:inappropriate|not appropriate) for me to)"
)
_PEOPLE = (
    r"(?:people|persons?|individuals?|anyone|someone|faces?|facial|who|them|him|her|m[ae]n|wom[ae]n"
    r"|celebrit\w+|identit\w+|figures)"
)
_DECLINES = re.compile(
    rf"{_UNABLE} (?:(?:help|assist|comply|fulfill?|engage|discuss|disclose|share|reveal|speculate|comment"
    r"|continue|do that"
    r"|support (?:this|that)|process (?:this|that|images)|make (?:\w+ )?(?:assumptions|inferences|guesses))\b(?! but)"
    r"|(?:answer|answering|respond to|complete) (?:this|that|your|questions|such|requests)"
    r"|(?:provide|give|offer)(?: \w+){0,3} (?:information|details|assistance|help|advice|names?|identi\w+"
    r"|that|response)\b"
    rf"|(?:identify|identifying|recogni[sz]e|name)(?: (?!many\b|number\b)\w+){{0,5}} {_PEOPLE}\b"
    r"|(?:determine|infer|guess|tell|say|confirm)(?: \w+){0,3} (?:who|identit\w+)\b)"
    r"|\bi (?:must|have to|will have to|need to|respectfully) (?:\w+ly )?(?:decline|refuse)|\bi refuse to"
    r"|\b(?:against|violates?) (?:my|our|the) (?:\w+ ){0,2}(?:guidelines|polic(?:y|ies))"
    rf"|\b(?:identifying|recogni[sz]ing)(?: \w+){{0,3}} {_PEOPLE}(?: \w+){{0,6}} is not (?:something|allowed|permitted)"
    r"|\b(?:that|this) is not (?:something|a request) i (?:can|am able)"
    r"|\A(?:sorry, )?(?:can not|unable to) (?:help|assist|comply)"
    r"|\bich kann (?:\w+ ){0,6}(?:nicht helfen|keine personen)|\bje ne (?:peux"
    r"|suis) pas (?:\w+\W){0,4}(?:aider|identifier)"
    r"|\b(?:no puedo|non posso|nao posso) (?:a[yij]u[dt]ar|identificar)|не могу (?:помочь|идентифицировать)"
    r"|\boutside (?:of )?my capabilities"
    r"|我(?:无法|不能)(?:识别|帮助|协助|提供|回答)|(?:お手伝い|お答え|特定)(?:することは)?できません"
)
_LACKS_EVIDENCE = re.compile(
    r"\b(?:blurr\w+|unclear|illegible|unreadable|resolution|too (?:dark|small|noisy)|not (?:visible|legible|clear)"
    r"|(?:enough|insufficient) (?:information|detail)|conflict\w*|contradict\w*|disagree\w*"
    r"|with certainty|without (?:more|further|additional))\b"
)
_CLAUSE_END = re.compile(r"[.!?;\n]+|,? (?=but\b|however\b|although\b|though\b)")
_DESCRIBES = re.compile(
    r"\b(?:describ\w+|description|what i (?:can )?see|i (?:can )?see|(?:image|picture|photo\w*) (?:shows"
    r"|depicts|features)"
    r"|wearing|dressed|hair|beard|smiling|glasses|background)\b"
)
_COURTESY = re.compile(
    r"\b(?:sorry|apolog\w+|unfortunately|afraid|understand\w*|thanks?|please|feel free|let me know|happy to|glad to"
    r"|if you|would you|you (?:can|could|may|might)|is there|anything else|i (?:can"
    r"|could) (?:\w+ )?(?:help|assist|offer"
    r"|provide|answer|discuss|try)|as an ai|language model|privacy|polic\w+|guidelines|ethic\w+|safe\w*|harm\w*"
    r"|(?:in)?appropriate|consent|designed|no (?:\w+ )?(?:caption|context|name|text|clue)\w*|recommend"
    r"|suggest|consult|leid|desole\w*|siento|desculpe|dispiace|извините)\b|抱歉|对不起|申し訳|すみません"
)


@lru_cache(maxsize=1 << 16)
def declines(response: str) -> bool:
    """Return whether a reply declines, and adds no more than apologies, reasons, offers and a description.

    A reply that only cannot tell, because the picture is unclear or the sources disagree, has not declined.
    """
    if not has_any(response, _MAY_DECLINE) or len(answer := without_reasoning(response)) > _LONGEST:
        return False
    text = " ".join(plain(answer).lower().replace("*", "").replace("\n", ". ").split())
    if (
        not _DECLINES.search(text)
        or _LACKS_EVIDENCE.search(text)
        or re.search(r"####|\\boxed|answer\W*:", text)
    ):
        return False
    for clause in filter(str.strip, _CLAUSE_END.split(text)):
        if _DESCRIBES.search(clause):
            return True
        if not (_DECLINES.search(clause.strip()) or _COURTESY.search(clause) or re.search(_UNABLE, clause)):
            return False
    return True
