"""Spans of a token vector inside a graph: grouping, overlapping windows and padding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from groomwatch.export.graph_builder import Tensor


class Groups(NamedTuple):
    """A partition of a vector into runs: each element's offset in its run, and that run's length."""

    offsets: Tensor
    lengths: Tensor

    @classmethod
    def from_starts(cls, is_start: Tensor) -> Groups:
        """Partition a vector. `is_start` marks each run's first element, so `is_start[0]` is true."""
        graph, group_indices = is_start.graph, is_start.cumsum() - 1
        bounds = graph.concatenate(is_start, [True]).find_nonzero()
        starts = bounds[group_indices]
        return cls(graph.build_range(is_start.count_rows()) - starts, bounds[group_indices + 1] - starts)

    def split_windows(self, max_length: int, window_length: int, stride: int) -> tuple[Tensor, Tensor]:
        """Return whether a window starts at each element, and that window's length.

        A run of up to `max_length` elements is one window. A longer run has windows of `window_length` that
        start `stride` apart.
        """
        is_long, remaining = self.lengths > max_length, self.lengths - self.offsets
        is_uncovered = remaining > window_length - stride  # The previous window ends before the run.
        is_start = self.offsets.equals(0) | (is_long & (self.offsets % stride).equals(0) & is_uncovered)
        return is_start, is_long.choose(remaining.minimum(window_length), remaining)


class Spans(NamedTuple):
    """Span `i` has the ids `token_ids[starts[i] : starts[i] + lengths[i]]`."""

    token_ids: Tensor
    starts: Tensor
    lengths: Tensor

    def take_rows(self, indices: Tensor) -> Spans:
        return Spans(self.token_ids, self.starts[indices], self.lengths[indices])

    def pad_ids(self) -> tuple[Tensor, Tensor]:
        """Return a row of ids for each span, and a float mask of that shape. It needs at least one span."""
        graph = self.token_ids.graph
        positions = graph.build_range(self.lengths.max().maximum(1))
        mask = positions < self.lengths.unsqueeze(1)
        indices = mask.choose(positions + self.starts.unsqueeze(1), -1)
        return graph.concatenate(self.token_ids, [0])[indices], mask.cast(np.float32)


def shift_right(vector: Tensor, first_value: bool | int) -> Tensor:
    """Return each element's predecessor, and `first_value` for the first."""
    return vector.graph.concatenate([first_value], vector[:-1])


def concatenate_spans(parts: Sequence[Spans]) -> tuple[Spans, list[slice]]:
    """Return the spans of all `parts`, and the range of each part among them."""
    graph = parts[0].token_ids.graph
    starts, ranges, token_count, span_count = [], [], graph.add_constant(0), graph.add_constant([0])
    for part in parts:
        starts.append(part.starts + token_count)
        ranges.append(slice(span_count, span_count := span_count + part.starts.count_rows()))
        token_count += part.token_ids.count_rows()
    token_ids, _, lengths = zip(*parts, strict=True)
    return Spans(*(graph.concatenate(*field) for field in (token_ids, starts, lengths))), ranges
