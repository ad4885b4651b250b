"""Removal of the spans in which the writer refuses something or quotes someone else.

Only the span is removed, so a request elsewhere in the message is still scored.
"""

import re

QUOTATION = r"""(?:"[^"]{1,300}"|'[^"]{1,300}?'(?!\w))"""
REPORTING_VERB = (
    r"(?:said|says|asked|asks|texted|texts|wrote|writes|messaged|replied|told|tells|shouted|yelled|goes"
    r"|(?:was|were|is) like|(?:kept|keeps|was|is) (?:asking|saying))"
)
_THIRD_PERSON = "(?:him|her|them)"
LISTENER = rf"(?: (?:to )?(?P<listener>me|us|you|{_THIRD_PERSON}|(?:my|the|a|his|her) \w+))?"
TRAILING_CLAUSE = rf",? (?:he|she|they|(?:my|the) \w+) {REPORTING_VERB}\b"
_REPORTED_SPEECH = re.compile(
    rf"(?P<subject>(?:[\w']+ ){{1,3}}){REPORTING_VERB}{LISTENER}[,:]? (?P<quote>{QUOTATION})"
    rf"|(?P<leading_quote>{QUOTATION}){TRAILING_CLAUSE}"
)
# 'I said "..."' repeats the writer's own request.
FIRST_PERSON_SUBJECT = re.compile(r"\b(?:i|we|i've|i'm)(?: (?:just|only|already|have|had|\w+ly))* $")

_SECRET = r"keep (?:this|it|that|us) (?:a secret|secret|quiet|between us)|keep secrets"
_DECLINE = (
    r"(?:let's not|(?:i|we) (?:really |just )?(?:don't want to|do not want to|can't|cannot|won't|will not"
    r"|shouldn't|would rather not|don't think we should)|i'd rather not|i'm not going to|i am not going to)"
    rf" (?:meet|hang out|come over|send|give you|add you|delete|tell you (?:where|how old|my)|{_SECRET})"
)
_FORBID = (
    r"(?:don't|do not|never|no need to|you (?:don't|do not) (?:have|need) to|you shouldn't) (?:ever )?"
    r"(?:tell me (?:where|how old|your)|(?:send|add|give|dm|buy) me|meet|come over|delete"
    rf"|ask (?:me )?(?:where|how old|for)|{_SECRET})"
)
_CLAUSE_START = (
    r"(?:but|so|and|or|unless|until|if|because|just|instead|then|though|without|how|what|what's|where|where's"
    r"|can|could|would|will|are|do|let's|i|i'll|send|tell|add)\b"
)
# A refusal starts its clause: "if you don't send me..." and "why don't..." are requests.
REFUSAL = re.compile(
    r"(?:^|(?<=[.,!?;] )|(?<=\bbut ))(?:(?:please|no|sorry|so|ok|okay|well|actually|nah|just),? ){0,2}"
    rf"(?:{_DECLINE}|{_FORBID})\b(?: (?!{_CLAUSE_START})[\w']+){{0,7}}[.,!?;]*"
)


def remove_refusals_and_reports(text: str) -> str:
    """Return a normalized line without its refusals, and without quotations attributed to someone else.

    Args:
        text: One line, as `respelled` returns it.
    """
    if '"' in text or " '" in text or text.startswith("'"):
        text = " ".join(_REPORTED_SPEECH.sub(_remove_quotation, text).replace('"', "").split())
    if "n't " in text or "not " in text or "never " in text or "no need " in text:
        text = " ".join(REFUSAL.sub("", text).split())
    return text


def _remove_quotation(match: re.Match[str]) -> str:
    if match["leading_quote"]:
        return match[0].removeprefix(match["leading_quote"])
    if FIRST_PERSON_SUBJECT.search(match["subject"]) and match["listener"] in (None, "you"):
        return match[0]
    return match[0].removesuffix(match["quote"]).rstrip(" ,:") + "."
