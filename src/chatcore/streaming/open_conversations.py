"""The states of the open conversations, with eviction and deduplication."""

import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from itertools import repeat
from typing import Protocol

from chatcore.readers.messages import MessageBuffer
from chatcore.streaming.deduplication import DeduplicationState, iterate_message_keys

log = logging.getLogger(__name__)


class EvictableState(Protocol):
    """What `OpenConversations` needs of a conversation's state."""

    last_active_at: float

    def get_deliveries(self) -> DeduplicationState:
        """Return the record of the received messages."""


class OpenConversations[S: EvictableState]:
    """Holds states in memory, and evicts them after `idle_seconds`, or in LRU order beyond `max_open`."""

    def __init__(
        self,
        create_state: Callable[[], S],
        max_open: int,
        idle_seconds: float,
        clock: Callable[[], float] = time.time,
        on_evict: Callable[[str], None] = lambda conversation_id: None,
    ) -> None:
        self._create_state, self._on_evict = create_state, on_evict
        self._max_open = max_open
        self._idle_seconds = idle_seconds
        self._clock = clock
        self.states: OrderedDict[str, S] = OrderedDict()  # Least recently active first.
        self._eviction_counts: Counter[str] = Counter()  # By cause.
        self.duplicate_count = 0

    def __len__(self) -> int:
        return len(self.states)

    @property
    def evicted_count(self) -> int:
        return self._eviction_counts.total()

    def evict_idle(self, now: float) -> None:
        """Evict the conversations whose last message arrived over `idle_seconds` before `now`."""
        while self.states and now - next(iter(self.states.values())).last_active_at > self._idle_seconds:
            self._evict_oldest(f"silent for over {self._idle_seconds / 86_400:g} days")

    def resolve_states(self, batch: MessageBuffer) -> list[S | None]:
        """Return each message's state, marked as most recently active, or None for a duplicate."""
        open_states, now = self.states, self._clock()
        self.evict_idle(now)
        states: list[S | None] = []
        capacity_cause = f"more than {self._max_open:,} were open"
        keys = iterate_message_keys(batch) if batch.line or batch.id else repeat(None)
        for conversation_id, key in zip(batch.conversation, keys, strict=False):
            if (state := open_states.get(conversation_id)) is None:
                state = open_states[conversation_id] = self._create_state()
                if len(open_states) > self._max_open:
                    self._evict_oldest(capacity_cause)
            if key is not None and state.get_deliveries().record_message(key):
                self.count_duplicate()
                states.append(None)
            else:
                open_states.move_to_end(conversation_id)
                state.last_active_at = now
                states.append(state)
        return states

    def count_duplicate(self) -> None:
        self.duplicate_count += 1
        if _is_power_of_ten(self.duplicate_count):
            log.warning(
                f"Messages ignored so far, for repeating an id or line and its content: "
                f"{self.duplicate_count:,}."
            )

    def _evict_oldest(self, cause: str) -> None:
        self._on_evict(self.states.popitem(last=False)[0])
        self._eviction_counts[cause] += 1
        if _is_power_of_ten(count := self._eviction_counts[cause]):
            log.warning(
                f"Conversations forgotten so far ({cause}): {count:,}. One that resumes starts afresh."
            )


def _is_power_of_ten(count: int) -> bool:
    """Return whether `count` is 1, 10, 100 and so on. Logging only at these bounds the log's size."""
    return str(count).rstrip("0") == "1"
