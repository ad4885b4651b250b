"""Users: their ids, the platform's age records, and age statements in messages.

A statement is `messages.says_minor`, so it is deleted with its message. `user_ages.says_minor` only records
whether the user's conversations were ranked with one.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, select, union

from chatcore.corpus.age_records import AgeRecords, iterate_records
from groomwatch.database.schema import (
    STATES_MINOR,
    audit_log,
    messages,
    user_ages,
    verdicts,
)
from groomwatch.database.statements import (
    execute_in,
    select_in,
    select_scalars_in,
    upsert_rows,
)

_NEEDS_RERANKING = user_ages.c.needs_reranking.is_(True)


def list_user_ids(connection: Connection) -> set[str]:
    """Return every user id in a message, an age record or a verdict."""
    columns = messages.c.author, messages.c.recipient, user_ages.c.user_id, verdicts.c.author
    return set(connection.scalars(union(*map(select, columns))))


def find_referencing_conversations(connection: Connection, user_id: str) -> list[str]:
    """Return the ids of the conversations whose verdicts or audit entries name the user."""
    query = union(
        select(verdicts.c.conversation).where(verdicts.c.author == user_id),
        select(audit_log.c.conversation).where(audit_log.c.person == user_id),
    )
    return list(filter(None, connection.scalars(query)))


def load_age_rows(connection: Connection, user_ids: Iterable[str]) -> list[Row[*tuple[Any, ...]]]:
    return select_in(connection, select(user_ages), user_ages.c.user_id, user_ids)


def save_age_records(connection: Connection, sources: Iterable[Mapping[str, bool]]) -> None:
    """Keep each user's newest record, out of the stored one and those in `sources`, in order of arrival."""
    received = AgeRecords.merge(sources)
    stored_rows = {row.user_id: row for row in load_age_rows(connection, received)}
    previous = AgeRecords.from_records(
        (row.user_id, row.is_minor, math.nan if row.recorded_at is None else row.recorded_at)
        for row in stored_rows.values()
    )
    changes = []
    for user_id, is_minor, timestamp in iterate_records(AgeRecords.merge([previous, received])):
        row, recorded_at = stored_rows.get(user_id), timestamp if math.isfinite(timestamp) else None
        if row is None or (row.is_minor, row.recorded_at) != (is_minor, recorded_at):
            changes.append(
                {
                    "user_id": user_id,
                    "is_minor": is_minor,
                    "recorded_at": recorded_at,
                    "says_minor": row is not None and row.says_minor,
                    "needs_reranking": row is None or row.needs_reranking or row.is_minor != is_minor,
                }
            )
    upsert_rows(connection, user_ages, changes)


def find_stated_minors(connection: Connection, user_ids: Iterable[str]) -> frozenset[str]:
    """Return those of `user_ids` who state in a stored message that they are under 18."""
    query = select(messages.c.author).where(STATES_MINOR).distinct()
    return frozenset(select_scalars_in(connection, query, messages.c.author, user_ids))


def add_stated_minors(connection: Connection, message_keys: Collection[int]) -> None:
    """Mark the authors of these age statements for reranking, if they had made none before."""
    # The authors are read from the store, so that a user who has just been erased is not inserted again.
    authors = set(select_scalars_in(connection, select(messages.c.author), messages.c.key, message_keys))
    new_user_ids = authors.difference(
        row.user_id for row in load_age_rows(connection, authors) if row.says_minor
    )
    rows = [{"user_id": user_id, "says_minor": True, "needs_reranking": True} for user_id in new_user_ids]
    upsert_rows(connection, user_ages, rows)


def expire_stated_minors(connection: Connection) -> None:
    """Mark the users whose last age statement was deleted for reranking."""
    is_stated = user_ages.c.user_id.in_(select(messages.c.author).where(STATES_MINOR))
    statement = user_ages.update().where(user_ages.c.says_minor, ~is_stated)
    connection.execute(statement.values(says_minor=False, needs_reranking=True))


def has_age_changes(connection: Connection) -> bool:
    return (
        connection.execute(select(user_ages.c.user_id).where(_NEEDS_RERANKING).limit(1)).first() is not None
    )


def clear_age_changes(connection: Connection) -> None:
    connection.execute(user_ages.update().where(_NEEDS_RERANKING).values(needs_reranking=False))


def find_users_without_messages(connection: Connection) -> Sequence[str]:
    """Return the users who have an age row, but neither wrote nor received a stored message."""
    return connection.scalars(
        select(user_ages.c.user_id).except_(_select_participants(0).subquery().select())
    ).all()


def delete_ages(
    connection: Connection, user_ids: Iterable[str], *, unless_active_after: int | None = None
) -> None:
    """Delete the users' age rows, except for users in a message with a key above `unless_active_after`."""
    statement = user_ages.delete()
    if unless_active_after is not None:
        statement = statement.where(user_ages.c.user_id.not_in(_select_participants(unless_active_after)))
    execute_in(connection, statement, user_ages.c.user_id, user_ids)


def _select_participants(after_key: int) -> Any:
    is_newer = messages.c.key > after_key
    return union(select(messages.c.author).where(is_newer), select(messages.c.recipient).where(is_newer))
