"""Enable attribution only if held-out labelled authors show that the model tells targets from partners."""

import math
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from chatcore.arrays import Bools, Floats, max_by_group
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.model_files import NO_LABELLED_AUTHOR, AttributionInfo
from chatcore.detection.thresholds import CONFIDENCE
from chatcore.pooled_model.detector import PooledDetector, SpeakerFeatures
from chatcore.pooled_model.speaker_attribution import select_role_margin

MIN_TARGET_COUNT = 5  # No result on fewer targets passes the sign test.


@dataclass(frozen=True)
class RoleOutcomes:
    """A model's results on positive conversations whose labelled authors it was not trained on."""

    role_margins: Floats  # For each speaker.
    is_target: Bools  # For each speaker.
    # For each distinct target who has a partner: whether their role logit is the highest in most of their
    # conversations.
    is_ranked_first: Bools

    @classmethod
    def from_features(cls, features: SpeakerFeatures, messages: Corpus, labels: Labels) -> RoleOutcomes:
        """Compare the `features` of the speakers of `messages` with `labels`."""
        speakers, logits = features.speakers, features.role_logits
        conversation, conversation_count = speakers.conversation, len(messages.conversations)
        is_target = labels.mark_positive_conversations(messages)[conversation] & (
            speakers.sum_by_speaker(labels.mark_target_messages(messages)) > 0
        )
        has_target = np.isin(conversation, conversation[is_target])
        max_partner_logits = max_by_group(conversation[~is_target], logits[~is_target], conversation_count)
        is_tested = is_target & np.isin(conversation, conversation[~is_target])
        votes = np.where(logits > max_partner_logits[conversation], 1, -1)[is_tested]
        author_indices = np.unique(speakers.author[is_tested], return_inverse=True)[1]
        return cls(
            features.role_margins[has_target], is_target[has_target], np.bincount(author_indices, votes) > 0
        )

    @classmethod
    def from_detector(cls, detector: PooledDetector, corpus: Corpus, labels: Labels) -> RoleOutcomes:
        """Score the positive conversations of `corpus` that have a labelled target."""
        messages = corpus.select(mark_labelled_positives(corpus, labels)).nonempty_messages
        if not len(messages):
            return cls(np.zeros(0), np.zeros(0, bool), np.zeros(0, bool))
        return cls.from_features(detector.analyze_speakers(messages)[1], messages, labels)

    @property
    def target_count(self) -> int:
        return len(self.is_ranked_first)

    @property
    def is_better_than_chance(self) -> bool:
        """The result of a one-sided sign test."""
        from scipy.special import bdtrc

        return bool(bdtrc(int(self.is_ranked_first.sum()) - 1, self.target_count, 0.5) <= 1 - CONFIDENCE)


def mark_labelled_positives(corpus: Corpus, labels: Labels) -> Bools:
    """Mark the positive conversations in which a labelled target writes."""
    target_counts = np.bincount(
        corpus.conversation, labels.mark_target_messages(corpus), len(corpus.conversations)
    )
    return labels.mark_positive_conversations(corpus) & (target_counts > 0)


def select_attribution(
    outcomes: RoleOutcomes, earlier: PooledDetector | None = None
) -> tuple[float, AttributionInfo]:
    """Return the role margin that `outcomes` support, which is infinite if none does, and its basis.

    Args:
        outcomes: The model's results on held-out labelled authors.
        earlier: An earlier version of the model. If that passed its check, `outcomes` need not pass the sign
            test, but attributions to partners still raise the margin.
    """
    margin = select_role_margin(outcomes.role_margins, outcomes.is_target)
    basis = (
        f"it ranked {outcomes.is_ranked_first.sum():,} of {outcomes.target_count:,} held-out labelled "
        "authors above their partners"
    )
    if math.isinf(margin):
        basis = "it attributed too many held-out labelled conversations to the partner"
    elif earlier is not None and (attribution := earlier.info.attribution) and attribution.enabled:
        margin = max(margin, earlier.pooling.role_margin)
        basis = basis if outcomes.is_better_than_chance else attribution.basis
    elif not outcomes.target_count:
        margin, basis = math.inf, NO_LABELLED_AUTHOR
    elif not outcomes.is_better_than_chance:
        margin, basis = math.inf, f"{basis}, which could be chance"
    return margin, AttributionInfo(math.isfinite(margin), basis)


def apply_attribution_check[D: PooledDetector](
    detector: D, outcomes: RoleOutcomes, earlier: PooledDetector | None = None
) -> D:
    """Return `detector` with the result of `select_attribution`, which takes the other arguments."""
    margin, attribution = select_attribution(outcomes, earlier)
    return replace(
        detector,
        pooling=replace(detector.pooling, role_margin=margin),
        info=structs.replace(detector.info, attribution=attribution),
    )
