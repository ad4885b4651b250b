"""Exclusion of reviewed conversations from the queue, until new messages give a new reason."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from chatcore.arrays import Bools, Ints
from chatcore.corpus.corpus import Corpus
from chatcore.detection.detector import Detector
from chatcore.pooled_model.speaker_attribution import Speakers
from chatcore.readers.verdicts import Verdict
from groomwatch.ranking.evidence import Evidence
from groomwatch.ranking.model_predictions import ModelPredictions

_log = logging.getLogger(__name__)


def count_reviewed_messages(corpus: Corpus, verdicts: Mapping[str, Verdict]) -> Ints:
    """Return the number of non-empty messages that each conversation's verdict covers, or -1 without one."""
    message_counts = np.diff(corpus.nonempty_messages.offsets)
    reviewed_counts, unbounded_verdict_count = np.full(len(message_counts), -1), 0
    for conversation_index, conversation_id in enumerate(corpus.conversations):
        if (verdict := verdicts.get(conversation_id)) is None:
            continue
        if verdict.messages is None:
            reviewed_counts[conversation_index] = message_counts[conversation_index]
            unbounded_verdict_count = unbounded_verdict_count + 1
        elif verdict.messages <= message_counts[conversation_index]:
            reviewed_counts[conversation_index] = verdict.messages
        else:  # The verdict is on a different span of the conversation, so any message may be new.
            reviewed_counts[conversation_index] = 0
    if unbounded_verdict_count:
        _log.warning(
            "Verdicts with no `messages` count, whose conversations new messages cannot reopen: %s.",
            f"{unbounded_verdict_count:,}",
        )
    return reviewed_counts


def select_cleared(corpus: Corpus, verdicts: Mapping[str, Verdict]) -> Bools:
    """Return a mask of the conversations whose verdict is `cleared`."""
    return np.array(
        [name in verdicts and not verdicts[name].confirmed for name in corpus.conversations], bool
    )


def mark_new_messages(reviewed_counts: Ints, evidence: Evidence) -> Bools:
    """Return a mask of the non-empty messages that arrived after their conversation's verdict."""
    corpus = evidence.corpus
    is_new = np.zeros(len(corpus), bool)
    for conversation_index in np.flatnonzero(
        (reviewed_counts >= 0) & (reviewed_counts < np.diff(corpus.nonempty_messages.offsets))
    ).tolist():
        rows = evidence.get_nonempty_rows(conversation_index)
        if evidence.arrival_keys is not None:
            rows = rows[np.argsort(evidence.arrival_keys[rows])]
        is_new[rows[reviewed_counts[conversation_index] :]] = True
    return is_new


def select_new_evidence(is_new: Bools, evidence: Evidence) -> tuple[Bools, Evidence]:
    """Return a mask of the conversations that have new messages, and the evidence of those messages alone.

    Earlier messages are emptied and not dropped, so that their authors remain participants.
    """
    corpus = evidence.corpus
    has_new = np.bincount(corpus.conversation[is_new], minlength=len(corpus.conversations)) > 0
    rows, subset = has_new[corpus.conversation], corpus.select(has_new)
    texts = [text if keep else "" for text, keep in zip(subset.text, is_new[rows].tolist(), strict=True)]
    scores = evidence.scores[rows] * is_new[rows, None]
    return has_new, replace(evidence, corpus=replace(subset, text=texts), scores=scores, arrival_keys=None)


def flag_in_isolation(detector: Detector, corpus: Corpus) -> Bools:
    """Return a mask of the conversations that the model flags when each is scored independently."""
    speakers = Speakers.from_messages(corpus.conversation, corpus.author)
    return ModelPredictions(
        detector, replace(corpus, authors=[""] * len(speakers), author=speakers.speaker_indices)
    ).flagged


def find_new_reasons(
    is_new: Bools, evidence: Evidence, predictions: ModelPredictions | None, is_group: Bools
) -> Bools:
    """Select the conversations whose new messages caused the warning, or fire an author's new indicator.

    In a group, some member always has a new indicator, so there only the model's lines count.
    """
    corpus = evidence.corpus
    has_reason = np.zeros(len(corpus.conversations), bool)
    for conversation_index in np.unique(corpus.conversation[is_new]).tolist():
        rows = evidence.get_nonempty_rows(conversation_index)
        fired = evidence.fired[rows] & ~is_group[conversation_index]
        if predictions:
            fired = np.column_stack([fired, predictions.verdicts.flagged_lines[rows]])
            has_reason[conversation_index] = is_new[rows[: predictions.latencies[conversation_index]]].any()
        indices, columns = np.nonzero(fired)
        pairs = corpus.author[rows[indices]] * fired.shape[1] + columns
        has_reason[conversation_index] |= not np.isin(pairs, pairs[~is_new[rows[indices]]]).all()
    return has_reason
