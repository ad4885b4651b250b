"""Loads stored conversations as a corpus."""

from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, select

from chatcore.arrays import Ints
from chatcore.corpus.corpus import Corpus, encode_categories
from groomwatch.database.repositories.conversations import get_ids_by_key
from groomwatch.database.repositories.summaries import Summary
from groomwatch.database.repositories.users import find_stated_minors, load_age_rows
from groomwatch.database.schema import (
    messages,
)
from groomwatch.database.statements import (
    select_in,
)

_COLUMNS = ("conversation_key", "line", "key", "author", "text", "time", "id", "recipient", "signal_scores")


class StoredCorpus(NamedTuple):
    corpus: Corpus
    conversation_keys: list[int]
    message_keys: Ints
    packed_scores: Sequence[bytes | None]  # Each message's `signal_scores`.
    stated_minors: frozenset[str]  # By a statement in these conversations or any other.


def read_corpus(
    connection: Connection, keys: Iterable[int] | None = None, summaries: Mapping[int, Summary] | None = None
) -> StoredCorpus:
    """Return the conversations with `keys`, or all, oldest first. Those in `summaries` are excerpts."""
    query, conversation_key = select(*messages.c[_COLUMNS]), messages.c.conversation_key
    summaries = summaries or {}
    rows: list[Any] = (
        list(connection.execute(query))
        if keys is None
        else select_in(connection, query, conversation_key, set(keys).difference(summaries))
    )
    for key, summary in summaries.items():
        is_in_tail = messages.c.line >= summary.tail_line
        rows += connection.execute(query.where(conversation_key == key, is_in_tail))
        rows += select_in(connection, query.where(~is_in_tail), messages.c.key, summary.message_keys)
    ids_by_key = get_ids_by_key(connection, {row[0] for row in rows})
    # A conversation may have been deleted between the two queries.
    rows = sorted((row for row in rows if row[0] in ids_by_key), key=itemgetter(0, 1, 2))
    columns = list(zip(*rows, strict=True)) or [()] * len(_COLUMNS)
    conversation_keys, lines, message_keys, authors, texts, times, ids, recipients, packed_scores = columns
    user_ids = {*authors, *recipients}
    corpus = Corpus.from_codes(
        encode_categories(map(ids_by_key.__getitem__, conversation_keys)),
        encode_categories(authors),
        list(texts),
        line=lines,
        time=list(times) if any(times) else None,
        message_id=list(ids),
        recipient=list(recipients) if any(recipients) else None,
        is_minor={
            row.user_id: row.is_minor
            for row in load_age_rows(connection, user_ids)
            if row.is_minor is not None
        },
    )
    unique_keys, stated_minors = (
        list(dict.fromkeys(conversation_keys)),
        find_stated_minors(connection, user_ids),
    )
    return StoredCorpus(corpus, unique_keys, np.array(message_keys, int), packed_scores, stated_minors)
