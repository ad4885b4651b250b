"""Opaque handles for the URLs of cases, since proxies log URLs and a conversation's id may name a person."""

import hmac
import re
import secrets

from groomwatch.database.repositories import conversations
from groomwatch.database.store import Connection, Store

_SECRET_SETTING = "case handle secret"
_DIGEST_LENGTH = 16  # Hexadecimal digits.
_HANDLE = re.compile(rf"([0-9a-f]{{1,15}})-[0-9a-f]{{{_DIGEST_LENGTH}}}")


class CaseHandles:
    """Converts between conversations and handles, which stay valid while the conversation is stored.

    A handle is the conversation's key and an HMAC of its id. Keys are reused after a deletion, and the HMAC
    keeps an old URL from opening another conversation.
    """

    def __init__(self, store: Store) -> None:
        if not (secret := store.get_setting(_SECRET_SETTING)):
            store.set_setting(_SECRET_SETTING, secret := secrets.token_hex())
        self._secret = bytes.fromhex(secret)

    def format_handle(self, key: int, conversation_id: str) -> str:
        digest = hmac.digest(self._secret, conversation_id.encode(), "sha256").hex()
        return f"{key:x}-{digest[:_DIGEST_LENGTH]}"

    def resolve_handle(self, connection: Connection, handle: str) -> str | None:
        """Return the id of the conversation that has `handle`, or None."""
        if (match := _HANDLE.fullmatch(handle)) is None:
            return None
        key = int(match[1], 16)
        conversation_id = conversations.get_ids_by_key(connection, [key]).get(key)
        if conversation_id is None or not hmac.compare_digest(
            self.format_handle(key, conversation_id), handle
        ):
            return None
        return conversation_id
