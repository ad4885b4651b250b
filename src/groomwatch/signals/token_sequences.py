"""Sentences as token ids, from which every feature of the signal classifiers is computed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from chatcore.arrays import Ints, compute_offsets
from chatcore.corpus.corpus import encode_categories
from chatcore.encoders.subword_tokenizer import SubwordTokenizer

MAX_TOKENS = 62  # Of one sentence, without special tokens. The built-in classifiers were trained on no more.


@dataclass(frozen=True)
class TokenSequences:
    """Sentence `i` has the token ids `ids[offsets[i] : offsets[i + 1]]`."""

    ids: Ints
    offsets: Ints

    @classmethod
    def from_sentences(cls, sentences: Sequence[str], tokenizer: SubwordTokenizer) -> TokenSequences:
        """Tokenize each distinct word once, and truncate each sentence to `MAX_TOKENS`."""
        if not sentences:
            return cls(np.zeros(0, int), np.zeros(1, int))
        words, word_indices = encode_categories(" ".join(sentences).split(" "))
        word_ids = tokenizer.encode_content(words)
        flat_ids = np.array([token for ids in word_ids for token in ids], int)
        tokens = cls(flat_ids, compute_offsets(list(map(len, word_ids)))).select(word_indices)
        word_offsets = compute_offsets([sentence.count(" ") + 1 for sentence in sentences])
        return cls(tokens.ids, tokens.offsets[word_offsets]).select(np.arange(len(sentences)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def select(self, indices: Ints) -> TokenSequences:
        """Return the sequences at `indices`, each truncated to `MAX_TOKENS`."""
        starts = self.offsets[indices]
        lengths = np.minimum(self.offsets[indices + 1] - starts, MAX_TOKENS)
        offsets = compute_offsets(lengths)
        return TokenSequences(
            self.ids[np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)], offsets
        )

    def to_lists(self) -> list[list[int]]:
        ids, offsets = self.ids.tolist(), self.offsets.tolist()
        return [ids[start:end] for start, end in pairwise(offsets)]
