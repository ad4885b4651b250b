"""Reviewers' verdicts on conversations."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.errors import InputError
from chatcore.readers.auxiliary_tables import RecordRow, RecordSource, iter_records
from chatcore.readers.cell_parsing import parse_integer
from chatcore.readers.columns import DEFAULT_COLUMN_NAMES

log = logging.getLogger(__name__)

_COLUMN_NAMES = {
    "verdict": ["verdict"],
    "conversation": DEFAULT_COLUMN_NAMES["conversation"],
    "author": DEFAULT_COLUMN_NAMES["author"],
    "messages": ["messages"],
}
_FORMULA_GUARD = re.compile("^'(?=[-+=@])")  # A queue's CSV escapes an id such as +1 555 0100 with it.


class Verdict(NamedTuple):
    conversation: str
    confirmed: bool  # False means cleared.
    author: str | None = None  # The attributed author, if the reviewer named one.
    messages: int | None = None  # The number of non-empty messages at the time of the review.
    location: str = "verdicts"  # Where it was read, for error messages.


def read_verdicts(source: RecordSource) -> dict[str, Verdict]:
    """Return each conversation's last verdict. A row with a blank verdict is unreviewed."""
    verdicts = {}
    for row in iter_records(source, _COLUMN_NAMES, "verdicts"):
        if row.cells["verdict"]:
            verdict = _parse_verdict(row)
            verdicts[verdict.conversation] = verdict
    return verdicts


def _parse_verdict(row: RecordRow) -> Verdict:
    cells = row.cells
    if not cells["conversation"]:
        raise InputError(f"{row.location}: the conversation is missing.")
    if cells["verdict"].lower() not in ("confirmed", "cleared"):
        raise InputError(f"{row.location}: the verdict is neither confirmed nor cleared.")
    try:
        message_count = parse_integer(cells["messages"]) if cells["messages"] else None
    except ValueError:
        raise InputError(f"{row.location}: the number of messages is not a whole number.") from None
    conversation, author = (_FORMULA_GUARD.sub("", cells[field]) for field in ("conversation", "author"))
    return Verdict(
        conversation, cells["verdict"].lower() == "confirmed", author or None, message_count, row.location
    )


def build_verdict_labels(verdicts: Mapping[str, Verdict], corpus: Corpus) -> Labels:
    """Return labels for `corpus`. Verdicts outlive retained chats, so those on others are ignored."""
    index = {name: c for c, name in enumerate(corpus.conversations)}
    matching = [verdict for name, verdict in verdicts.items() if name in index]
    if not verdicts:
        raise InputError("The verdicts contain no confirmed or cleared conversation.")
    if not matching:
        raise InputError(f"None of the {len(verdicts):,} verdicts is on a conversation of the corpus.")
    if unmatched_count := len(verdicts) - len(matching):
        log.warning(
            "Verdicts skipped because their conversation is not in the corpus: %s.", f"{unmatched_count:,}"
        )
    for verdict in matching:
        start, end = corpus.offsets[index[verdict.conversation] :][:2]
        if verdict.author and verdict.author not in {corpus.authors[a] for a in corpus.author[start:end]}:
            raise InputError(f"{verdict.location}: the author does not write in that conversation.")
    speakers = [
        (verdict.conversation, verdict.author) for verdict in matching if verdict.confirmed and verdict.author
    ]
    return replace(
        Labels.from_speakers(speakers),
        confirmed=frozenset(verdict.conversation for verdict in matching if verdict.confirmed),
        cleared=frozenset(verdict.conversation for verdict in matching if not verdict.confirmed),
    )
