"""Building blocks for the normalizer of a `tokenizer.json`.

Its `Replace` step substitutes a literal, with no group references. A rule that needs context inserts
a marker where a look-ahead matches, edits the characters behind the marker, and removes the marker. Patterns
must mean the same in Oniguruma and in JavaScript, so look-behinds have a fixed width.
"""

import re
from collections.abc import Iterable
from typing import Any

type Step = dict[str, Any]

# Private-use characters, which the first steps remove from a message. The first three become tokens.
SPACE_MARKER, LINE_MARKER, CONTACT_MARKER, EDIT_MARKER, KEEP_MARKER = map(chr, range(0xE000, 0xE005))


def build_replacement(pattern: str, content: str) -> Step:
    """Return a step that replaces each match of `pattern`, which is in Python's syntax, by `content`."""
    pattern = re.sub(r"\\u([\da-f]{4})|\\U([\da-f]{8})", lambda m: chr(int(m[1] or m[2], 16)), pattern)
    pattern = re.sub(r"\(\?P<\w+>", "(?:", pattern)
    pattern = re.sub(r"(\{\d+,\d*\})\+", r"\1", pattern)  # Oniguruma reads no possessive interval.
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def build_marked_edits(marker_pattern: str, edits: Iterable[tuple[str, str]]) -> list[Step]:
    """Return steps that insert `EDIT_MARKER` where `marker_pattern` matches, apply `edits`, and remove it."""
    return [
        build_replacement(marker_pattern, EDIT_MARKER),
        *(build_replacement(pattern, content) for pattern, content in edits),
        build_replacement(EDIT_MARKER, ""),
    ]


def match_after_marker(character_class: str, max_distance: int, marker: str = EDIT_MARKER) -> str:
    """Return a pattern for `(?<=marker character_class{0,max_distance})`, in fixed-width look-behinds."""
    return join_alternatives(
        f"(?<={marker}{character_class}{{{count}}})" for count in range(max_distance + 1)
    )


def join_alternatives(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns)})"


def build_character_class(characters: Iterable[str]) -> str:
    """Return a class of non-ASCII `characters`, in ranges."""
    code_points = set(map(ord, characters))
    firsts = sorted(point for point in code_points if point - 1 not in code_points)
    lasts = sorted(point for point in code_points if point + 1 not in code_points)
    ranges = (chr(a) if a == b else f"{chr(a)}-{chr(b)}" for a, b in zip(firsts, lasts, strict=True))
    return f"[{''.join(ranges)}]"
