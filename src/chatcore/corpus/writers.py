"""Write the native JSONL."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from chatcore.corpus.corpus import Corpus, Labels


def write_jsonl(path: Path, corpus: Corpus, labels: Labels | None = None) -> None:
    """Write one message per line. `label` marks a target's messages, and the first line has `origin`."""
    records, encoder = _iter_records(corpus, labels), msgspec.json.Encoder()
    with path.open("wb") as file:
        while batch := list(islice(records, 10_000)):
            file.write(encoder.encode_lines(batch))


def _iter_records(corpus: Corpus, labels: Labels | None) -> Iterator[dict[str, Any]]:
    columns: dict[str, Iterable[Any]] = {
        "conversation": map(corpus.conversations.__getitem__, corpus.conversation.tolist()),
        "line": corpus.line.tolist(),
        "author": map(corpus.authors.__getitem__, corpus.author.tolist()),
        "text": corpus.text,
    }
    if corpus.time is not None:
        columns["time"] = corpus.time
    if corpus.segment is not None:
        columns["segment"] = corpus.segment.tolist()
    if corpus.message_id is not None:
        columns["id"] = corpus.message_id
    if corpus.recipient is not None:
        columns["recipient"] = corpus.recipient
    if corpus.is_minor:
        columns["minor"] = (corpus.is_minor.get(corpus.authors[a]) for a in corpus.author.tolist())
    if corpus.is_minor and corpus.recipient is not None:
        columns["recipient_minor"] = map(corpus.is_minor.get, corpus.recipient)
    if labels is not None:
        columns["label"] = labels.isolate_conversations().mark_target_messages(corpus).tolist()
    records = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    for first_record in islice(records, 1):
        yield first_record | {"origin": corpus.origin} if corpus.origin else first_record
    yield from records
