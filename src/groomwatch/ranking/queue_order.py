"""Which conversations are queued, and in what order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus
from chatcore.detection.detector import Detector
from chatcore.readers.verdicts import Verdict
from chatcore.text.languages import LanguageSample
from groomwatch.ranking.evidence import Evidence, EvidenceSource
from groomwatch.ranking.model_predictions import ModelPredictions
from groomwatch.ranking.priority import Assessment, assess_conversations, complete_statistics, withhold_minors
from groomwatch.ranking.statistics import EMPTY_STATISTICS, CorpusStatistics
from groomwatch.ranking.verdict_filter import (
    count_reviewed_messages,
    find_new_reasons,
    flag_in_isolation,
    mark_new_messages,
    select_cleared,
    select_new_evidence,
)
from groomwatch.ranking.weights import get_signal_weights


class SortKey(NamedTuple):
    """The queue's order: descending by each field in turn, and then by the conversations' own order.

    Each field has a value for each conversation. DuckDB and the service's store sort by columns of these
    names.
    """

    flagged: Bools
    queued: Bools
    priority: Floats
    nearness: Floats  # Proximity to a flag of the model; 0 without a model.

    def argsort(self) -> Ints:
        return np.lexsort([-column.astype(float) for column in reversed(self)])


@dataclass(frozen=True)
class Candidates:
    """The conversations that can appear in the queue, selected from a corpus that may be larger.

    Attributes:
        corpus: The selected conversations.
        statistics: What the other conversations contribute to their ranking.
        conversation_count: The number of conversations in the whole corpus.
        language_samples: Text sampled from the whole corpus, for language identification.
        unsupported_count: The number of its conversations in a language that the signals do not support.
        omitted_queued_count: The number of queued conversations that are not selected, being beyond `top`.
    """

    corpus: Corpus
    statistics: CorpusStatistics
    conversation_count: int
    language_samples: Sequence[LanguageSample]
    unsupported_count: int
    omitted_queued_count: int = 0


@dataclass(frozen=True)
class Ranking:
    """The result of `rank_conversations`. The fields after `sort_key` have a value per conversation.

    Attributes:
        evidence: The indicator scores.
        predictions: The model's predictions, or None without a model.
        assessment: The priority and attribution, from the indicators.
        weights: The weight of each stage and of any signals, in descending order.
        order: The indices of the queued conversations, followed by the highest-ranked unqueued ones.
        sort_key: The values that determine `order`.
        queued_by_signals: Whether the indicators queue it. A single word-list match never does.
        account: The author under whom the queue by account groups it, or -1.
        attributed_author: That author if this conversation alone queues their account, or -1.
        named_author: The attributed author unless they may be a minor, or -1.
        reopened: Whether it has a verdict, but later messages give a new reason.
        excluded: Whether its verdict excludes it from the queue.
    """

    evidence: Evidence
    predictions: ModelPredictions | None
    assessment: Assessment
    weights: Mapping[str, float]
    order: Ints
    sort_key: SortKey
    queued_by_signals: Bools
    account: Ints
    attributed_author: Ints
    named_author: Ints
    reopened: Bools
    excluded: Bools

    @property
    def queued(self) -> Bools:
        return self.sort_key.queued

    @property
    def flagged(self) -> Bools:
        return self.sort_key.flagged


def rank_conversations(
    corpus: Corpus,
    detector: Detector | None,
    source: EvidenceSource,
    weights: Mapping[str, float],
    verdicts: Mapping[str, Verdict],
    fill_count: int = 0,
    statistics: CorpusStatistics = EMPTY_STATISTICS,
) -> Ranking:
    """Queue the union of what the model and the signals select.

    Args:
        corpus: The conversations to rank.
        detector: The model, or None.
        source: Provides the indicator scores. Word lists alone queue a conversation only without a model.
        weights: The weight of each stage, and of any signals.
        verdicts: The current verdict on each reviewed conversation.
        fill_count: With a model, how many unqueued conversations follow the queued ones in `order`.
        statistics: What conversations outside `corpus` contribute.
    """
    reviewed_counts = count_reviewed_messages(corpus, verdicts)
    predictions = None if detector is None else ModelPredictions(detector, corpus, statistics.author_ratings)
    flagged = predictions.flagged if predictions else np.zeros(len(reviewed_counts), bool)
    queued_by_model = flagged | predictions.shortlisted if predictions else flagged
    nearness = predictions.compute_nearness() if predictions else np.zeros(len(reviewed_counts))

    # With a model and no signals, word lists only order the entries, so only those need scores.
    indicators_can_queue = predictions is None or bool(source.signals)
    needs_scores = (
        None
        if indicators_can_queue
        else queued_by_model | _select_nearest(nearness, ~queued_by_model & (reviewed_counts < 0), fill_count)
    )
    evidence = replace(source.get_evidence(corpus, needs_scores), statistics=statistics)
    evidence = _mute_signals(evidence, weights)
    evidence = complete_statistics(evidence, local_rates=indicators_can_queue)

    def select_queued(assessment: Assessment) -> Bools:
        return assessment.queued if source.signals else (assessment.priority > 0) & indicators_can_queue

    assessment = assess_conversations(evidence, weights)
    queued = queued_by_model | select_queued(assessment)
    queued_by_signals = assessment.queued & indicators_can_queue
    is_new = mark_new_messages(reviewed_counts, evidence)
    is_reopened = find_new_reasons(is_new, evidence, predictions, assessment.is_group)
    if is_new.any():  # A conversation is also reopened if its new messages alone would be queued.
        has_new, new_evidence = select_new_evidence(is_new, evidence)
        new_assessment = assess_conversations(new_evidence, weights)
        requeued = select_queued(new_assessment) & (new_assessment.corroborated | ~new_assessment.is_group)
        is_reassessed = has_new & assessment.is_group & select_cleared(corpus, verdicts)
        is_reassessed[has_new] &= requeued
        if is_reassessed.any():  # In a cleared group, reviewed signals must not outweigh a newcomer's.
            is_counted = is_new | ~is_reassessed[corpus.conversation]
            assessment = assess_conversations(
                replace(evidence, scores=evidence.scores * is_counted[:, None]), weights
            )
        if detector is not None:
            requeued |= flag_in_isolation(detector, new_evidence.corpus)
        queued_by_signals[has_new] |= new_assessment.queued & indicators_can_queue
        queued[has_new] |= requeued
        is_reopened[has_new] |= requeued

    is_excluded = (reviewed_counts >= 0) & ~is_reopened
    if predictions:
        is_listed = queued | _select_nearest(nearness, ~queued & (reviewed_counts < 0), fill_count)
    else:
        is_listed = assessment.priority > 0
    priority = assessment.priority * queued if predictions else assessment.priority
    sort_key = SortKey(flagged & ~is_excluded, queued & ~is_excluded, priority, nearness)
    order = sort_key.argsort()
    account, attributed = _attribute_authors(evidence, assessment, predictions)
    return Ranking(
        evidence=evidence,
        predictions=predictions,
        assessment=assessment,
        weights=dict(sorted(weights.items(), key=lambda item: -item[1])),
        order=order[(is_listed & ~is_excluded)[order]],
        sort_key=sort_key,
        queued_by_signals=queued_by_signals & ~is_excluded,
        account=np.where(is_excluded, -1, account),
        attributed_author=attributed,
        named_author=withhold_minors(evidence, attributed),
        reopened=is_reopened,
        excluded=is_excluded,
    )


def _mute_signals(evidence: Evidence, weights: Mapping[str, float]) -> Evidence:
    """Zero the scores of the signals of weight 0, so that they are not shown and reopen nothing."""
    is_enabled = get_signal_weights(evidence.indicators, weights) > 0
    return evidence if is_enabled.all() else replace(evidence, scores=evidence.scores * is_enabled)


def _select_nearest(nearness: Floats, eligible: Bools, count: int) -> Bools:
    indices = np.flatnonzero(eligible)
    selected = np.zeros(len(eligible), bool)
    selected[indices[np.argsort(-nearness[indices], kind="stable")[:count]]] = True
    return selected


def _attribute_authors(
    evidence: Evidence, assessment: Assessment, predictions: ModelPredictions | None
) -> tuple[Ints, Ints]:
    """Return `Ranking`'s `account` and `attributed_author`: both -1 where model and signals disagree."""
    corpus = evidence.corpus
    if evidence.signal_names:
        leading_author, by_signals = assessment.leading_author, assessment.attributed_author
    else:  # A child repeats the other's words, so word lists alone name nobody.
        leading_author = by_signals = np.full(len(corpus.conversations), -1)
    if predictions is None:
        return leading_author, by_signals
    is_minor = np.array([corpus.is_minor.get(name, False) for name in corpus.authors], bool)
    by_model = predictions.verdicts.attributed_authors
    by_model = np.where((predictions.flagged | predictions.shortlisted) & ~is_minor[by_model], by_model, -1)
    flags_other = predictions.author_flagged & ~predictions.verdicts.flagged[leading_author]
    disagrees = np.where(by_model >= 0, (by_signals >= 0) & (by_signals != by_model), flags_other)
    account = np.where(by_model >= 0, by_model, leading_author)
    attributed = np.where(by_model >= 0, by_model, by_signals)
    return np.where(disagrees, -1, account), np.where(disagrees, -1, attributed)
