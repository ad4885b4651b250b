import io
import json
import random
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus
from chatcore.corpus.duplicates import MessageKey
from chatcore.detection.detector import compute_window_scores
from chatcore.detection.model_files import Thresholds
from chatcore.detection.warning_rule import compute_warning_latencies
from chatcore.readers import limits, stream
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.messages import MessageBuffer
from chatcore.readers.stream import read_stream
from chatcore.streaming import deduplication
from chatcore.streaming.conversation_state import (
    ConversationState,
    InMemoryStateStore,
    WindowCounts,
    advance_states,
)

pytestmark = pytest.mark.slow


class ChecksumDetector:
    """Its score is a hash of the window's messages and of their speaker pattern."""

    def __init__(self, threshold, **threshold_options):
        self.info = SimpleNamespace(thresholds=Thresholds(window=threshold, **threshold_options))

    def digest_messages(self, texts):
        return [text.encode() for text in texts]

    def score_windows(self, digests, speakers, starts, ends, penalties=0):
        windows = [
            (digests[s:e], (speakers[s:e] == speakers[e - 1]).tolist())
            for s, e in zip(starts, ends, strict=True)
        ]
        return np.array([random.Random(repr(window)).random() for window in windows])


def build_batch(rows):
    messages = MessageBuffer()
    messages.extend(*zip(*rows, strict=True))
    return messages


@pytest.mark.parametrize("size", [1, 7, 5000])
@pytest.mark.parametrize("penalty", [0, 0.2])
def test_feed_warnings_match_batch_scoring(size, penalty):
    rng, detector = random.Random(0), ChecksumDetector(0.82, usual_length=20, length_penalty=penalty)
    rows = [(f"c{rng.randrange(20)}", rng.choice("abc"), rng.choice(["", " ", *"wxyz"])) for _ in range(4000)]
    corpus = Corpus.from_columns(*zip(*rows, strict=True))
    messages = corpus.nonempty_messages
    latencies = compute_warning_latencies(compute_window_scores(detector, corpus), messages.offsets, 0.82)
    assert latencies.max() > 60
    assert latencies.min() == 0
    expected = [
        (name, latency, messages.line[start + latency - 1])
        for name, latency, start in zip(corpus.conversations, latencies, messages.offsets, strict=False)
        if latency
    ]
    store = InMemoryStateStore(detector, 100, 1e9)
    alerts = [
        alert
        for start in range(0, len(rows), size)
        for alert in store.feed(build_batch(rows[start : start + size]))
    ]
    assert sorted(alert[:3] for alert in alerts) == sorted(expected)


def test_feed_beyond_max_open_evicts_least_recent(caplog):
    store = InMemoryStateStore(ChecksumDetector(0), 2, 1e9)
    alerts = store.feed(build_batch([(name, "ada", "hi") for name in "aaabbbbacabbbbb"]))
    assert [alert[:2] for alert in alerts] == [("a", 5), ("b", 5)]
    assert (len(store), store.evicted_count) == (2, 2)
    assert caplog.messages == [
        "Conversations forgotten so far (more than 2 were open): 1. One that resumes starts afresh."
    ]


def test_feed_truncated_windows_counted_and_logged_once(caplog):
    class TruncatingDetector(ChecksumDetector):
        def count_truncated_windows(self, digests, starts, ends):
            return int(np.sum(ends - starts > 3))

    store = InMemoryStateStore(TruncatingDetector(2), 9, 1e9)
    for _ in range(6):
        store.feed(build_batch([("a", "ada", "hi")]))
    assert store.window_counts == WindowCounts(scored=6, truncated=3)
    assert [message[:23] for message in caplog.messages] == ["1 of 4 windows were cut"]


def build_identified_batch(rows, key):
    """Build a batch from (conversation, author, text, number), with the number in the `key` column."""
    *columns, numbers = zip(*rows, strict=True)
    messages = MessageBuffer()
    messages.extend(*columns, **{key: list(map(str, numbers))})
    return messages


@pytest.mark.parametrize("key", ["line", "id"])
@pytest.mark.parametrize("size", [1, 64])
def test_feed_redelivery_changes_no_warning(key, size):
    rng = random.Random(1)
    rows = [(f"c{n % 9}", rng.choice("ab"), rng.choice(["", *"xyz"]), n // 9) for n in range(600)]
    repeated = [row for n in range(600) for row in (rows[n], rng.choice(rows[: n + 1]))]
    reference_store = InMemoryStateStore(ChecksumDetector(0.7), 9, 1e9)
    store = InMemoryStateStore(ChecksumDetector(0.7), 9, 1e9)
    expected = reference_store.feed(build_identified_batch(rows, key))
    batches = (build_identified_batch(repeated[start : start + size], key) for start in range(0, 1200, size))
    assert [alert for batch in batches for alert in store.feed(batch)] == expected != []
    assert (reference_store.duplicate_count, store.duplicate_count) == (0, 600)


def test_feed_redelivery_does_not_reset_idle_timeout():
    store = InMemoryStateStore(ChecksumDetector(0), 9, 60, clock=iter([0, 50, 70]).__next__)
    for name in "aab":
        store.feed(build_identified_batch([(name, "ada", "hi", 1)], "id"))
    assert store.evicted_count == 1


@pytest.mark.parametrize("seed", range(5))
def test_line_ranges_any_order_match_set(seed):
    rng, state, expected = random.Random(seed), deduplication.DeduplicationState(), set()
    for line in (rng.randrange(-5, 60) for _ in range(150)):
        assert state.has_line(line) == (line in expected)
        state.add_line(line)
        expected.add(line)
    assert len(state.lines) == 2 * sum(line - 1 not in expected for line in expected)


def build_key(identifier):
    return MessageKey(identifier, "ada", "", "hi")


def test_deduplication_state_beyond_limits_has_bounded_size(monkeypatch):
    monkeypatch.setattr(deduplication, "MAX_RECENT_MESSAGES", 10)
    monkeypatch.setattr(deduplication, "MAX_LINE_RANGES", 10)
    state = deduplication.DeduplicationState()
    assert not any(state.record_message(build_key(3 * n)) for n in range(100))
    assert (len(state.lines), len(state.digests), len(state.recent_lines)) == (20, 80, 10)
    assert all(state.record_message(build_key(3 * n)) for n in range(100))
    assert not state.record_message(build_key(296))


@pytest.mark.parametrize("key", ["line", "id"])
def test_feed_edit_under_same_identifier_is_scored(key):
    store = InMemoryStateStore(ChecksumDetector(0), 9, 1e9)
    alerts = store.feed(build_identified_batch([("a", "ada", text, 1) for text in "vvwxyz"], key))
    assert ([alert.message for alert in alerts], store.duplicate_count) == ([5], 1)


def test_feed_new_id_with_used_line_is_scored():
    messages, store = MessageBuffer(), InMemoryStateStore(ChecksumDetector(0), 9, 1e9)
    messages.extend(["a"] * 5, ["ada"] * 5, ["hi"] * 5, line=[1] * 5, id=list("vwxyz"))
    assert [alert.message for alert in store.feed(messages)] == [5]


def test_advance_states_serialized_state_resumes():
    rows = [("c", "ab"[n % 3 % 2], f"word {n}", n) for n in range(200)]
    detector, stored, alerts = ChecksumDetector(0.85), msgspec.msgpack.encode(ConversationState()), []
    for row in rows + rows:
        state = msgspec.msgpack.decode(stored, type=ConversationState)
        is_duplicate = state.get_deliveries().record_message(build_key(str(row[3])))
        alerts += advance_states(
            detector, build_identified_batch([row], "id"), [None if is_duplicate else state], WindowCounts()
        )
        stored = msgspec.msgpack.encode(state)
    assert alerts == InMemoryStateStore(detector, 9, 1e9).feed(build_identified_batch(rows, "id")) != []


@pytest.mark.parametrize(("idle_seconds", "is_warned"), [(60, True), (61, False)])
def test_feed_after_idle_timeout_evicts_conversation(idle_seconds, is_warned):
    store = InMemoryStateStore(ChecksumDetector(0), 9, 60, clock=iter([0, idle_seconds]).__next__)
    assert not store.feed(build_batch([("a", "ada", "hi")] * 4))
    assert bool(store.feed(build_batch([("a", "ada", "hi")]))) == is_warned


@pytest.mark.parametrize("size", [50, 10**6])
def test_read_stream_bad_lines_are_skipped(monkeypatch, size):
    monkeypatch.setattr(stream, "MIN_BATCH_BYTES", size)
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 70_000)

    def encode_record(text, **fields):
        return json.dumps({"conversation": "c", "author": "ada", "text": text, **fields}).encode()

    lines = [
        b"\xef\xbb\xbf" + encode_record("one"),
        b"{",
        b"",
        encode_record("two", line=7),
        b"\xff",
        b"x" * 300_000,
        b"{}",
        encode_record("three"),
    ]
    bad_lines = []
    batches = list(
        read_stream(io.BytesIO(b"\r\n".join(lines)), ColumnMatcher(), lambda line, _: bad_lines.append(line))
    )
    assert [(b.text, list(b.line)) for b in batches] == [(["one"], []), (["two"], [7]), (["three"], [])]
    assert sorted(bad_lines) == [2, 5, 6, 7]
