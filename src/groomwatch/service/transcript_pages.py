"""Splits a stored transcript into pages for the desk, with the stored signals of each message."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chatcore.arrays import Bools, Ints
from groomwatch.database.repositories import conversations, transcript_pages
from groomwatch.database.store import Connection
from groomwatch.service.signal_scoring import StoredMessageScorer
from groomwatch.signals.finder import SIGNAL_THRESHOLD

PAGE_SIZE = 200  # Messages.
CONTEXT_SIZE = 2  # Messages shown before and after each one from or to the selected author.


@dataclass(frozen=True)
class TranscriptMessage:
    """A message. Its `position` is its index among the conversation's non-empty messages."""

    position: int
    line: int
    id: str | None
    author: str
    recipient: str | None
    time: str | None
    text: str
    signals: list[str]
    stages: list[str]
    is_new: bool


@dataclass(frozen=True)
class TranscriptPage:
    """One page. `total` counts the whole conversation, and `highlighted_lines` covers every page."""

    transcript: list[TranscriptMessage]
    total: int
    highlighted_lines: list[int]
    previous_position: int | None
    next_position: int | None


@dataclass(frozen=True)
class NewMessageSummary:
    """The messages that arrived after those that a reviewer has seen, without their text."""

    count: int
    first_line: int | None
    signals: list[str]
    stages: list[str]


class StoredTranscript:
    """A conversation's non-empty messages.

    Args:
        scorer: Provides the store, and the meaning of the stored scores.
        conversation_id: The conversation. If it is not stored, the transcript is empty.
        seen_count: The messages after this many, in order of arrival, are new. None means that none is.
    """

    def __init__(self, scorer: StoredMessageScorer, conversation_id: str, seen_count: int | None) -> None:
        self._store, self._finder = scorer.store, scorer.finder
        with self._store.connect() as connection:
            self._conversation_key = next(iter(conversations.find_keys(connection, [conversation_id])), -1)
            self._keys, self._lines = transcript_pages.load_outline(connection, self._conversation_key)
        self._is_new = _mark_new_messages(self._keys, seen_count)

    def __len__(self) -> int:
        return len(self._keys)

    def find_position(self, line: int) -> int:
        """Return the position of the first message whose line number is at least `line`."""
        return int(np.count_nonzero(self._lines < line))

    def load_page(self, position: int, author: str | None) -> TranscriptPage:
        """Return the page that holds `position`, or the next selected message.

        Args:
            position: An index among the non-empty messages.
            author: If set, selects only the messages from or to this author, with their context.
        """
        selected = np.arange(len(self)) if author is None else self._select_with_context(author)
        index = max(min(int(np.count_nonzero(selected < position)), len(selected) - 1), 0)
        start = index - index % PAGE_SIZE
        end = start + PAGE_SIZE
        return TranscriptPage(
            transcript=self.load_messages(selected[start:end].tolist()),
            total=len(self),
            highlighted_lines=self._lines[
                selected[np.isin(self._keys[selected], list(self._firings))]
            ].tolist(),
            previous_position=int(selected[start - 1]) if start else None,
            next_position=int(selected[end]) if end < len(selected) else None,
        )

    def load_messages(self, positions: Iterable[int]) -> list[TranscriptMessage]:
        """Return the messages at `positions`, with their text."""
        keys_by_position = {position: int(self._keys[position]) for position in positions}
        with self._store.connect() as connection:
            contents = transcript_pages.get_contents_by_key(connection, keys_by_position.values())
        return [
            TranscriptMessage(
                position,
                int(self._lines[position]),
                content.id or None,
                content.author,
                content.recipient or None,
                content.time or None,
                content.text,
                *self._get_fired_names([key]),
                is_new=bool(self._is_new[position]),
            )
            for position, key in keys_by_position.items()
            if (content := contents.get(key))
        ]

    def summarize_new_messages(self) -> NewMessageSummary:
        lines, keys = self._lines[self._is_new], self._keys[self._is_new].tolist()
        return NewMessageSummary(len(keys), int(lines[0]) if keys else None, *self._get_fired_names(keys))

    def _select_with_context(self, author: str) -> Ints:
        with self._store.connect() as connection:
            keys = transcript_pages.find_user_message_keys(connection, self._conversation_key, author)
        positions = np.flatnonzero(np.isin(self._keys, keys))
        neighbors = positions[:, None] + np.arange(-CONTEXT_SIZE, CONTEXT_SIZE + 1)
        return np.unique(np.clip(neighbors, 0, len(self) - 1))

    @cached_property
    def _firings(self) -> dict[int, Bools]:
        """Which indicators fire, by the key of each message in which any does."""
        with self._store.connect() as connection:
            packed = transcript_pages.get_scores_by_key(connection, self._conversation_key)
        scores = np.frombuffer(b"".join(packed.values()), "<f4").reshape(-1, len(self._finder.indicators))
        keys, fired = list(packed), scores >= SIGNAL_THRESHOLD
        return {keys[row]: fired[row] for row in np.flatnonzero(fired.any(axis=1)).tolist()}

    def _get_fired_names(self, keys: Iterable[int]) -> tuple[list[str], list[str]]:
        """Return the signals that fire in these messages, and the stages of all indicators that do."""
        has_fired = np.any([self._firings[key] for key in keys if key in self._firings], axis=0)
        fired = [self._finder.indicators[index] for index in np.flatnonzero(has_fired).tolist()]
        return (
            [indicator.name for indicator in fired if indicator in self._finder.signals],
            list(dict.fromkeys(indicator.stage for indicator in fired)),
        )


def find_first_new_line(connection: Connection, conversation_key: int, seen_count: int) -> int | None:
    """Return the lowest line of the non-empty messages that arrived after the first `seen_count`."""
    keys, lines = transcript_pages.load_outline(connection, conversation_key)
    new_lines = lines[_mark_new_messages(keys, seen_count)]
    return int(new_lines[0]) if len(new_lines) else None


def _mark_new_messages(keys: Ints, seen_count: int | None) -> Bools:
    if seen_count is None or seen_count >= len(keys):
        return np.zeros(len(keys), bool)
    return keys >= np.partition(keys, seen_count)[seen_count]
