"""Tracks the rescoring of stored messages, which follows an upgrade or a change of signals."""

import time
from collections.abc import Iterable

from sqlalchemy import Connection, func, select

from groomwatch.database.repositories import settings
from groomwatch.database.schema import IS_UNRANKED, conversations, messages
from groomwatch.database.statements import select_in


def start_rescoring(connection: Connection) -> None:
    """Record that rescoring starts. Call it before the stored scores and their fingerprint are replaced."""
    if connection.scalar(select(conversations.c.key).limit(1)) is None:
        return
    settings.set_setting(connection, settings.RESCORING_SINCE, str(time.time()))
    # A store without a fingerprint was just migrated, so its messages are not in the daily counts yet.
    if settings.get_setting(connection, settings.SCORER_FINGERPRINT):
        query = select(func.max(messages.c.key)).where(messages.c.signal_scores.is_not(None))
        last_key = max(connection.scalar(query) or 0, get_last_counted_key(connection))
        settings.set_setting(connection, settings.LAST_COUNTED_MESSAGE, str(last_key))


def get_start_time(connection: Connection) -> float:
    """Return the Unix time at which the unfinished rescoring started, or 0."""
    return float(settings.get_setting(connection, settings.RESCORING_SINCE) or 0)


def has_backlog(connection: Connection, started_at: float) -> bool:
    """Return whether a conversation with no message since `started_at` is still unranked."""
    query = select(conversations.c.key).where(IS_UNRANKED, conversations.c.active_at < started_at)
    return connection.scalar(query.limit(1)) is not None


def finish_rescoring(connection: Connection) -> None:
    settings.set_setting(connection, settings.RESCORING_SINCE, "")


def get_arrival_times(connection: Connection, message_keys: Iterable[int]) -> dict[int, float]:
    return dict(
        select_in(connection, select(*messages.c["key", "received_at"]), messages.c.key, message_keys)
    )


def get_last_counted_key(connection: Connection) -> int:
    return int(settings.get_setting(connection, settings.LAST_COUNTED_MESSAGE) or 0)
