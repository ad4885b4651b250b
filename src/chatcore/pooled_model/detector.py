"""The base detector of both tuned presets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from chatcore.arrays import Bools, Floats, Ints, max_by_group, sigmoid
from chatcore.corpus.corpus import Corpus
from chatcore.detection.detector import AuthorPredictions
from chatcore.detection.model_files import ModelInfo, Thresholds
from chatcore.detection.windows import (
    apply_length_penalty,
    compute_length_increments,
    compute_length_penalties,
    compute_window_positions,
)
from chatcore.pooled_model.pooling import (
    CONTEXT,
    HEAD_COUNT,
    PEAK,
    ROLE,
    Pooling,
    compute_strength,
    get_message_weights,
)
from chatcore.pooled_model.speaker_attribution import (
    Speakers,
    compute_role_margins,
    exclude_frequent_partners,
)

_PROFILE_LOGIT_SCALE = 2.0  # Converts a profile's decision value to a role logit.
_UNATTRIBUTED_SCORE_FACTOR = 0.5  # An unattributed speaker scores at most this fraction of the threshold.


@dataclass(frozen=True)
class SpeakerFeatures:
    """The pooled evidence of each speaker in a corpus."""

    speakers: Speakers
    level: Floats  # The maximum window logit in the speaker's conversation.
    role: Floats
    context: Floats  # The mean context evidence of the speaker's messages.
    profile: Floats  # The profile SVM's decision value, or 0 if the preset has none.
    windows: Floats  # [messages]: the score of the window that ends at each message

    @classmethod
    def from_evidence(
        cls,
        messages: Corpus,
        evidence: Floats,
        pooling: Pooling,
        thresholds: Thresholds,
        logits: Floats | None = None,
    ) -> SpeakerFeatures:
        """Pool the evidence of each speaker.

        Args:
            messages: A corpus without empty messages.
            evidence: One row for each message.
            pooling: The pooling parameters.
            thresholds: The length penalty's parameters.
            logits: The window logits. None computes them from `evidence`.
        """
        speakers, offsets = Speakers.from_messages(messages.conversation, messages.author), messages.offsets
        if logits is None:
            logits = pooling.compute_window_logits(evidence, messages.author, offsets)
        positions = compute_window_positions(offsets, compute_length_increments(messages.text))
        window_scores = apply_length_penalty(sigmoid(logits), positions, thresholds)
        penalized_logits = logits - compute_length_penalties(positions, thresholds)
        levels = max_by_group(messages.conversation, penalized_logits, len(messages.conversations))
        message_weights = get_message_weights(evidence)
        weights = message_weights * compute_strength(evidence[:, PEAK].astype(float)) ** pooling.role_power
        role = speakers.sum_by_speaker(
            speakers.normalize_weights(weights, pooling.role_pseudo_count) * evidence[:, ROLE]
        )
        context_weights = speakers.normalize_weights(message_weights, pseudo_count=1)
        context = speakers.sum_by_speaker(context_weights * (evidence[:, CONTEXT] - pooling.context.centre))
        return cls(
            speakers, levels[speakers.conversation], role, context, np.zeros(len(speakers)), window_scores
        )

    @property
    def role_logits(self) -> Floats:
        return self.role + _PROFILE_LOGIT_SCALE * self.profile

    @property
    def role_margins(self) -> Floats:
        """Each speaker's role margin over the others in their conversation."""
        return compute_role_margins(self.speakers, self.role_logits)

    @property
    def matrix(self) -> Floats:
        return np.column_stack([self.level, self.role, self.context, self.profile])

    def compute_probabilities(self, rules: Floats) -> Floats:
        """Return each speaker's highest probability under `rules`: rows of feature weights and a bias."""
        return sigmoid((self.matrix @ rules[:, :-1].T + rules[:, -1]).max(axis=1))


@dataclass(frozen=True)
class PooledDetector(ABC):
    """Scores an author by their top conversation, so that benign conversations cannot dilute it."""

    info: ModelInfo
    pooling: Pooling
    author_rules: Floats  # The argument of `SpeakerFeatures.compute_probabilities`.

    has_costly_windows = rates_whole_authors = False

    @abstractmethod
    def compute_evidence(self, texts: Sequence[str]) -> Floats:
        """Return a float32 row for each text: its evidence, and any weight. A row depends on one text."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write the model's files to the existing, empty `directory`."""

    @abstractmethod
    def analyze_speakers(self, messages: Corpus) -> tuple[Floats, SpeakerFeatures]:
        """Return the evidence of each of the non-empty `messages`, and the features of each speaker."""

    def rescore_lines(self, texts: Sequence[str], margins: Floats) -> Floats:
        """Return the margins of attributed speakers' lines. The default keeps the peak evidence `margins`."""
        return margins

    def restrict_to_targets(self) -> Self:
        """Return a detector for one speaker's messages, which gives 0 to windows that look like a partner's.

        A model without attribution has no reliable role evidence, so its scores are unchanged.
        """
        has_attribution = bool(np.isfinite(self.pooling.role_margin))
        return replace(self, pooling=replace(self.pooling, requires_target_role=has_attribution))

    def to_arrays(self) -> dict[str, Floats]:
        """Return the shared parameters under their keys in the weights file."""
        return self.pooling.to_arrays() | {"author_rules": self.author_rules}

    def digest_messages(self, texts: Sequence[str]) -> Sequence[bytes]:
        return pack_evidence(self.compute_evidence(texts))

    def score_windows(
        self,
        digests: Sequence[bytes],
        speakers: Ints,
        starts: Ints,
        ends: Ints,
        penalties: Floats | float = 0.0,
    ) -> Floats:
        return sigmoid(self.pooling.compute_logits(unpack_evidence(digests), speakers, starts, ends))

    def score_authors(self, corpus: Corpus, ratings: Floats | None = None) -> AuthorPredictions:
        messages, thresholds = corpus.nonempty_messages, self.info.thresholds
        evidence, features = self.analyze_speakers(messages)
        speakers, probabilities = features.speakers, features.compute_probabilities(self.author_rules)
        is_queued = (probabilities >= thresholds.author) | (sigmoid(features.level) >= thresholds.window)
        is_attributed = exclude_frequent_partners(
            speakers, (features.role_margins >= self.pooling.role_margin) & is_queued
        )
        is_flagged = is_attributed & (probabilities >= thresholds.author)
        # Unattributed speakers are ranked by their evidence, but below every flagged author. Without
        # attribution, a conversation's speakers score alike, so that the ranking names nobody either.
        evidence_scores = (
            probabilities * sigmoid(features.role)
            if np.isfinite(self.pooling.role_margin)
            else sigmoid(features.level)
        )
        unattributed_scores = _UNATTRIBUTED_SCORE_FACTOR * thresholds.author * evidence_scores
        scores = np.zeros(len(corpus.authors)) if ratings is None else ratings[:, 0].copy()
        attributed_authors = np.full(len(corpus.conversations), -1)
        np.maximum.at(scores, speakers.author, np.where(is_attributed, probabilities, unattributed_scores))
        attributed_authors[speakers.conversation[is_attributed]] = speakers.author[is_attributed]
        line_scores, flagged_lines = np.zeros(len(corpus)), np.zeros(len(corpus), bool)
        margins = evidence[:, PEAK] - self.pooling.line_threshold
        rows = np.flatnonzero(is_attributed[speakers.speaker_indices])
        margins[rows] = self.rescore_lines([messages.text[i] for i in rows.tolist()], margins[rows])
        line_scores[corpus.is_nonempty] = sigmoid(margins)
        flagged_lines[corpus.is_nonempty] = (
            _select_flagged_lines(margins, speakers) & is_flagged[speakers.speaker_indices]
        )
        flagged_authors = np.bincount(speakers.author[is_flagged], minlength=len(scores)) > 0
        return AuthorPredictions(
            scores,
            flagged_authors,
            line_scores,
            flagged_lines,
            attributed_authors,
            scores[:, None],
            windows=features.windows,
        )


def pack_evidence(evidence: Floats) -> list[bytes]:
    """Serialize each row of float32 `evidence` as a digest."""
    return evidence.ravel().view(f"V{4 * evidence.shape[1]}").tolist()


def unpack_evidence(digests: Sequence[bytes]) -> Floats:
    """Deserialize the result of `pack_evidence`."""
    return np.frombuffer(b"".join(digests), np.float32).reshape(
        -1, len(digests[0]) // 4 if digests else HEAD_COUNT
    )


def _select_flagged_lines(margins: Floats, speakers: Speakers) -> Bools:
    """Select the lines with a non-negative margin, and always each speaker's top line."""
    max_margins = max_by_group(speakers.speaker_indices, margins, len(speakers))
    return margins >= np.minimum(max_margins, 0)[speakers.speaker_indices]
