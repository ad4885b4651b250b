"""Warnings on live messages."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from chatcore.errors import InputError
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.message_records import add_records
from chatcore.readers.messages import InvalidRowError, MessageBuffer
from chatcore.readers.tables import TableBuilder
from chatcore.streaming.conversation_state import Alert, InMemoryStateStore


class BaseWatcher[W](ABC):
    """Validates messages, and returns the warnings of type `W` that they raise. It is not thread-safe."""

    def __init__(self, check_conversations: Callable[[Iterable[str]], None]) -> None:
        self._check_conversations, self._columns = check_conversations, ColumnMatcher()

    def feed(
        self, conversation: str, author: str, text: str, *, id: str | None = None, line: int | None = None
    ) -> W | None:
        """Process one message, and return the warning that it raises, or None.

        Args:
            conversation: The id of the conversation that the message belongs to.
            author: The id of its author.
            text: The text of the message.
            id: The message's own id. The same id with the same content is a duplicate, and is ignored.
            line: Its number in the conversation, which identifies a message that has no id.
        """
        message = {"conversation": conversation, "author": author, "text": text}
        identifiers = {key: value for key, value in (("id", id), ("line", line)) if value is not None}
        alerts = self.feed_many([message | identifiers])
        return alerts[0] if alerts else None

    def feed_many(self, messages: Iterable[Mapping[str, Any]]) -> list[W]:
        """Process several messages, and return their warnings. Much faster than `feed` in a loop.

        Args:
            messages: Dictionaries with the keys of native JSONL. If one is invalid, none is processed.
        """
        batch = TableBuilder()
        try:
            add_records(batch, list(map(dict, messages)), self._columns)
        except InvalidRowError as error:
            raise InputError(f"In message {error.row + 1}, {error}.") from None
        return self.feed_batch(batch)

    def feed_batch(self, batch: MessageBuffer) -> list[W]:
        """Process a batch as `feed_many` does, and return the warnings.

        Args:
            batch: Messages that a reader has already validated.
        """
        self._check_conversations(batch.conversation.names)
        return self._score_batch(batch)

    @abstractmethod
    def _score_batch(self, batch: MessageBuffer) -> list[W]: ...


class Watcher(BaseWatcher[Alert]):
    """What `Model.watch` returns for a platform. It warns once per conversation."""

    def __init__(
        self, live_conversations: InMemoryStateStore, check_conversations: Callable[[Iterable[str]], None]
    ) -> None:
        super().__init__(check_conversations)
        self.live_conversations = live_conversations

    def _score_batch(self, batch: MessageBuffer) -> list[Alert]:
        return self.live_conversations.feed(batch)
