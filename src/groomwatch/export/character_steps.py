"""Normalizer steps for white space, styled letters and homoglyphs, from `chatcore.text.normalization`."""

import sys
from collections.abc import Callable, Iterable
from functools import cache
from string import ascii_lowercase

import regex

from chatcore.text import markup, normalization
from groomwatch.export.replacements import (
    Step,
    build_character_class,
    build_marked_edits,
    build_replacement,
    match_after_marker,
)

_MAX_HOMOGLYPH_WORD_LENGTH = 15
_LATIN_LETTER = "[A-Za-z]"


def build_character_steps() -> list[Step]:
    """Return the steps that correspond to `clean_message` and `normalize_homoglyphs`."""
    removed = _find_characters(rf"[{normalization.INVISIBLE_RANGES}\ufffd]")
    styled = _group_by_target(
        _find_characters(normalization.STYLED_LETTER.pattern), normalization.remove_style
    )
    homoglyphs = _group_by_target(
        _find_characters(normalization.NON_LATIN_LETTER.pattern), normalization.find_homoglyph
    )
    homoglyph = build_character_class("".join(homoglyphs.values()))
    # A word of homoglyphs is converted if it has a Latin letter, or is next to a Latin word.
    latin_context = rf"(?:(?<={_LATIN_LETTER} )|(?=\p{{L}}*? ?{_LATIN_LETTER}))"
    convertible_word = rf"(?={_LATIN_LETTER}*{homoglyph}(?:{_LATIN_LETTER}|{homoglyph})*(?!\p{{L}}))"
    in_word = match_after_marker(r"[^ \n]", _MAX_HOMOGLYPH_WORD_LENGTH)
    return [
        build_replacement(r"[\x0b\x0c\r\x1c-\x1e\u0085\u2028\u2029]", "\n"),
        build_replacement(r"[\t\x1f\p{Zs}]", " "),
        build_replacement(rf"{build_character_class(removed)}|\p{{Co}}|(?!\n)\p{{Cc}}", ""),
        *(build_replacement(build_character_class(group), target) for target, group in styled.items()),
        {"type": "NFC"},
        *build_marked_edits(
            rf"(?<!\p{{L}}){convertible_word}{latin_context}",
            [(build_character_class(group) + in_word, target) for target, group in homoglyphs.items()],
        ),
    ]


def build_regional_indicator_steps() -> list[Step]:
    """Return steps that remove a flag, and read other runs of regional indicators as letters."""
    indicator = markup.REGIONAL_INDICATOR
    indicators = _find_characters(indicator)
    return [
        build_replacement(rf"(?<!{indicator}){indicator}{{2}}(?!{indicator})", " "),
        *map(build_replacement, indicators, ascii_lowercase, strict=True),
    ]


def _find_characters(character_class: str) -> list[str]:
    return regex.findall(character_class, _list_non_ascii_characters(), regex.V1)


@cache
def _list_non_ascii_characters() -> str:
    return "".join(map(chr, range(0x80, sys.maxunicode + 1)))


def _group_by_target(characters: Iterable[str], convert: Callable[[str], str]) -> dict[str, str]:
    """Return the characters that `convert` maps to each ASCII text. Both tokenizers ignore case."""
    groups: dict[str, str] = {}
    for character in characters:
        if (target := convert(character).lower()) and target.isascii():
            groups[target] = groups.get(target, "") + character
    return groups
