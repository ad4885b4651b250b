"""Warnings on live, interleaved messages, identical to those of `predict` on the finished conversations.

`advance_states` updates each `ConversationState`, and `InMemoryStateStore` holds those states. A state is
valid in any process with the same model, so it can also be serialized with msgspec.
"""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from chatcore.arrays import Floats, compute_offsets, concatenate_ranges
from chatcore.detection.detector import Detector
from chatcore.detection.truncation import count_truncated_windows, log_truncation
from chatcore.detection.warning_rule import WARNING_HISTORY_SIZE, compute_warning_latencies
from chatcore.detection.windows import (
    WINDOW_SIZE,
    apply_length_penalty,
    compute_length_increments,
    compute_length_penalties,
    compute_window_positions,
)
from chatcore.readers.late_messages import TranscriptEnd
from chatcore.readers.messages import MessageBuffer
from chatcore.streaming.deduplication import HASH_BYTES, DeduplicationState, compute_short_hash
from chatcore.streaming.open_conversations import OpenConversations

_SCORE_BYTES = 8


class Alert(NamedTuple):
    """A conversation is flagged for review. It has no author, because the last writer may be the child.

    The field names are public, and are the keys of the JSON output.
    """

    conversation: str
    message: int  # The 1-based position among the conversation's non-empty messages.
    line: int
    time: str | None
    score: float  # Of the window that ends at that message.


class ConversationState(msgspec.Struct, eq=False, array_like=True, gc=False):
    """The bounded state that a conversation's next warning depends on.

    It is stored as a msgpack array, so the field order is fixed and new fields go last.
    """

    last_active_at: float = 0.0  # The arrival time of the last new message.
    message_count: int = 0
    nonempty_count: int = 0  # The number of non-empty messages, up to the warning.
    is_warned: bool = False
    # The overlap of the next window with the previous one: each message's digest and author hash.
    digests: tuple[bytes, ...] = ()
    speakers: bytes = b""
    scores: bytes = b""  # The score history of the warning rule.
    deliveries: DeduplicationState | None = None
    length: float = 0.0  # The position for the length penalty.
    transcript_end: TranscriptEnd | None = None  # Set only if the messages are stored.

    def get_deliveries(self) -> DeduplicationState:
        """Return `deliveries`, which is created on first use."""
        if self.deliveries is None:
            self.deliveries = DeduplicationState()
        return self.deliveries


class WindowCounts(msgspec.Struct):
    """Running counts of scored windows."""

    scored: int = 0
    truncated: int = 0  # The windows that the detector truncated.


def advance_states(
    detector: Detector,
    batch: MessageBuffer,
    states: Sequence[ConversationState | None],
    window_counts: WindowCounts,
) -> list[Alert]:
    """Add each message to its conversation's state, and return the new warnings in message order.

    The warnings are independent of how the stream is batched.

    Args:
        detector: The model to score with.
        batch: The new messages.
        states: Each message's conversation state, which is updated in place. None skips the message.
        window_counts: Incremented by the number of scored and truncated windows.
    """
    pending_rows: dict[ConversationState, list[int]] = {}  # Each conversation's unscored rows.
    positions = [0] * len(states)
    for row, state in enumerate(states):
        if state is not None:
            state.message_count = positions[row] = state.message_count + 1
            if batch.text[row] and not state.is_warned:
                pending_rows.setdefault(state, []).append(row)
    if not pending_rows:
        return []
    names, lines, alerts = batch.conversation, batch.line or positions, []
    for row, message, score in find_warning_rows(detector, batch, pending_rows, window_counts):
        name = names.names[names.codes[row]]
        alerts.append(Alert(name, message, lines[row], batch.time[row] or None, score))
    return alerts


def find_warning_rows(
    detector: Detector,
    batch: MessageBuffer,
    pending_rows: dict[ConversationState, list[int]],
    window_counts: WindowCounts,
) -> list[tuple[int, int, float]]:
    """Score new messages, and return each warning as (batch row, position in the conversation, score).

    Args:
        detector: The model to score with.
        batch: The new messages.
        pending_rows: The non-empty rows of `batch` to add to each state. No state may have a warning.
        window_counts: Incremented by the number of scored and truncated windows.
    """
    scores = _score_new_windows(detector, batch, pending_rows, window_counts)
    return sorted(_apply_warning_rule(detector, pending_rows, scores))


def _score_new_windows(
    detector: Detector,
    batch: MessageBuffer,
    pending_rows: dict[ConversationState, list[int]],
    window_counts: WindowCounts,
) -> Floats:
    """Append the new messages to each conversation's history, and score the window that ends at each."""
    order = [row for rows in pending_rows.values() for row in rows]
    texts = [batch.text[row] for row in order]
    new_digests = tuple(detector.digest_messages(texts))
    hashes, codes = list(map(compute_short_hash, batch.author.names)), batch.author.codes
    new_speakers = b"".join([hashes[codes[row]] for row in order])
    digests: list[bytes] = []
    speakers, conversation_starts, counts, offset = [], [], [], 0
    for state, rows in pending_rows.items():
        end = offset + len(rows)
        conversation_digests = state.digests + new_digests[offset:end]
        conversation_speakers = state.speakers + new_speakers[HASH_BYTES * offset : HASH_BYTES * end]
        state.digests = conversation_digests[1 - WINDOW_SIZE :]
        state.speakers = conversation_speakers[HASH_BYTES * (1 - WINDOW_SIZE) :]
        conversation_starts.append(len(digests))
        counts.append(len(rows))
        digests += conversation_digests
        speakers.append(conversation_speakers)
        offset = end
    conversation_ends = np.array([*conversation_starts[1:], len(digests)])
    ends = concatenate_ranges(conversation_ends - counts, conversation_ends) + 1
    starts = np.maximum(ends - WINDOW_SIZE, np.repeat(conversation_starts, counts))
    speaker_codes = np.frombuffer(b"".join(speakers), "<i8") & (2**62 - 1)
    window_counts.scored += len(ends)
    window_counts.truncated += count_truncated_windows(detector, digests, starts, ends)
    offsets = compute_offsets(counts)
    positions = compute_window_positions(offsets, compute_length_increments(texts)) + np.repeat(
        [state.length for state in pending_rows], counts
    )
    for state, length in zip(pending_rows, positions[offsets[1:] - 1].tolist(), strict=True):
        state.length = length
    thresholds = detector.info.thresholds
    scores = detector.score_windows(
        digests, speaker_codes, starts, ends, compute_length_penalties(positions, thresholds)
    )
    return apply_length_penalty(scores, positions, thresholds).astype("<f8")


def _apply_warning_rule(
    detector: Detector, pending_rows: dict[ConversationState, list[int]], scores: Floats
) -> list[tuple[int, int, float]]:
    """Return each warning as (batch row, position in the conversation, score)."""
    thresholds, score_bytes, offset = detector.info.thresholds, scores.tobytes(), 0
    histories = []
    for state, rows in pending_rows.items():
        end = offset + _SCORE_BYTES * len(rows)
        histories.append(state.scores + score_bytes[offset:end])
        state.scores = histories[-1][_SCORE_BYTES * (1 - WARNING_HISTORY_SIZE) :]
        state.nonempty_count += len(rows)
        offset = end
    if not (scores >= thresholds.window).any():  # The common case for a single message.
        return []
    scores = np.frombuffer(b"".join(histories), "<f8")
    offsets = compute_offsets([len(history) // _SCORE_BYTES for history in histories])
    latencies = compute_warning_latencies(scores, offsets, thresholds.window, thresholds.skepticism)
    states, warnings = list(pending_rows), []
    for index in np.flatnonzero(latencies).tolist():
        state, window = states[index], offsets[index] + latencies[index] - 1
        trailing_count = int(offsets[index + 1] - 1 - window)  # Messages of this batch after the warning.
        state.nonempty_count -= trailing_count
        state.is_warned, state.digests, state.speakers, state.scores = True, (), b"", b""
        warnings.append(
            (pending_rows[state][-1 - trailing_count], state.nonempty_count, float(scores[window]))
        )
    return warnings


class InMemoryStateStore(OpenConversations[ConversationState]):
    """A `StateStore` that keeps its states in memory."""

    def __init__(
        self, detector: Detector, max_open: int, idle_seconds: float, clock: Callable[[], float] = time.time
    ) -> None:
        super().__init__(ConversationState, max_open, idle_seconds, clock)
        self._detector, self.window_counts = detector, WindowCounts()
        # Load and compile now, so that the first message is not delayed.
        warmup_batch = MessageBuffer()
        warmup_batch.extend(["chat"], ["author"], ["hello"])
        advance_states(detector, warmup_batch, [ConversationState()], WindowCounts())

    def feed(self, batch: MessageBuffer) -> list[Alert]:
        """Return the warnings that `batch` raises. Duplicate messages are ignored."""
        had_no_truncation = not self.window_counts.truncated
        alerts = advance_states(self._detector, batch, self.resolve_states(batch), self.window_counts)
        if had_no_truncation:  # Log the first occurrence, since a stream may never end.
            log_truncation(self.window_counts.truncated, self.window_counts.scored)
        return alerts
