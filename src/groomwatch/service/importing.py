"""Turns a file's messages into batches, under the conversation, author and message ids of the store."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import batched

from chatcore.corpus.age_records import AgeRecords, iterate_records
from chatcore.corpus.corpus import Corpus
from chatcore.corpus.line_breaks import fold_lines
from chatcore.readers.derived_ids import FileMessage, derive_ids, needs_stored_ids
from chatcore.readers.export_matching import (
    is_same_conversation,
    match_display_names,
    remove_number_suffix,
    reserve_unique_name,
)
from chatcore.readers.merging import merge_results
from chatcore.readers.messages import MessageBuffer, ReadResult
from groomwatch.database.repositories import (
    conversations,
    messages,
    users,
    verdicts,
)
from groomwatch.database.store import Connection, Store

IMPORT_BATCH_SIZE = 5_000  # Messages. Live messages are ingested between two batches.


def build_import_batches(store: Store, read_result: ReadResult) -> Iterator[MessageBuffer]:
    """Yield the batches of an import. Each must be stored before the next is requested."""
    parts_by_export = defaultdict(list)
    for part in read_result.parts or [read_result]:
        parts_by_export[part.export_name or part.name].append(part)
    exports = [
        replace(parts[0], corpus=merge_results(parts, name).corpus) for name, parts in parts_by_export.items()
    ]
    if any(export.has_local_conversations for export in exports):
        with store.connect() as connection:
            resolver = _LocalNameResolver(connection, exports)
            exports = [
                resolver.resolve_ids(export) if export.has_local_conversations else export
                for export in exports
            ]
    for export in exports:
        with store.connect() as connection:
            rows = _identify_messages(connection, export)
        yield from _split_into_batches(export, rows)


def _group_messages(corpus: Corpus) -> Iterator[tuple[str, list[FileMessage]]]:
    blank = [""] * len(corpus)
    authors = map(corpus.authors.__getitem__, corpus.author.tolist())
    columns = (
        corpus.message_id or blank,
        corpus.line.tolist(),
        authors,
        corpus.time or blank,
        map(fold_lines, corpus.text),
    )
    rows, offsets = list(map(FileMessage, *columns, strict=True)), corpus.offsets.tolist()
    for index, name in enumerate(corpus.conversations):
        yield name, rows[offsets[index] : offsets[index + 1]]


def _identify_messages(connection: Connection, export: ReadResult) -> list[tuple[str, int]]:
    """Return each message's id and line. Line numbers that restart continue after the stored ones."""
    groups = dict(_group_messages(export.corpus))
    transcripts = messages.load_transcripts(
        connection,
        [name for name, rows in groups.items() if export.has_line_numbers or needs_stored_ids(rows)],
    )
    identified: list[tuple[str, int]] = []
    for name, rows in groups.items():
        stored, line_offset = transcripts.get(name, []), 0
        ids = derive_ids(name, rows, {message.id for message in stored})
        if export.has_line_numbers and stored and rows:
            same_line_messages = [message for message in stored if message.line == rows[0].line]
            first = (ids[0], rows[0].author, rows[0].time, rows[0].text)
            if same_line_messages and first not in {
                (m.id, m.author, m.time, fold_lines(m.text)) for m in same_line_messages
            }:
                line_offset = stored[-1].line + 1 - rows[0].line
        identified += zip(ids, (row.line + line_offset for row in rows), strict=True)
    return identified


def _split_into_batches(export: ReadResult, identified: Sequence[tuple[str, int]]) -> Iterator[MessageBuffer]:
    corpus = export.corpus
    for indexes in batched(range(len(corpus)), IMPORT_BATCH_SIZE, strict=False):
        span, batch = slice(indexes[0], indexes[-1] + 1), MessageBuffer()
        ids, lines = zip(*identified[span], strict=True)
        batch.extend(
            [corpus.conversations[index] for index in corpus.conversation[span].tolist()],
            [corpus.authors[index] for index in corpus.author[span].tolist()],
            corpus.text[span],
            corpus.time[span] if corpus.time else (),
            lines if export.has_line_numbers else (),
            id=ids,
            recipient=corpus.recipient[span] if corpus.recipient else (),
        )
        present = {*batch.author.names, *batch.recipient}
        batch.is_minor = AgeRecords.from_records(iterate_records(corpus.is_minor, present))
        yield batch


class _LocalNameResolver:
    """Gives an export's conversations and users the stored ids that they continue, or unused ones."""

    def __init__(self, connection: Connection, exports: Sequence[ReadResult]) -> None:
        self._connection = connection
        local_corpora = [export.corpus for export in exports if export.has_local_conversations]
        global_conversations = (
            export.corpus.conversations for export in exports if not export.has_local_conversations
        )
        global_authors = (export.corpus.authors for export in exports if not export.has_local_authors)
        names = conversations.get_ids_by_key(connection)
        reviewed_ids = verdicts.list_conversation_ids(connection)
        self._used_conversations = set(names.values()).union(reviewed_ids, *global_conversations)
        self._used_authors = users.list_user_ids(connection).union(*global_authors)
        # Stored conversations that may be continued: by (time, text) of a message, and by the export's name.
        self._by_message: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        times = {time for corpus in local_corpora for time in corpus.time or () if time}
        for key, time, text in messages.list_by_time(connection, times):
            if key in names:
                self._by_message[time, fold_lines(text)].add(names[key])
        self._by_name: defaultdict[str, set[str]] = defaultdict(set)
        local_names = {name for corpus in local_corpora for name in corpus.conversations}
        for name in names.values():
            for local_name in {name, remove_number_suffix(name)} & local_names:
                self._by_name[local_name].add(name)

    def resolve_ids(self, export: ReadResult) -> ReadResult:
        """Return `export` with the store's ids in place of its local ones."""
        corpus, conversation_ids, author_ids = export.corpus, [], dict[str, str]()
        for name, rows in _group_messages(corpus):
            stored_name, stored_authors = self._find_continued(export, name, rows)
            conversation_ids.append(stored_name or reserve_unique_name(name, self._used_conversations))
            author_ids = stored_authors | author_ids
        authors = corpus.authors
        if export.has_local_authors:
            authors = [
                author_ids.get(name) or reserve_unique_name(name, self._used_authors) for name in authors
            ]
        return replace(export, corpus=replace(corpus, conversations=conversation_ids, authors=authors))

    def _find_continued(
        self, export: ReadResult, name: str, rows: Sequence[FileMessage]
    ) -> tuple[str | None, dict[str, str]]:
        """Return the stored conversation that `rows` continue, if any, and its authors by display name."""
        overlapping_ids = set[str]().union(*(self._by_message.get((row.time, row.text), ()) for row in rows))
        same_name, display_names = self._by_name.get(name, set()), {row.author for row in rows}
        # Undated exports and the files of a multi-file export are also looked up by name.
        for candidate in sorted(
            overlapping_ids | same_name if export.export_name or not rows[0].time else overlapping_ids
        ):
            stored = messages.load_transcripts(self._connection, [candidate])[candidate]
            stored_authors = {message.author for message in stored}
            authors = match_display_names(display_names, stored_authors) if export.has_local_authors else {}
            renamed = _rename_authors(rows, authors)
            is_next_file = bool(export.export_name) and candidate in same_name
            if is_next_file and {row.author for row in renamed} == stored_authors:
                return candidate, authors
            if is_same_conversation(candidate, stored, renamed):
                return candidate, authors
        return None, {}


def _rename_authors(rows: Iterable[FileMessage], authors: Mapping[str, str]) -> list[FileMessage]:
    return [row._replace(author=authors.get(row.author, row.author)) for row in rows]
