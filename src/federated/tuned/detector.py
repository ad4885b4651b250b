"""The tuned detector: a pooled linear model on each span's embedding and hashed subwords."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from chatcore.arrays import Bools, Floats, Ints, sigmoid
from chatcore.corpus.corpus import Corpus, encode_categories
from chatcore.detection.model_files import ModelInfo, read_model_info, read_weights, write_model
from chatcore.detection.windows import (
    compute_length_increments,
    compute_length_penalties,
    compute_window_positions,
    compute_window_starts,
)
from chatcore.encoders import Encoder
from chatcore.encoders.cache import CacheOption
from chatcore.encoders.files import locate_encoder
from chatcore.encoders.prefilter import EncoderPrefilter, TextFeatures
from chatcore.errors import InputError
from chatcore.pooled_model.detector import PooledDetector, SpeakerFeatures, pack_evidence, unpack_evidence
from chatcore.pooled_model.gradients import EvidenceHeads
from chatcore.pooled_model.pooling import HEAD_COUNT, Pooling, append_message_weights
from chatcore.pooled_model.span_pooling import pool_spans
from chatcore.text.hashing import HashedLinearModel, build_idf_vectors
from chatcore.text.normalization import normalize_homoglyphs
from federated.tuned.feature_transform import FEATURE_BLOCK_NORM, PAIR_BUCKET_COUNT, FeatureTransform
from federated.tuned.message_spans import SubwordSpans, WholeMessages, split_messages
from federated.tuned.migrations import upgrade_arrays

_BATCH_SIZE = 100_000  # Messages whose embeddings are in memory at once.
# The prefilter's settings were chosen on held-out parts of the stand-in training sets.
# Training texts for the prefilter. Fewer give poor estimates, and more barely improve them.
_MIN_PREFILTER_TEXTS, _MAX_PREFILTER_TEXTS = 5_000, 40_000
# The fraction of negative spans that are encoded because of their estimate alone.
_PREFILTER_PASS_FRACTION = 0.03
# The approximate contribution of each head of one message to a short window's logit.
_HEAD_IMPORTANCE = np.array([[1.0], [0.3], [0.0]])
# A window whose estimated logit is within these margins of a threshold may be on its other side. High scores
# are underestimated more often than overestimated.
_LOWER_MARGIN_LOGITS, _UPPER_MARGIN_LOGITS = 1.5, 0.75
# An attributed author's logit equals the conversation's.
_CONVERSATION_LOGIT_RULE = np.array([[1.0, 0.0, 0.0, 0.0, 0.0]])


@dataclass(frozen=True)
class TunedEmbeddingDetector(PooledDetector):
    encoder: Encoder
    embedding_weights: Floats  # [dimension, HEADS]
    words: HashedLinearModel
    pair_bucket_count: int  # The number of hash buckets for word pairs.
    intercepts: Floats
    prefilter: EncoderPrefilter | None = None  # If None, every message is encoded.

    @classmethod
    def from_weights(
        cls, info: ModelInfo, encoder: Encoder, transform: FeatureTransform, weights: Floats
    ) -> TunedEmbeddingDetector:
        """Build a detector from trained weights. The model is linear, so `transform` is folded into them."""
        heads = EvidenceHeads.from_vector(weights)
        whitened, words = np.split(heads.weights, [len(transform.centre)])
        embedding_weights = transform.whitening.astype(np.float64) @ whitened
        intercepts = heads.intercepts - transform.centre @ embedding_weights
        return cls(
            info,
            Pooling(heads.bias, has_spans=transform.has_spans),
            _CONVERSATION_LOGIT_RULE,
            encoder,
            embedding_weights,
            HashedLinearModel(transform.idf, FEATURE_BLOCK_NORM * words),
            PAIR_BUCKET_COUNT,
            intercepts,
        )

    @classmethod
    def from_arrays(
        cls, info: ModelInfo, encoder: Encoder, arrays: Mapping[str, Floats]
    ) -> TunedEmbeddingDetector:
        arrays = upgrade_arrays(arrays)
        return cls(
            info,
            Pooling.from_arrays(arrays),
            arrays["author_rules"],
            encoder,
            arrays["embedding.weights"],
            HashedLinearModel(arrays["words.rarity"], arrays["words.weights"]),
            int(arrays["words.pairs"][0]),
            arrays["intercepts"],
            EncoderPrefilter.from_arrays(arrays),
        )

    @classmethod
    def load(cls, directory: Path, cache: CacheOption, encoder: str | Path | None) -> TunedEmbeddingDetector:
        """Load a saved detector. `encoder` locates the encoder if the model's was a local directory."""
        info, arrays = read_model_info(directory), read_weights(directory)
        if info.encoder is None:
            raise InputError(f"{directory} is damaged: it names no encoder.")
        name, revision = locate_encoder(info.encoder, directory, encoder), info.encoder.revision
        loaded_encoder = Encoder(name, "mean", revision=revision, cache=cache)
        try:
            return cls.from_arrays(info, loaded_encoder, arrays)
        except KeyError, ValueError:
            raise InputError(f"{directory} is damaged: its weights are not this model's.") from None

    def save(self, directory: Path) -> None:
        method = (
            f"Each sentence is encoded with {self.encoder.id.name}, and its tokens are hashed. A linear "
            "model gives it evidence, which is pooled over a conversation."
        )
        if self.prefilter is not None:
            method += (
                " A prefilter skips the encoder for most messages, "
                "and lists the word pieces that it learned from."
            )
        write_model(directory, self.info, self.to_arrays(), method)

    def to_arrays(self) -> dict[str, Floats]:
        linear_arrays = {
            "embedding.weights": self.embedding_weights,
            "words.rarity": self.words.idf,
            "words.weights": self.words.weights,
            "words.pairs": np.array([self.pair_bucket_count], np.float64),
            "intercepts": self.intercepts,
        }
        return super().to_arrays() | linear_arrays | (self.prefilter.to_arrays() if self.prefilter else {})

    def compute_evidence(self, texts: Sequence[str]) -> Floats:
        return self._estimate_evidence(texts, None)[0]

    def with_prefilter(self, messages: Corpus, is_negative: Bools) -> TunedEmbeddingDetector:
        """Return the detector with a prefilter, or unchanged if there are too few negative texts."""
        distinct, codes = encode_categories(normalize_homoglyphs(messages.text))
        is_negative_text = np.bincount(codes, is_negative[messages.conversation]) > 0
        if is_negative_text.sum() < _MIN_PREFILTER_TEXTS:
            return self
        rows = np.random.default_rng(0).permutation(len(distinct))[:_MAX_PREFILTER_TEXTS]
        spans = split_messages([distinct[row] for row in rows.tolist()], self.encoder, self.pooling.has_spans)
        words, word_scores = self._score_words(spans)
        prefilter = EncoderPrefilter.fit(
            self.encoder,
            TextFeatures(spans.list_subwords(), words, word_scores),
            word_scores + spans.embed(np.arange(len(word_scores))) @ self.embedding_weights,
            _HEAD_IMPORTANCE,
            is_negative_text[rows].repeat(np.diff(spans.message_offsets)),
            _PREFILTER_PASS_FRACTION,
        )
        return replace(self, prefilter=prefilter)

    def analyze_speakers(self, messages: Corpus) -> tuple[Floats, SpeakerFeatures]:
        evidence, is_estimated = self._estimate_evidence(messages.text, self.prefilter)
        starts, ends = compute_window_starts(messages.offsets), np.arange(1, len(messages) + 1)
        positions = compute_window_positions(messages.offsets, compute_length_increments(messages.text))
        penalties = compute_length_penalties(positions, self.info.thresholds)
        logits = self._refine_logits(
            evidence, is_estimated, messages.text.__getitem__, messages.author, starts, ends, penalties
        )
        return evidence, SpeakerFeatures.from_evidence(
            messages, evidence, self.pooling, self.info.thresholds, logits
        )

    def digest_messages(self, texts: Sequence[str]) -> Sequence[bytes]:
        """Pack each message's evidence. An estimate is followed by the text, for exact rescoring."""
        evidence, is_estimated = self._estimate_evidence(texts, self.prefilter)
        parts = zip(pack_evidence(evidence), texts, is_estimated.tolist(), strict=True)
        return [
            evidence_bytes + text.encode() if is_estimate else evidence_bytes
            for evidence_bytes, text, is_estimate in parts
        ]

    def score_windows(
        self,
        digests: Sequence[bytes],
        speakers: Ints,
        starts: Ints,
        ends: Ints,
        penalties: Floats | float = 0.0,
    ) -> Floats:
        row_bytes = 4 * (HEAD_COUNT + self.pooling.has_spans)
        evidence = unpack_evidence([digest[:row_bytes] for digest in digests]).copy()
        is_estimated = np.fromiter(map(len, digests), np.int64, len(digests)) > row_bytes

        def get_text(row: int) -> str:
            return digests[row][row_bytes:].decode()

        return sigmoid(
            self._refine_logits(evidence, is_estimated, get_text, speakers, starts, ends, penalties)
        )

    def _refine_logits(
        self,
        evidence: Floats,
        is_estimated: Bools,
        get_text: Callable[[int], str],
        speakers: Ints,
        starts: Ints,
        ends: Ints,
        penalties: Floats | float,
    ) -> Floats:
        """Return the windows' logits, encoding all messages of each window that is near a threshold.

        Those messages' rows of `evidence` are overwritten. Other windows keep their estimates, so a window's
        score depends only on its own messages, however a stream is batched.
        """
        thresholds, logits = (
            self.info.thresholds,
            self.pooling.compute_logits(evidence, speakers, starts, ends),
        )
        lowest, highest = sorted([thresholds.window, thresholds.author])
        penalized_logits = logits - penalties
        near = np.flatnonzero(
            (sigmoid(penalized_logits + _LOWER_MARGIN_LOGITS) >= lowest)
            & (sigmoid(penalized_logits - _UPPER_MARGIN_LOGITS) <= highest)
        )
        start_counts, end_counts = (
            np.bincount(edges[near], minlength=len(is_estimated) + 1) for edges in (starts, ends)
        )
        rows = np.flatnonzero(is_estimated & (np.cumsum(start_counts - end_counts)[:-1] > 0))
        if len(rows):
            evidence[rows] = self.compute_evidence(list(map(get_text, rows.tolist())))
            logits[near] = self.pooling.compute_logits(evidence, speakers, starts[near], ends[near])
        return logits

    def _estimate_evidence(
        self, texts: Sequence[str], prefilter: EncoderPrefilter | None
    ) -> tuple[Floats, Bools]:
        """Return each text's evidence, and whether the prefilter estimated any of its spans."""
        evidence, is_estimated = np.empty((len(texts), HEAD_COUNT), np.float32), np.zeros(len(texts), bool)
        for start in range(0, len(texts), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            spans = split_messages(texts[batch], self.encoder, self.pooling.has_spans)
            words, word_scores = self._score_words(spans)
            span_evidence, needs_encoding = np.empty_like(word_scores), np.ones(len(word_scores), bool)
            if prefilter is not None:
                features = TextFeatures(spans.list_subwords(), words, word_scores)
                span_evidence, needs_encoding = prefilter.estimate_scores(features)
            rows = np.flatnonzero(needs_encoding)
            span_evidence[rows] = word_scores[rows] + spans.embed(rows) @ self.embedding_weights
            evidence[batch] = pool_spans(span_evidence, spans.message_offsets)[0]
            is_estimated[batch] = np.logical_or.reduceat(~needs_encoding, spans.message_offsets[:-1])
        return append_message_weights(evidence, texts) if self.pooling.has_spans else evidence, is_estimated

    def _score_words(self, spans: SubwordSpans | WholeMessages) -> tuple[csr_array, Floats]:
        """Return the spans' sparse features, and the part of their evidence that needs no embedding."""
        idf = self.words.idf
        words = build_idf_vectors(
            spans.hash_tokens(len(idf) - self.pair_bucket_count, self.pair_bucket_count), idf
        )
        return words, words @ self.words.weights + self.intercepts
