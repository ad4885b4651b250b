"""Users' reports. A report is open until its conversation gets a verdict."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from groomwatch.database.repositories.verdicts import IS_CURRENT
from groomwatch.database.schema import conversations, reports, verdicts
from groomwatch.database.statements import delete_in, execute_in, insert_rows, select_in

type ReportRow = Row[*tuple[Any, ...]]

_IS_OPEN = reports.c.verdict_id.is_(None)


def insert_reports(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    insert_rows(connection, reports, rows)


def get_conversation_ids(connection: Connection, report_ids: Iterable[str]) -> dict[str, str]:
    """Return the conversation id of each of `report_ids` that is stored."""
    return dict(select_in(connection, select(*reports.c["id", "conversation"]), reports.c.id, report_ids))


def get_expedited_conversations(
    connection: Connection, reporters: Iterable[str], since: float
) -> defaultdict[str, set[str]]:
    """Return the conversations of each reporter's expedited reports since the Unix time `since`."""
    query = select(*reports.c["reporter", "conversation"]).distinct()
    query = query.where(reports.c.is_expedited, reports.c.received_at >= since)
    ids_by_reporter = defaultdict(set)
    for reporter, conversation_id in select_in(connection, query, reports.c.reporter, reporters):
        ids_by_reporter[reporter].add(conversation_id)
    return ids_by_reporter


def summarize_open_reports(connection: Connection, conversation_ids: Iterable[str]) -> dict[str, ReportRow]:
    """Return `report_count`, `first_key` and `first_expedited_key` of each conversation's open reports."""
    query = select(
        reports.c.conversation,
        func.count().label("report_count"),
        func.min(reports.c.key).label("first_key"),
        func.min(reports.c.key).filter(reports.c.is_expedited).label("first_expedited_key"),
    )
    query = query.where(_IS_OPEN).group_by(reports.c.conversation)
    return {
        row.conversation: row
        for row in select_in(connection, query, reports.c.conversation, conversation_ids)
    }


def list_reports(connection: Connection, conversation_id: str, limit: int) -> list[dict[str, Any]]:
    """Return a conversation's newest reports, open or not."""
    query = select(reports).where(reports.c.conversation == conversation_id)
    return list(map(dict, connection.execute(query.order_by(reports.c.key.desc()).limit(limit)).mappings()))


def count_reports(connection: Connection, conversation_id: str) -> int:
    return connection.execute(
        select(func.count()).where(reports.c.conversation == conversation_id)
    ).scalar_one()


def count_confirmed_reports(
    connection: Connection, since: float | None = None, until: float | None = None
) -> tuple[int, int]:
    """Return how many reported conversations that were confirmed had been queued, and how many there are.

    Their ratio estimates the queue's recall. A conversation counts once, as it stood at its first report,
    since that report queues it for the later ones.

    Args:
        connection: A connection to the store.
        since: The earliest Unix time of a first report.
        until: The Unix time before which a first report was received.
    """
    earlier = reports.alias()
    is_repeated = select(earlier.c.key).where(
        earlier.c.conversation == reports.c.conversation, earlier.c.key < reports.c.key
    )
    query = (
        select(func.count().filter(reports.c.was_queued), func.count())
        .join_from(reports, verdicts, verdicts.c.conversation == reports.c.conversation)
        .where(~_IS_OPEN, ~is_repeated.exists())
        .where(verdicts.c.confirmed, IS_CURRENT)
    )
    if since is not None:
        query = query.where(reports.c.received_at >= since)
    if until is not None:
        query = query.where(reports.c.received_at < until)
    queued_count, confirmed_count = connection.execute(query).one()
    return queued_count, confirmed_count


def close_reports(connection: Connection, conversation_id: str, verdict_id: int) -> None:
    statement = reports.update().where(reports.c.conversation == conversation_id, _IS_OPEN)
    connection.execute(statement.values(verdict_id=verdict_id))


def reassign_reports(connection: Connection, conversation_ids: Iterable[str]) -> None:
    """Pass the reports of undone or deleted verdicts to the next verdict, or reopen them if there is none."""
    next_id = select(func.min(verdicts.c.id)).where(
        verdicts.c.conversation == reports.c.conversation,
        verdicts.c.id >= reports.c.verdict_id,
        verdicts.c.undone_at.is_(None),
    )
    statement = reports.update().where(~_IS_OPEN).values(verdict_id=next_id.scalar_subquery())
    execute_in(connection, statement, reports.c.conversation, conversation_ids)


def list_user_reports(connection: Connection, user_id: str) -> Sequence[ReportRow]:
    """Return the key and conversation of the reports by or about the user."""
    is_named = (reports.c.reporter == user_id) | (reports.c.reported == user_id)
    return connection.execute(select(*reports.c["key", "conversation"]).where(is_named)).all()


def remove_user_id(connection: Connection, user_id: str) -> None:
    """Remove the user's id from reports. They stay open, so that an erasure does not cancel a review."""
    for column in reports.c["reporter", "reported"]:
        connection.execute(reports.update().where(column == user_id).values({column: None}))


def anonymize_reports(connection: Connection, conversation_ids: Collection[str]) -> None:
    """Remove all user ids from the reports of conversations that are deleted."""
    statement = reports.update().values(reporter=None, reported=None)
    execute_in(connection, statement, reports.c.conversation, conversation_ids)


def delete_unmatched_reports(connection: Connection, before: float) -> int:
    """Delete the open reports from before the Unix time `before` whose conversation is not stored."""
    is_stored = select(conversations.c.key).where(conversations.c.id == reports.c.conversation).exists()
    return connection.execute(
        reports.delete().where(_IS_OPEN, reports.c.received_at < before, ~is_stored)
    ).rowcount


def delete_reports(connection: Connection, conversation_ids: Iterable[str]) -> None:
    delete_in(connection, reports.c.conversation, conversation_ids)
