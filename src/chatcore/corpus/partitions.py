"""A corpus in partitions of complete conversations, which can be processed separately and remotely."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from chatcore.arrays import Bools, Ints
from chatcore.corpus.age_records import iterate_records
from chatcore.corpus.corpus import Corpus, clean_texts

_OPTIONAL_COLUMNS = ("time", "message_id", "recipient")
_SCHEMA = pa.schema(
    [("chat", pa.int64()), ("line", pa.int64())]
    + [(name, pa.large_string()) for name in ("conversation", "author", "text", *_OPTIONAL_COLUMNS)]
)


@dataclass(frozen=True)
class Partition:
    corpus: Corpus  # Has no age records.
    conversation_keys: Ints  # One key per conversation, increasing in the order of the complete corpus.
    skipped: Counter[str] = field(default_factory=Counter)

    def select(self, mask: Bools) -> Partition:
        return Partition(self.corpus.select(mask), self.conversation_keys[mask])

    def to_table(self) -> pa.Table:
        """Return one row per message. Ids are dictionary-encoded, and absent columns are null arrays."""
        corpus = self.corpus
        columns = [
            self.conversation_keys[corpus.conversation],
            corpus.line,
            pa.DictionaryArray.from_arrays(
                corpus.conversation.astype(np.int32), to_string_array(corpus.conversations)
            ),
            pa.DictionaryArray.from_arrays(corpus.author.astype(np.int32), to_string_array(corpus.authors)),
            to_string_array(corpus.text),
            *(
                to_string_array(values) if (values := getattr(corpus, name)) else pa.nulls(len(corpus))
                for name in _OPTIONAL_COLUMNS
            ),
        ]
        return pa.table(columns, _SCHEMA.names)

    @classmethod
    def from_tables(cls, tables: Iterable[pa.Table]) -> Partition:
        """Build a partition from rows of `to_table` results. Each conversation must be complete."""
        table = pa.concat_tables([_SCHEMA.empty_table(), *(part.cast(_SCHEMA) for part in tables)]).sort_by(
            "chat"
        )
        conversations, authors = (encode_arrow_categories(table[name]) for name in ("conversation", "author"))
        optional = {
            name: values for name in _OPTIONAL_COLUMNS if any(values := table[name].fill_null("").to_pylist())
        }
        corpus = Corpus.from_codes(
            conversations, authors, table["text"].to_pylist(), line=table["line"].to_numpy(), **optional
        )
        return cls(corpus, table["chat"].to_numpy()[corpus.offsets[:-1]])


@dataclass(frozen=True)
class PartitionedCorpus:
    """A corpus whose partitions can be iterated once."""

    name: str
    message_count: int
    size: int  # The approximate number of messages per partition.
    partitions: Iterable[Callable[[], Partition]]  # Picklable loaders, which read when they are called.
    age_tables: Iterable[pa.Table]  # Results of `build_age_table`.

    @classmethod
    def from_corpus(cls, corpus: Corpus, name: str, partition_size: int) -> PartitionedCorpus:
        """Split an in-memory corpus into partitions of about `partition_size` messages."""
        indexes = np.arange(len(corpus.conversations))
        unpartitioned = Partition(corpus, indexes)
        starts = np.unique(corpus.offsets[:-1] // partition_size, return_index=True)[1]
        parts = (
            unpartitioned.select((indexes >= start) & (indexes < end))
            for start, end in pairwise([*starts, len(indexes)])
        )
        loaders = (
            partial(Partition, replace(part.corpus, is_minor={}), part.conversation_keys) for part in parts
        )
        return cls(name, len(corpus), partition_size, loaders, [build_age_table(corpus.is_minor)])


def build_age_table(is_minor: Mapping[str, bool]) -> pa.Table:
    """Return one row per age record, with the columns `person`, `minor` and `time`."""
    times = [time for _, _, time in iterate_records(is_minor)]
    return pa.table(
        {
            "person": to_string_array(list(is_minor)),
            "minor": pa.array(is_minor.values(), pa.bool_()),
            "time": pa.array(times, pa.float64()),
        }
    )


def encode_arrow_categories(column: pa.ChunkedArray) -> tuple[list[str], Ints]:
    """Return the result of `encode_categories`, without creating a Python object per row."""
    encoded = column.cast(pa.large_string()).combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)


def to_string_array(values: Sequence[str]) -> pa.Array:
    try:
        return pa.array(values, pa.large_string())
    except UnicodeEncodeError:  # A lone surrogate in a time. All other columns are already cleaned.
        return to_string_array(clean_texts(values))
