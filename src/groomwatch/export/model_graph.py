"""A tuned federated model as graph operations: spans, evidence, pooling and its own warning rule."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from chatcore.detection import windows
from chatcore.detection.warning_rule import WARNING_HISTORY_SIZE
from chatcore.detection.windows import WINDOW_SIZE
from chatcore.pooled_model.pooling import CONTEXT, HEAD_COUNT, PEAK, PEAK_NORM, ROLE, WEIGHT, SmoothedMean
from chatcore.pooled_model.span_pooling import SPAN_COUNT_PENALTY, TYPICAL_SPAN_COUNT
from chatcore.text import hashing
from chatcore.text.spans import MAX_SENTENCE_TOKENS, WINDOW_STRIDE, WINDOW_TOKENS
from federated.tuned.detector import TunedEmbeddingDetector
from federated.tuned.message_spans import SUBWORD_HASH_MULTIPLIER
from groomwatch.export.graph_builder import Tensor
from groomwatch.export.spans import Groups, Spans, shift_right

_ROW_WIDTH = WEIGHT + 1  # A message's evidence, then its weight. A row of weight 0 is no message.
# The floats in each part of the model's state. Evidence and history start with the newest message.
MODEL_STATE_PARTS = {
    "model_evidence": WINDOW_SIZE * _ROW_WIDTH,
    "model_history": WARNING_HISTORY_SIZE,  # 1 for each window that reached the threshold.
    "model_length": 1,  # The position that the length penalty uses.
}


@dataclass(frozen=True)
class ModelGraph:
    """Scores one contact's messages exactly. The detector's prefilter lists word pieces, and is left out."""

    detector: TunedEmbeddingDetector

    def split_spans(self, ids: Tensor) -> Spans:
        """Return the spans of one message, as `chatcore.text.spans.split_spans` does."""
        graph, encoder, token_count = ids.graph, self.detector.encoder, ids.count_rows()
        # One more element, a sentence of its own, gives a message without tokens its empty span.
        indices = graph.build_range(token_count + 1)
        table = np.isin(np.arange(encoder.tokenizer.vocabulary_size), encoder.terminator_ids)
        is_terminator = graph.concatenate(graph.add_constant(table)[ids], [True, True])
        follows_end = shift_right(is_terminator[:-1], False) & ~is_terminator[:-1] & ~is_terminator[1:]
        sentences = Groups.from_starts(follows_end | indices.equals(0) | indices.equals(token_count))
        is_start, lengths = sentences.split_windows(MAX_SENTENCE_TOKENS, WINDOW_TOKENS, WINDOW_STRIDE)
        starts = (is_start & (indices < token_count.maximum(1))).find_nonzero()
        return Spans(ids, starts, lengths[starts].minimum(token_count))

    def compute_evidence(self, spans: Spans, embeddings: Tensor) -> Tensor:
        """Return the message's evidence for each head, as `pool_spans` does."""
        detector, graph = self.detector, embeddings.graph
        evidence = embeddings @ detector.embedding_weights + self._score_words(spans) + detector.intercepts
        peak, context, role = (evidence.apply("Gather", head, axis=1) for head in (PEAK, CONTEXT, ROLE))
        span_count = peak.count_rows().cast(np.float32)
        penalized_count = span_count * (span_count / float(TYPICAL_SPAN_COUNT)).maximum(1.0)
        pooled = {
            PEAK: peak.apply("ReduceLogSumExp") - SPAN_COUNT_PENALTY * penalized_count.apply("Log"),
            CONTEXT: context.apply("ReduceMean"),
            ROLE: (peak.apply("Softmax") * role).apply("ReduceSum"),
        }
        return graph.concatenate(*(pooled[head] for head in range(HEAD_COUNT)))

    def advance_state(
        self, state: Tensor, evidence: Tensor, character_count: Tensor, dismissal_penalty: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Add a message. Return the new state, the window's score, and whether the model's rule holds."""
        graph, thresholds = state.graph, self.detector.info.thresholds
        sizes = list(MODEL_STATE_PARTS.values())
        window, history, length = state.apply("Split", sizes, output_count=len(sizes))
        weight = (character_count <= windows.MAX_FILLER_CHARACTERS).choose([windows.FILLER_LENGTH], [1.0])
        window, length = graph.concatenate(evidence, weight, window[:-_ROW_WIDTH]), length + weight
        relative_length = length / float(max(thresholds.usual_length, 1))
        penalty = float(thresholds.length_penalty) * relative_length.apply("Log") + float(
            thresholds.length_offset
        )
        penalty = (relative_length > 1.0).choose(penalty.maximum(0.0), 0.0)
        window_logit = self._pool_window(window) - penalty
        # Logits are compared, because float32 cannot resolve thresholds close to 1.
        is_positive = window_logit - dismissal_penalty >= float(logit(min(thresholds.window, 1.0)))
        history = graph.concatenate(is_positive.cast(np.float32), history[:-1])
        new_state = graph.concatenate(window, history, length)
        return new_state, window_logit[0].apply("Sigmoid"), history.sum() >= float(thresholds.skepticism)

    def _score_words(self, spans: Spans) -> Tensor:
        """Return the part of each span's evidence that its set of hashed tokens and token pairs gives."""
        graph, words = spans.token_ids.graph, self.detector.words
        pair_buckets = self.detector.pair_bucket_count
        word_buckets = len(words.idf) - pair_buckets
        ids, mask = spans.pad_ids()
        hashes = (ids * SUBWORD_HASH_MULTIPLIER) % 2**32
        previous_hashes = hashes.apply("Pad", [0, 1, 0, 0]).apply("Slice", [0], [-1], [1])
        pair_hashes = (previous_hashes * hashing.PAIR_MULTIPLIER + hashes) / 2**8
        mask = graph.concatenate(mask, mask, axis=1)
        buckets = graph.concatenate(hashes % word_buckets, pair_hashes % pair_buckets + word_buckets, axis=1)
        # A bucket that occurs k times in a span counts 1/k each time.
        occurrences = (
            buckets.unsqueeze(1).equals(buckets.unsqueeze(2)).cast(np.float32) * mask.unsqueeze(1)
        ).sum(2)
        idf = graph.add_constant(words.idf)[buckets]
        values = idf * mask / occurrences.maximum(1.0)
        norms = (values * idf).sum(axis=1).apply("Sqrt").maximum(1e-12)
        return (values.unsqueeze(2) * graph.add_constant(words.weights)[buckets]).sum(
            axis=1
        ) / norms.unsqueeze(1)

    def _pool_window(self, window: Tensor) -> Tensor:
        """Return `Pooling.compute_logits` of the window's messages, which have one speaker."""
        pooling, heads = self.detector.pooling, window.reshape(WINDOW_SIZE, _ROW_WIDTH).apply("Transpose")
        ages = np.arange(WINDOW_SIZE, dtype=np.float32)
        mask = (heads[WEIGHT] > 0.0).cast(np.float32)
        count = mask.sum()
        strengths = heads[PEAK].apply("Softplus") * mask
        norm = (strengths ** float(PEAK_NORM)).sum() ** (1 / PEAK_NORM)
        window_logit = norm * float(pooling.peak_weight) + [float(pooling.bias)]
        for mean, head in ((pooling.context, CONTEXT), (pooling.speaker, ROLE)):
            if mean.weight:
                mean = SmoothedMean(*map(float, mean))
                weights = heads[WEIGHT] * 0.5 ** (ages / mean.half_life)
                totals = (weights * (heads[head] - mean.centre)).apply("CumSum", 0)
                counts = weights.apply("CumSum", 0)
                pseudo_count = mean.pseudo_count + mean.growth * (count - mean.growth_after).maximum(0.0)
                best = totals[-1] / (counts[-1] + pseudo_count)
                if mean.recent_pseudo_count < math.inf:  # The suffixes that are shorter than the window.
                    suffix_means = totals / (counts + mean.recent_pseudo_count)
                    best = (count > ages + 1).choose(suffix_means, best).max().maximum(best)
                window_logit += mean.weight * best
        if pooling.requires_target_role:
            role_sum = (heads[WEIGHT] * strengths ** float(pooling.role_power) * heads[ROLE]).sum()
            window_logit = (role_sum > 0.0).choose(window_logit, -math.inf)
        return window_logit
