"""Warnings for the user of one device, and that user's answers."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from chatcore.detection.detector import Detector
from chatcore.errors import convert_file_errors
from chatcore.options import validate_option
from chatcore.readers.messages import MessageBuffer
from groomwatch.api import AnyPath
from groomwatch.api.watcher import BaseWatcher
from groomwatch.on_device.answers import parse_answer, parse_id
from groomwatch.on_device.conversations import LocalConversations
from groomwatch.on_device.state import LocalWarning
from groomwatch.signals.finder import SignalFinder


class LocalWatcher(BaseWatcher[LocalWarning]):
    """What `Model.watch(local_user=...)` returns. It sends nothing, and notifies only its caller."""

    def __init__(
        self, live_conversations: LocalConversations, check_conversations: Callable[[Iterable[str]], None]
    ) -> None:
        super().__init__(check_conversations)
        self.live_conversations = live_conversations

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Unlock the `state` directory. Every change is already on disk."""
        self.live_conversations.close()

    def list_warnings(self) -> list[LocalWarning]:
        """Return the warnings that the user has not answered, including those from before a restart."""
        return self.live_conversations.list_warnings()

    @convert_file_errors()
    def report(self, conversation: str, author: str | None = None, *, id: str | None = None) -> bool:
        """Record that the user reports a conversation, which needs no warning. Return False for a duplicate.

        Args:
            conversation: The id of an open conversation.
            author: The reported contact. By default it is the only contact or, in a group, nobody.
            id: The answer's own id. An answer that repeats an earlier one and its id is a duplicate.
        """
        return self.live_conversations.apply_answer(parse_answer("report", conversation, author, id))

    @convert_file_errors()
    def dismiss(self, conversation: str, author: str | None = None, *, id: str | None = None) -> bool:
        """Dismiss a warning, so that the next needs new and stronger evidence. Return whether there was one.

        Args:
            conversation: The id of an open conversation.
            author: The contact whose warning is dismissed. By default, all of the conversation's are.
            id: As for `report`.
        """
        return self.live_conversations.apply_answer(parse_answer("dismiss", conversation, author, id))

    @convert_file_errors()
    def _score_batch(self, batch: MessageBuffer) -> list[LocalWarning]:
        return self.live_conversations.feed(batch)


def create_local_watcher(
    detector: Detector | None,
    check_conversations: Callable[[Iterable[str]], None],
    local_user: str | int,
    *,
    minor: bool,
    state: AnyPath | None,
    node: AnyPath | None,
    encoder: AnyPath | None,
    max_open: int,
    idle_days: float,
) -> LocalWatcher:
    """Validate the options of `Model.watch`, and return its watcher for `local_user`."""
    conversations = LocalConversations(
        parse_id("local_user", local_user),
        SignalFinder(validate_option("encoder", encoder, str | None)),
        detector,
        is_minor=validate_option("minor", minor, bool),
        max_open=max_open,
        idle_seconds=idle_days * 86_400,
        state_directory=None if state is None else Path(state),
        node_directory=None if node is None else Path(node),
    )
    return LocalWatcher(conversations, check_conversations)
