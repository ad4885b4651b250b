"""The conversations of one device's user: warnings on the contacts' messages, and the user's answers."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from chatcore.corpus.duplicates import MessageKey
from chatcore.detection.detector import Detector
from chatcore.errors import InputError
from chatcore.pooled_model.detector import PooledDetector
from chatcore.readers.messages import MessageBuffer
from chatcore.streaming.conversation_state import ConversationState, WindowCounts
from chatcore.streaming.open_conversations import OpenConversations
from groomwatch.on_device import warning_text
from groomwatch.on_device.answers import Answer
from groomwatch.on_device.node_files import NodeFiles
from groomwatch.on_device.rule import IS_WARNED, load_rule
from groomwatch.on_device.scoring import SignalScorer, compute_model_fingerprint, find_model_warnings
from groomwatch.on_device.state import ContactState, LocalConversation, LocalWarning, StateDirectory
from groomwatch.signals.finder import SignalFinder

MAX_UNLABELLED_MESSAGES = 500  # For each conversation. A verdict labels the most recent ones.


class LocalConversations(OpenConversations[LocalConversation]):
    """Applies the warning rule to each contact in each conversation. `Model.watch` documents the options."""

    def __init__(
        self,
        local_user: str,
        finder: SignalFinder,
        detector: Detector | None,
        *,
        is_minor: bool,
        max_open: int,
        idle_seconds: float,
        state_directory: Path | None,
        node_directory: Path | None,
    ) -> None:
        super().__init__(LocalConversation, max_open, idle_seconds, on_evict=self._delete_state)
        if isinstance(detector, PooledDetector):  # Otherwise a victim's replies could warn the offender.
            detector = detector.restrict_to_targets()
        self._local_user, self._is_minor, self._detector = local_user, is_minor, detector
        self._rule, self._scorer = load_rule(), SignalScorer(finder, local_user)
        self.window_counts, self.own_message_count = WindowCounts(), 0
        self._node_files = NodeFiles(node_directory) if node_directory else None
        self._directory: StateDirectory | None = None
        with ExitStack() as cleanup:
            if state_directory:
                fingerprint = compute_model_fingerprint(detector)
                self._directory = StateDirectory(state_directory, local_user, fingerprint)
                cleanup.callback(self._directory.close)
                self.states.update(self._directory.read_states())
                self.evict_idle(time.time())
            self.close = cleanup.pop_all().close

    def feed(self, batch: MessageBuffer) -> list[LocalWarning]:
        """Return the warnings that `batch` raises. They do not depend on how the stream is batched."""
        states = self.resolve_states(batch)
        scores, model_rows = self._scorer.score_batch(batch, states), self._find_model_rows(batch, states)
        warnings, changed_states = [], {}
        for row, (state, conversation_id, author, text) in enumerate(
            zip(states, batch.conversation, batch.author, batch.text, strict=True)
        ):
            if state is None:
                continue
            changed_states[conversation_id] = state
            self._record_message(state, author, text)
            if not text or author == self._local_user:
                continue
            contact, model_warns = state.contacts[author], row in model_rows
            if self._rule.advance_state(contact.rule_state, scores[row], self._is_minor, model_warns):
                signals = self._rule.list_signals(contact.rule_state)
                contact.warning = LocalWarning(
                    conversation=conversation_id,
                    author=author,
                    message=state.nonempty_count,
                    line=batch.line[row] if batch.line else state.message_count,
                    time=batch.time[row] or None,
                    signals=signals,
                    title=warning_text.TITLE,
                    reasons=warning_text.list_reasons(signals, model_warns),
                    advice=warning_text.ADVICE,
                )
                warnings.append(contact.warning)
            elif contact.warning:  # A dismissal clears all the evidence, so the reasons must cover it.
                signals = self._rule.list_signals(contact.rule_state)
                model_warns |= warning_text.MODEL_TEXT in contact.warning.reasons
                contact.warning = contact.warning._replace(
                    signals=signals, reasons=warning_text.list_reasons(signals, model_warns)
                )
        for conversation_id in changed_states:
            self._write_state(conversation_id)
        return warnings

    def list_warnings(self) -> list[LocalWarning]:
        """Return the warnings that the user has not answered."""
        contacts = (contact for state in self.states.values() for contact in state.contacts.values())
        return [contact.warning for contact in contacts if contact.warning]

    def validate_answer(self, answer: Answer) -> None:
        """Raise an `InputError` unless the answer's conversation is open and its author is a contact."""
        if (state := self.states.get(answer.conversation)) is None:
            raise InputError("conversation is not open: it has no messages, or was evicted.")
        if answer.author is not None and answer.author not in state.contacts:
            raise InputError("author must be a participant of the conversation other than the local user.")

    def apply_answer(self, answer: Answer) -> bool:
        """Store a report or a dismissal. Return False for a duplicate, or a dismissal of no warning."""
        self.validate_answer(answer)
        state = self.states[answer.conversation]
        # No message has an empty author, so this digest cannot equal a message's.
        digest = MessageKey(answer.id or "", "", answer.author or "", answer.kind).compute_digest()
        if answer.id and state.deliveries.has_digest(digest):
            self.count_duplicate()
            return False
        authors = list(state.contacts) if answer.author is None else [answer.author]
        warned_authors = [author for author in authors if state.contacts[author].rule_state[IS_WARNED]]
        is_report = answer.kind == "report"
        is_applied = is_report or bool(warned_authors)
        if is_applied and self._node_files:
            # Among several contacts, a warning is no evidence of whom the user means.
            author = authors[0] if len(authors) == 1 else None
            self._node_files.add_verdict(answer.conversation, state.unlabelled_messages, is_report, author)
            state.unlabelled_messages = []
        for contact in map(state.contacts.__getitem__, warned_authors):
            contact.warning = None
            if not is_report:
                self._rule.dismiss_warning(contact.rule_state, self._is_minor)
                contact.model = ConversationState()
        if answer.id:
            state.deliveries.add_digest(digest)
        self._write_state(answer.conversation)
        return is_applied

    def _find_model_rows(self, batch: MessageBuffer, states: Sequence[LocalConversation | None]) -> set[int]:
        """Create the state of each new contact, and return the rows at which the model warns."""
        contact_rows: dict[ContactState, list[int]] = {}
        for row, (state, author) in enumerate(zip(states, batch.author, strict=True)):
            if state is not None and author != self._local_user:
                if author not in state.contacts:
                    state.contacts[author] = ContactState()
                if batch.text[row]:
                    contact_rows.setdefault(state.contacts[author], []).append(row)
        if self._detector is None:
            return set()
        return find_model_warnings(self._detector, batch, contact_rows, self.window_counts)

    def _record_message(self, state: LocalConversation, author: str, text: str) -> None:
        self.own_message_count += author == self._local_user
        state.message_count += 1
        state.nonempty_count += bool(text)
        if text and self._node_files:
            state.unlabelled_messages.append((author, text))
            del state.unlabelled_messages[:-MAX_UNLABELLED_MESSAGES]

    def _write_state(self, conversation_id: str) -> None:
        if self._directory and conversation_id in self.states:
            self._directory.write_state(conversation_id, self.states[conversation_id])

    def _delete_state(self, conversation_id: str) -> None:
        if self._directory:
            self._directory.delete_state(conversation_id)
