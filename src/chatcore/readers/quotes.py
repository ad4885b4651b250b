"""The quote rule: a `>` quote that repeats an earlier message of its conversation is not the replier's text.

A quote that repeats nothing is kept, because `>` would otherwise hide any text. A quote ends with its line or
sentence, so that a short earlier message cannot remove the first words of new text.
"""

import re
import string
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from chatcore.readers.messages import ReadResult
from chatcore.readers.research import is_research_corpus

QUOTE_WINDOW = 5_000  # The number of earlier non-empty messages that a quote is compared with.
MAX_QUOTES = 100  # Per message. With MAX_CANDIDATES, it bounds the work for one message.
MAX_CANDIDATES = 20  # The most recent sentences that start with the same two words.
MIN_UNDELIMITED_WORDS = 4  # For a quote with no line break or punctuation after it.

_MARKER = re.compile(r"(?<!\S)(?:>|&gt;)+")
_ATTRIBUTION = re.compile(r"\*|<?@\S+|\S+:")  # Such as `* <@ada:example.org>`, `@ada` or `Ada:`.
_SENTENCE_ENDS = tuple(".?!…。？！؟")
_PUNCTUATION = string.punctuation + "…“”‘’"


class _Word(NamedTuple):
    token: str
    key: str  # Without letter case and outer punctuation.
    start: int  # Offset in the text, including any markers before the word.
    end: int
    has_marker: bool
    ends_line: bool
    ends_sentence: bool  # A line break or the end of the text also ends one.


def _split_words(text: str) -> list[_Word]:
    words, start, has_marker = [], 0, False
    for match in re.finditer(r"(\S+)(\s*)", text):
        token = match[1]
        start = start if has_marker else match.start()
        if marker := _MARKER.match(token):
            token, has_marker = token[marker.end() :], True
        if token:
            key = (token.strip(_PUNCTUATION) or token).casefold()
            ends_line = "\n" in match[2] or match.end() == len(text)
            ends_sentence = ends_line or token.endswith(_SENTENCE_ENDS)
            words.append(_Word(token, key, start, match.end(1), has_marker, ends_line, ends_sentence))
            has_marker = False
    return words


def has_quote(text: str) -> bool:
    """Return whether `text` has a quote marker. Without one, no earlier message is needed."""
    return (">" in text or "&gt;" in text) and _MARKER.search(text) is not None


class QuoteFilter:
    """Removes repeated quotes from the messages of one conversation, which it is given in order.

    Args:
        earlier_texts: The conversation's earlier messages as `filter_message` returned them, oldest first.
            Only the last `QUOTE_WINDOW` non-empty ones are used.
    """

    def __init__(self, earlier_texts: Iterable[str] = ()) -> None:
        self._unindexed = deque(filter(None, earlier_texts), QUOTE_WINDOW)
        self._indexed_count = 0
        # From a sentence's first words to its message's number, that message's words, and its first index.
        self._sentences: defaultdict[tuple[str, ...], deque[tuple[int, list[_Word], int]]] = defaultdict(
            partial(deque, maxlen=MAX_CANDIDATES)
        )

    def filter_message(self, text: str) -> str:
        """Return `text` without its repeated quotes, and record the result as an earlier message.

        Args:
            text: The conversation's next message, as a reader returns it.
        """
        if has_quote(text):
            self._update_index()
            text = self._remove_quotes(text)
        if text:
            self._unindexed.append(text)
        return text

    def _update_index(self) -> None:
        while self._unindexed:
            words = _split_words(self._unindexed.popleft())
            self._indexed_count += 1
            for index, word in enumerate(words):
                if index == 0 or words[index - 1].ends_sentence:
                    count = 1 if word.ends_sentence else 2
                    key = tuple(item.key for item in words[index : index + count])
                    self._sentences[key].append((self._indexed_count, words, index))

    def _remove_quotes(self, text: str) -> str:
        is_flat = "\n" not in text  # An export may have replaced the line breaks with spaces.
        words, fragments, offset = _split_words(text), [], 0
        for index in islice((index for index, word in enumerate(words) if word.has_marker), MAX_QUOTES):
            if words[index].start >= offset and (end := self._find_quote_end(words, index, is_flat)):
                fragments.append(text[offset : words[index].start].strip())
                offset = words[end - 1].end
        return (" " if is_flat else "\n").join(filter(None, [*fragments, text[offset:].strip()]))

    def _find_quote_end(self, words: list[_Word], marker_index: int, is_flat: bool) -> int:
        """Return the index after the longest repeated quote that starts at `marker_index`, or 0."""
        end = 0
        for start in range(marker_index, min(marker_index + 3, len(words))):
            if length := self._match_length(
                words, start, 1 if is_flat and start > marker_index else MIN_UNDELIMITED_WORDS
            ):
                end = max(end, start + length)
            if not _ATTRIBUTION.fullmatch(words[start].token):
                break
        return end

    def _match_length(self, words: list[_Word], start: int, min_length: int) -> int:
        """Return how many words from `start` repeat consecutive sentences of one earlier message."""
        max_length, first_words = 0, tuple(word.key for word in words[start : start + 2])
        for key in {first_words, first_words[:1]}:
            for number, earlier, first in self._sentences.get(key, ()):
                if number <= self._indexed_count - QUOTE_WINDOW:
                    continue
                for length in range(1, min(len(words) - start, len(earlier) - first) + 1):
                    original, word = earlier[first + length - 1], words[start + length - 1]
                    if original.key != word.key:
                        break
                    if word.ends_line or (
                        original.ends_sentence and (word.ends_sentence or length >= min_length)
                    ):
                        max_length = max(max_length, length)
        return max_length


def apply_quote_rule(result: ReadResult) -> ReadResult:
    """Return `result` with `QuoteFilter` applied to each conversation. A research corpus is unchanged."""
    corpus = result.corpus
    if is_research_corpus(result):
        return result
    rows = [
        row for row, text in enumerate(corpus.text) if (">" in text or "&gt;" in text) and has_quote(text)
    ]
    if not rows:
        return result
    texts = list(corpus.text)
    for conversation in np.unique(corpus.conversation[rows]).tolist():
        span = slice(*corpus.offsets[conversation : conversation + 2].tolist())
        texts[span] = map(QuoteFilter().filter_message, texts[span])
    return replace(result, corpus=replace(corpus, text=texts))
