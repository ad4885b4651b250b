"""Clients that each send one gradient per round. The simulator holds many, and a deployed node one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from chatcore.arrays import Floats, Ints, compute_group_indices
from chatcore.corpus.corpus import Labels
from chatcore.pooled_model.examples import ExampleBatch
from chatcore.pooled_model.gradients import ExampleGradients, compute_clipped_gradients
from federated.privacy.clipping import ClippedSum, compute_clip_factors
from federated.privacy.mechanisms import LocalTraining, Mechanism
from federated.privacy.randomness import SecureRandom
from federated.tuned.feature_transform import EncodedMessages, FeatureTransform

# Large enough to amortise a thread, small enough for the features to stay in cache.
_MESSAGES_PER_SHARD = 16_000


def build_private_examples(
    transform: FeatureTransform,
    messages: EncodedMessages,
    labels: Labels,
    mechanism: Mechanism,
    rng: SecureRandom,
) -> ExampleBatch:
    """Return the examples that clients train on.

    Under metric privacy, every message is replaced by its conversation's noised mean embedding and has no
    word features. Clients must then call this only once and reuse the result.
    """
    examples = transform.build_examples(messages, mechanism.protect_labels(messages.corpus, labels, rng))
    if not mechanism.noises_data or not len(examples):
        return examples
    means, mean_index = compute_conversation_means(examples)
    noised = mechanism.add_vector_noise(means, np.arange(len(means)), rng).astype(np.float32)
    return replace(
        examples,
        dense=noised[mean_index],
        sparse=csr_array((len(mean_index), examples.sparse.shape[1]), dtype=np.float32),
        span_counts=None,
        message_weights=None,
    )


def compute_conversation_means(examples: ExampleBatch) -> tuple[Floats, Ints]:
    """Return each conversation's mean dense features, and each message's index into those means."""
    offsets = examples.offsets[_find_run_offsets(examples.conversation)]
    span_offsets = examples.span_offsets[offsets]
    sizes = np.diff(span_offsets)[:, None].astype(np.float32)
    return np.add.reduceat(examples.dense, span_offsets[:-1]) / sizes, compute_group_indices(offsets)


def _find_run_offsets(values: Ints) -> Ints:
    """Return the offsets of the runs of equal, non-negative values."""
    return np.append(np.flatnonzero(np.diff(values, prepend=-1)), len(values))


@dataclass(frozen=True)
class _Shard:
    examples: ExampleBatch  # Sorted by client, then by conversation.
    owner: Ints  # The client of each example.


@dataclass(frozen=True)
class GradientPopulation:
    """A client's update is the sum of its examples' clipped gradients. The server subtracts it."""

    client_count: int
    shards: Sequence[_Shard]
    shard_index: Ints  # Per client; -1 for a client without examples.

    @classmethod
    def from_examples(cls, examples: ExampleBatch, owner: Ints, client_count: int) -> GradientPopulation:
        """Group examples by client. `owner` maps each conversation to its client."""
        client = owner[examples.conversation]
        sizes = np.bincount(client, np.diff(examples.offsets), client_count)
        shard_index = np.full(client_count, -1)
        buckets = np.cumsum(sizes[sizes > 0]) // _MESSAGES_PER_SHARD
        shard_index[sizes > 0] = np.unique(buckets, return_inverse=True)[1]
        order = np.argsort(client, kind="stable")
        parts = (order[start:end] for start, end in pairwise(_find_run_offsets(shard_index[client[order]])))
        return cls(client_count, [_Shard(examples.take(part), client[part]) for part in parts], shard_index)

    def __len__(self) -> int:
        return self.client_count

    def split_cohorts(self, clients: Ints) -> Iterator[Ints]:
        shard = self.shard_index[clients]
        return (clients[shard == index] for index in np.unique(shard))

    def compute_clipped_sum(
        self, weights: Floats, clients: Ints, mechanism: Mechanism, bound: float, rng: SecureRandom
    ) -> ClippedSum:
        """Return the clipped sum of a cohort from `split_cohorts`, drawing its clients' noise at once."""
        # The mechanism would account for different steps than are taken.
        if mechanism.local != LocalTraining():
            raise ValueError(f"a tuned client takes one step a round on all examples, not {mechanism.local}")
        total, norms = np.zeros_like(weights), np.zeros(self.client_count)
        if len(clients) and (index := self.shard_index[clients[0]]) >= 0:
            shard = self.shards[index]
            gradients, example_norms = compute_clipped_gradients(weights, shard.examples)
            if mechanism.clips_records:
                record_offsets = _find_run_offsets(shard.examples.conversation)
                factors = mechanism.compute_clip_factors(
                    _compute_group_norms(gradients, example_norms, record_offsets)
                )[compute_group_indices(record_offsets)]
                gradients, example_norms = gradients.scale_examples(factors), example_norms * factors
            client_offsets = _find_run_offsets(shard.owner)
            norms[shard.owner[client_offsets[:-1]]] = _compute_group_norms(
                gradients, example_norms, client_offsets
            )
            is_participating = np.isin(shard.owner, clients)
            total = gradients.scale_examples(
                is_participating * compute_clip_factors(norms, bound)[shard.owner]
            ).sum_examples()
        return ClippedSum(mechanism.add_gradient_noise(total, rng, len(clients)), norms[clients])

    def select(self, clients: Ints) -> GradientPopulation:
        new_index = np.full(self.client_count, -1)
        new_index[clients] = np.arange(len(clients))
        shards = []
        for shard in self.shards:
            kept = np.flatnonzero(new_index[shard.owner] >= 0)
            shards.append(_Shard(shard.examples.take(kept), new_index[shard.owner[kept]]))
        return GradientPopulation(len(clients), shards, self.shard_index[clients])


def _compute_group_norms(gradients: ExampleGradients, example_norms: Floats, group_offsets: Ints) -> Floats:
    """Return the norm of each group's summed gradient.

    Most groups are single examples, whose norms are already in `example_norms`.
    """
    return (
        example_norms
        if len(group_offsets) - 1 == len(example_norms)
        else gradients.compute_norms(group_offsets)
    )
