"""Cross-fit the tuned preset: average the fold models, and select all thresholds from out-of-fold scores."""

import math
from dataclasses import replace

import numpy as np
from msgspec import structs
from scipy.sparse import csr_array
from scipy.special import logit

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.splits import compute_author_clusters
from chatcore.detection.model_files import ModelInfo, TrainingInfo
from chatcore.detection.thresholds import select_author_threshold
from chatcore.execution.threads import map_in_threads
from chatcore.linear_models import fit_logistic
from chatcore.pooled_model.attribution_check import RoleOutcomes, select_attribution
from chatcore.pooled_model.detector import SpeakerFeatures
from chatcore.pooled_model.examples import ExampleBatch
from chatcore.pooled_model.gradients import EvidenceHeads
from chatcore.pooled_model.operating_point import ScoredCorpus, select_operating_point
from chatcore.pooled_model.optimizer import fit_weights
from chatcore.pooled_model.pooling import HEAD_COUNT, Pooling, append_message_weights
from chatcore.pooled_model.span_pooling import pool_spans
from chatcore.text.hashing import HashedLinearModel, build_idf_vectors, compute_capped_idf
from chatcore.text.lexicon import Lexicon
from chatcore.text.normalization import normalize_homoglyphs
from chatcore.text.tokenization import tokenize
from pan12.tuned.detector import TunedDetector
from pan12.tuned.lines import fit_line_svm
from pan12.tuned.message_words import MessageWords
from pan12.tuned.profiles import Profiles, fit_profile_svm
from pan12.tuned.stacking import CrossFittedModel, stack_span_svm

FOLD_COUNT = 5
_MAX_NEGATIVE_MESSAGES = 120_000  # More negative training messages add time and little accuracy.
_LEVEL_RULE_FALSE_FLAGS_PER_TARGET = 0.01  # The non-targets allowed above the level-only rule's threshold.
_LEVEL_RULE_MARGIN = 1.0  # In logits, above the remaining non-targets.
_MIN_WARNING_LOGIT = -3.0  # A probability of only 5%, since word features give unseen cases low logits.
_MIN_CALIBRATED_WARNING_LOGIT = -1.5  # For a stacked model: a probability of 18%.
_RIDGE = 0.3  # On standardized features. Keeps the author rules finite on separable data.


def train_tuned_detector(
    messages: Corpus, labels: Labels, lexicon: Lexicon | None, seed: int
) -> TunedDetector:
    """Train on `messages`, a corpus without empty messages."""
    rng, message_words = np.random.default_rng(seed), MessageWords.from_texts(messages.text)
    positive, negative = (
        labels.mark_positive_conversations(messages),
        labels.mark_negative_conversations(messages),
    )
    fold = assign_folds(messages, positive, negative, rng)
    negative_sample_rate = min(1.0, _MAX_NEGATIVE_MESSAGES / np.sum(negative[messages.conversation]))
    is_training = positive | (negative & (rng.random(len(negative)) < negative_sample_rate))

    tokens, words = message_words.tokens, message_words.merge_spans()
    idf = compute_capped_idf(words) ** 2  # Without an embedding, common words need stronger down-weighting.
    span_vectors = build_idf_vectors(message_words.span_buckets, idf)
    heads, evidence = _cross_fit_heads(
        messages, labels, span_vectors, message_words.span_offsets, is_training, fold
    )
    # Corrects the prior for negative sampling.
    pooling = Pooling(heads.bias + math.log(negative_sample_rate))
    model, min_logit = CrossFittedModel(heads, pooling, evidence), _MIN_WARNING_LOGIT
    if stacked := stack_span_svm(
        model, messages, span_vectors, message_words.span_offsets, positive, negative, is_training, fold, seed
    ):
        heads, pooling, evidence = stacked.heads, stacked.pooling, stacked.evidence
        min_logit = _MIN_CALIBRATED_WARNING_LOGIT
    unreviewed, is_held_out = ~positive & ~negative, np.ones(len(fold), bool)
    pooling, thresholds = select_operating_point(
        pooling, ScoredCorpus(messages, evidence), negative, unreviewed, is_held_out, None, min_logit
    )

    speaker_features = SpeakerFeatures.from_evidence(messages, evidence, pooling, thresholds)
    speakers, conversation = speaker_features.speakers, speaker_features.speakers.conversation
    is_target, is_labelled = _label_speakers(
        speaker_features, labels.mark_target_authors(messages), positive, negative
    )
    svm, decisions = fit_profile_svm(
        Profiles.from_messages(tokens, words, speakers),
        is_target,
        is_labelled & is_training[conversation],
        fold[conversation],
        seed,
    )
    speaker_features = replace(speaker_features, profile=decisions)
    role_margin, attribution = select_attribution(
        RoleOutcomes.from_features(speaker_features, messages, labels)
    )
    pooling = replace(pooling, role_margin=role_margin)
    rules, author_threshold = _fit_author_rules(
        speaker_features,
        speaker_features.role_margins >= pooling.role_margin,
        is_target,
        is_labelled,
        thresholds.window,
    )
    lines = None
    if lexicon is not None:
        hits = lexicon.match_stages(tokenize(normalize_homoglyphs(messages.text))).sum(axis=1) > 0
        by_target = is_target[speakers.speaker_indices]
        lines = fit_line_svm(words, hits, messages.author, by_target, fold[messages.conversation], seed)
        lexicon = lexicon if lines else None
    info = ModelInfo(
        family="pan12",
        preset="tuned",
        trained_on=messages.origin,
        thresholds=structs.replace(thresholds, author=author_threshold),
        attribution=attribution,
        lexicon=None if lexicon is None else lexicon.fingerprint,
        training=TrainingInfo(seed=seed),
    )
    return TunedDetector(
        info, pooling, rules, HashedLinearModel(idf, heads.weights), heads.intercepts, svm, lines, lexicon
    )


def assign_folds(corpus: Corpus, positive: Bools, negative: Bools, rng: np.random.Generator) -> Ints:
    """Return each conversation's fold, grouping by shared authors and stratifying by class.

    A cluster with over 10% of either class, such as one very active account's, is split into single
    conversations.
    """
    group, singleton_groups = compute_author_clusters(corpus), len(positive) + np.arange(len(positive))
    for in_class in (positive, negative):
        group = np.where(np.bincount(group, in_class)[group] > in_class.sum() / 10, singleton_groups, group)
    groups, group = np.unique(group, return_inverse=True)
    order = np.lexsort(
        (rng.random(len(groups)), np.bincount(group, negative) > 0, np.bincount(group, positive) > 0)
    )
    return (np.argsort(order) % FOLD_COUNT)[group]


def _cross_fit_heads(
    messages: Corpus, labels: Labels, vectors: csr_array, span_offsets: Ints, is_training: Bools, fold: Ints
) -> tuple[EvidenceHeads, Floats]:
    """Return the mean of the fold models, and each message's out-of-fold evidence."""
    span_counts = np.diff(span_offsets)
    span_conversations = messages.conversation.repeat(span_counts)
    bucket_counts = np.bincount(vectors[np.flatnonzero(is_training[span_conversations])].indices)
    # Other buckets cannot get a non-zero weight. Sorting by frequency keeps most reads in the CPU's cache.
    active_columns = np.argsort(-bucket_counts, kind="stable")[: np.count_nonzero(bucket_counts)]
    active_vectors = vectors[:, active_columns]
    examples = ExampleBatch.from_corpus(
        messages, labels, np.zeros((span_offsets[-1], 0), np.float32), active_vectors, span_counts
    )

    def fit_fold(held_out: int) -> Floats:
        rows = np.flatnonzero((is_training & (fold != held_out))[examples.conversation])
        return fit_weights([examples.take(rows)])

    fold_weights = list(map_in_threads(fit_fold, range(FOLD_COUNT)))
    mean_heads = EvidenceHeads.from_vector(np.mean(fold_weights, axis=0))
    evidence = np.empty((span_offsets[-1], HEAD_COUNT), np.float32)
    for k, heads in enumerate(map(EvidenceHeads.from_vector, fold_weights)):
        rows = np.flatnonzero(fold[span_conversations] == k)
        evidence[rows] = active_vectors[rows] @ heads.weights + heads.intercepts
    weights = np.zeros((vectors.shape[1], HEAD_COUNT), np.float32)
    weights[active_columns] = mean_heads.weights
    message_evidence = append_message_weights(pool_spans(evidence, span_offsets)[0], messages.text)
    return replace(mean_heads, weights=weights), message_evidence


def _label_speakers(
    speaker_features: SpeakerFeatures, is_target_author: Bools, positive: Bools, negative: Bools
) -> tuple[Bools, Bools]:
    """Return which speakers are targets, and which speakers have a known label."""
    conversation = speaker_features.speakers.conversation
    is_target = is_target_author[speaker_features.speakers.author] & positive[conversation]
    return is_target, negative[conversation] | np.isin(conversation, conversation[is_target])


def _fit_author_rules(
    speaker_features: SpeakerFeatures,
    is_attributed: Bools,
    is_target: Bools,
    is_labelled: Bools,
    window_threshold: float,
) -> tuple[Floats, float]:
    """Return two linear rules for the probability that an attributed speaker is a target, and a threshold.

    The first rule uses the level, context and profile. Benign messages dilute most of those, so the second
    uses the conversation's level alone. It flags at a level that reaches `window_threshold` and that almost
    no non-target reached.
    """
    level_column, context_column, profile_column = 0, 2, 3
    features, is_attributed = speaker_features.matrix, is_attributed & is_labelled
    rules = np.zeros((2, features.shape[1] + 1))
    rules[:, level_column] = 1
    if len(np.unique(is_target[is_attributed])) < 2:  # With one class, fall back to the window logit.
        return rules, window_threshold if is_target[is_attributed].any() else max(window_threshold, 0.5)
    selected_features = features[is_attributed][:, [level_column, context_column, profile_column]]
    scale = np.where(np.ptp(selected_features, axis=0) > 0, selected_features.std(axis=0), np.inf)
    weights = fit_logistic(selected_features / scale, is_target[is_attributed], _RIDGE) / np.append(scale, 1)
    rules[0, [level_column, context_column, profile_column, -1]] = weights
    threshold = (
        select_author_threshold(
            (is_attributed * speaker_features.compute_probabilities(rules[:1]))[is_labelled],
            is_target[is_labelled],
        )
        or 0.5
    )
    non_target_levels = np.sort(features[is_attributed & ~is_target, level_column])[::-1]
    max_non_target_level = non_target_levels[
        min(int(_LEVEL_RULE_FALSE_FLAGS_PER_TARGET * is_target.sum()), len(non_target_levels) - 1)
    ]
    rules[1, -1] = logit(threshold) - max(max_non_target_level + _LEVEL_RULE_MARGIN, logit(window_threshold))
    return rules, threshold
