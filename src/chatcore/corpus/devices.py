"""Assign conversations to devices, and devices to the public data or to nodes.

The assignment is a hash of a seed and the device id. It depends on no label and on no other device, so the
public data reveals nothing about the private data.
"""

import hashlib
import logging
from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus, encode_categories
from chatcore.errors import InputError

_log = logging.getLogger(__name__)

# An account in more conversations is treated as a bot or service account. The limit is absolute, because a
# fraction of the corpus would make one user's assignment depend on the number of other users.
MAX_USER_CONVERSATIONS = 50


def count_conversations_per_author(corpus: Corpus) -> Ints:
    """Return the number of conversations in which each of `corpus.authors` writes."""
    author_count = max(len(corpus.authors), 1)
    pairs = np.unique(corpus.conversation * author_count + corpus.author)
    return np.bincount(pairs % author_count, minlength=len(corpus.authors))


@dataclass(frozen=True, eq=False)
class DeviceAssignment:
    """The device that holds each conversation of a corpus."""

    ids: list[str]
    device_index: Ints  # For each conversation, an index into `ids`.

    @classmethod
    def from_corpus(cls, corpus: Corpus) -> DeviceAssignment:
        """Assign each conversation to its first author who is not a service account, or to its own device."""
        user_rows = np.flatnonzero(
            (count_conversations_per_author(corpus) <= MAX_USER_CONVERSATIONS)[corpus.author]
        )
        conversations, first_rows = np.unique(corpus.conversation[user_rows], return_index=True)
        device_ids = [f"conversation\n{name}" for name in corpus.conversations]
        for conversation, author in zip(
            conversations.tolist(), corpus.author[user_rows[first_rows]].tolist(), strict=True
        ):
            device_ids[conversation] = corpus.authors[author]
        return cls(*encode_categories(device_ids))

    def __len__(self) -> int:
        return len(self.ids)

    def select(self, mask: Bools) -> DeviceAssignment:
        """Return the assignment for `corpus.select(mask)`."""
        return DeviceAssignment(
            *encode_categories(self.ids[device] for device in self.device_index[mask].tolist())
        )

    def select_public_conversations(self, fraction: float | Floats, seed: int) -> Bools:
        """Mark the conversations whose device is in the `fraction` that is declared public."""
        return self._compute_hashes(seed)[:, 0] < fraction * 2**64

    def assign_nodes(self, node_count: int, seed: int) -> Ints:
        """Return each conversation's node index."""
        return (self._compute_hashes(seed)[:, 1] % node_count).astype(np.int64)

    def _compute_hashes(self, seed: int) -> Ints:
        """Return four independent 64-bit hashes per conversation, which are equal within a device."""
        digests = b"".join(hashlib.sha256(f"{seed} {device}".encode()).digest() for device in self.ids)
        return np.frombuffer(digests, ">u8").reshape(-1, 4)[self.device_index]


def log_public_fraction(is_public: Bools, protects_rest: bool = True) -> None:
    """Log how many conversations become public. The count depends on private data, so it is not stored.

    Without `protects_rest`, no conversation has a guarantee, so the selection is only a data split.
    """
    if is_public.all() or not is_public.any():
        raise InputError(
            f"The public share selects {is_public.sum():,} of {len(is_public):,} conversations, "
            "which leaves the public or the private data empty."
        )
    counts = f"{is_public.sum():,} of {len(is_public):,} conversations ({is_public.mean():.1%})"
    if protects_rest:
        _log.warning("Declared public, with no privacy guarantee: %s.", counts)
    else:
        _log.info("Used for warm-up and validation: %s.", counts)
