"""The users who write or receive the messages of each conversation."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain

import numpy as np

from chatcore.arrays import Bools, Ints
from chatcore.corpus.corpus import Corpus, encode_categories


@dataclass(frozen=True)
class Participants:
    """The distinct (conversation, user) pairs of a corpus.

    Attributes:
        user_ids: The corpus's authors, at the same indices, followed by the users who are only recipients.
        recipient: Each message's recipient as an index into `user_ids`, or -1 if it has none.
        conversation: The conversation index of each pair.
        user: The user index of each pair.
    """

    user_ids: list[str]
    recipient: Ints
    conversation: Ints
    user: Ints

    @classmethod
    def from_corpus(cls, corpus: Corpus) -> Participants:
        user_ids, recipient = list(corpus.authors), np.full(len(corpus), -1)
        if corpus.recipient is not None:
            (_, *user_ids), codes = encode_categories(chain([""], corpus.authors, corpus.recipient))
            recipient = codes[1 + len(corpus.authors) :] - 1
        keys = corpus.conversation * len(user_ids)
        pairs = np.unique(np.concatenate([keys + corpus.author, (keys + recipient)[recipient >= 0]]))
        return cls(user_ids, recipient, *np.divmod(pairs, max(len(user_ids), 1)))

    @property
    def is_group(self) -> Bools:
        """For each conversation, whether it has more than two participants."""
        return np.bincount(self.conversation) > 2

    def select_users(self, user_ids: Collection[str]) -> Bools:
        """Return, for each user, whether they are in `user_ids`."""
        return np.fromiter(map(user_ids.__contains__, self.user_ids), bool, len(self.user_ids))

    def count_users(self, user_mask: Bools) -> Ints:
        """Return each conversation's number of participants in `user_mask`."""
        return np.bincount(self.conversation, user_mask[self.user]).astype(int)
