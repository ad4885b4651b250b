"""Train on a few known positives and an unlabelled background that contains more."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from msgspec import structs

from chatcore.arrays import Bools, Floats, Ints, max_by_group
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.splits import split_by_author
from chatcore.corpus.warning_units import MIN_UNIT_MESSAGES, has_min_messages
from chatcore.detection.model_files import ModelInfo
from chatcore.detection.provenance import record_provenance
from chatcore.errors import InputError
from chatcore.execution.threads import map_in_threads
from chatcore.pooled_model.attribution_check import RoleOutcomes, apply_attribution_check
from chatcore.pooled_model.detector import SpeakerFeatures
from chatcore.pooled_model.examples import ExampleBatch
from chatcore.pooled_model.gradients import EvidenceHeads, compute_example_logits
from chatcore.pooled_model.operating_point import ScoredCorpus
from chatcore.pooled_model.optimizer import fit_weights
from federated.config import FewShotConfig
from federated.tuned.detector import TunedEmbeddingDetector
from federated.tuned.warm_start import WarmStart

_MIN_POSITIVES, _MIN_BACKGROUND = 3, 200
_MAX_BACKGROUND = 20_000  # Conversations. More add encoding time and little accuracy.
# The default alert rate is at least this plus the estimated fraction of hidden positives.
_BASE_ALERT_RATE = 0.005
_MAX_HIDDEN_FRACTION = 0.01  # Caps that fraction, which a weak model overestimates.
# The default also covers the background's outliers: those whose robust z-score reaches this minimum, and this
# fraction of the median known positive's. Both were chosen on the stand-ins' training sets.
_MIN_OUTLIER_Z_SCORE, _KNOWN_Z_SCORE_FRACTION = 3.5, 0.9
_MAX_ALERT_RATE = 0.15  # Caps the default, since most of a background may have the same score.
# This top-ranked fraction of the background is not trained on: as negatives, a few hidden positives would
# cancel the known ones.
_EXCLUDED_TOP_FRACTION = 0.1
_STANDARD_DEVIATIONS_PER_MAD = 1.4826  # Of a normal distribution.
_FOLD_COUNT = 3


@dataclass(frozen=True)
class OutOfFoldScores:
    """The results on each example of a model that was not trained on it, relative to the background."""

    rank_fractions: Floats  # The fraction of the background that outranks each example.
    z_scores: Floats  # For each example.
    evidence: Floats  # For each message.


def train(corpus: Corpus, labels: Labels, config: FewShotConfig) -> TunedEmbeddingDetector:
    """Train on half of the background, and set the thresholds for the alert rate on the other half."""
    is_positive, is_usable = (
        labels.mark_positive_conversations(corpus),
        has_min_messages(corpus.nonempty_messages.offsets),
    )
    positive_count, background_count = (
        int(np.sum(is_positive & is_usable)),
        int(np.sum(~is_positive & is_usable)),
    )
    if positive_count < _MIN_POSITIVES or background_count < _MIN_BACKGROUND:
        raise InputError(
            f"This needs {_MIN_POSITIVES} known and {_MIN_BACKGROUND} other conversations of "
            f"{MIN_UNIT_MESSAGES} messages or more, and the corpus has {positive_count:,} and "
            f"{background_count:,}."
        )
    is_usable &= (
        np.random.default_rng(config.seed).random(len(is_usable)) < _MAX_BACKGROUND / background_count
    )
    cleared = (
        np.zeros_like(is_positive) if labels.cleared is None else labels.mark_negative_conversations(corpus)
    )
    held_out = _select_half(corpus, is_usable & ~is_positive, config.seed)
    if (held_out & ~cleared).sum() >= _MIN_BACKGROUND // 2:
        held_out &= ~cleared  # Reviewed negatives are more useful for training.
    is_training = is_positive | ((is_usable | cleared) & ~held_out)

    start = WarmStart.from_config(config, corpus.origin)
    encoder = start.encoder
    messages = start.encode_messages(corpus.select(is_training))
    transform, confirmed = (
        start.fit_feature_transform(messages),
        frozenset(compress(corpus.conversations, is_positive)),
    )
    negative_ids = frozenset(messages.corpus.conversations) - confirmed
    examples = transform.build_examples(
        messages, Labels(labels.authors, confirmed=confirmed, cleared=negative_ids)
    )
    initial_weights = start.compute_initial_weights(transform)
    scores = _cross_validate(examples, initial_weights)
    is_kept = (
        examples.positive
        | cleared[is_training][examples.conversation]
        | (scores.rank_fractions >= _EXCLUDED_TOP_FRACTION)
    )
    weights = fit_weights([examples.take(np.flatnonzero(is_kept))], initial_weights)

    info = ModelInfo(
        family="federated",
        preset="tuned",
        trained_on=corpus.origin,
        encoder=encoder.id,
        training=config.to_training_metadata(),
    )
    detector = TunedEmbeddingDetector.from_weights(info, encoder, transform, weights)
    detector = _calibrate_alert_rate(
        detector,
        corpus.select(held_out).nonempty_messages,
        lambda levels: (
            config.alert_rate
            or estimate_alert_rate(
                levels, scores.rank_fractions[examples.positive], scores.z_scores[examples.positive]
            )
        ),
    )
    features = SpeakerFeatures.from_evidence(
        messages.corpus, scores.evidence, detector.pooling, detector.info.thresholds
    )
    detector = apply_attribution_check(
        detector, RoleOutcomes.from_features(features, messages.corpus, labels), start.model
    )
    return record_provenance(detector.with_prefilter(messages.corpus, ~is_positive[is_training]), corpus)


def _select_half(corpus: Corpus, candidates: Bools, seed: int) -> Bools:
    """Select half of `candidates`, sharing no author with the rest unless one author links them all."""
    half = split_by_author(corpus.select(candidates), Labels(frozenset()), [1, 1], seed) == 0
    selected = candidates.copy()
    selected[candidates] = half if 0 < half.sum() < len(half) else np.arange(len(half)) % 2 == 0
    return selected


def estimate_alert_rate(levels: Floats, known_rank_fractions: Floats, known_z_scores: Floats) -> float:
    """Return an alert rate that covers the hidden positives, if the model separates them from the rest.

    Args:
        levels: The maximum window logit of each held-out background conversation.
        known_rank_fractions: For each known positive, the fraction of the background that outranks it out of
            fold. About half of the hidden positives outrank the median one.
        known_z_scores: Each known positive's out-of-fold z-score.
    """
    hidden_fraction = min(2 * float(np.median(known_rank_fractions)), _MAX_HIDDEN_FRACTION)
    min_z_score = max(_MIN_OUTLIER_Z_SCORE, _KNOWN_Z_SCORE_FRACTION * float(np.median(known_z_scores)))
    outlier_fraction = float(np.mean(_compute_robust_z_scores(levels, levels) >= min_z_score))
    return float(np.clip(outlier_fraction, _BASE_ALERT_RATE + hidden_fraction, _MAX_ALERT_RATE))


def _compute_robust_z_scores(values: Floats, background: Floats) -> Floats:
    """Standardize `values` by the median and MAD of `background`, which hidden positives hardly change."""
    median = np.median(background)
    deviation = _STANDARD_DEVIATIONS_PER_MAD * np.median(np.abs(background - median))
    return (values - median) / deviation if deviation else np.zeros(len(values))


def _assign_folds(examples: ExampleBatch) -> Ints:
    """Return each example's fold, stratified by class.

    A conversation's examples share a fold, and so do a labelled target's, unless that leaves a fold without
    a positive.
    """
    rows = np.flatnonzero(examples.by_target)
    conversation = examples.conversation
    targets = max_by_group(
        conversation[examples.example_indices[rows]],
        examples.author[rows].astype(float),
        conversation.max() + 1,
    )[conversation]
    groups = np.where(examples.positive & (targets >= 0), -1 - targets, conversation)
    if len(np.unique(groups[examples.positive])) < _FOLD_COUNT:
        groups = conversation
    fold = np.empty(len(examples), np.int64)
    for in_class in (examples.positive, ~examples.positive):
        fold[in_class] = np.unique(groups[in_class], return_inverse=True)[1] % _FOLD_COUNT
    return fold


def _cross_validate(examples: ExampleBatch, initial_weights: Floats | None) -> OutOfFoldScores:
    """Score every example out of fold, with the whole background as negatives."""
    fold = _assign_folds(examples)
    parts = [examples.take(np.flatnonzero(fold == k)) for k in range(_FOLD_COUNT)]
    rank_fractions, z_scores, evidence = np.empty(len(examples)), np.empty(len(examples)), []
    for k, weights in enumerate(
        map_in_threads(lambda k: fit_weights(parts[:k] + parts[k + 1 :], initial_weights), range(_FOLD_COUNT))
    ):
        heads = EvidenceHeads.from_vector(weights)
        evidence.append(heads.compute_evidence(parts[k]))
        logits = compute_example_logits(heads, parts[k])
        background = np.sort(logits[~parts[k].positive])
        rank_fractions[fold == k] = 1 - np.searchsorted(background, logits) / len(background)
        z_scores[fold == k] = _compute_robust_z_scores(logits, background)
    message_order = np.argsort(np.argsort(fold[examples.example_indices], kind="stable"))
    return OutOfFoldScores(rank_fractions, z_scores, np.concatenate(evidence)[message_order])


def _calibrate_alert_rate(
    detector: TunedEmbeddingDetector, background: Corpus, select_rate: Callable[[Floats], float]
) -> TunedEmbeddingDetector:
    """Return the detector with thresholds that warn on `select_rate(levels)` of `background`."""
    scored = ScoredCorpus(background, detector.compute_evidence(background.text))
    pooling = scored.center_pooling(detector.pooling, np.ones(len(background.conversations), bool))
    levels = scored.compute_levels(pooling)
    rate = select_rate(levels)
    threshold = float(np.quantile(levels, 1 - rate))
    basis = f"it warns {rate:.2%} of {len(levels):,} unlabelled conversations, hidden cases included"
    pooling, thresholds = scored.derive_thresholds(pooling, levels <= threshold, threshold, rate, basis)
    # With few positives all logits are low, so authors use the window threshold.
    thresholds = structs.replace(thresholds, author=thresholds.window)
    return replace(detector, pooling=pooling, info=structs.replace(detector.info, thresholds=thresholds))
