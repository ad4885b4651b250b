"""Language identification of corpora and conversations, with Chromium's Compact Language Detector 3."""

import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import gcld3
import numpy as np
import regex

from chatcore.corpus.corpus import Corpus
from chatcore.text.language_names import LANGUAGE_NAMES
from chatcore.text.normalization import normalize_homoglyphs

ENGLISH = "English"

_MESSAGES_PER_SAMPLE = 10  # A single message is often too short to identify.
MAX_LANGUAGE_SAMPLES = 2_500  # Estimates a fraction to within about two percentage points.
_MAX_SAMPLE_CHARACTERS = 2_000
_NON_WORD = regex.compile(r"https?://\S*|@\w+|[^\p{L}\p{M}']")
_MIN_TEXT_BYTES = 40  # Of distinct words. The identifier is confidently wrong on less.
_MAX_TEXT_BYTES = 700
_MIN_PROBABILITY = 0.8
# Frequent in English, and in no other language. Text with enough of them skips the identifier.
_ENGLISH_WORD_TABLE = """
the you and that it what have with this are your how not but they like just know about it's i'm don't that's
there would think really good yes yeah can did out get from when who some been well thanks
"""
_ENGLISH_WORDS = frozenset(_ENGLISH_WORD_TABLE.split())
_MIN_ENGLISH_FRACTION = 0.12
_SAMPLES_PER_CONVERSATION = 3
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing spreads consecutive integers.
_MIN_LISTED_FRACTION = 0.005
_MAX_LISTED_LANGUAGES = 3


class LanguageSample(NamedTuple):
    """Consecutive messages of one conversation, joined for language identification."""

    sort_key: int  # Pseudorandom, and independent of the partition that contains the sample.
    message_count: int
    text: str


def select_language_samples(corpus: Corpus) -> list[LanguageSample]:
    """Return the `MAX_LANGUAGE_SAMPLES` samples with the lowest `sort_key`.

    This is bottom-k sampling: the samples of a corpus are the lowest among those of its partitions.
    """
    messages = corpus.nonempty_messages
    message_indices = np.arange(len(messages)) - messages.offsets[messages.conversation]
    starts = np.flatnonzero(message_indices % _MESSAGES_PER_SAMPLE == 0)
    ends = np.append(starts[1:], len(messages))
    conversation_hashes = np.array([zlib.crc32(name.encode()) for name in messages.conversations], np.uint64)
    sort_keys = (
        conversation_hashes[messages.conversation[starts]] + (message_indices[starts].astype(np.uint64) << 32)
    ) * _FIBONACCI_MULTIPLIER
    return [
        LanguageSample(
            int(sort_keys[i]),
            int(ends[i] - starts[i]),
            _join_messages(messages.text[starts[i] : ends[i]]),
        )
        for i in np.argsort(sort_keys, kind="stable")[:MAX_LANGUAGE_SAMPLES].tolist()
    ]


def estimate_language_fractions(corpus: Corpus) -> dict[str, float]:
    """Return the fraction of messages in each language, as `aggregate_language_fractions` does."""
    return aggregate_language_fractions(select_language_samples(corpus))


def aggregate_language_fractions(samples: Sequence[LanguageSample]) -> dict[str, float]:
    """Return the fraction of messages in each language, largest first. Unidentified text is in none."""
    counts: Counter[str] = Counter()
    for sample in samples:
        if language := identify_language(sample.text):
            counts[language] += sample.message_count
    message_count = sum(sample.message_count for sample in samples)
    return {name: count / message_count for name, count in counts.most_common()}


def identify_language(text: str) -> str | None:
    """Return the English name of the language of `text`, or None if it is too short or too unclear."""
    words = text.lower().split()
    english_count = sum(map(_ENGLISH_WORDS.__contains__, words))
    if english_count > max(1, _MIN_ENGLISH_FRACTION * len(words)):
        return ENGLISH
    # Repeated words, such as "haha haha", are misidentified as a rare language.
    distinct_words = " ".join(dict.fromkeys(_NON_WORD.sub(" ", " ".join(words)).split()))
    if len(distinct_words.encode()) < _MIN_TEXT_BYTES:
        return None
    result = _load_identifier().FindLanguage(distinct_words)
    if result.probability < _MIN_PROBABILITY:
        return None
    return LANGUAGE_NAMES.get(result.language.removesuffix("-Latn"))


@cache
def _load_identifier() -> gcld3.NNetLanguageIdentifier:
    return gcld3.NNetLanguageIdentifier(min_num_bytes=0, max_num_bytes=_MAX_TEXT_BYTES)


def find_unsupported_languages(corpus: Corpus, known_languages: Collection[str]) -> list[str | None]:
    """Return, for each conversation, its language if that is not a known one, and otherwise None.

    Each third of a long conversation is sampled. It is marked if most of the samples that
    can be identified are in unknown languages. The result depends on that conversation alone.

    Args:
        corpus: The conversations.
        known_languages: English names of the languages that the encoder supports.
    """
    messages = corpus.nonempty_messages
    return [
        _find_unsupported_language(messages.text, start, end, known_languages)
        for start, end in pairwise(messages.offsets.tolist())
    ]


def _find_unsupported_language(
    texts: Sequence[str], start: int, end: int, known_languages: Collection[str]
) -> str | None:
    sample_count = min(max((end - start) // _MESSAGES_PER_SAMPLE, 1), _SAMPLES_PER_CONVERSATION)
    bounds = [start + (end - start) * index // sample_count for index in range(sample_count + 1)]
    known_count, unknown_counts = 0, Counter[str]()
    for first, last in pairwise(bounds):
        language = identify_language(
            _join_messages(texts[first : min(last, first + 2 * _MESSAGES_PER_SAMPLE)])
        )
        if language in known_languages:
            known_count += 1
            if 2 * known_count >= sample_count:
                return None
        elif language:
            unknown_counts[language] += 1
    return unknown_counts.most_common(1)[0][0] if unknown_counts.total() > known_count else None


def _join_messages(texts: Sequence[str]) -> str:
    return " ".join(normalize_homoglyphs([text[:_MAX_SAMPLE_CHARACTERS] for text in texts]))[
        :_MAX_SAMPLE_CHARACTERS
    ]


def sum_unsupported_fractions(
    fractions: Mapping[str, float], supported: Collection[str] = (ENGLISH,)
) -> float:
    """Return the sum of `fractions` over the languages that are not in `supported`."""
    return sum(fraction for name, fraction in fractions.items() if name not in supported)


def format_language_note(fractions: Mapping[str, float], supported: Collection[str] = (ENGLISH,)) -> str:
    """Return a note such as "12% of the text is in a language other than English (Spanish 12%).".

    The note is empty if that rounds to 0%.
    """
    unsupported = [
        f"{name} {fraction:.0%}"
        for name, fraction in fractions.items()
        if name not in supported and fraction >= _MIN_LISTED_FRACTION
    ]
    details = f" ({', '.join(unsupported[:_MAX_LISTED_LANGUAGES])})" if unsupported else ""
    fraction = sum_unsupported_fractions(fractions, supported)
    if round(fraction, 2) == 0:
        return ""
    return f"{fraction:.0%} of the text is in a language other than {', '.join(supported)}{details}."
