"""Derives the columns by which waiting conversations are filtered, and reported ones are ordered."""

from typing import Any

import numpy as np

from chatcore.text.languages import find_unsupported_languages
from groomwatch.database.repositories import reports
from groomwatch.database.repositories.queue_entries import join_signal_names
from groomwatch.database.store import Connection
from groomwatch.ranking.priority import get_participant_ids
from groomwatch.ranking.queue_order import Ranking


def build_queue_attributes(
    connection: Connection, keys: list[int], ranking: Ranking
) -> dict[int, dict[str, Any]]:
    """Return the `queue_entries` columns of the conversations that are queued or have an open report, by key.

    Args:
        connection: A connection to the store.
        keys: The key of each conversation in `ranking`.
        ranking: The conversations that were just ranked.
    """
    evidence, corpus = ranking.evidence, ranking.evidence.corpus
    open_reports = reports.summarize_open_reports(connection, corpus.conversations)
    is_waiting = ranking.queued | np.array([id in open_reports for id in corpus.conversations], bool)
    if not is_waiting.any():
        return {}
    languages = find_unsupported_languages(corpus.select(is_waiting), evidence.languages)
    attributes = {}
    for index, language in zip(np.flatnonzero(is_waiting).tolist(), languages, strict=True):
        report = open_reports.get(corpus.conversations[index])
        attributes[keys[index]] = {
            "report_order": None if report is None else report.first_expedited_key or report.first_key,
            "is_expedited": report is not None and report.first_expedited_key is not None,
            "reopened": bool(ranking.reopened[index]),
            "has_minor": any(id in ranking.assessment.minors for id in get_participant_ids(corpus, index)),
            "unsupported_language": language is not None,
            "signals": join_signal_names(evidence.get_fired_signal_names(evidence.get_nonempty_rows(index))),
        }
    return attributes
