"""Merge the results of several files into one corpus."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from chatcore.arrays import Bools
from chatcore.corpus.age_records import AgeRecords
from chatcore.corpus.corpus import Corpus, Labels, clean_text
from chatcore.errors import InputError
from chatcore.readers.messages import ReadResult, describe_duplicate_line, drop_duplicates
from chatcore.readers.times import sort_by_time


def merge_results(inputs: Sequence[ReadResult], name: str) -> ReadResult:
    """Merge `inputs`. Equal ids denote the same author or conversation, but equal display names do not.

    A conversation that occurs in several files continues in the later file.
    """
    if len(inputs) == 1:
        return inputs[0]
    results = [part for result in inputs for part in result.parts or [result]]
    if repeated := [file for file, count in Counter(result.name for result in results).items() if count > 1]:
        raise InputError(f"{repeated[0]} is named twice.")
    corpora = [result.corpus for result in results]
    authors = _qualify_local_ids(
        results, [corpus.authors for corpus in corpora], [result.has_local_authors for result in results]
    )
    conversation_ids = _qualify_local_ids(
        results,
        [corpus.conversations for corpus in corpora],
        [result.has_local_conversations for result in results],
    )
    lines, last_line = [], dict[str, int]()
    for result, corpus, names in zip(results, corpora, conversation_ids, strict=True):
        line_offsets = np.array(
            [0 if result.has_line_numbers else last_line.get(conversation_id, 0) for conversation_id in names]
        )
        lines.append(corpus.line + line_offsets[corpus.conversation])
        last_line.update(zip(names, lines[-1][corpus.offsets[1:] - 1].tolist(), strict=True))
    segments = [
        np.zeros(len(corpus), np.int64) if corpus.segment is None else corpus.segment for corpus in corpora
    ]
    merged = Corpus.from_columns(
        [
            names[i]
            for names, corpus in zip(conversation_ids, corpora, strict=True)
            for i in corpus.conversation.tolist()
        ],
        [names[i] for names, corpus in zip(authors, corpora, strict=True) for i in corpus.author.tolist()],
        chain.from_iterable(corpus.text for corpus in corpora),
        line=np.concatenate(lines),
        time=_concatenate_column(corpora, "time"),
        message_id=_concatenate_column(corpora, "message_id"),
        recipient=_concatenate_column(corpora, "recipient"),
        is_minor=AgeRecords.merge(corpus.is_minor for corpus in corpora),
        segment=np.concatenate(segments) if any(corpus.segment is not None for corpus in corpora) else None,
        origin=corpora[0].origin if len({corpus.origin for corpus in corpora}) == 1 else "",
    )

    merged_result = ReadResult(
        name,
        " and ".join(dict.fromkeys(result.format for result in results)),
        merged,
        sum((result.skipped for result in inputs), Counter[str]()),
        partial(_merge_labels, results, conversation_ids),
        columns=results[0].columns if all(result.columns == results[0].columns for result in results) else {},
        has_line_numbers=any(result.has_line_numbers for result in results),
        parts=results,
    )
    drop_duplicates(merged_result)
    if error_message := describe_duplicate_line(merged_result.corpus):
        raise InputError(f"{name}: {error_message}, in different files.")
    if not merged_result.has_line_numbers and any(result.is_time_ordered for result in results):
        sort_by_time(merged_result, _mark_time_ordered(merged_result.corpus, results, conversation_ids))
    return merged_result


def _concatenate_column(corpora: Sequence[Corpus], column: str) -> list[str] | None:
    if not any(getattr(corpus, column) for corpus in corpora):
        return None
    return list(chain.from_iterable(getattr(corpus, column) or [""] * len(corpus) for corpus in corpora))


def _mark_time_ordered(
    merged: Corpus, results: Sequence[ReadResult], conversation_ids: list[list[str]]
) -> Bools:
    """Mark the conversations of time-ordered files, and of tables with the same columns as such a file.

    A WhatsApp export keeps its file order.
    """
    layouts = [result.columns for result in results if result.is_time_ordered and result.columns]
    time_ordered_ids = set[str]()
    for result, names in zip(results, conversation_ids, strict=True):
        if result.is_time_ordered or result.columns in layouts:
            time_ordered_ids.update(names)
    return np.array([conversation_id in time_ordered_ids for conversation_id in merged.conversations])


def _merge_labels(results: Sequence[ReadResult], conversation_ids: Sequence[Sequence[str]]) -> Labels | None:
    """Merge the files' labels. `conversation_ids` has each result's ids in the merged corpus."""
    file_labels = [result.labels() for result in results]
    if any(file_labels) and None in file_labels:
        raise InputError(
            f"{results[file_labels.index(None)].name} carries no labels, and the other files do."
        )
    if not (present_labels := [item for item in file_labels if item]):
        return None
    listed_authors = frozenset().union(*(item.isolate_conversations().authors for item in present_labels))
    if all(item.speakers is None for item in present_labels):
        return Labels(listed_authors)
    speakers = []
    for result, ids, labels in zip(results, conversation_ids, present_labels, strict=True):
        merged_id = dict(zip(result.corpus.conversations, ids, strict=True))
        speakers += [(merged_id[conversation], author) for conversation, author in labels.speakers or ()]
    marked = Labels.from_speakers(speakers)
    return replace(
        marked, authors=marked.authors | listed_authors, inferred_authors=marked.authors - listed_authors
    )


def _qualify_local_ids(
    results: Sequence[ReadResult], ids: list[Sequence[str]], local_flags: list[bool]
) -> list[list[str]]:
    """Return each file's ids, with the export's name appended to local ids that occur in several exports."""
    exports = [result.export_name or result.name for result in results]
    if not any(local_flags):
        return list(map(list, ids))
    occurrences = {(id, export) for file_ids, export in zip(ids, exports, strict=True) for id in file_ids}
    export_counts = Counter(id for id, _ in occurrences)
    return [
        [f"{id} ({clean_text(export)})" if is_local and export_counts[id] > 1 else id for id in file_ids]
        for file_ids, is_local, export in zip(ids, local_flags, exports, strict=True)
    ]
