"""Spelling normalization. Encoders were trained on prose, so chat spellings are mapped to standard ones."""

import math
import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from itertools import islice, product

from chatcore.text.markup import strip_markup

MAX_WORD_LENGTH = 30  # Longer chunks are truncated, which bounds a sentence's word pieces.
_MAX_CACHED_CHUNKS = 200_000
_MAX_CACHED_CHUNK_LENGTH = 200
_MAX_STRETCH_VARIANTS = 16
_MIN_MERGED_LENGTH = 4
# Negative log-likelihoods of an out-of-vocabulary word, and of each of its letters.
_UNKNOWN_WORD_COST, _UNKNOWN_LETTER_COST = 10.0, 3.5
_VARIANT_COST = 1.5  # Added to the cost of the standard spelling.

_WORD = re.compile(r"[\w']+(?:/\w*)*")
_STRETCHED_LETTER = re.compile(r"([a-z])\1{2,}")
# Short words such as "mess" and "dell" end in a double letter as they are.
DOUBLED_LAST_LETTER = re.compile(r"..([^flst])\1|.{3,}(.)\2")
DIGITS_IN_WORD = re.compile(r"[a-z][013457]+[a-z]")
QUANTITY = re.compile(r"\d+(?:st|nd|rd|th|[ap]m|[dkmsv])?")
DIGIT_TO_LETTER = str.maketrans("013457", "oieast")
_PUNCTUATED_LETTERS = re.compile(r"(?<![\w'])[a-z]([.\-/])(?:[a-z]\1)+[a-z](?![\w'])")
_PUNCTUATED_WORDS = re.compile(r"(?<![\w'])[a-z']+([.\-/+])(?:[a-z']+\1)+[a-z']+(?![\w'])")
_SPACED_LETTERS = re.compile(r"(?<![\w'])(?:\d ){0,4}[^\W\d](?: (?:' )?\w(?![\w'])){2,}+(?: [,.?!](?!\S))?")
_LETTERS_OR_DIGITS = re.compile(r"\d+|(?:[^\W\d]|')+")
_END_PUNCTUATION = ".,!?"


def _read_table(name: str) -> list[str]:
    lines = (files(__package__) / name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


SPELLINGS = {
    variant: standard
    for standard, variants in (line.split(":") for line in _read_table("spellings.txt"))
    for variant in variants.split()
}
# Zipf's law gives each word a negative log-likelihood from its frequency rank.
_WORD_COSTS = {
    word: math.log(8 * rank) for rank, word in enumerate(" ".join(_read_table("common_words.txt")).split(), 2)
}
SEGMENT_COSTS = {
    variant: _WORD_COSTS.get(standard, _UNKNOWN_WORD_COST) + _VARIANT_COST
    for variant, standard in SPELLINGS.items()
} | _WORD_COSTS
_SEGMENT_PREFIXES = frozenset(word[:end] for word in SEGMENT_COSTS for end in range(1, len(word) + 1))
MERGED_WORDS = frozenset(
    word for word in islice(_WORD_COSTS, 1_200) if len(word) >= _MIN_MERGED_LENGTH and word.isalpha()
)
# Prefixes and suffixes of frequent words that are no words themselves, such as "ber". A message without any
# skips the search for split words.
FRAGMENTS = frozenset(
    {part for word in MERGED_WORDS for index in range(1, len(word)) for part in (word[:index], word[index:])}
    - SEGMENT_COSTS.keys()
)


class _ChunkCache(dict[str, str]):
    """Normalized chunks. A dictionary lookup is about three times as fast as a call through `lru_cache`."""

    def __missing__(self, chunk: str) -> str:
        normalized = _normalize_chunk(chunk)
        if len(self) >= _MAX_CACHED_CHUNKS:
            self.clear()
        if len(chunk) <= _MAX_CACHED_CHUNK_LENGTH:
            self[chunk] = normalized
        return normalized


_CHUNK_CACHE = _ChunkCache()
_FRAGMENT_CHUNKS = frozenset(fragment + mark for fragment in FRAGMENTS for mark in ("", *_END_PUNCTUATION))


def respelled(text: str) -> str:
    """Return one line in lower case and standard spelling, without links, markup and emoji.

    "u" becomes "you", "sooo" becomes "so", and "m33t", "m e e t" and "m**ee**t" become "meet".
    """
    chunks = text.lower().split()
    normalized = _normalize_chunks(chunks)
    if _FRAGMENT_CHUNKS.isdisjoint(normalized.split()):
        return normalized
    plain_text = " ".join(word for chunk in chunks for word in strip_markup(chunk).split())
    return _normalize_chunks(_merge_fragments(_SPACED_LETTERS.sub(_join_spaced_letters, plain_text).split()))


def _normalize_chunks(chunks: Iterable[str]) -> str:
    return " ".join(filter(None, map(_CHUNK_CACHE.__getitem__, chunks)))


def is_common_word(chunk: str) -> bool:
    """Return whether a normalized chunk, less its punctuation, is in `common_words.txt`."""
    return chunk.strip(_END_PUNCTUATION + '"():;') in _WORD_COSTS


def _normalize_chunk(chunk: str) -> str:
    """Normalize lower-case text that has no white space. The result has any number of words."""
    chunk = strip_markup(chunk)
    if chunk.rstrip(_END_PUNCTUATION) not in SPELLINGS:
        chunk = _PUNCTUATED_LETTERS.sub(lambda match: _segment_words(match[0].replace(match[1], "")), chunk)
        chunk = _PUNCTUATED_WORDS.sub(lambda match: match[0].replace(match[1], " "), chunk)
    chunk = _WORD.sub(lambda match: _normalize_word(match[0]), chunk)
    return " ".join(word[:MAX_WORD_LENGTH] for word in chunk.split())


def _normalize_word(word: str) -> str:
    for variant in _generate_variants(word):
        if variant in SEGMENT_COSTS:
            return SPELLINGS.get(variant, variant)
    word = _STRETCHED_LETTER.sub(r"\1", word)
    return word.translate(DIGIT_TO_LETTER) if DIGITS_IN_WORD.search(word) else word


def _generate_variants(word: str) -> Iterator[str]:
    """Yield the spellings that `word` may stand for, in order of preference."""
    yield word
    if not word.isalpha() and not QUANTITY.fullmatch(word):
        word = word.translate(DIGIT_TO_LETTER)
        yield word
    # Odd indices hold the stretched letters, each of which stands for two letters or for one.
    parts = _STRETCHED_LETTER.split(word)
    if 1 < len(parts) <= MAX_WORD_LENGTH:
        choices = [(part * 2, part) if index % 2 else (part,) for index, part in enumerate(parts)]
        yield from map("".join, islice(product(*choices), _MAX_STRETCH_VARIANTS))
    if DOUBLED_LAST_LETTER.fullmatch(word):
        yield word[:-1]


def _join_spaced_letters(match: re.Match[str]) -> str:
    characters = match[0].replace(" ", "")
    return _LETTERS_OR_DIGITS.sub(lambda run: f" {_segment_words(run[0])}", characters)


def _segment_words(letters: str) -> str:
    """Return the most likely division of `letters` into words, by the Viterbi algorithm."""
    # For each prefix, the cost of its cheapest division and the index at which the last word starts.
    costs, starts = [0.0] + [math.inf] * len(letters), [0] * (len(letters) + 1)
    unknown_cost, unknown_start = math.inf, 0
    for start in range(len(letters)):
        if costs[start] + _UNKNOWN_WORD_COST < unknown_cost:
            unknown_cost, unknown_start = costs[start] + _UNKNOWN_WORD_COST, start
        unknown_cost += _UNKNOWN_LETTER_COST
        end = start + 1
        if unknown_cost < costs[end]:
            costs[end], starts[end] = unknown_cost, unknown_start
        while end <= len(letters) and (segment := letters[start:end]) in _SEGMENT_PREFIXES:
            if (cost := costs[start] + SEGMENT_COSTS.get(segment, math.inf)) < costs[end]:
                costs[end], starts[end] = cost, start
            end += 1
    words, end = [], len(letters)
    while end:
        words.append(letters[starts[end] : end])
        end = starts[end]
    return " ".join(reversed(words))


def _merge_fragments(chunks: list[str]) -> Iterator[str]:
    """Join the chunks that spell a frequent word, if one of them is no word: "num ber"."""
    start = 0
    while start < len(chunks):
        end, prefix = start + 1, chunks[start]
        for index in range(start + 1, len(chunks)):
            if prefix not in _SEGMENT_PREFIXES:
                break
            prefix += chunks[index]
            if prefix.rstrip(_END_PUNCTUATION) in MERGED_WORDS:
                fragments = "".join(filter(_FRAGMENT_CHUNKS.__contains__, chunks[start : index + 1]))
                if len(fragments.rstrip(_END_PUNCTUATION)) > 1:  # "the y" is not "they".
                    end = index + 1
        yield "".join(chunks[start:end])
        start = end
