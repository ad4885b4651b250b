"""Training examples for multiple-instance learning."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from chatcore.arrays import (
    Bools,
    Floats,
    Ints,
    compute_group_indices,
    compute_offsets,
    concatenate_ranges,
    sum_by_group,
)
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.windows import compute_length_increments
from chatcore.pooled_model.pooling import CONTEXT_PSEUDO_COUNT
from chatcore.pooled_model.speaker_attribution import Speakers


@dataclass(frozen=True, eq=False)
class ExampleBatch:
    """A batch of examples. Example `e` consists of the messages `offsets[e]:offsets[e + 1]`.

    An example is a conversation or, on PANC, a segment. A positive label means that some message in it is
    evidence, but not which one.
    """

    # For each span. The concatenated dense and sparse features have an L2 norm of about 1.
    dense: Floats
    sparse: csr_array
    # For each message:
    author: Ints
    by_target: Bools
    # For each example:
    offsets: Ints
    positive: Bools
    conversation: Ints
    span_counts: Ints | None = None  # For each message. None means that every message is one span.
    message_weights: Floats | None = None  # In the means. None means 1 for every message.

    @classmethod
    def from_corpus(
        cls,
        messages: Corpus,
        labels: Labels,
        dense: Floats,
        sparse: csr_array,
        span_counts: Ints | None = None,
    ) -> ExampleBatch:
        """Build examples from the span features of non-empty `messages`, except unreviewed conversations."""
        offsets, positive = np.unique(messages.segment_offsets), labels.mark_positive_conversations(messages)
        conversation_indices = messages.conversation[offsets[:-1]]
        by_target = labels.mark_target_messages(messages)
        all_examples = cls(
            dense,
            sparse,
            messages.author,
            by_target,
            offsets,
            positive[conversation_indices],
            conversation_indices,
            span_counts,
            None if span_counts is None else compute_length_increments(messages.text).astype(np.float32),
        )
        is_reviewed = (positive | labels.mark_negative_conversations(messages))[conversation_indices]
        return all_examples if is_reviewed.all() else all_examples.take(np.flatnonzero(is_reviewed))

    def __len__(self) -> int:
        return len(self.positive)

    def take(self, indices: Ints) -> ExampleBatch:
        """Return the examples at `indices`."""
        starts, ends = self.offsets[indices], self.offsets[indices + 1]
        rows = concatenate_ranges(starts, ends)
        spans = concatenate_ranges(self.span_offsets[starts], self.span_offsets[ends])
        return ExampleBatch(
            self.dense[spans],
            self.sparse[spans],
            self.author[rows],
            self.by_target[rows],
            compute_offsets(ends - starts),
            self.positive[indices],
            self.conversation[indices],
            None if self.span_counts is None else self.span_counts[rows],
            None if self.message_weights is None else self.message_weights[rows],
        )

    @cached_property
    def span_offsets(self) -> Ints:
        """The offsets of each message's spans."""
        return (
            np.arange(len(self.author) + 1) if self.span_counts is None else compute_offsets(self.span_counts)
        )

    @cached_property
    def span_example_indices(self) -> Ints:
        """The example index of each span."""
        return compute_group_indices(self.span_offsets[self.offsets])

    @cached_property
    def example_indices(self) -> Ints:
        """The example index of each message."""
        return compute_group_indices(self.offsets)

    @cached_property
    def speakers(self) -> Speakers:
        """The speakers, whose `conversation` is an example index."""
        return Speakers.from_messages(self.example_indices, self.author)

    @cached_property
    def context_weights(self) -> Floats:
        """Each message's weight in its example's context mean."""
        weights = self.weigh_messages(np.ones(len(self.author)))
        return weights / (self.sum_by_example(weights) + CONTEXT_PSEUDO_COUNT)[self.example_indices]

    def weigh_messages(self, values: Floats) -> Floats:
        """Multiply the per-message `values` by the message weights."""
        return values if self.message_weights is None else values * self.message_weights

    def sum_by_example(self, values: Floats) -> Floats:
        """Sum the per-message `values` of each example."""
        return sum_by_group(self.example_indices, values, len(self))
