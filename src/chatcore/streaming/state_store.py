"""The interface that the stores of conversation states share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from chatcore.readers.messages import MessageBuffer
from chatcore.streaming.conversation_state import WindowCounts


class StateStore(Protocol):
    """Holds the state of each open conversation, and advances it as messages arrive."""

    @property
    def window_counts(self) -> WindowCounts:
        """The numbers of scored and truncated windows so far."""

    @property
    def duplicate_count(self) -> int:
        """The number of redelivered messages that were ignored."""

    @property
    def evicted_count(self) -> int:
        """The number of evicted conversations. One that resumes starts with an empty state."""

    def feed(self, batch: MessageBuffer) -> Sequence[NamedTuple] | None:
        """Score the messages that are not duplicates, and update their conversations' states.

        Args:
            batch: Validated messages in arrival order, from any number of conversations.

        Returns:
            The new warnings, or None if the store delivers them itself. A durable store does, so that it can
            mark each warning as delivered afterwards.
        """
