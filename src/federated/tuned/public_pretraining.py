"""What a tuned run derives from public data: the feature transform, initial weights and thresholds."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from msgspec import structs

from chatcore.arrays import Bools, Floats, sigmoid
from chatcore.corpus.splits import split_by_author
from chatcore.corpus.warning_units import has_min_messages
from chatcore.detection.model_files import ModelInfo, PrivacyInfo, Thresholds
from chatcore.detection.thresholds import count_required_negatives
from chatcore.encoders import Encoder
from chatcore.pooled_model.attribution_check import (
    RoleOutcomes,
    apply_attribution_check,
    mark_labelled_positives,
)
from chatcore.pooled_model.examples import ExampleBatch
from chatcore.pooled_model.operating_point import DEFAULT_FPR, ScoredCorpus, select_operating_point
from chatcore.pooled_model.optimizer import fit_weights
from federated.config import FederatedConfig
from federated.privacy.composition import compose_guarantees
from federated.privacy.mechanisms import Mechanism
from federated.public_data import PublicData, count_conversations_by_class
from federated.tuned.detector import TunedEmbeddingDetector
from federated.tuned.feature_transform import EncodedMessages, FeatureTransform
from federated.tuned.warm_start import WarmStart

# This many held-out negatives can verify a rate of 1% with three false positives. With fewer, the threshold
# must be much stricter than the rate requires, and it varies more.
_TARGET_HOLDOUT_NEGATIVES = 790
_MIN_THRESHOLD_LOGIT = -1.5  # The minimum of each default threshold, a probability of 18%.
_VERSION_2_MIN_THRESHOLD_LOGIT = -2.0  # For finishing a checkpoint of that format, which has no spans.
_MAX_FALSE_FLAGS_PER_POSITIVE = 0.75  # At the author threshold, if positives are common.
_MIN_TRAINING_NEGATIVES = 200  # Always left for training the public model.


@dataclass(frozen=True)
class PublicPretraining:
    public: PublicData
    config: FederatedConfig
    start: WarmStart
    transform: FeatureTransform
    examples: list[ExampleBatch]
    # The initial weights: the warm-start model's, or those trained on public data alone.
    weights: Floats

    @classmethod
    def fit(
        cls,
        public: PublicData,
        config: FederatedConfig,
        start: WarmStart,
        transform: FeatureTransform | None = None,
    ) -> PublicPretraining:
        """Fit on the public data. A resumed run passes its stored transform: a refit may differ bitwise."""
        encoder = start.encoder
        warmup = (
            start.encode_messages(public.warmup, config.engine)
            if transform is None
            else EncodedMessages.from_corpus(public.warmup, encoder, config.engine, transform.has_spans)
        )
        transform = transform or start.fit_feature_transform(warmup)
        warmup_examples = transform.build_examples(warmup, public.labels)
        examples = [
            warmup_examples.take(
                np.flatnonzero(~_select_holdout_negatives(public, config.seed)[warmup_examples.conversation])
            )
        ]
        # The window threshold needs only the validation negatives, so the positives can be trained on. Their
        # authorship is withheld, so that they can still test whether the model attributes the right author.
        if (is_validation_positive := public.labels.mark_positive_conversations(public.validation)).any():
            positives = transform.build_examples(
                EncodedMessages.from_corpus(
                    public.validation.select(is_validation_positive), encoder, has_spans=transform.has_spans
                ),
                public.labels,
            )
            examples.append(_withhold_authorship(positives))
        weights = start.compute_initial_weights(transform)
        return cls(
            public, config, start, transform, examples, fit_weights(examples) if weights is None else weights
        )

    @property
    def encoder(self) -> Encoder:
        return self.start.encoder

    def build_detector(
        self, weights: Floats, privacy: PrivacyInfo, mechanism: Mechanism | None = None
    ) -> TunedEmbeddingDetector:
        """Build the detector for trained `weights`, with its guarantee, thresholds and attribution check."""
        # Noise can undo what the starting model's attribution check showed.
        start_model = self.start.model if privacy.mechanism == "none" else None
        if self.start.model is not None:
            privacy = compose_guarantees(self.start.model.info, privacy)
        info = build_model_info(self.public, self.config, self.encoder, privacy, mechanism)
        detector = TunedEmbeddingDetector.from_weights(info, self.encoder, self.transform, weights)
        if self.start.model is not None and not _has_enough_negatives(self.public, self.config):
            detector = _inherit_thresholds(detector, self.start.model, self.public)
        else:
            detector = calibrate_thresholds(detector, self.public)
        return apply_attribution_check(detector, self._test_roles(detector), start_model)

    def _test_roles(self, detector: TunedEmbeddingDetector) -> RoleOutcomes:
        """Test `detector` on the validation targets.

        If it errs at most once but they are too few, the splits swap roles: a model that is trained on the
        validation targets is also tested on the warm-up targets.
        """
        public, labels = self.public, self.public.labels
        outcomes = RoleOutcomes.from_detector(detector, public.validation, labels)
        if (
            outcomes.is_better_than_chance
            or not outcomes.target_count
            or np.sum(~outcomes.is_ranked_first) > 1
        ):
            return outcomes
        positives = EncodedMessages.from_corpus(
            public.validation.select(mark_labelled_positives(public.validation, labels)),
            self.encoder,
            has_spans=self.transform.has_spans,
        )
        weights = fit_weights(
            [_withhold_authorship(self.examples[0]), self.transform.build_examples(positives, labels)]
        )
        swapped = TunedEmbeddingDetector.from_weights(detector.info, self.encoder, self.transform, weights)
        is_ranked_first = RoleOutcomes.from_detector(swapped, public.warmup, labels).is_ranked_first
        return replace(outcomes, is_ranked_first=np.append(outcomes.is_ranked_first, is_ranked_first))


def _withhold_authorship(examples: ExampleBatch) -> ExampleBatch:
    return replace(examples, by_target=np.zeros_like(examples.by_target))


def build_model_info(
    public: PublicData,
    config: FederatedConfig,
    encoder: Encoder,
    privacy: PrivacyInfo,
    mechanism: Mechanism | None,
) -> ModelInfo:
    return ModelInfo(
        family="federated",
        preset="tuned",
        trained_on=public.corpus.origin,
        encoder=encoder.id,
        privacy=privacy,
        training=config.to_training_metadata(**(mechanism.to_training_metadata() if mechanism else {})),
    )


def _select_holdout_negatives(public: PublicData, seed: int) -> Bools:
    """Return a mask of the warm-up negatives that are held out to calibrate the threshold."""
    warmup, is_negative = public.warmup, public.labels.mark_negative_conversations(public.warmup)
    missing = _TARGET_HOLDOUT_NEGATIVES - count_conversations_by_class(public.validation, public.labels)[0]
    available = count_conversations_by_class(warmup, public.labels)[0]
    fraction = min(missing, available - _MIN_TRAINING_NEGATIVES) / available
    if fraction <= 0:
        return np.zeros_like(is_negative)
    return is_negative & (split_by_author(warmup, public.labels, [fraction, 1 - fraction], seed) == 0)


def _select_holdout(public: PublicData, seed: int) -> Bools:
    """Return a mask of the public conversations that may be used to calibrate the thresholds."""
    warmup_holdout = compress(public.warmup.conversations, _select_holdout_negatives(public, seed))
    holdout = {*public.validation.conversations, *warmup_holdout}
    return np.array([name in holdout for name in public.corpus.conversations]) | public.is_unlabelled


def _has_enough_negatives(public: PublicData, config: FederatedConfig) -> bool:
    """Return whether there are enough held-out non-positives to verify the false-positive rate."""
    candidates = _select_holdout(public, config.seed) & ~public.labels.mark_positive_conversations(
        public.corpus
    )
    count = np.sum(candidates & has_min_messages(public.corpus.nonempty_messages.offsets))
    return bool(count >= count_required_negatives(config.max_fpr or DEFAULT_FPR))


def _inherit_thresholds(
    detector: TunedEmbeddingDetector, start_model: TunedEmbeddingDetector, public: PublicData
) -> TunedEmbeddingDetector:
    """Return the detector with the earlier model's thresholds. Public negatives can only raise them."""
    # `WarmStart.compute_initial_weights` already subtracted the old context centre from the intercept.
    pooling = replace(start_model.pooling, bias=detector.pooling.bias, context=detector.pooling.context)
    messages, thresholds = public.corpus.nonempty_messages, start_model.info.thresholds
    is_negative = public.labels.mark_negative_conversations(messages)
    levels = ScoredCorpus(messages, detector.compute_evidence(messages.text)).compute_levels(pooling)
    levels = levels[is_negative & has_min_messages(messages.offsets)]
    basis = (
        f"at least the starting model's, since {len(levels):,} public negative conversations are too few to "
        "choose one; `calibrate` sets it for a false-positive rate"
    )
    window = thresholds.window
    if not public.is_unlabelled:  # Unlabelled conversations may be positive.
        level = np.quantile(levels, 1 - DEFAULT_FPR, method="higher")
        window = max(window, min(1.0, float(np.nextafter(sigmoid(np.array(level)), np.inf))))
    thresholds = structs.replace(
        thresholds, window=window, author=max(thresholds.author, window), basis=basis
    )
    detector = replace(detector, pooling=pooling, info=structs.replace(detector.info, thresholds=thresholds))
    return detector.with_prefilter(messages, ~public.labels.mark_positive_conversations(messages))


def calibrate_thresholds(detector: TunedEmbeddingDetector, public: PublicData) -> TunedEmbeddingDetector:
    """Return the detector with thresholds and a prefilter, both fitted on the public conversations."""
    messages, labels = public.corpus.nonempty_messages, public.labels
    negative = labels.mark_negative_conversations(messages) & (not public.is_unlabelled)
    unlabelled = np.logical_not(negative | labels.mark_positive_conversations(messages))
    held_out = _select_holdout(public, detector.info.training.seed or 0)
    scored, max_fpr = (
        ScoredCorpus(messages, detector.compute_evidence(messages.text)),
        detector.info.training.max_fpr,
    )
    min_logit = _MIN_THRESHOLD_LOGIT if detector.pooling.has_spans else _VERSION_2_MIN_THRESHOLD_LOGIT
    pooling, thresholds = select_operating_point(
        detector.pooling, scored, negative, unlabelled, held_out, max_fpr, min_logit
    )
    positive = labels.mark_positive_conversations(messages)
    is_checked = negative & held_out & has_min_messages(messages.offsets)
    if max_fpr is None and is_checked.sum() >= count_required_negatives(DEFAULT_FPR):
        levels = scored.compute_levels(pooling)[is_checked]
        thresholds = _lower_author_threshold(thresholds, levels, float(positive.mean()))
    detector = replace(detector, pooling=pooling, info=structs.replace(detector.info, thresholds=thresholds))
    return detector.with_prefilter(messages, ~positive)


def _lower_author_threshold(thresholds: Thresholds, negative_levels: Floats, prevalence: float) -> Thresholds:
    """Lower the author threshold if positives are so common that precision needs no FPR as low as 1%.

    The public positives were trained on, so only their `prevalence` is used, and not their scores.
    """
    rate = _MAX_FALSE_FLAGS_PER_POSITIVE * prevalence
    if rate <= DEFAULT_FPR:
        return thresholds
    logit = max(np.quantile(negative_levels, 1 - rate), _MIN_THRESHOLD_LOGIT)
    return structs.replace(thresholds, author=min(thresholds.author, float(sigmoid(np.array(logit)))))
