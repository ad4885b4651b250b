"""Normalization of styled letters, invisible characters and homoglyphs (Unicode TS #39 confusables)."""

import unicodedata
from collections.abc import Sequence
from functools import cache

import regex

# Zero-width characters, and combining overlines, underlines and strike-throughs.
INVISIBLE_RANGES = r"\p{Default_Ignorable_Code_Point}\p{Format}\u0305\u0332-\u0338"
# Full-width, mathematical, enclosed, raised and small-capital letters, ligatures and Roman numerals.
_STYLED_RANGES = (
    r"\p{Dt=Wide}\p{Dt=Font}\p{Dt=Circle}[\p{Lm}&&\p{Dt=Super}]\ufb00-\ufb06\u2160-\u217f\u249c-\u24b5"
    r"\U0001f110-\U0001f189\p{Block=IPA_Extensions}\p{Block=Phonetic_Extensions}\ua730\ua731\ua7af\u2800"
)
# Letters outside the Latin alphabets of living languages. Accented Latin letters are not homoglyphs.
_NON_LATIN_RANGES = r"[\p{L}--[\x00-\u024f\p{Block=Latin_Extended_Additional}]]"

_NEEDS_NORMALIZATION = regex.compile(rf"[{INVISIBLE_RANGES}{_STYLED_RANGES}{_NON_LATIN_RANGES}]", regex.V1)
STYLED_LETTER = regex.compile(rf"[{_STYLED_RANGES}]", regex.V1)
NON_LATIN_LETTER = regex.compile(_NON_LATIN_RANGES, regex.V1)
# Emoji, and scripts such as Persian and Hindi, need joiners. Group 1 matches and preserves those.
_INVISIBLE = regex.compile(
    r"([\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Arabic}\p{Ccc=Virama}]\ufe0f?[\u200c\u200d]?)"
    rf"|[{INVISIBLE_RANGES}]"
)
_WORD = regex.compile(r"\p{L}+")
_LETTER_NAME = regex.compile(r".*LATIN (?:LETTER SMALL CAPITAL|SMALL LETTER|(CAPITAL) LETTER) ([A-Z])")


def normalize_homoglyphs(texts: Sequence[str]) -> Sequence[str]:
    """Return `texts` with plain letters for styled ones, Latin for homoglyphs, and no invisible characters.

    ASCII, accents, emoji and words in other scripts are unchanged. Each result depends only on its own text,
    and is empty only if that text is empty.
    """
    if all(map(str.isascii, texts)):
        return texts
    return [
        text if text.isascii() or not _NEEDS_NORMALIZATION.search(text) else _normalize_text(text)
        for text in texts
    ]


def _normalize_text(text: str) -> str:
    normalized = STYLED_LETTER.sub(lambda match: remove_style(match[0]), _INVISIBLE.sub(r"\1", text))
    normalized = unicodedata.normalize(
        "NFC", "\n".join(filter(None, (" ".join(line.split()) for line in normalized.split("\n"))))
    )
    if NON_LATIN_LETTER.search(normalized):
        normalized = _replace_homoglyphs(normalized)
    return normalized or text


@cache
def remove_style(character: str) -> str:
    if character == "\N{BRAILLE PATTERN BLANK}":
        return " "
    if match := _LETTER_NAME.fullmatch(unicodedata.name(character, "")):
        return match[2] if match[1] else match[2].lower()
    return unicodedata.normalize("NFKC", character)


def _replace_homoglyphs(text: str) -> str:
    """Convert mixed-script words to Latin. Convert all-homoglyph words only if their context is Latin."""
    words = _WORD.findall(text)
    non_latin = [word for word in words if NON_LATIN_LETTER.search(word)]
    convertible = [word for word in non_latin if all(map(find_homoglyph, NON_LATIN_LETTER.findall(word)))]
    mixed = [word for word in convertible if len(set(map(_get_script, word))) > 1]
    is_mostly_mixed = len(mixed) > len(non_latin) - len(convertible)
    is_mostly_latin = 2 * sum(map(len, non_latin)) <= sum(map(len, words))
    has_only_confusables = all(map(_find_confusable, NON_LATIN_LETTER.findall(text)))
    words_to_convert = set(
        convertible if is_mostly_mixed or (is_mostly_latin and has_only_confusables) else mixed
    )

    def convert_word(match: regex.Match[str]) -> str:
        if match[0] not in words_to_convert:
            return match[0]
        return NON_LATIN_LETTER.sub(lambda letter: find_homoglyph(letter[0]), match[0])

    return _WORD.sub(convert_word, text) if words_to_convert else text


@cache
def _get_script(letter: str) -> str:
    """Return the script of `letter`. Rare Latin letters, such as IPA's, count as a separate script."""
    return unicodedata.name(letter, "").partition(" ")[0] if NON_LATIN_LETTER.match(letter) else "plain"


@cache
def find_homoglyph(letter: str) -> str:
    """Return the ASCII letter that resembles `letter` or its capital (Cyrillic "т" gives "t"), or ""."""
    return _find_confusable(letter) or _find_confusable(letter.upper()).lower()


@cache
def _find_confusable(letter: str) -> str:
    """Return the ASCII letter that Unicode lists as confusable with `letter`, or ""."""
    from confusable_homoglyphs.confusables import confusables_data

    if letter == "\N{CYRILLIC SMALL LETTER PALOCHKA}":  # Unicode maps it to "i", but it renders as "l".
        return "l"
    for confusable in confusables_data.get(letter, []):
        candidate = regex.sub(r"\p{M}", "", confusable["c"])
        if len(candidate) == 1 and candidate.isascii() and candidate.isalpha():
            return "I" if candidate == "l" and letter.isupper() else candidate  # Unicode maps "I" to "l".
    return ""
