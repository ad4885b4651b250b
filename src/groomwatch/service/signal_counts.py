"""Adds newly scored messages to the daily counts of signals and of unsupported languages."""

import math
from collections import Counter

import numpy as np

from chatcore.arrays import Ints
from chatcore.text.languages import find_unsupported_languages
from groomwatch.database.repositories import daily_counts, rescoring
from groomwatch.database.store import Connection
from groomwatch.ranking.evidence import Evidence
from groomwatch.service import SECONDS_PER_DAY
from groomwatch.service.counters import LANGUAGE_CHECKS, LANGUAGE_PREFIX, SCORED_MESSAGES, SIGNAL_PREFIX

LANGUAGE_CHECK_MESSAGE = 10  # A conversation's language can be checked when this message is scored.
# A check costs as much as scoring several messages, so a batch's conversations are sampled.
_MIN_LANGUAGE_CHECKS = 4
_MESSAGES_PER_EXTRA_CHECK = 1_000


def count_scored_messages(connection: Connection, evidence: Evidence, message_keys: Ints, rows: Ints) -> None:
    """Count messages on the day that they arrived, unless they were counted before a rescoring.

    Args:
        connection: The write transaction.
        evidence: Conversations or excerpts, with their new scores.
        message_keys: The key of each of their messages.
        rows: The indices of the messages that had no scores until now.
    """
    corpus = evidence.corpus
    rows = rows[message_keys[rows] > rescoring.get_last_counted_key(connection)]
    if not len(rows):
        return
    days = _load_arrival_days(connection, message_keys[rows].tolist())
    for day in np.unique(days[days >= 0]).tolist():
        day_rows = rows[days == day]
        counts = Counter({SCORED_MESSAGES: len(day_rows)})
        for indicator, count in zip(evidence.indicators, evidence.fired[day_rows].sum(axis=0), strict=True):
            counts[SIGNAL_PREFIX + indicator.name] = int(count)
        indices = corpus.conversation[day_rows]
        checked = indices[day_rows - corpus.offsets[indices] == LANGUAGE_CHECK_MESSAGE - 1]
        max_checks = _MIN_LANGUAGE_CHECKS + len(day_rows) // _MESSAGES_PER_EXTRA_CHECK
        if len(checked):
            checked = checked[:: math.ceil(len(checked) / max_checks)]
            subset = corpus.select(np.isin(np.arange(len(corpus.conversations)), checked))
            languages = find_unsupported_languages(subset, evidence.languages)
            counts.update(LANGUAGE_PREFIX + language for language in languages if language)
            counts[LANGUAGE_CHECKS] = len(checked)
        daily_counts.add_counts(connection, day * SECONDS_PER_DAY, counts)


def _load_arrival_days(connection: Connection, keys: list[int]) -> Ints:
    """Return each message's day since 1970-01-01. A message that was deleted meanwhile may get -1."""

    def load_days(keys: list[int]) -> Ints:
        times = rescoring.get_arrival_times(connection, keys)
        return np.array([times.get(key, -1) // SECONDS_PER_DAY for key in keys], int)

    # Keys are in order of arrival, so two rows usually settle the whole batch.
    first_day, last_day = load_days([min(keys), max(keys)])
    return np.full(len(keys), first_day) if first_day == last_day >= 0 else load_days(keys)
