"""Leases that keep two reviewers off one conversation. A reviewer holds one at a time."""

import time

from sqlalchemy import Connection, select

from groomwatch.database.schema import (
    claims,
)
from groomwatch.database.statements import (
    upsert_rows,
)

CLAIM_TTL_SECONDS = 300  # The desk renews its claim while the conversation is open.


def get_holders(connection: Connection, *, excluded_reviewer: str | None = None) -> dict[str, str]:
    """Return the reviewer of each unexpired claim, by conversation id."""
    rows = connection.execute(select(claims).where(claims.c.expires > time.time()))
    return {row.conversation: row.reviewer for row in rows if row.reviewer != excluded_reviewer}


def acquire_claim(connection: Connection, conversation_id: str, reviewer: str) -> str | None:
    """Claim the conversation and return None, or return the other reviewer who holds it."""
    release_reviewer_claim(connection, reviewer)
    if (holder := get_holders(connection).get(conversation_id)) is None:
        expires = time.time() + CLAIM_TTL_SECONDS
        upsert_rows(
            connection, claims, [{"conversation": conversation_id, "reviewer": reviewer, "expires": expires}]
        )
    return holder


def release_reviewer_claim(connection: Connection, reviewer: str) -> None:
    connection.execute(claims.delete().where(claims.c.reviewer == reviewer))


def release_conversation_claim(connection: Connection, conversation_id: str) -> None:
    connection.execute(claims.delete().where(claims.c.conversation == conversation_id))
