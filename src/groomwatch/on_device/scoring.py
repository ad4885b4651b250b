"""Scores the contacts' new messages, with the signals and with a trained model."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
from msgspec import structs

from chatcore.arrays import Floats
from chatcore.corpus.corpus import Corpus
from chatcore.detection.detector import Detector, replace_thresholds
from chatcore.readers.messages import MessageBuffer
from chatcore.streaming.conversation_state import ConversationState, WindowCounts, find_warning_rows
from groomwatch.on_device.rule import compute_model_penalty, load_rule
from groomwatch.on_device.state import ContactState, LocalConversation
from groomwatch.signals.finder import SignalFinder

_PROBE_TEXT = "the printer needs a new driver"


class SignalScorer:
    """Scores signals as `scan` does. For split sentences, it holds each chat's last message in memory."""

    def __init__(self, finder: SignalFinder, local_user: str) -> None:
        self._finder, self._local_user = finder, local_user
        names = [signal.name for signal in finder.signals]
        self._columns = [names.index(name) for name in load_rule().strengths]
        self._last_messages: WeakKeyDictionary[LocalConversation, tuple[str, str]] = WeakKeyDictionary()
        finder.score_texts([_PROBE_TEXT])  # Load the weights now, so that the first message is not delayed.

    def score_batch(self, batch: MessageBuffer, states: Sequence[LocalConversation | None]) -> Floats:
        """Return the scores of each row of `batch`. They are 0 for the user's messages and for duplicates."""
        transcripts: dict[LocalConversation, list[tuple[int, str, str]]] = {}
        for row, (state, author, text) in enumerate(zip(states, batch.author, batch.text, strict=True)):
            if state is not None:
                if state not in transcripts:  # The extra row -1 takes the previous messages' scores.
                    transcripts[state] = [(-1, *self._last_messages.get(state, (self._local_user, "")))]
                transcripts[state].append((row, author, "" if author == self._local_user else text))
        scores = np.zeros((batch.count + 1, len(self._columns)), np.float32)
        messages = [(str(index), *each) for index, rows in enumerate(transcripts.values()) for each in rows]
        if any(row >= 0 and text for _, row, _, text in messages):
            conversations, rows, authors, texts = zip(*messages, strict=True)
            corpus = Corpus.from_columns(conversations, authors, texts)
            scores[list(rows)] = self._finder.score_messages(corpus)[:, self._columns]
        for state, transcript in transcripts.items():
            self._last_messages[state] = transcript[-1][1:]
        return scores[:-1]


def find_model_warnings(
    detector: Detector,
    batch: MessageBuffer,
    contact_rows: Mapping[ContactState, list[int]],
    window_counts: WindowCounts,
) -> set[int]:
    """Add each contact's non-empty rows to their windows, and return the rows at which the model warns."""
    rows_by_penalty: dict[float, dict[ConversationState, list[int]]] = {}
    for contact, rows in contact_rows.items():
        if not contact.model.is_warned:
            rows_by_penalty.setdefault(compute_model_penalty(contact.rule_state), {})[contact.model] = rows
    return {
        row
        for penalty, pending_rows in rows_by_penalty.items()
        for row, _, _ in find_warning_rows(
            _raise_threshold(detector, penalty), batch, pending_rows, window_counts
        )
    }


def compute_model_fingerprint(detector: Detector | None) -> str:
    """Return a hash of the model's metadata and of one digest, since a model may have no files to hash."""
    if detector is None:
        return ""
    content = msgspec.json.encode(detector.info, order="sorted") + detector.digest_messages([_PROBE_TEXT])[0]
    return hashlib.sha256(content).hexdigest()


def _raise_threshold(detector: Detector, penalty: float) -> Detector:
    """Return a detector whose window threshold is higher by `penalty` on the logit scale."""
    thresholds = detector.info.thresholds
    if not penalty or not 0 < thresholds.window < 1:
        return detector
    odds = math.exp(penalty) * thresholds.window / (1 - thresholds.window)
    return replace_thresholds(detector, structs.replace(thresholds, window=odds / (1 + odds)))
