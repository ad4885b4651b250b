"""The duplicate rule for files, imports, HTTP and `watch`: same conversation, same id, same content."""

from hashlib import blake2b

import msgspec
import numpy as np

from chatcore.arrays import Bools
from chatcore.corpus.corpus import Corpus
from chatcore.corpus.line_breaks import fold_lines

DIGEST_BYTES = 8


class MessageKey(msgspec.Struct, frozen=True, gc=False):
    """Two messages of a conversation are duplicates if their keys are equal. An edit has another key."""

    identifier: str | int  # The message's id or, without one, its line number.
    author: str
    time: str
    text: str

    def compute_digest(self, conversation: str = "") -> int:
        """Return a signed 64-bit hash that is the same in every process.

        Args:
            conversation: Included in the hash, for digests that are compared across conversations.
        """
        text = fold_lines(self.text)  # Stores of 0.2.0 hold folded text.
        fields = f"{conversation}\n{self.identifier!r}\n{self.author}\n{self.time}\n{text}"
        digest = blake2b(fields.encode("utf-8", "replace"), digest_size=DIGEST_BYTES).digest()
        return int.from_bytes(digest, signed=True)


def find_duplicates(corpus: Corpus) -> Bools:
    """Mark each message that has the id and the content of an earlier one in its conversation."""
    is_duplicate = np.zeros(len(corpus), bool)
    if not (ids := corpus.message_id):
        return is_duplicate
    # Keys are built only for rows whose (conversation, id) hash occurs more than once.
    hashes = np.fromiter(map(hash, ids), np.int64, len(ids)) ^ corpus.conversation
    sorted_hashes = np.sort(hashes)
    repeated = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    known_keys: set[tuple[int, MessageKey]] = set()
    for row in np.flatnonzero(np.isin(hashes, repeated)).tolist():
        if ids[row]:
            time = corpus.time[row] if corpus.time else ""
            message = MessageKey(
                ids[row], corpus.authors[corpus.author[row]], time, fold_lines(corpus.text[row])
            )
            key = int(corpus.conversation[row]), message
            is_duplicate[row] = key in known_keys
            known_keys.add(key)
    return is_duplicate
