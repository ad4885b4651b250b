"""The return type of `groomwatch.read`."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain

from chatcore.corpus.age_records import AgeRecords
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.readers.ages import MinorsSource, read_minors
from chatcore.readers.messages import ReadResult, get_no_labels

NO_LISTED_USER_WARNING = "No user in the list of minors or ages is an author or a recipient in the corpus."

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class ReadCorpus(Corpus):
    """A corpus with metadata about its source. `select` returns a plain `Corpus`."""

    name: str = ""  # The file names, as the user gave them.
    format: str = ""
    skipped: Counter[str] = field(default_factory=Counter)  # Counts of skipped input, by reason.
    read_labels: Callable[[], Labels | None] = get_no_labels

    @classmethod
    def from_result(cls, result: ReadResult) -> ReadCorpus:
        columns = {column.name: getattr(result.corpus, column.name) for column in fields(Corpus)}
        return cls(
            **columns,
            name=result.name,
            format=result.format,
            skipped=result.skipped,
            read_labels=result.labels,
        )

    @cached_property
    def labels(self) -> Labels | None:
        """The labels in the source files. Invalid labels raise InputError only on this access."""
        return self.read_labels()

    def __reduce__(self) -> tuple[type[Corpus], tuple[object, ...]]:
        """Pickle as a plain `Corpus`, because `read_labels` may refer to an open zip."""
        return Corpus, tuple(getattr(self, column.name) for column in fields(Corpus))

    def with_minors(self, minors: MinorsSource) -> ReadCorpus:
        """Return a copy in which the records that `read_minors` reads from `minors` are the newest."""
        records = read_minors(minors)
        if records.keys().isdisjoint(chain(self.authors, self.recipient or ())):
            log.warning(NO_LISTED_USER_WARNING)
        return replace(self, is_minor=AgeRecords.merge([self.is_minor, records]))
