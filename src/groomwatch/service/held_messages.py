"""Selects the messages of a large conversation that retention holds: the evidence and its context."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from chatcore.arrays import Bools
from chatcore.corpus.corpus import Corpus
from chatcore.detection.detector import Detector
from chatcore.detection.warning_rule import WARNING_HISTORY_SIZE
from chatcore.detection.windows import WINDOW_SIZE
from chatcore.readers.verdicts import Verdict
from groomwatch.ranking.evidence import Evidence
from groomwatch.ranking.model_predictions import ModelPredictions
from groomwatch.ranking.priority import assess_conversations, complete_statistics

CONTEXT_SIZE = (
    WINDOW_SIZE + WARNING_HISTORY_SIZE
)  # Non-empty messages on each side: all that a warning depends on.

_TOP_LINE_COUNT = 20  # A model's highest-scoring messages that count as evidence.


def select_held_messages(
    evidence: Evidence, weights: Mapping[str, float], detector: Detector | None, verdict: Verdict | None
) -> Bools:
    """Return a mask of the messages to hold. It is all of them if the evidence cannot be located.

    Args:
        evidence: The signal scores of one conversation, which is queued or confirmed.
        weights: The weight of each stage.
        detector: The live model, if any.
        verdict: The conversation's current verdict, if any.
    """
    corpus, all_messages = evidence.corpus, np.ones(len(evidence.corpus), bool)
    is_evidence = _select_queueing_signals(evidence, weights)
    predictions = None if detector is None else ModelPredictions(detector, corpus)
    is_model_queued = predictions is not None and _is_queued(predictions)
    if predictions is not None and is_model_queued:
        is_evidence[np.argsort(-predictions.verdicts.line_scores, kind="stable")[:_TOP_LINE_COUNT]] = True
        if latency := predictions.latencies[0]:
            is_evidence[evidence.get_nonempty_rows(0)[latency - 1]] = True
    if verdict is not None:
        is_evidence |= _select_verdict_evidence(evidence, verdict, is_evidence)
    if not is_evidence.any():
        return all_messages

    held = _add_context(corpus, is_evidence | evidence.states_minor)
    held |= _select_last_messages(
        corpus, assess_conversations(evidence, weights).minors
    )  # Their presence queues it.
    if detector is not None and is_model_queued:
        remainder = corpus.take_and_renumber(np.flatnonzero(held))
        return held if _is_queued(ModelPredictions(detector, remainder)) else all_messages
    return held


def select_signal_messages(evidence: Evidence) -> Bools:
    """Return a mask of the messages that show a signal, other than an age statement."""
    is_signal = np.array([signal.name in evidence.signal_names for signal in evidence.indicators], bool)
    return np.logical_or.reduce(evidence.fired[:, is_signal & evidence.is_conduct], axis=1)


def _is_queued(predictions: ModelPredictions) -> bool:
    return bool(predictions.flagged[0] or predictions.shortlisted[0])


def _select_queueing_signals(evidence: Evidence, weights: Mapping[str, float]) -> Bools:
    """Mark the signals of the authors who queue the conversation. In a large room, most are others'."""
    evidence = complete_statistics(evidence, local_rates=evidence.statistics.indicator_rates is not None)
    selected = np.zeros(len(evidence.corpus), bool)
    while (assessment := assess_conversations(evidence, weights)).queued[0] and assessment.top_author[0] >= 0:
        is_author = evidence.corpus.author == assessment.top_author[0]
        selected |= is_author & evidence.any_fired
        evidence = replace(evidence, scores=evidence.scores * ~is_author[:, None])
    return selected


def _select_verdict_evidence(evidence: Evidence, verdict: Verdict, is_evidence: Bools) -> Bools:
    """Mark what the suspects of a confirmed case wrote, or the signals that reopened a cleared one."""
    corpus = evidence.corpus
    if verdict.confirmed and verdict.author in corpus.authors:
        return corpus.author == corpus.authors.index(verdict.author)
    if verdict.confirmed:
        return np.isin(corpus.author, corpus.author[is_evidence])
    rows = evidence.get_nonempty_rows(0)
    if evidence.arrival_keys is not None:
        rows = rows[np.argsort(evidence.arrival_keys[rows])]
    is_new = np.zeros(len(corpus), bool)
    is_new[rows[verdict.messages :]] = True
    return is_new & select_signal_messages(evidence)


def _add_context(corpus: Corpus, mask: Bools) -> Bools:
    positions = np.cumsum(corpus.is_nonempty)
    marked = positions[mask]
    first_indexes = np.searchsorted(marked, positions - CONTEXT_SIZE)
    return first_indexes < np.searchsorted(marked, positions + CONTEXT_SIZE, "right")


def _select_last_messages(corpus: Corpus, user_ids: Collection[str]) -> Bools:
    """Mark the last message that each of `user_ids` wrote or received."""
    last_rows = dict(zip(corpus.recipient or (), range(len(corpus)), strict=False))
    last_rows |= {corpus.authors[author]: row for row, author in enumerate(corpus.author.tolist())}
    mask = np.zeros(len(corpus), bool)
    mask[[last_rows[user_id] for user_id in user_ids if user_id in last_rows]] = True
    return mask
