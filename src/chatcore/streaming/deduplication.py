"""Per-conversation deduplication state, since queues and webhooks deliver at least once."""

from bisect import bisect_right
from collections.abc import Iterator
from hashlib import blake2b
from itertools import repeat

import msgspec

from chatcore.corpus.duplicates import DIGEST_BYTES, MessageKey
from chatcore.readers.messages import MessageBuffer

MAX_RECENT_MESSAGES = 5_000  # Hashes or digests for each conversation: 40 kB.
MAX_LINE_RANGES = 2_500  # Ranges of consecutive line numbers, which take about as much memory.
HASH_BYTES = 8


def compute_short_hash(name: str) -> bytes:
    """Return an 8-byte hash that is stable across processes and second-preimage resistant."""
    return blake2b(name.encode(), digest_size=HASH_BYTES).digest()


def iterate_message_keys(batch: MessageBuffer) -> Iterator[MessageKey | None]:
    """Yield each message's key, or None if it has neither an id nor a line number."""
    columns = batch.id or repeat(""), batch.line or repeat(None), batch.author, batch.time, batch.text
    for id, line, author, time, text in zip(*columns, strict=False):
        identifier = id or line
        yield None if identifier is None else MessageKey(identifier, author, time, text)


class DeduplicationState(msgspec.Struct, array_like=True, gc=False):
    """A bounded record of a conversation's received messages. Stored by position: keep the field order."""

    # Messages whose content digest is not retained:
    lines: list[int] = []  # Sorted ranges of line numbers: start, end, start, end, ...
    ids: bytearray = bytearray()  # Concatenated `compute_short_hash` values. Only states of 0.2.0 have any.
    # The most recent messages, oldest first:
    digests: bytearray = bytearray()
    recent_lines: list[int] = []  # Of the messages that have no id.

    @property
    def is_full(self) -> bool:
        """Whether older messages may have been evicted."""
        return max(len(self.ids), len(self.digests)) >= MAX_RECENT_MESSAGES * DIGEST_BYTES

    def record_message(self, key: MessageKey) -> bool:
        """Record a message, and return whether it is a duplicate.

        Beyond the last `MAX_RECENT_MESSAGES`, ids are evicted, and line numbers match regardless of content.
        """
        digest, line = key.compute_digest(), key.identifier if isinstance(key.identifier, int) else None
        if self.has_digest(digest) or (line is not None and self.has_line(line)):
            return True
        self.add_digest(digest)
        if line is not None:
            self.recent_lines.append(line)
            if len(self.recent_lines) > MAX_RECENT_MESSAGES:
                self.add_line(self.recent_lines.pop(0))
        return False

    def has_digest(self, digest: int) -> bool:
        """Return whether a `MessageKey` digest is among the last `MAX_RECENT_MESSAGES`."""
        return digest.to_bytes(DIGEST_BYTES, signed=True) in self.digests

    def add_digest(self, digest: int) -> None:
        """Append a `MessageKey` digest, and evict the oldest beyond `MAX_RECENT_MESSAGES`."""
        self.digests += digest.to_bytes(DIGEST_BYTES, signed=True)
        if len(self.digests) > MAX_RECENT_MESSAGES * DIGEST_BYTES:
            del self.digests[:DIGEST_BYTES]

    def has_identifier(self, line: int | None, id: str) -> bool:
        """Return whether `line` or `id` matches a message whose content digest is not retained."""
        if id and self.ids and compute_short_hash(id) in self.ids:
            return True
        return line is not None and (not id or self.is_full) and self.has_line(line)

    def has_line(self, line: int) -> bool:
        """Return whether `line` is in one of the ranges."""
        return bisect_right(self.lines, line) % 2 == 1

    def add_line(self, line: int) -> None:
        """Add `line` to the ranges."""
        boundaries = self.lines
        if (index := bisect_right(boundaries, line)) % 2:
            return
        # Merge the new range with adjacent ones.
        boundaries[index:index] = line, line + 1
        if boundaries[index + 2 : index + 3] == [line + 1]:
            del boundaries[index + 1 : index + 3]
        if index and boundaries[index - 1] == line:
            del boundaries[index - 1 : index + 1]
        if len(boundaries) > 2 * MAX_LINE_RANGES:
            del boundaries[1:3]  # Close the lowest gap, which is the least likely to be filled.
