"""Normalizer steps for chat spellings, from the tables of `signals.spelling`."""

import re
from itertools import groupby

from groomwatch.export.replacements import (
    Step,
    build_marked_edits,
    build_replacement,
    join_alternatives,
    match_after_marker,
)
from groomwatch.signals import spelling

_CHARACTER = "[a-z0-9'ß-öø-ɏ]"  # Of a word. `\w` is slow to compile in JavaScript.
_START, _END = f"(?<!{_CHARACTER})(?<!{_CHARACTER}/)", f"(?!{_CHARACTER}|/)"
_IN_WORD = match_after_marker("[a-z0-9']", spelling.MAX_WORD_LENGTH)
_MAX_PUNCTUATED_LENGTH = 60  # Characters in a run such as "see-you-soon".


def build_spelling_steps() -> list[Step]:
    """Return the steps that correspond to `respelled`, for lower-case text without markup."""
    known_words = sorted(
        word for word in spelling.SEGMENT_COSTS if re.fullmatch(f"(?:{_CHARACTER}|/)+", word)
    )
    variants: dict[str, list[str]] = {}
    for variant, standard in spelling.SPELLINGS.items():
        variants.setdefault(standard, []).append(variant)
    return [
        *_build_joining_steps(known_words),
        *_build_digit_steps(known_words),
        *_build_repeated_letter_steps(known_words),
        *(
            build_replacement(f"{_START}{join_alternatives(group)}{_END}", standard)
            for standard, group in variants.items()
        ),
        build_replacement(rf"(?<=[^ \n]{{{spelling.MAX_WORD_LENGTH}}})[^ \n]+", ""),
    ]


def _build_joining_steps(known_words: list[str]) -> list[Step]:
    """Join "m e e t", "m.e.e.t" and "num ber", and split "see-you-soon"."""
    fragments = spelling.FRAGMENTS
    fragment_letter = f"[{''.join(sorted(part for part in fragments if len(part) == 1))}]"
    spaced_letters = (
        rf"(?<![ \n][a-z] )(?=(?:[a-z] ){{0,{spelling.MAX_WORD_LENGTH}}}{fragment_letter}{_END})"
        f"[a-z] [a-z] [a-z]{_END}"
    )
    # The start of a punctuated run, unless the run is a spelling such as "a/s/l".
    run_start = rf"(?<![a-z][.\-+])(?!{_join_words([word for word in known_words if '/' in word])}{_END})"
    split_words = sorted(
        f"{word[:index]} {word[index:]}"
        for word in spelling.MERGED_WORDS
        for index in range(1, len(word))
        if any(len(part) > 1 and part in fragments for part in (word[:index], word[index:]))
    )

    def join_letters(pattern: str, separator: str) -> list[Step]:
        after_letters = match_after_marker(f"(?:[a-z]{separator})", spelling.MAX_WORD_LENGTH)
        edit = f"{separator}(?=[a-z](?!{_CHARACTER})){after_letters}"
        return build_marked_edits(f"{_START}(?={pattern})", [(edit, "")])

    return [
        *join_letters(spaced_letters, " "),
        *join_letters(rf"{run_start}[a-z]([.\-/])(?:[a-z]\1)+[a-z](?!{_CHARACTER})", r"[.\-/]"),
        *build_marked_edits(
            rf"{_START}{run_start}(?=[a-z']+([.\-/+])(?:[a-z']+\1)+[a-z']+(?!{_CHARACTER}))",
            [(r"[.\-/+](?=[a-z'])" + match_after_marker(r"[a-z'.\-/+]", _MAX_PUNCTUATED_LENGTH), " ")],
        ),
        *build_marked_edits(
            rf"(?<![^ \n])(?={_join_words(split_words)}(?![^ \n.,!?]))", [(f"(?= ){_IN_WORD} ", "")]
        ),
    ]


def _build_digit_steps(known_words: list[str]) -> list[Step]:
    """Read the digits of "m33t" and "4ge" as letters."""
    letters = {chr(digit): chr(letter) for digit, letter in spelling.DIGIT_TO_LETTER.items()}
    letter_classes = {ord(letter): f"[{letter}{digit}]" for digit, letter in letters.items()}
    unchanged = [spelling.QUANTITY.pattern, *(word for word in known_words if re.search(r"\d", word))]
    disguised = _join_words(known_words).translate(letter_classes)
    return build_marked_edits(
        f"{_START}(?=[a-z']*[{''.join(letters)}])(?!{join_alternatives(unchanged)}{_END})"
        f"(?=[a-z0-9']*{spelling.DIGITS_IN_WORD.pattern}|{disguised}{_END})",
        [(digit + _IN_WORD, letter) for digit, letter in letters.items()],
    )


def _build_repeated_letter_steps(known_words: list[str]) -> list[Step]:
    """Shorten "meeeet" to "meet", "sooo" to "so" and "heyy" to "hey"."""
    contexts: dict[str, list[str]] = {}  # For each letter, its runs that stand for a double letter.
    for word in known_words:
        for match in re.finditer(r"([a-z])\1", word):
            prefix, suffix = word[: match.start()], "".join(f"{letter}+" for letter in word[match.end() :])
            pattern = f"(?<={prefix})(?<![a-z']{prefix}){match[1]}+(?={suffix}(?![a-z']))"
            contexts.setdefault(match[1], []).append(pattern)
    doubled = {word + word[-1] for word in known_words} - set(known_words)
    doubled_words = _join_words(sorted(filter(spelling.DOUBLED_LAST_LETTER.fullmatch, doubled)))
    return [
        *(
            build_replacement(f"(?={letter * 3}){join_alternatives(group)}", letter * 2)
            for letter, group in contexts.items()
        ),
        build_replacement(r"([a-z])\1+(?=\1)", ""),
        *build_marked_edits(
            rf"{_START}(?=[a-z']*([a-z])\1{_END})(?={doubled_words}{_END})", [(f"[a-z]{_END}{_IN_WORD}", "")]
        ),
    ]


def _join_words(words: list[str]) -> str:
    """Return an alternation of the sorted `words` with common prefixes factored out, which matches faster."""
    if len(words) == 1:
        return words[0]
    return join_alternatives(
        first + _join_words([word[1:] for word in group]) for first, group in groupby(words, lambda w: w[:1])
    )
