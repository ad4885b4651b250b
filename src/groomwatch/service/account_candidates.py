"""Selects the stored conversations from which the first entries of the account list can be computed."""

import heapq
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable

from groomwatch.database.repositories import participant_signals, participants
from groomwatch.database.repositories.participant_signals import AccountRankRow
from groomwatch.database.store import Connection, Store
from groomwatch.ranking.accounts import MIN_REPEAT_COUNT, combine_priorities

_MAX_CHANGED_KEYS = 100_000  # Beyond this, reading the whole table is cheaper.

type _SortKeys = tuple[tuple[float, ...], tuple[float, ...]]  # In the signals' order, and in the learned one.


class AccountIndex:
    """A cache of the stored ranks by account. It is read once, and then only where ranks changed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        """Drop the cache, after ranks were changed or deleted in bulk."""
        with self._lock:
            self._changed_keys: set[int] | None = None  # None stands for all.
            self._users_by_key: dict[int, str] = {}
            self._rows_by_user = defaultdict[str, dict[int, AccountRankRow]](dict)
            self._sort_keys: dict[str, _SortKeys] = {}  # Of the users to whom a conversation is attributed.
            # A user's number of signals is an upper bound on the repeats that account grouping counts.
            self._frequent_users: set[str] = set()

    def mark_changed(self, conversation_keys: Iterable[int]) -> None:
        """Record that the new ranks of these conversations have been committed."""
        with self._lock:
            if self._changed_keys is not None:
                self._changed_keys.update(conversation_keys)
            is_too_large = len(self._changed_keys or ()) > _MAX_CHANGED_KEYS
        if is_too_large:
            self.clear()

    def preload(self, store: Store) -> None:
        """Fill the cache if it was dropped, so that no request has to."""
        with self._lock:
            if self._changed_keys is None:
                with store.connect() as connection:
                    self._read_changes(connection)

    def select_conversations(self, connection: Connection, account_count: int) -> tuple[set[int], set[int]]:
        """Select the best accounts by their stored ranks.

        Args:
            connection: A connection to the store.
            account_count: How many accounts to select from the signals' order, and from the learned order.

        Returns:
            The keys of all conversations of the selected accounts, which their contacts and repeat counts
            need. And the keys of the conversations that any account groups, selected or not.
        """
        with self._lock:
            self._read_changes(connection)
            sort_keys = self._sort_keys
            repeating_users = (self._frequent_users & self._rows_by_user.keys()).difference(sort_keys)
            selected_users = repeating_users.union(
                heapq.nlargest(account_count, sort_keys, lambda user_id: sort_keys[user_id][0]),
                heapq.nlargest(account_count, sort_keys, lambda user_id: sort_keys[user_id][1]),
            )
            grouped_keys = set[int]().union(
                *map(self._rows_by_user.__getitem__, (*repeating_users, *sort_keys))
            )
        return participants.find_conversation_keys(connection, selected_users), grouped_keys

    def _read_changes(self, connection: Connection) -> None:
        keys, changed_users = self._changed_keys, set()
        rows = participant_signals.list_account_ranks(connection, keys)
        self._frequent_users |= participant_signals.find_frequent_users(connection, MIN_REPEAT_COUNT, keys)
        for key in keys or ():
            if (user_id := self._users_by_key.pop(key, None)) is not None:
                del self._rows_by_user[user_id][key]
                changed_users.add(user_id)
        for row in rows:
            self._users_by_key[row.conversation_key] = row.user_id
            self._rows_by_user[row.user_id][row.conversation_key] = row
            changed_users.add(row.user_id)
        for user_id in changed_users:
            self._sort_keys.pop(user_id, None)
            if not (user_rows := self._rows_by_user[user_id].values()):
                del self._rows_by_user[user_id]
            elif any(row.attributed for row in user_rows):
                self._sort_keys[user_id] = _compute_sort_keys(user_rows)
        self._changed_keys = set()


def _compute_sort_keys(rows: Collection[AccountRankRow]) -> _SortKeys:
    is_flagged = any(row.flagged for row in rows)
    priority = combine_priorities([row.priority for row in rows])
    best_priority, negated_key = max((row.priority, -row.conversation_key) for row in rows)
    learned_score = max(row.learned_score for row in rows)
    return (is_flagged, priority, best_priority, negated_key), (is_flagged, learned_score)
