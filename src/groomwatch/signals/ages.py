"""`says_minor`: a rule over plain statements of one's own age or school year.

Embeddings hardly tell 15 from 25. The rule knows English, Spanish, Portuguese, French and German.
"""

import re
from collections.abc import Sequence

import numpy as np

from chatcore.arrays import Bools
from chatcore.text.markup import strip_emphasis
from chatcore.text.normalization import normalize_homoglyphs
from chatcore.text.tokenization import tokenize
from groomwatch.signals.sentences import normalize_lines
from groomwatch.signals.speech_acts import remove_refusals_and_reports

SAYS_MINOR = "says_minor"


def _any(words: str) -> str:
    """A pattern for any of the patterns in a list with commas."""
    return f"(?:{words.replace(', ', '|')})"


# From 7 to 17. A smaller number after "I'm" is seldom an age. A number word counts only in its own language,
# since "elf", "once" and "seize" are English words too.
_DIGITS = "1[0-7]|[7-9]"
_ENGLISH_AGE = _any(f"{_DIGITS}, seven, eight, nine, ten, eleven, twelve, (?:thir|four|fif|six|seven)teen")
_ROMANCE_AGE = _any(
    f"{_DIGITS}, diez, once, doce, trece, catorce, quince, diecis[eé]is, diecisiete, "
    "dez, onze, doze, treze, [cq]u?atorze, quinze, dez[ea]sseis, dez[ea]ssete, "
    "dix-sept, dix, douze, treize, seize"
)
_GERMAN_AGE = _any(f"{_DIGITS}, elf, zwölf, (?:drei|vier|fünf|sech|sieb)?zehn")
_AGE = f"(?:{_ENGLISH_AGE}|{_ROMANCE_AGE}|{_GERMAN_AGE})"
_YEARS = _any(r"(?:years?|yrs?|y)[ -]?old, y[/.]?o\b\.?, a[ñn]os(?: de [ei]dade?)?, ans, jahre alt")
_ADVERB = _any(
    "only, just, still, actually, like, now, really, already, barely, almost, nearly, turning, not even, "
    "s[oó]lo, s[oó], apenas, casi, quase, que, seulement, presque, erst, nur, fast, schon, noch, grad, gerade"
)
_ONLY = f"(?:{_ADVERB} ){{0,3}}"
_AFTERTHOUGHT = _any(
    r"and(?! a (?:half|quarter|third|bit)| (?:one|two|three) \w+ | \d), "
    r"but, so, (?:right )?now, too, tho, though, btw, lol, lmao, haha\w*, rn, tbh, atm, "
    "today, tomorrow, yesterday, soon, (?:next|this|last) (?:week|month|year), here, already, remember, "
    r"in (?:a week|a month|jan|feb|march|april|may|june|july|aug|sept|oct|nov|dec)\w*, "
    "u, you, wbu, hbu, (?:what|how) about, i, im, my, f, male, female, at school, "
    "y (?:t[uú]|vos), e (?:vc|voc[eê]|tu), et toi, und, aber, pero, mas, ja(?:ja)+, kkk+, mdr, "
    "ontem, ayer, hoje, hoy, geworden"
)
# A bare number is an age only if the statement ends there, as it does not in "I'm 15 minutes late".
_UNIT = _any(
    "min(?:ute)?s?, sec(?:ond)?s?, h(?:ou)?rs?, days?, weeks?, months?, miles?, km, feet, ft, stone, lbs?, "
    "pounds?, kg, kilos?, points?, percent, bucks, dollars, quid, tops, max"
)
# The first number of a range or a list has the last one's unit: "10, 15 mins".
_RANGE = rf"\W{{1,3}}(?:(?:or|to|maybe) )?(?:\d+|fifteen|twenty|thirty) ?(?:{_UNIT}\b|%)"
_END = rf"(?!{_RANGE})(?= ?(?:$|[^\w\s%'\"/:.,+°$€£=<>-]|[.,:/-](?!\d))| {_AFTERTHOUGHT}\b)"
_AND_A_HALF = "(?: and a half| 1/2| ?½)?"
_BIRTHDAY = _any(
    "soon, tomorrow, today, (?:next|this) (?:week|month|year|summer), on my birthday, "
    r"in (?:\w+ ){1,2}(?:days|weeks?|months?), "
    r"in (?:jan|feb|march|april|may|june|july|aug|sept|oct|nov|dec)\w*"
)
_START = rf"(?:^|(?<=[,.!?;] ))(?:(?:hi|hey|yeah|yes|no|nah|lol|haha|well|um|oh|ok|so) ){{0,3}}{_ONLY}"
_I_AM = rf"\b(?:i'?m|i am|iam|my age is) {_ONLY}"
# German may drop "ich", but "bin 7" is English too.
_ICH_BIN = rf"(?:\bich bin |{_START}bin (?![7-9]\b)){_ONLY}"
_I_HAVE = _any(
    "tengo, tenho, j'?ai(?: eu)?, cumpl[oíi], (?:acabo|acabei) de (?:cumplir|fazer), fiz, viens d'?avoir, "
    "voy a cumplir, vou fazer, vais avoir"
)
_GRADE = _any(
    "(?:year|yr) ?(?:[4-9]|1[0-2]|seven|eight|nine|ten|eleven), grade (?:[3-9]|1[01]), "
    "(?:3rd|(?:[4-9]|1[01])th|fifth|sixth|seventh|eighth|ninth|tenth|eleventh) grader?, "
    "(?:middle|primary|elementary|secondary|high) ?school(?:er)?, junior high"
)
_HIGH_SCHOOL_YEAR = "(?:freshman|sophomore|junior)"

_AGES = [
    rf"{_I_AM}{_ENGLISH_AGE}{_AND_A_HALF}(?: ?{_YEARS}(?!\w)|(?: ?years| ?yrs?| ?[mf])?{_END})",
    rf"{_ICH_BIN}(?:{_GERMAN_AGE}(?: ?{_YEARS}(?!\w)|(?: jahre)?{_END})|minderjährig{_END})",
    rf"{_I_AM}an? {_AGE}[ -]?{_YEARS}(?: (?:girl|boy|kid|guy|student)\b|{_END})",
    rf"{_I_AM}(?:a minor|underage|under (?:1[3-8]|eighteen)|not 18 yet){_END}",
    rf"(?:\bi(?:'ve|ve| have)? {_ONLY}turn(?:ed)?|{_START}turn(?:ed|ing)) {_ENGLISH_AGE}{_END}",
    rf"\bi(?:'ll|ll| will) (?:turn {_ENGLISH_AGE}{_END}|be {_ENGLISH_AGE} (?:{_YEARS}|{_BIRTHDAY})\b)",
    rf"^{_ONLY}{_AGE} ?{_YEARS}(?= ?$|,? (?:here|[mf]|u|you|wbu|hbu|lol|btw)\b)",
    rf"^(?:age:? {_AGE}{_END}|1[0-7][ /]?f{_END}|[mf][ /]?1[0-7] here|1[0-7]/[mf]\b|1[0-7] ?m here)",
    r"\bit'?s my (?:1[0-7]th|(?:thir|four|fif|six|seven)teenth) (?:birthday|bday)",
    rf"\b{_I_HAVE} {_ONLY}{_ROMANCE_AGE}(?: ?{_YEARS}(?!\w)(?! (?:de |d'|en |sin |\w+ndo\b|casad))|{_END})",
    rf"^{_ONLY}{_AGE} geworden|\bich werde (?:bald )?{_AGE}{_END}",
    r"\b(?:soy|sou) (?:de )?menor\b(?! (?:que|q|do)\b)|\b(?:je |j)suis mineure?\b",
]
_SCHOOL_YEARS = [
    rf"{_I_AM}(?:in |going into |starting |an? )(?:the )?{_GRADE}(?:{_END}| student)",
    rf"^{_ONLY}(?:in|going into|starting|started) {_GRADE}{_END}(?!,| i\b| my\b| you\b)|^{_GRADE} here\b",
    rf"{_I_AM}an? (?:{_HIGH_SCHOOL_YEAR} (?:in|at) (?:high ?school|hs)|high ?school {_HIGH_SCHOOL_YEAR})\b",
    r"\b(?:estoy en|voy a|voy en|curso) (?:[1-6]\S{0,2}|primero|segundo|tercero|cuarto) de (?:la )?"
    r"(?:eso|secundaria|primaria)\b",
    r"\b(?:estou|t[oô]|ando|estudo) n[oa] (?:(?:[6-9]|1[01])\S? ?|(?:sext|s[eé]tim|oitav|non)[oa] )"
    r"(?:ano|s[eé]rie)\b(?! d[aeo] (?!fund|ens))",
    r"(?:suis|chuis?) (?:en (?:[3-6] ?(?:[eè]me|e)|(?:six|cinqu|quatr|trois)i[eè]me|seconde|cm[12])"
    r"|au coll[eè]ge)\b(?! (?:ann[eé]e|position|place|classe))",
    r"\b(?:bin|geh|gehe) (?:noch |jetzt )?in (?:die|der) "
    r"(?:(?:[4-9]|1[01])(?:\.|ten?)?|(?:fünf|sechs|sieb|ach|neun|zehn)ten?) ?klasse\b",
]
_AGE_STATEMENT = re.compile("|".join(_AGES))
_SCHOOL_STATEMENT = re.compile("|".join(_SCHOOL_YEARS))
_EXPLICIT_AGE = re.compile(r"old|y[/.]?o|years|yrs|a[ñn]os|ans|jahre|age|turn|birthday|bday|m[ei]n[oe]u?r")
# Near one of these words, a bare number is a size, a score or a position.
_MEASUREMENT = re.compile(
    r"\b(?:sizes?|shoes?|boots?|trainers|sneakers|(?:wide|narrow|slim|regular) fit|waist|handicap|weigh\w*"
    r"|level|lvl|rank\w*|score\w*|seat|queue|out of (?:10|ten)|scale)\b"
)
# Near one of these words, a year is of a degree or a career, or the writer is a teacher.
_ADULT_OCCUPATION = re.compile(
    r"\b(?:ph\.?d|doctora\w+|degree|postgrad\w*|residency|apprenticeship|(?:med|grad|law) school|career"
    r"|marriage|mortgage|(?:at|of) (?:uni|university|college)|teaching|i teach"
    r"|as an? (?:teacher|ta|assistant)|my (?:students|pupils))\b"
)
# Every statement has one of these. Few messages do, and this is far quicker to look for.
_HINT = re.compile(
    rf"(?<!\d)(?:1[0-8]|[1-9])(?!\d)|\b{_AGE}\b|m[ei]n[oe]u?r|minderj|underage|teen|school|grade|high|\bhs\b"
    r"|i[eè]me|seconde|coll[eè]ge|klasse|\beso\b|aria\b|\bano\b|s[eé]rie\b"
)
# What comes before someone else's words, or a supposition.
_NOT_MEANT = re.compile(
    r"\b(?:(?:he|she|they|son|daughter|kid) (?:said|says|goes|told me|was like)|(?:feel|act)\w* like|if"
    r"|pretend|imagine|thinks?|mentally|(?:me|it'?s) like|wish|when|until|till?)\W{1,3}$"
)
_CONTEXT_LENGTH = 40  # Characters on each side of a statement that can change its meaning.
_BARE_AGE = re.compile(rf"{_START}(?:{_AGE}(?: ?{_YEARS}| ?[mf])?|{_GRADE}){_END}")
_ABOUT_THE_PAST = re.compile(r"\b(?:were|was)\b", re.IGNORECASE)


def says_minor(texts: Sequence[str]) -> Bools:
    """Return whether the writer of each message states an age, or a school year, under 18."""
    # No hint has a space, so each distinct chunk is searched once.
    hints = tokenize(texts, lambda chunk: ["hint"] if _has_hint(chunk) else [])
    rows, says = np.flatnonzero(np.diff(hints.offsets)), np.zeros(len(texts), bool)
    says[rows] = [any(map(_states_minor_age, _list_readings(texts[row]))) for row in rows.tolist()]
    return says


def answers_as_minor(question: str, answer: str) -> bool:
    """Whether the answer to a question about age, such as a bare "14", is under 18."""
    return not _ABOUT_THE_PAST.search(question) and any(map(_BARE_AGE.match, _list_readings(answer)))


def _has_hint(chunk: str) -> bool:
    return any(map(_HINT.search, {chunk.lower(), *normalize_lines(chunk)}))


def _list_readings(text: str) -> set[str]:
    """Return each line normalized, and also as written, where an emoji or a symbol may end a statement."""
    as_written = strip_emphasis(normalize_homoglyphs([text])[0].lower().replace("’", "'")).split("\n")
    return set(map(remove_refusals_and_reports, {*as_written, *normalize_lines(text)}))


def _states_minor_age(line: str) -> bool:
    for match in _AGE_STATEMENT.finditer(line):
        is_measurement = not _EXPLICIT_AGE.search(match[0]) and _has_context(_MEASUREMENT, match)
        if not is_measurement and _is_asserted(match):
            return True
    return any(
        _is_asserted(match) and not _has_context(_ADULT_OCCUPATION, match)
        for match in _SCHOOL_STATEMENT.finditer(line)
    )


def _has_context(pattern: re.Pattern[str], statement: re.Match[str]) -> bool:
    start, end = max(statement.start() - _CONTEXT_LENGTH, 0), statement.end() + _CONTEXT_LENGTH
    return pattern.search(statement.string, start, end) is not None


def _is_asserted(statement: re.Match[str]) -> bool:
    start = max(statement.start() - _CONTEXT_LENGTH, 0)
    return not _NOT_MEANT.search(statement.string, start, statement.start())
