"""From a message to the normalized candidate sentences that the signal classifiers train on and score."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from chatcore.text.markup import decode_regional_indicators
from chatcore.text.normalization import normalize_homoglyphs
from groomwatch.signals.speech_acts import remove_refusals_and_reports
from groomwatch.signals.spelling import is_common_word, respelled

MAX_SENTENCE_WORDS = 40  # A longer sentence is cut into overlapping windows.
WINDOW_WORDS = 20
MIN_SENTENCE_WORDS = 3  # "Really?" alone means nothing, so it stays with its neighbor.
MAX_JOINED_WORDS = 20  # Of two lines that are also read as one sentence.
_LONG_MESSAGE_LENGTH = 1_000  # Characters. Past this, unknown words are dropped where they predominate.
_MIN_UNKNOWN_RUN = 4

# "I'm from Leeds. How about you?" is one question, so this mark becomes a comma.
MARK_BEFORE_RETURN_QUESTION = re.compile(r"[.!](?= (?:what|how) about you(?:rself)?\b)")
_SENTENCE_END = re.compile(r"(?<=[.!?]) ")
LETTER = re.compile(r"[^\W\d_]")


def normalize_lines(text: str) -> list[str]:
    """Return the non-empty lines of a message, with homoglyphs, markup and spelling normalized."""
    if not text.isascii():
        (text,) = normalize_homoglyphs([decode_regional_indicators(text)])
    return [line for line in map(respelled, text.split("\n")) if line]


def extract_sentences(text: str) -> list[str]:
    """Return the distinct candidate sentences of a message. The list is empty if nothing is left to score.

    Sentences are in lower case and standard spelling. They hold no links, markup, emoji, refusals or
    reported quotations.

    Args:
        text: A message as it was written, with its line breaks.
    """
    lines = normalize_lines(text)
    if len(lines) > 1:
        lines = _add_joined_lines(lines)
    lines = [MARK_BEFORE_RETURN_QUESTION.sub(",", remove_refusals_and_reports(line)) for line in lines]
    if len(text) > _LONG_MESSAGE_LENGTH:
        spans = (span for line in lines for span in _split_at_unknown_runs(line))
        sentences = [_remove_unknown_words(part) for span in spans for part in split_sentences(span)]
    else:
        sentences = [part for line in lines for part in split_sentences(line)]
    if len(sentences) > 1:
        sentences = list(dict.fromkeys(sentences))
    return list(filter(LETTER.search, sentences))


def split_sentences(line: str) -> list[str]:
    """Split a normalized line at sentence ends, and cut overlong sentences into overlapping windows."""
    if ". " not in line and "? " not in line and "! " not in line and line.count(" ") < MAX_SENTENCE_WORDS:
        return [line]
    sentences: list[list[str]] = []
    for words in map(str.split, _SENTENCE_END.split(line)):
        if sentences and min(len(words), len(sentences[-1])) < MIN_SENTENCE_WORDS:
            sentences[-1] += words
        else:
            sentences.append(words)
    return [window for words in sentences for window in _split_windows(words)]


def _split_windows(words: list[str]) -> list[str]:
    if len(words) <= MAX_SENTENCE_WORDS:
        return [" ".join(words)]
    step = WINDOW_WORDS // 2
    return [" ".join(words[start : start + WINDOW_WORDS]) for start in range(0, len(words) - step, step)]


def _add_joined_lines(lines: list[str]) -> list[str]:
    """Add the readings in which a line break lies inside a sentence."""
    pairs = [
        f"{first} {second}"
        for first, second in pairwise(lines)
        if first[-1] not in ".!?" and first.count(" ") + second.count(" ") + 2 <= MAX_JOINED_WORDS
    ]
    runs = [
        " ".join(run)
        for is_short, run in groupby(lines, lambda line: line.count(" ") + 1 < MIN_SENTENCE_WORDS)
        if is_short
    ]
    return [*(line for line in lines if " " in line), *pairs, *runs]


def _split_at_unknown_runs(line: str) -> Iterator[str]:
    """Yield the spans of `line` between long runs of unknown words, which are slow to encode."""
    span: list[str] = []
    for is_common, run in groupby(line.split(), is_common_word):
        words = list(run)
        if is_common or len(words) < _MIN_UNKNOWN_RUN:
            span += words
        else:
            yield " ".join(span)
            span = []
    yield " ".join(span)


def _remove_unknown_words(sentence: str) -> str:
    """Return `sentence`, or only its common words if they are a minority."""
    words = sentence.split()
    common_words = list(filter(is_common_word, words))
    return sentence if 2 * len(common_words) >= len(words) else " ".join(common_words)
