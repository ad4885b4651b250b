"""API tokens. Only their hashes are stored, in a file in the store's directory, with either database."""

import hashlib
import re
import secrets
import time
from pathlib import Path

import filelock
import msgspec

from chatcore.errors import InputError
from chatcore.storage.outputs import write_file_atomically
from groomwatch.database.directory import ensure_store_directory
from groomwatch.service import SECONDS_PER_DAY, Role

TOKENS_FILE = "tokens.json"
MAX_LIFETIME_DAYS = 36_500

_NAME_PATTERN = re.compile(r"\w[\w.@+ -]{0,99}")
_TOKEN_BYTES = 32  # Enough entropy that a fast, unsalted hash is safe.


class Caller(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    role: Role
    expires_at: float | None = None  # Of the caller's token, as a Unix time.

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()


class TokenRegistry:
    def __init__(self, directory: Path) -> None:
        self._file = ensure_store_directory(directory) / TOKENS_FILE
        self._lock = filelock.FileLock(directory / "tokens.lock")

    def load_callers(self) -> dict[str, Caller]:
        """Return the callers by token hash. The file is not cached, so a revocation applies at once."""
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=dict[str, Caller])
        except FileNotFoundError:
            return {}
        except msgspec.MsgspecError:
            raise InputError(f"{self._file} is damaged; delete it and issue new tokens.") from None

    def find_caller(self, token: str) -> Caller | None:
        caller = self.load_callers().get(_hash_token(token))
        return None if caller is None or caller.is_expired else caller

    def issue_token(self, name: str, role: Role, lifetime_days: float | None = None) -> str:
        """Return a new token, which replaces an expired one of the same name."""
        if not _NAME_PATTERN.fullmatch(name):
            raise InputError("A token's name has up to 100 letters, digits, spaces and . @ + - _.")
        if lifetime_days is not None and not 0 < lifetime_days <= MAX_LIFETIME_DAYS:
            raise InputError(f"A token's lifetime must be over 0 and at most {MAX_LIFETIME_DAYS:,} days.")
        expires_at = None if lifetime_days is None else time.time() + lifetime_days * SECONDS_PER_DAY
        token = "gw_" + secrets.token_urlsafe(_TOKEN_BYTES)
        with self._lock:
            callers = {
                token_hash: caller
                for token_hash, caller in self.load_callers().items()
                if not (caller.name == name and caller.is_expired)
            }
            if any(caller.name == name for caller in callers.values()):
                raise InputError(f"{name} has a token already. Revoke it first, or use another name.")
            self._save_callers(callers | {_hash_token(token): Caller(name, role, expires_at)})
        return token

    def revoke_token(self, name: str) -> None:
        with self._lock:
            callers = self.load_callers()
            remaining_callers = {
                token_hash: caller for token_hash, caller in callers.items() if caller.name != name
            }
            if len(remaining_callers) == len(callers):
                names = ", ".join(caller.name for caller in callers.values()) or "none"
                raise InputError(f"{name} has no token. The names are: {names}.")
            self._save_callers(remaining_callers)

    def _save_callers(self, callers: dict[str, Caller]) -> None:
        with write_file_atomically(self._file, force=True) as temporary_file:
            temporary_file.write_bytes(msgspec.json.format(msgspec.json.encode(callers)))


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
