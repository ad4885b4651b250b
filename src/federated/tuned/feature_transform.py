"""A span's features: its whitened embedding and its hashed subwords. Both are fitted on public data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Floats, Ints
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.encoders import Encoder
from chatcore.pooled_model.examples import ExampleBatch
from chatcore.text.hashing import build_idf_vectors, compute_capped_idf
from chatcore.text.sparse_sets import SparseSets
from federated.tuned.message_spans import split_messages

# Eight times as many buckets detect no better, and each adds three values to every update.
WORD_BUCKET_COUNT = PAIR_BUCKET_COUNT = 2**13
FEATURE_BLOCK_NORM = math.sqrt(0.5)  # The typical norm of each of the two feature blocks.
# No embedding reaches this norm under an honest transform. Under one that a server has crafted, larger
# features could overflow, or cancel within one conversation's gradient while rounding away those of other
# conversations, and so bypass the clip.
_MAX_FEATURE_NORM = 10.0
# By `has_spans`. The keys differ so that a node of format version 2 refuses a job with other features.
_IDF_KEYS = {False: "rarity", True: "subword_idf"}


@dataclass(frozen=True)
class EncodedMessages:
    """A corpus's non-empty messages, encoded once. This is the slow step, and needs nothing from a server."""

    corpus: Corpus
    embeddings: Floats  # For each span.
    words: SparseSets  # For each span.
    span_counts: Ints | None  # For each message. None for the features of format version 2.

    @classmethod
    def from_corpus(
        cls, corpus: Corpus, encoder: Encoder, engine: str | None = None, has_spans: bool = True
    ) -> EncodedMessages:
        spans = split_messages(corpus.nonempty_messages.text, encoder, has_spans)
        return cls(
            corpus.nonempty_messages,
            spans.embed(np.arange(spans.message_offsets[-1]), engine),
            spans.hash_tokens(WORD_BUCKET_COUNT, PAIR_BUCKET_COUNT),
            np.diff(spans.message_offsets) if has_spans else None,
        )


@dataclass(frozen=True)
class FeatureTransform:
    """The centring, whitening and inverse document frequencies that turn spans into features."""

    centre: Floats
    whitening: Floats
    idf: Floats
    has_spans: bool = True  # False in a run that continues a checkpoint or model of format version 2.

    @classmethod
    def fit(cls, messages: EncodedMessages) -> FeatureTransform:
        embeddings = messages.embeddings.astype(np.float32)
        centre = embeddings.mean(axis=0)
        embeddings -= centre
        variances, directions = np.linalg.eigh(
            (embeddings.T @ embeddings).astype(np.float64) / len(embeddings)
        )
        # Full whitening would amplify low-variance directions.
        regularized = variances + variances.mean() + 1e-12
        whitening = (
            FEATURE_BLOCK_NORM * directions / np.sqrt(regularized * (np.sum(variances / regularized) + 1e-12))
        )
        return cls(
            centre,
            whitening.astype(np.float32, order="C"),
            compute_capped_idf(messages.words),
            messages.span_counts is not None,
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats], dimension: int) -> FeatureTransform:
        """Load a transform. Raise KeyError or ValueError if `arrays` is invalid for this `dimension`."""
        has_spans = _IDF_KEYS[True] in arrays
        shapes = {
            "centre": (dimension,),
            "whitening": (dimension, dimension),
            _IDF_KEYS[has_spans]: (WORD_BUCKET_COUNT + PAIR_BUCKET_COUNT,),
        }
        centre, whitening, idf = (arrays[key].astype(np.float32) for key in shapes)
        transform = cls(centre, whitening, idf, has_spans)
        for key, array in transform.to_arrays().items():
            if array.shape != shapes[key]:
                raise ValueError(
                    f"the feature transform's {key} has shape {array.shape}, expected {shapes[key]}"
                )
            if not np.isfinite(array).all():
                raise ValueError(f"the feature transform's {key} is not finite")
        return transform

    def to_arrays(self) -> dict[str, Floats]:
        """Return the arrays under the keys that jobs and checkpoints store."""
        return {"centre": self.centre, "whitening": self.whitening, _IDF_KEYS[self.has_spans]: self.idf}

    @property
    def feature_count(self) -> int:
        return len(self.centre) + len(self.idf)

    def whiten(self, embeddings: Floats) -> Floats:
        with np.errstate(all="ignore"):
            features = (embeddings - self.centre) @ self.whitening
            features[~(np.vecdot(features, features) <= _MAX_FEATURE_NORM**2)] = 0
        return features

    def build_examples(self, messages: EncodedMessages, labels: Labels) -> ExampleBatch:
        """Return training examples. A conversation's examples depend on that conversation alone."""
        words = build_idf_vectors(messages.words, self.idf)
        words.data *= FEATURE_BLOCK_NORM
        return ExampleBatch.from_corpus(
            messages.corpus, labels, self.whiten(messages.embeddings), words, messages.span_counts
        )
