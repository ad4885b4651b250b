"""What a device keeps about each conversation, and the directory that stores it.

The field names are stored keys.
"""

import hashlib
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from chatcore.arrays import Floats
from chatcore.errors import InputError
from chatcore.storage.atomic_write import remove_abandoned_drafts, write_durably
from chatcore.storage.locks import acquire_lock, open_directory
from chatcore.streaming.conversation_state import ConversationState
from chatcore.streaming.deduplication import DeduplicationState
from groomwatch.database.directory import ensure_store_directory
from groomwatch.on_device.rule import load_rule

FORMAT_VERSION = 1


class LocalWarning(NamedTuple):
    """A warning for the device's user. The field names are public, and are the keys of the JSON output."""

    conversation: str
    author: str  # The contact whose message raised it.
    message: int  # The 1-based position among the conversation's non-empty messages.
    line: int
    time: str | None
    signals: list[str]  # In descending order of evidence.
    title: str
    reasons: list[str]
    advice: str


class ContactState(msgspec.Struct, eq=False):
    """The state of one other participant of a conversation."""

    rule_bytes: bytearray = msgspec.field(default_factory=lambda: bytearray(load_rule().create_state()))
    model: ConversationState = msgspec.field(default_factory=ConversationState)  # Of their messages alone.
    warning: LocalWarning | None = None  # Until the user answers it.

    @property
    def rule_state(self) -> Floats:
        """A writable view of the warning rule's state."""
        return np.frombuffer(self.rule_bytes, "<f4")


class LocalConversation(msgspec.Struct, eq=False, weakref=True):
    """The state of one conversation."""

    last_active_at: float = 0.0
    message_count: int = 0
    nonempty_count: int = 0
    contacts: dict[str, ContactState] = {}  # By user id.
    deliveries: DeduplicationState = msgspec.field(default_factory=DeduplicationState)
    # The author and text of the messages since the last verdict. Empty unless verdicts go to a node.
    unlabelled_messages: list[tuple[str, str]] = []

    def get_deliveries(self) -> DeduplicationState:
        return self.deliveries


class _StateFile(msgspec.Struct):
    format_version: int
    conversation: str
    model_fingerprint: str
    state: LocalConversation


class StateDirectory:
    """One file for each of a user's conversations. It is locked until `close` is called.

    Args:
        directory: The `--state` directory. Its database, if it has one, is not touched.
        local_user: The id of the device's user. Each user has a subdirectory.
        model_fingerprint: Identifies the model. Windows that another model wrote are discarded.
    """

    def __init__(self, directory: Path, local_user: str, model_fingerprint: str) -> None:
        self._directory = ensure_store_directory(directory) / f"user-{_hash_id(local_user)}"
        self._directory.mkdir(0o700, exist_ok=True)
        self._model_fingerprint = model_fingerprint
        with ExitStack() as cleanup:
            if not acquire_lock(cleanup.enter_context(open_directory(self._directory))):
                raise InputError(f"{directory} is in use by another watcher.")
            remove_abandoned_drafts(self._directory)
            self.close = cleanup.pop_all().close

    def read_states(self) -> list[tuple[str, LocalConversation]]:
        """Return each conversation's id and state, least recently active first."""
        states = map(self._read_state, self._directory.glob("*.msgpack"))
        return sorted(states, key=lambda item: item[1].last_active_at)

    def write_state(self, conversation_id: str, state: LocalConversation) -> None:
        content = _StateFile(FORMAT_VERSION, conversation_id, self._model_fingerprint, state)
        write_durably(self._get_path(conversation_id), msgspec.msgpack.encode(content))

    def delete_state(self, conversation_id: str) -> None:
        self._get_path(conversation_id).unlink(missing_ok=True)

    def _get_path(self, conversation_id: str) -> Path:
        return self._directory / f"{_hash_id(conversation_id)}.msgpack"

    def _read_state(self, path: Path) -> tuple[str, LocalConversation]:
        try:
            content = msgspec.msgpack.decode(path.read_bytes(), type=_StateFile)
        except msgspec.DecodeError as error:
            raise InputError(f"{path} is not a valid state file ({error}); delete it to continue.") from None
        if content.format_version != FORMAT_VERSION:
            raise InputError(
                f"{path} has format_version {content.format_version}, expected {FORMAT_VERSION}."
            )
        if content.model_fingerprint != self._model_fingerprint:
            for contact in content.state.contacts.values():
                contact.model = ConversationState()
        return content.conversation, content.state


def _hash_id(identifier: str) -> str:
    """Return a file name for an id, which may hold any characters."""
    return hashlib.sha256(identifier.encode()).hexdigest()[:32]
