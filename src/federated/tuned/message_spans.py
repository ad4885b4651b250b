"""The spans of messages, and their embeddings and hashed tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chatcore.arrays import Floats, Ints, compute_offsets, concatenate_ranges
from chatcore.encoders import Encoder
from chatcore.encoders.prefilter import TextSubwords
from chatcore.text.hashing import hash_token_ids, hash_tokens
from chatcore.text.normalization import normalize_homoglyphs
from chatcore.text.spans import Spans, split_spans
from chatcore.text.sparse_sets import SparseSets
from chatcore.text.tokenization import Tokens, tokenize_alphanumeric

SUBWORD_HASH_MULTIPLIER = 2_654_435_761  # Knuth's multiplicative hash, modulo 2**32.


@dataclass(frozen=True)
class SubwordSpans:
    """Spans whose boundaries and features depend only on subword ids, as an ONNX graph requires."""

    encoder: Encoder
    spans: Spans

    @property
    def message_offsets(self) -> Ints:
        return self.spans.message_offsets

    def hash_tokens(self, word_buckets: int, pair_buckets: int) -> SparseSets:
        ids = self.spans.ids
        hashes = np.arange(ids.max(initial=0) + 1, dtype=np.int64) * SUBWORD_HASH_MULTIPLIER % 2**32
        return hash_token_ids(hashes, ids, self.spans.offsets, word_buckets, pair_buckets)

    def embed(self, rows: Ints, engine: str | None = None) -> Floats:
        """Return the embeddings of the spans at `rows`."""
        starts, ends = self.spans.offsets[rows], self.spans.offsets[rows + 1]
        ids = self.spans.ids[concatenate_ranges(starts, ends)]
        return self.encoder.embed_token_ids(ids, compute_offsets(ends - starts), engine)

    def list_subwords(self) -> TextSubwords:
        return TextSubwords.from_subword_ids(self.spans.ids, self.spans.offsets)


@dataclass(frozen=True)
class WholeMessages:
    """The spans of format versions 1 and 2: one for each message, with its alphanumeric words as tokens."""

    encoder: Encoder
    texts: Sequence[str]

    @property
    def message_offsets(self) -> Ints:
        return np.arange(len(self.texts) + 1)

    @cached_property
    def _tokens(self) -> Tokens:
        return tokenize_alphanumeric(self.texts)

    def hash_tokens(self, word_buckets: int, pair_buckets: int) -> SparseSets:
        return hash_tokens(self._tokens, word_buckets, pair_buckets)

    def embed(self, rows: Ints, engine: str | None = None) -> Floats:
        """Return the embeddings of the messages at `rows`."""
        return self.encoder.embed([self.texts[row] for row in rows.tolist()], engine)

    def list_subwords(self) -> TextSubwords:
        return TextSubwords.from_words(self._tokens, self.encoder)


def split_messages(texts: Sequence[str], encoder: Encoder, has_spans: bool) -> SubwordSpans | WholeMessages:
    """Normalize `texts`, and split them into spans unless the model is of an earlier format version."""
    texts = normalize_homoglyphs(texts)
    if not has_spans:
        return WholeMessages(encoder, texts)
    ids, offsets = encoder.tokenize_texts(texts)
    return SubwordSpans(encoder, split_spans(ids, offsets, np.isin(ids, encoder.terminator_ids)))
