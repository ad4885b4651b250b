"""Pooled evidence from each span's unigrams and bigrams, combined with an SVM on speaker profiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from chatcore.arrays import Floats
from chatcore.corpus.corpus import Corpus
from chatcore.detection.model_files import ModelInfo, write_model
from chatcore.pooled_model.detector import PooledDetector, SpeakerFeatures
from chatcore.pooled_model.pooling import HEAD_COUNT, Pooling, append_message_weights
from chatcore.pooled_model.span_pooling import pool_spans
from chatcore.text.hashing import HashedLinearModel
from chatcore.text.lexicon import LEXICON_DIRECTORY, Lexicon
from pan12.tuned.lines import LineSvm
from pan12.tuned.message_words import MessageWords
from pan12.tuned.migrations import upgrade_arrays
from pan12.tuned.profiles import BIGRAM_BUCKETS, UNIGRAM_BUCKETS, Profiles, ProfileSvm

METHOD_DESCRIPTION = (
    "A linear model gives each sentence evidence from its hashed words and word pairs, which is pooled over "
    "a conversation. A linear SVM scores all that each person wrote there. **It holds training data**: its "
    "weights tell whether a word or pair, such as a name, was written there, and by which class. Guard it "
    "as you guard the corpus."
)


@dataclass(frozen=True)
class TunedDetector(PooledDetector):
    """The `Detector` of `--preset tuned`."""

    messages: HashedLinearModel
    intercepts: Floats
    profiles: ProfileSvm
    lines: LineSvm | None
    lexicon: Lexicon | None  # The lexicon that labelled the training data of `lines`.

    def compute_evidence(self, texts: Sequence[str]) -> Floats:
        return self._compute_word_evidence(texts, self._hash_words(texts))

    def _hash_words(self, texts: Sequence[str]) -> MessageWords:
        return MessageWords.from_texts(texts, self.pooling.has_spans)

    def _compute_word_evidence(self, texts: Sequence[str], words: MessageWords) -> Floats:
        span_evidence = self.messages.compute_scores(words.span_buckets) + self.intercepts
        evidence = pool_spans(span_evidence, words.span_offsets)[0]
        return append_message_weights(evidence, texts) if self.pooling.has_spans else evidence

    def analyze_speakers(self, messages: Corpus) -> tuple[Floats, SpeakerFeatures]:
        words = self._hash_words(messages.text)
        evidence = self._compute_word_evidence(messages.text, words)
        features = SpeakerFeatures.from_evidence(messages, evidence, self.pooling, self.info.thresholds)
        decisions = self.profiles.compute_decisions(
            Profiles.from_messages(words.tokens, words.merge_spans(), features.speakers)
        )
        return evidence, replace(features, profile=decisions)

    def rescore_lines(self, texts: Sequence[str], margins: Floats) -> Floats:
        return (
            margins
            if self.lines is None
            else self.lines.compute_margins(self._hash_words(texts).merge_spans())
        )

    def save(self, directory: Path) -> None:
        arrays = self.to_arrays() | {"intercepts": self.intercepts}
        parts = {"messages": self.messages, "own": self.profiles.own, "heard": self.profiles.replies}
        if self.lines is not None:
            parts["lines"], arrays["lines.threshold"] = self.lines.words, np.array([self.lines.threshold])
        for name, part in parts.items():
            arrays |= {f"{name}.rarity": part.idf, f"{name}.weights": part.weights}
        if self.lexicon is not None:
            self.lexicon.save(directory / LEXICON_DIRECTORY)
        write_model(directory, self.info, arrays, METHOD_DESCRIPTION)

    @classmethod
    def from_arrays(
        cls, info: ModelInfo, arrays: Mapping[str, Floats], lexicon: Lexicon | None
    ) -> TunedDetector:
        arrays = upgrade_arrays(arrays)
        messages, own_weights, reply_weights = (
            HashedLinearModel(arrays[f"{name}.rarity"], arrays[f"{name}.weights"])
            for name in ("messages", "own", "heard")
        )
        shapes = [part.weights.shape for part in (messages, own_weights, reply_weights)]
        expected_shapes = [
            (UNIGRAM_BUCKETS + BIGRAM_BUCKETS, HEAD_COUNT),
            (UNIGRAM_BUCKETS + BIGRAM_BUCKETS, 1),
            (UNIGRAM_BUCKETS, 1),
        ]
        if shapes != expected_shapes:
            raise ValueError(f"the weights have shapes {shapes}, expected {expected_shapes}")
        lines = None
        if "lines.threshold" in arrays:
            words = HashedLinearModel(arrays["lines.rarity"], arrays["lines.weights"])
            lines = LineSvm(words, float(arrays["lines.threshold"][0]))
        pooling, rules = Pooling.from_arrays(arrays), arrays["author_rules"]
        return cls(
            info,
            pooling,
            rules,
            messages,
            arrays["intercepts"],
            ProfileSvm(own_weights, reply_weights),
            lines,
            lexicon,
        )
