"""Keeps a model's result on a whole conversation, for the rankings that read only its excerpt."""

import copy
from dataclasses import replace

import numpy as np

from groomwatch.database.repositories.summaries import ModelResult
from groomwatch.ranking.entry_builder import MAX_MODEL_LINES
from groomwatch.ranking.model_predictions import ModelPredictions
from groomwatch.ranking.priority import withhold_minors
from groomwatch.ranking.queue_order import Ranking
from groomwatch.service.signal_scoring import StoredConversations


def build_model_result(
    stored: StoredConversations,
    ranking: Ranking,
    predictions: ModelPredictions,
    index: int,
    *,
    message_count: int,
    events: frozenset[str],
) -> ModelResult:
    """Record the result of the conversation at `index`, which was loaded whole."""
    rows = ranking.evidence.get_nonempty_rows(index)
    rows = rows[np.argsort(-predictions.verdicts.line_scores[rows], kind="stable")]
    author_rows = rows[stored.corpus.author[rows] == ranking.attributed_author[index]]
    top_rows = np.concatenate([rows[:MAX_MODEL_LINES], author_rows[:MAX_MODEL_LINES]])
    latency = int(predictions.latencies[index])
    return ModelResult(
        message_count=message_count,
        events=events,
        flagged=bool(ranking.flagged[index]),
        queued=bool(ranking.queued[index]),
        excluded=bool(ranking.excluded[index]),
        reopened=bool(ranking.reopened[index]),
        nearness=float(ranking.sort_key.nearness[index]),
        account_key=find_first_key(stored, index, ranking.account[index]),
        attributed_key=find_first_key(stored, index, ranking.attributed_author[index]),
        score=float(predictions.scores[index]),
        author_flagged=bool(predictions.author_flagged[index]),
        shortlisted=bool(predictions.shortlisted[index]),
        model_author_key=find_first_key(stored, index, predictions.verdicts.attributed_authors[index]),
        latency=latency,
        warning_key=int(stored.message_keys[predictions.warning_rows[index]]) if latency else -1,
        top_keys=stored.message_keys[top_rows].tolist(),
    )


def apply_model_results(
    stored: StoredConversations, ranking: Ranking, *, use_verdicts: bool = True
) -> Ranking:
    """Replace the model's result on each excerpt by its result on the whole conversation.

    Args:
        stored: The ranked conversations.
        ranking: Their ranking, which is not modified.
        use_verdicts: As it was passed to `RankingWorker.compute_ranking`.
    """
    results = {
        index: summary.model_result
        for index, key in enumerate(stored.keys)
        if (summary := stored.summaries.get(key)) and summary.model_result
    }
    if ranking.predictions is None or not results:
        return ranking
    predictions = _restore_predictions(stored, ranking.predictions, results)
    flagged, queued, nearness = (
        ranking.flagged.copy(),
        ranking.queued.copy(),
        ranking.sort_key.nearness.copy(),
    )
    excluded, reopened = ranking.excluded.copy(), ranking.reopened.copy()
    account, attributed = ranking.account.copy(), ranking.attributed_author.copy()
    for index, result in results.items():
        if use_verdicts:
            flagged[index], queued[index] = result.flagged, result.queued
            excluded[index], reopened[index] = result.excluded, result.reopened
        else:
            flagged[index] = predictions.flagged[index]
            queued[index] = flagged[index] or result.shortlisted or ranking.queued_by_signals[index]
        nearness[index] = result.nearness
        account[index] = _find_author(stored, result.account_key)
        attributed[index] = _find_author(stored, result.attributed_key)
    priority = ranking.assessment.priority * queued
    return replace(
        ranking,
        predictions=predictions,
        sort_key=ranking.sort_key._replace(
            flagged=flagged, queued=queued, priority=priority, nearness=nearness
        ),
        excluded=excluded,
        reopened=reopened,
        account=account,
        attributed_author=attributed,
        named_author=withhold_minors(ranking.evidence, attributed),
    )


def find_first_key(stored: StoredConversations, index: int, author: int) -> int:
    """Return the key of the author's first message in a conversation, or -1. Every excerpt includes it."""
    rows = slice(*stored.corpus.offsets[index : index + 2])
    keys = stored.message_keys[rows][stored.corpus.author[rows] == author]
    return int(keys[0]) if len(keys) else -1


def _restore_predictions(
    stored: StoredConversations, original: ModelPredictions, results: dict[int, ModelResult]
) -> ModelPredictions:
    predictions = copy.copy(original)
    for name in ("scores", "author_flagged", "shortlisted", "flagged", "latencies", "warning_rows"):
        setattr(predictions, name, getattr(original, name).copy())
    authors = original.verdicts.attributed_authors.copy()
    for index, result in results.items():
        predictions.scores[index], predictions.shortlisted[index] = result.score, result.shortlisted
        predictions.author_flagged[index] = result.author_flagged
        predictions.flagged[index] = result.author_flagged or result.latency > 0
        predictions.latencies[index] = result.latency
        predictions.warning_rows[index] = _find_row(stored, result.warning_key)
        authors[index] = _find_author(stored, result.model_author_key)
    predictions.verdicts = replace(original.verdicts, attributed_authors=authors)
    return predictions


def _find_row(stored: StoredConversations, message_key: int) -> int:
    rows = np.flatnonzero(stored.message_keys == message_key)
    return int(rows[0]) if len(rows) else -1


def _find_author(stored: StoredConversations, message_key: int) -> int:
    row = _find_row(stored, message_key)
    return int(stored.corpus.author[row]) if row >= 0 else -1
