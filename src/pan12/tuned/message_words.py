"""The hashed unigrams and bigrams of messages and of their spans."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Ints
from chatcore.text.hashing import hash_tokens
from chatcore.text.normalization import normalize_homoglyphs
from chatcore.text.spans import SENTENCE_TERMINATORS, split_spans
from chatcore.text.sparse_sets import SparseSets
from chatcore.text.tokenization import Tokens, tokenize
from pan12.tuned.profiles import BIGRAM_BUCKETS, UNIGRAM_BUCKETS

# A link, an emoticon, a word, a number, an ellipsis or a symbol. It avoids NLTK's slow import.
_TOKEN = re.compile(r"https?://\S+|[:;]-?(?:[()]|[dp]\b)|[^\W\d_]+(?:['-][^\W\d_]+)*|\d+|\.+|\S")


def _split_chunk(chunk: str) -> Sequence[str]:
    chunk = chunk.lower()
    return (chunk,) if chunk.isalpha() else _TOKEN.findall(chunk.replace("’", "'"))


@dataclass(frozen=True)
class MessageWords:
    tokens: Tokens  # Of each message.
    span_buckets: SparseSets
    span_offsets: Ints  # The offsets of each message's spans.

    @classmethod
    def from_texts(cls, texts: Sequence[str], has_spans: bool = True) -> MessageWords:
        """Tokenize and hash `texts`. Without `has_spans`, each message is one span of NLTK's tokens."""
        tokens = span_tokens = tokenize(normalize_homoglyphs(texts), _split_chunk if has_spans else None)
        span_offsets: Ints = np.arange(len(tokens) + 1)
        if has_spans:
            is_terminator = np.array([not word.strip(SENTENCE_TERMINATORS) for word in tokens.words], bool)
            spans = split_spans(tokens.ids, tokens.offsets, is_terminator[tokens.ids])
            span_tokens, span_offsets = Tokens(tokens.words, spans.ids, spans.offsets), spans.message_offsets
        return cls(tokens, hash_tokens(span_tokens, UNIGRAM_BUCKETS, BIGRAM_BUCKETS), span_offsets)

    def merge_spans(self) -> SparseSets:
        """Return the buckets of each message."""
        span_count = len(self.span_buckets)
        return self.span_buckets.union_rows(SparseSets(np.arange(span_count), self.span_offsets, span_count))
