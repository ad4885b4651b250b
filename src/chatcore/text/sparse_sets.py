"""Rows of integer sets in CSR layout, such as the words of each message or the messages of each author."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from chatcore.arrays import Bools, Ints, compute_group_indices, compute_offsets, concatenate_ranges
from chatcore.corpus.corpus import Corpus
from chatcore.text.tokenization import Tokens


@dataclass(frozen=True)
class SparseSets:
    """Row `r` is the unordered set `items[offsets[r]:offsets[r + 1]]` of integers below `width`."""

    items: Ints
    offsets: Ints
    width: int

    @classmethod
    def from_rows(cls, items: Ints, offsets: Ints, width: int) -> SparseSets:
        """Create sets from rows that may contain duplicate items."""
        rows = np.arange(len(offsets))
        return cls(items, offsets, width).union_rows(cls(rows[:-1], rows, len(rows) - 1))

    @classmethod
    def from_tokens(cls, tokens: Tokens) -> SparseSets:
        """Create the set of word ids of each text."""
        return cls.from_rows(tokens.ids, tokens.offsets, len(tokens.words))

    @classmethod
    def from_author_messages(cls, corpus: Corpus) -> SparseSets:
        """Create the set of non-empty message indices of each author."""
        messages = np.flatnonzero(corpus.is_nonempty)
        author_indices = corpus.author[messages]
        sizes = np.bincount(author_indices, minlength=len(corpus.authors))
        return cls(messages[np.argsort(author_indices, kind="stable")], compute_offsets(sizes), len(corpus))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    def any(self, mask: Bools) -> Bools:
        """Return, for each row, whether `mask` is true for any of its items."""
        return np.diff(compute_offsets(mask[self.items])[self.offsets]) > 0

    def take(self, rows: Ints) -> SparseSets:
        starts, ends = self.offsets[rows], self.offsets[rows + 1]
        return SparseSets(
            self.items[concatenate_ranges(starts, ends)], compute_offsets(ends - starts), self.width
        )

    def remap_items(self, mapping: Ints, width: int) -> SparseSets:
        """Return the sets with each item `i` replaced by `mapping[i]`, and each row sorted."""
        items = mapping[self.items].astype(np.int32)
        return SparseSets(
            items[np.lexsort((items, compute_group_indices(self.offsets)))], self.offsets, width
        )

    def union_rows(self, groups: SparseSets) -> SparseSets:
        """Return, for each set of row indices in `groups`, the union of those rows."""
        buffer = np.empty(self.sizes[groups.items].sum() + 1, np.int32)
        offsets = _merge_rows(self.items, self.offsets, self.width, groups.items, groups.offsets, buffer)
        return SparseSets(buffer[: offsets[-1]], offsets, self.width)


@njit(cache=True, nogil=True)
def _merge_rows(
    items: Ints, offsets: Ints, width: int, rows: Ints, group_offsets: Ints, merged: Ints
) -> Ints:
    """Write each group's union to `merged`, and return the offsets of the unions."""
    merged_offsets = np.zeros(len(group_offsets), np.int64)
    last_group = np.full(width, -1, np.int32)
    size = 0
    for group in range(len(group_offsets) - 1):
        for index in range(group_offsets[group], group_offsets[group + 1]):
            for i in range(offsets[rows[index]], offsets[rows[index] + 1]):
                merged[size] = items[i]
                size += last_group[items[i]] != group
                last_group[items[i]] = group
        merged_offsets[group + 1] = size
    return merged_offsets
