"""The paper's examples and clients (its section 6). A "user" there is one conversation."""

from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Bools, Ints, compute_offsets, concatenate_ranges
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.line_breaks import fold_lines
from chatcore.corpus.warning_units import MIN_UNIT_MESSAGES
from chatcore.detection.truncation import log_truncation
from chatcore.encoders import Encoder
from federated.paper.local_training import RowPopulation
from federated.paper.rows import FeatureRows
from federated.paper.truncation import count_truncated_joins

_EXTRA_USER_COUNT = 10  # Added to each negative client.
_WARMUP_SEGMENTS_PER_CLASS = 10  # Warm-up segments of each class on every client.
NOMINAL_CLIENT_SIZE = 1 + _EXTRA_USER_COUNT + 2 * _WARMUP_SEGMENTS_PER_CLASS
_PREFIX_FRACTIONS = (0.1, 0.2, 0.3, 0.4)


@dataclass(frozen=True)
class Segments:
    texts: list[str]
    positive: Bools
    conversation: Ints

    @classmethod
    def from_corpus(cls, corpus: Corpus, labels: Labels, oversample: bool = False) -> Segments:
        """Join each segment's text. `oversample` adds the first 10, 20, 30 and 40% of each positive one."""
        messages, positive = corpus.nonempty_messages, labels.mark_positive_conversations(corpus)
        starts, sizes = messages.segment_offsets[:-1], np.diff(messages.segment_offsets)
        starts, sizes = starts[sizes >= MIN_UNIT_MESSAGES], sizes[sizes >= MIN_UNIT_MESSAGES]
        if oversample:
            is_oversampled = positive[messages.conversation[starts]]
            sizes = np.concatenate(
                [
                    sizes,
                    *(
                        np.ceil(fraction * sizes[is_oversampled]).astype(int)
                        for fraction in _PREFIX_FRACTIONS
                    ),
                ]
            )
            starts = np.concatenate([starts, *(starts[is_oversampled] for _ in _PREFIX_FRACTIONS)])
        texts = [
            fold_lines(" ".join(messages.text[start : start + size]))
            for start, size in zip(starts, sizes, strict=True)
        ]
        return cls(texts, positive[messages.conversation[starts]], messages.conversation[starts])

    def to_rows(self, encoder: Encoder, engine: str | None = None) -> FeatureRows:
        """Embed the segments, and prepend the constant feature."""
        count, indices = len(self.texts), np.arange(len(self.texts))
        log_truncation(
            count_truncated_joins(encoder, self.texts, indices, indices + 1), count, "training segments"
        )
        features = np.ones((count, 1 + encoder.dimension), np.float32)
        features[:, 1:] = encoder.embed(self.texts, engine)
        label, weight = self.positive.astype(np.float32), np.ones(count, np.float32)
        return FeatureRows(features, label, weight, self.conversation)


def assign_segments(
    conversation: Ints, positive: Bools, warmup_positive: Bools, clients: int, seed: int
) -> tuple[Ints, Ints]:
    """Return all clients' segment indices, and the offsets of each client.

    A client gets a random user, ten more negative users if that user is negative, and ten warm-up segments of
    each class. Warm-up segments are indexed after the private ones.
    """
    rng = np.random.default_rng(seed)
    order = np.argsort(conversation, kind="stable")
    _, user_starts, counts = np.unique(conversation[order], return_index=True, return_counts=True)
    user_positive = positive[order[user_starts]]
    negatives = np.flatnonzero(~user_positive)
    warmup_pools = [len(conversation) + np.flatnonzero(warmup_positive == label) for label in (False, True)]

    def sample_private_segments() -> Ints:
        if not len(user_starts):
            return order
        users = rng.integers(len(user_starts), size=1)
        if not user_positive[users[0]]:
            others = rng.choice(negatives, min(_EXTRA_USER_COUNT + 1, len(negatives)), replace=False)
            users = np.append(users, others[others != users[0]][:_EXTRA_USER_COUNT])
        return order[concatenate_ranges(user_starts[users], user_starts[users] + counts[users])]

    def sample_warmup_segments() -> list[Ints]:
        return [
            rng.choice(pool, min(_WARMUP_SEGMENTS_PER_CLASS, len(pool)), replace=False)
            for pool in warmup_pools
        ]

    client_segments = [
        np.concatenate([sample_private_segments(), *sample_warmup_segments()]) for _ in range(clients)
    ]
    return np.concatenate(client_segments), compute_offsets([len(rows) for rows in client_segments])


def build_overlapping_clients(
    private: FeatureRows, warmup: FeatureRows, clients: int, seed: int
) -> RowPopulation:
    """Build the paper's clients, several of which may hold copies of the same row."""
    return RowPopulation(
        private + warmup,
        *assign_segments(private.conversation, private.label > 0, warmup.label > 0, clients, seed),
    )


def count_participations(population: RowPopulation, history: list[Ints], private_row_count: int) -> Ints:
    """Count the participating clients that hold a copy of each row, as `[rounds, private rows]`."""
    counts = np.zeros((len(history), private_row_count), np.int32)
    for copies, clients in zip(counts, history, strict=True):
        copies[:] = np.bincount(population.get_row_indices(clients), minlength=private_row_count)[
            :private_row_count
        ]
    return counts
