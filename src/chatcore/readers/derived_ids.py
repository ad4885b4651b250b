"""Ids for a file's messages that have none, so that the duplicate rule applies to them too."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import dropwhile
from typing import NamedTuple

from chatcore.corpus.line_breaks import fold_lines
from chatcore.readers.times import has_date

_SERIES_ID = re.compile(r"([0-9a-f]{16})-(\d+)\.(-?\d+)")  # content hash, series, line


class FileMessage(NamedTuple):
    id: str  # Empty if the file gives none.
    line: int
    author: str
    time: str
    text: str


def needs_stored_ids(messages: Iterable[FileMessage]) -> bool:
    """Return whether `derive_ids` depends on its `stored_ids` for these messages."""
    return any(not (message.id or has_date(message.time)) for message in messages)


def derive_ids(
    conversation: str, messages: Sequence[FileMessage], stored_ids: Collection[str] = ()
) -> list[str]:
    """Return each message's own id, or one that is the same in every export of the conversation.

    A dated message is identified by its content and by how often that content has occurred. Undated content
    such as "ok" recurs in unrelated files, so it is identified by its line in a series of files. A file
    belongs to a series if they agree on every line that both have.

    Args:
        conversation: The conversation's id.
        messages: One file's messages of that conversation, in order.
        stored_ids: The ids that the conversation already has.
    """
    ids, occurrences, undated_hashes = [message.id for message in messages], Counter[str](), {}
    for index, (id, _, author, time, text) in enumerate(messages):
        if not id:
            content = ascii((conversation, author, time, fold_lines(text))).encode()
            content_hash = blake2b(content, digest_size=8).hexdigest()
            occurrences[content_hash] += 1
            ids[index] = f"{content_hash}-{occurrences[content_hash]}"
            if not has_date(time):
                undated_hashes[index] = content_hash
    # Stores of 0.2.0 have undated messages under ids of the dated form.
    if indexes := list(dropwhile(lambda index: ids[index] in stored_ids, undated_hashes)):
        series = _select_series({messages[i].line: undated_hashes[i] for i in indexes}, stored_ids)
        for index in indexes:
            ids[index] = f"{undated_hashes[index]}-{series}.{messages[index].line}"
    return ids


def _select_series(hash_by_line: Mapping[int, str], stored_ids: Iterable[str]) -> int:
    """Return the series that shares most lines with `hash_by_line` and contradicts none, or a new one."""
    agreements: defaultdict[int, list[bool]] = defaultdict(list)
    for match in filter(None, map(_SERIES_ID.fullmatch, stored_ids)):
        if content_hash := hash_by_line.get(int(match[3])):
            agreements[int(match[2])].append(content_hash == match[1])
    consistent = [(len(lines), series) for series, lines in agreements.items() if all(lines)]
    return max(consistent)[1] if consistent else max(agreements, default=-1) + 1
