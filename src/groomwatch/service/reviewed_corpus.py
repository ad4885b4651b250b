"""Reads a store's reviewed conversations as training data."""

from pathlib import Path

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.readers.verdicts import build_verdict_labels
from groomwatch.database.repositories import (
    conversations,
    verdicts,
)
from groomwatch.database.repositories.corpus import read_corpus
from groomwatch.database.store import connect_without_lock


def read_reviewed_corpus(store: Path, database: str | None = None) -> tuple[Corpus, Labels]:
    """Return the conversations that have a verdict, possibly none. It is safe while `serve` runs."""
    with connect_without_lock(store, database) as connection:
        current = verdicts.get_current_verdicts(connection)
        corpus = read_corpus(connection, conversations.find_keys(connection, current)).corpus
    if not len(corpus):
        return corpus, Labels(frozenset(), cleared=frozenset())
    return corpus, build_verdict_labels({id: current[id] for id in corpus.conversations}, corpus)
