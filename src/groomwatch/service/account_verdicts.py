"""Selects the conversations that one verdict on an account covers."""

from typing import NamedTuple

from chatcore.errors import InputError
from groomwatch.database.repositories import (
    claims,
    participant_signals,
    participants,
    queue_entries,
    users,
    verdicts,
)
from groomwatch.database.store import Connection


class VerdictConflictError(Exception):
    """Saving the verdict would override another reviewer's claim, or a verdict that was not seen."""


class AccountScope(NamedTuple):
    conversation_ids: list[str]
    skipped: dict[str, str]  # The reason, by conversation id.


def select_account_scope(
    connection: Connection, user_id: str, *, is_confirmed: bool, reviewer: str, as_of: float
) -> AccountScope:
    """Select the user's conversations, other than those that need a review of their own.

    Args:
        connection: The transaction that will store the verdicts.
        user_id: The account.
        is_confirmed: Whether the verdict confirms, and so names the account in each conversation.
        reviewer: The reviewer, whose own claim is ignored.
        as_of: The Unix time at which the reviewer loaded the account.

    Raises:
        InputError: The account has no conversation, or it would be confirmed and may be a minor's.
        VerdictConflictError: One of its conversations got a verdict after `as_of`.
    """
    if not (rows := participants.list_conversations(connection, user_id)):
        raise InputError("The store holds no conversation of this account.")
    if is_confirmed and _may_be_minor(connection, user_id):
        raise InputError("This account may be a minor's, so each conversation needs its own verdict.")
    keys = [row.key for row in rows]
    current = verdicts.get_current_records(connection, [row.id for row in rows])
    if unseen := next((verdict for verdict in current.values() if verdict["at"] > as_of), None):
        raise VerdictConflictError(
            f"{unseen['reviewer']} has just {unseen['verdict']} one of this account's conversations. "
            "Your verdict was not saved."
        )
    holders = claims.get_holders(connection, excluded_reviewer=reviewer)
    message_counts = participants.count_authored_messages(connection, user_id, keys)
    waiting_keys = queue_entries.get_entries(connection, keys).keys()
    accounts = participant_signals.get_accounts(connection, keys)
    scope = AccountScope([], {})
    for key, conversation_id, active_at in rows:
        verdict = current.get(conversation_id)
        named_user = verdict["author"] if verdict and verdict["confirmed"] else None
        if key not in message_counts:
            scope.skipped[conversation_id] = "The account wrote nothing in it."
        elif conversation_id in holders:
            scope.skipped[conversation_id] = f"{holders[conversation_id]} has it open."
        elif active_at > as_of:
            scope.skipped[conversation_id] = "It has new messages."
        elif verdict and key not in waiting_keys:
            scope.skipped[conversation_id] = "It already has a verdict."
        elif {accounts.get(key), named_user} - {None, user_id}:
            scope.skipped[conversation_id] = "Its evidence or its verdict concerns another participant."
        else:
            scope.conversation_ids.append(conversation_id)
    return scope


def _may_be_minor(connection: Connection, user_id: str) -> bool:
    """Return the platform's record or, with none, whether the user states an age under 18."""
    records = [row.is_minor for row in users.load_age_rows(connection, [user_id]) if row.is_minor is not None]
    return records[0] if records else bool(users.find_stated_minors(connection, [user_id]))
