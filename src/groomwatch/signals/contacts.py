"""A rule for contact details, which count as `moves_platform`."""

import re
from collections.abc import Sequence

import numpy as np

from chatcore.arrays import Bools
from chatcore.text.markup import strip_emphasis
from chatcore.text.normalization import normalize_homoglyphs

CONTACT_SIGNAL = "moves_platform"
CONTACT_SCORE = 0.9  # Below 1, since the details may be a third party's.

MIN_PHONE_DIGITS, MAX_PHONE_DIGITS = 7, 15
CONTEXT_LENGTH = 30  # Characters before a number that say what kind of number it is.

_APP = (
    r"(?:snap(?:chat)?|sc|insta(?:gram)?|ig|kik|discord|telegram|tg|whatsapp|skype|tiktok|wickr|wechat|psn)"
)
# A contact detail has one of these, or "dot". Most messages have none, and skip the full patterns.
_CONTACT_CHARACTER = re.compile(r"[@:/_#0-9\x80-\u2017\u2020-\U0010ffff]")
_INNER_DOT = re.compile(r"\.[A-Za-z]")
CONTACT_LINK = re.compile(
    r"(?<![\w.-])(?:www\.)?(?:(?:wa|t|telegram|m|ig|kik|line|signal)\.me|(?:chat|api)\.whatsapp\.com"
    r"|discord\.gg|discord(?:app)?\.com/(?:invite|users)|signal\.group|snapchat\.com/(?:add|t)"
    r"|join\.skype\.com|invite\.viber\.com|matrix\.to)/\S"
    r"|(?<![\w.-])(?:www\.)?(?:instagram\.com/|tiktok\.com/@)[\w.]{2,30}/?(?![^\s?])"
)
_OTHER_LINK = re.compile(r"(?:https?://|www\.)\S+")
_ROLE_MAILBOX = r"(?:git|root|user|admin|no-?reply|support|help|info|sales|team|contact|service|press)@"
EMAIL_ADDRESS = re.compile(
    rf"(?<![\w.+/:-])(?!{_ROLE_MAILBOX})[\w.+-]{{1,64}}@(?:[a-z][a-z\d-]{{0,62}}\.){{1,4}}[a-z]{{2,12}}(?![\w:/])"
    r"|\w (?:at|@|[(\[]at[)\]]) (?:gmail|hotmail|yahoo|outlook|icloud|proton(?:mail)?)"
    r"(?:\.| dot | [(\[]dot[)\]] )(?:com?|me)\b"
)
_HANDLE = r"(?:@[a-z][\w.]{2,30}|[a-z]{2,30}(?:_[a-z\d]|\d\d|\.(?!com|js|org|net|io)[a-z]{2})[\w.]{0,30})"
APP_HANDLE = re.compile(
    rf"\b{_APP}(?: (?:name|username|handle|id|tag))?(?: is |'s | ?[:=] ?| - ){_HANDLE}"
    rf"|(?:^|\bmy |\bme on ){_APP},? (?:at |it'?s )?{_HANDLE}"
    rf"|\b(?:add me|find me|dm me|follow me|i'?m|i am),? (?:at |as )?{_HANDLE} on {_APP}\b"
    r"|(?:^|\bme |\bis |: )[a-z][\w.]{1,31}#\d{4}$"
)
NUMBER = re.compile(r"(?<![\w.,/#$€£=+-])\+?\(?\d(?:[ .()-]{0,2}\d){6,}+(?![\w%/:]|[.,-]\d)")
# A toll-free number belongs to a business, and does not match.
PHONE_FORMAT = re.compile(
    r"\+[1-9](?:[ .()-]{0,2}\d){8,14}"  # International.
    r"|(?:1[ .-])?\(?(?!8(?:00|88|77|66))[2-9]\d\d(?:\) ?|[.-])\d{3}[ .-]\d{4}"  # North American.
    r"|[2-9]\d\d \d{3} \d{4}"
    r"|0[1-7]\d{1,3}[ -]?\d{3,4}[ -]?\d{4}|07\d{3} ?\d{3} ?\d{3}|0[1-7](?:[ .]\d\d){4}"  # National.
)
DATE = re.compile(r"\d{4}[.-]\d\d?[.-]\d\d?\b|\d\d?[.-]\d\d?[.-]\d{4}\b|(?:\d{1,3}\.){3}\d{1,3}$")
PHONE_CONTEXT = re.compile(
    rf"\b(?:(?:call|text|txt|ring|message|reach|add) me|my (?:number|num|cell|phone|mobile)|{_APP})\b"
)
IDENTIFIER_CONTEXT = re.compile(
    r"\b(?:order|ref(?:erence)?|tracking|invoice|account|ticket|serial|isbn|code|id|booking|confirmation)\b"
    r"[^,.!?]*$"
)
# A string literal or an argument in source code.
_CODE_LITERAL = re.compile(r"""[(=\[{] ?(["'])[^"'\n]{1,100}\1""")


def find_contact_details(texts: Sequence[str]) -> Bools:
    """Return whether each message has a phone number, an e-mail address, a handle or an invite link."""
    return np.fromiter(map(_has_contact_details, texts), bool, len(texts))


def _has_contact_details(text: str) -> bool:
    if not (_CONTACT_CHARACTER.search(text) or _INNER_DOT.search(text) or "dot" in text.lower()):
        return False
    text = strip_emphasis(normalize_homoglyphs([text])[0].lower())
    if "/" in text and CONTACT_LINK.search(text):
        return True
    text = _CODE_LITERAL.sub(" ", _OTHER_LINK.sub(" ", text))
    if EMAIL_ADDRESS.search(text) or APP_HANDLE.search(text):
        return True
    return any(map(_is_phone_number, NUMBER.finditer(text)))


def _is_phone_number(match: re.Match[str]) -> bool:
    number = match[0]
    context = match.string[max(match.start() - CONTEXT_LENGTH, 0) : match.start()]
    if not MIN_PHONE_DIGITS <= sum(map(str.isdigit, number)) <= MAX_PHONE_DIGITS or DATE.match(number):
        return False
    if PHONE_CONTEXT.search(context) and not IDENTIFIER_CONTEXT.search(context):
        return True
    return PHONE_FORMAT.fullmatch(number) is not None and not IDENTIFIER_CONTEXT.search(context)
