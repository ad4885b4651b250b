"""The input of a scan, which is read into memory if it is small, and otherwise into partitions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chatcore.readers import read_files
from chatcore.readers.loaded_corpus import ReadCorpus
from chatcore.readers.tables import RowLimitError, create_limited_table_factory
from groomwatch.reading import read

if TYPE_CHECKING:
    from chatcore.corpus.partitions import PartitionedCorpus

# This many messages take about 1 GB. For fewer, starting worker processes costs more than it saves.
MAX_IN_MEMORY_MESSAGES = 1_000_000
# Smaller partitions repeat the lookup of the same words, and larger ones are no faster.
PARTITION_MESSAGE_COUNT = 150_000


@contextmanager
def open_source(
    source: Any, read_options: Mapping[str, Any], *, in_partitions: bool
) -> Iterator[ReadCorpus | PartitionedCorpus]:
    """Yield the messages of `source`, in memory or in partitions.

    Args:
        source: Anything that `read` accepts.
        read_options: Keyword arguments for `read`.
        in_partitions: Whether to use partitions even for a small input.
    """
    corpus = None
    if paths := _get_rereadable_paths(source):
        with suppress(RowLimitError):
            corpus = ReadCorpus.from_result(
                read_files(
                    paths, table_factory=create_limited_table_factory(MAX_IN_MEMORY_MESSAGES), **read_options
                )
            )
        if corpus is None:
            from chatcore.readers.spooling import spool_files

            with spool_files(paths, PARTITION_MESSAGE_COUNT, **read_options) as partitioned:
                if partitioned is not None:
                    yield partitioned
                    return
    if corpus is None:
        corpus = read(source, **read_options)
    if in_partitions or len(corpus) > MAX_IN_MEMORY_MESSAGES:
        from chatcore.corpus.partitions import PartitionedCorpus

        yield PartitionedCorpus.from_corpus(corpus, corpus.name, PARTITION_MESSAGE_COUNT)
    else:
        yield corpus


def _get_rereadable_paths(source: Any) -> list[Path]:
    """Return the paths in `source` if all can be read twice, which a pipe cannot, and otherwise []."""
    items = [source] if isinstance(source, str | PathLike) else source
    if not isinstance(items, Sequence) or not all(isinstance(item, str | PathLike) for item in items):
        return []
    paths = list(map(Path, items))
    return paths if all(path.is_file() or path.is_dir() for path in paths) else []
