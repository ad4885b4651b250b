"""A cheap estimate of scores that need the encoder, so that only texts that may score high are encoded.

It is distilled from the scores of benign text. One ridge regression uses the encoder's input embeddings of a
text's subwords, and a second fits the residuals on its words and word pairs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from chatcore.arrays import Bools, Floats, Ints, compute_offsets
from chatcore.encoders import Encoder
from chatcore.text.tokenization import Tokens

# All were chosen on held-out parts of the stand-ins' training sets.
_SUBWORD_RIDGE_PENALTY = 0.1
_WORD_RIDGE_PENALTY = 1.0
_EXTRA_TOKEN_COUNT = 3  # Tokens that the encoder reads in addition to the words.
_MAX_SUBWORDS_PER_WORD = 2  # A longer word counts as unknown: its subwords do not determine its meaning.
# A text that reaches either limit is always encoded.
_MAX_UNKNOWN_FRACTION = 1 / 3
_MAX_UNKNOWN_WORDS = 5


class TextSubwords(NamedTuple):
    """Texts as sequences of words, and words as sequences of the encoder's subwords."""

    word_ids: Ints
    text_offsets: Ints  # Into `word_ids`.
    subword_ids: Ints
    word_offsets: Ints  # Into `subword_ids`.

    @classmethod
    def from_words(cls, tokens: Tokens, encoder: Encoder) -> TextSubwords:
        subwords = encoder.tokenize_words(tokens.words)
        subword_ids = np.fromiter(chain.from_iterable(subwords), np.int32)
        return cls(tokens.ids, tokens.offsets, subword_ids, compute_offsets(list(map(len, subwords))))

    @classmethod
    def from_subword_ids(cls, ids: Ints, text_offsets: Ints) -> TextSubwords:
        """Treat each subword as a word."""
        word_offsets = np.arange(ids.max(initial=0) + 2, dtype=np.int32)
        return cls(ids, text_offsets, word_offsets[:-1], word_offsets)

    def build_incidence_matrices(self, vocabulary_size: int) -> tuple[csr_array, csr_array]:
        """Return a [texts, words] matrix, scaled by 1 / sqrt(text length), and a [words, subwords] matrix."""
        sizes, word_count = np.diff(self.text_offsets), len(self.word_offsets) - 1
        values = np.repeat(np.maximum(sizes, 1) ** -0.5, sizes).astype(np.float32)
        ids = self.subword_ids.clip(max=vocabulary_size - 1)
        return (
            csr_array((values, self.word_ids, self.text_offsets), (len(sizes), word_count)),
            csr_array((np.ones(len(ids), np.float32), ids, self.word_offsets), (word_count, vocabulary_size)),
        )


class TextFeatures(NamedTuple):
    """The features of texts that are available without the encoder."""

    tokens: TextSubwords
    words: csr_array  # Features of words and word pairs.
    scores: Floats  # [texts, outputs]: the part of the scores that does not depend on the encoder.


@dataclass(frozen=True)
class EncoderPrefilter:
    """A linear model that estimates scores, and selects the texts that must be encoded."""

    subword_weights: Floats  # [subwords, outputs]
    known_subwords: Floats  # 1 for each subword that occurs in the training texts.
    word_weights: Floats  # [word features, outputs]
    intercepts: Floats
    # A text is encoded if any of these linear projections of its estimated scores reaches the threshold.
    projections: Floats  # [outputs, projections]
    threshold: Floats  # The intercept, and the slope in the logarithm of the text's length.

    @classmethod
    def fit(
        cls,
        encoder: Encoder,
        texts: TextFeatures,
        scores: Floats,
        projections: Floats,
        is_benign: Bools,
        pass_rate: float,
        length_slope: float = 0.0,
    ) -> EncoderPrefilter | None:
        """Fit a prefilter, or return None if the encoder has no input embedding matrix.

        Args:
            encoder: The encoder whose contribution to the scores is estimated.
            texts: The features of the training texts.
            scores: Their exact scores, with shape [texts, outputs].
            projections: The linear combinations of outputs to compare with the threshold.
            is_benign: Which texts to calibrate the threshold on.
            pass_rate: The fraction of benign texts to encode, in addition to those with unknown words.
            length_slope: The threshold's slope in the logarithm of the text's length.
        """
        from scipy.sparse.linalg import lsqr

        if (vectors := encoder.load_token_embeddings()) is None:
            return None
        text_words, word_subwords = texts.tokens.build_incidence_matrices(len(vectors))
        vectors -= vectors.mean(axis=0)
        vectors /= np.linalg.norm(vectors, axis=1).mean()
        features, targets = text_words @ (word_subwords @ vectors), scores - texts.scores
        feature_mean, target_mean = features.mean(axis=0), targets.mean(axis=0)
        features -= feature_mean
        targets = (targets - target_mean).astype(np.float32)
        gram = (features.T @ features).astype(np.float64) + _SUBWORD_RIDGE_PENALTY * np.eye(len(feature_mean))
        weights = np.linalg.solve(gram, features.T @ targets).astype(np.float32)
        residuals = targets - features @ weights
        word_weights = [
            lsqr(texts.words, column, _WORD_RIDGE_PENALTY**0.5, atol=1e-3, btol=1e-3)[0]
            for column in residuals.T
        ]
        prefilter = cls(
            vectors @ weights,
            (text_words.sum(axis=0) @ word_subwords > 0).astype(np.float32),
            np.column_stack(word_weights).astype(np.float32),
            target_mean - feature_mean @ weights,
            projections,
            np.array([0, length_slope]),
        )
        margins = prefilter._compute_margins(prefilter.estimate_scores(texts)[0], texts.tokens)
        return replace(
            prefilter, threshold=np.array([np.quantile(margins[is_benign], 1 - pass_rate), length_slope])
        )

    def estimate_scores(self, texts: TextFeatures) -> tuple[Floats, Bools]:
        """Return each text's estimated scores, and whether to encode it. Both depend only on that text."""
        tokens = texts.tokens
        text_words, word_subwords = tokens.build_incidence_matrices(len(self.known_subwords))
        subword_scores = text_words @ (word_subwords @ self.subword_weights)
        estimates = texts.scores + subword_scores + texts.words @ self.word_weights + self.intercepts
        is_unknown = (word_subwords @ (1 - self.known_subwords) > 0) | (
            np.diff(word_subwords.indptr) > _MAX_SUBWORDS_PER_WORD
        )
        unknown_counts = np.diff(compute_offsets(is_unknown[tokens.word_ids])[tokens.text_offsets])
        is_out_of_vocabulary = unknown_counts >= np.minimum(
            _MAX_UNKNOWN_FRACTION * np.diff(tokens.text_offsets), _MAX_UNKNOWN_WORDS
        )
        return estimates, is_out_of_vocabulary | (self._compute_margins(estimates, tokens) >= 0)

    def _compute_margins(self, estimates: Floats, tokens: TextSubwords) -> Floats:
        thresholds = self.threshold[0] + self.threshold[1] * np.log1p(
            np.diff(tokens.text_offsets) / _EXTRA_TOKEN_COUNT
        )
        return (estimates @ self.projections).max(axis=1) - thresholds

    def to_arrays(self) -> dict[str, Floats]:
        """Return the tensors to store. The keys are part of the model format."""
        return {
            "screen.piece_weights": self.subword_weights,
            "screen.piece_seen": self.known_subwords,
            "screen.word_weights": self.word_weights,
            "screen.intercepts": self.intercepts,
            "screen.interests": self.projections,
            "screen.cut": self.threshold,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> EncoderPrefilter | None:
        if "screen.cut" not in arrays:
            return None
        return cls(
            subword_weights=arrays["screen.piece_weights"],
            known_subwords=arrays["screen.piece_seen"],
            word_weights=arrays["screen.word_weights"],
            intercepts=arrays["screen.intercepts"],
            projections=arrays["screen.interests"],
            threshold=arrays["screen.cut"],
        )
