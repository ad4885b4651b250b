"""Conversations, stored column-wise, and their labels, stored apart so that a detector cannot see them."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, Literal

import numpy as np

from chatcore.arrays import Bools, Ints, compute_group_indices, compute_offsets
from chatcore.corpus.line_breaks import fold_lines

Origin = Literal["", "demo", "pan12-train", "pan12-test", "panc"]
LineKey = tuple[str, int]  # (conversation id, line number)
SpeakerKey = tuple[str, str]  # (conversation id, author id)
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # Cannot be encoded as UTF-8 or tokenized.


def clean_text(text: str) -> str:
    """Return an id or a line of text with white space folded and accents composed."""
    text = " ".join(text.split())
    return text if text.isascii() else unicodedata.normalize("NFC", _LONE_SURROGATE.sub("\ufffd", text))


def clean_message(text: str) -> str:
    """Return `clean_text` of each non-blank line, joined by line feeds."""
    lines = text.splitlines()
    return clean_text(text) if len(lines) < 2 else "\n".join(filter(None, map(clean_text, lines)))


def clean_texts(texts: Iterable[str]) -> list[str]:
    """Return `clean_text` of each text."""
    return _clean_all(texts, clean_text)


def clean_messages(texts: Iterable[str]) -> list[str]:
    """Return `clean_message` of each text."""
    return _clean_all(texts, clean_message)


def _clean_all(texts: Iterable[str], clean: Callable[[str], str]) -> list[str]:
    """Apply `clean` to each text. A vectorized check skips the majority, which need no change."""
    cleaned = list(texts)
    if len(cleaned) < 32:
        return list(map(clean, cleaned))
    for start in range(0, len(cleaned), 4096):
        batch = cleaned[start : start + 4096]
        # One byte per character, with a space on each side of every text.
        characters = np.frombuffer(" ".join(["", *batch, ""]).encode("ascii", "replace"), np.uint8)
        is_space = characters == ord(" ")
        unclean_offsets = np.flatnonzero((characters[1:] < ord(" ")) | (is_space[1:] & is_space[:-1]))
        ends = np.cumsum(np.fromiter(map(len, batch), np.int64, len(batch)) + 1)
        needs_cleaning = ~np.fromiter(map(str.isascii, batch), bool, len(batch))
        needs_cleaning[np.searchsorted(ends, unclean_offsets, side="right")] = True
        for i in np.flatnonzero(needs_cleaning).tolist():
            cleaned[start + i] = clean(batch[i])
    return cleaned


def encode_categories(values: Iterable[str]) -> tuple[list[str], Ints]:
    """Return the distinct values in order of first appearance, and each value's index among them."""
    index: dict[str, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(index.__getitem__, values), np.int64)
    return list(index), codes


def _renumber_authors(authors: Sequence[str], codes: Ints) -> tuple[list[str], Ints]:
    """Renumber authors by first appearance, so that a corpus does not depend on its input's row order."""
    first = np.full(len(authors), len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    order = np.argsort(first)
    return [authors[a] for a in order.tolist()], np.argsort(order)[codes]


def _take_strings(column: Sequence[str] | None, rows: Ints) -> list[str] | None:
    return None if column is None else list(map(column.__getitem__, rows.tolist()))


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Messages in columns. Conversation `c` has rows `offsets[c]:offsets[c + 1]`, in transcript order."""

    conversations: Sequence[str]
    authors: Sequence[str]
    offsets: Ints
    # One entry per message:
    author: Ints  # An index into `authors`.
    line: Ints
    text: Sequence[str]  # The result of `clean_message`. May be empty.
    time: Sequence[str] | None = None
    segment: Ints | None = None  # The segment number within the conversation. PANC only.
    origin: Origin = ""
    message_id: Sequence[str] | None = None  # The platform's id, or "" if a message has none.
    recipient: Sequence[str] | None = None  # A user id or "". It need not occur in `authors`.
    # By user id, for the users whose age the platform knows:
    is_minor: Mapping[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for column in (self.offsets, self.author, self.line, self.segment):
            if column is not None:
                column.flags.writeable = False

    @classmethod
    def from_columns(
        cls, conversation: Iterable[str], author: Iterable[str], text: Iterable[str], **optional_columns: Any
    ) -> Corpus:
        """Build a corpus from messages that may be interleaved. `from_codes` takes `optional_columns`."""
        return cls.from_codes(
            encode_categories(conversation),
            encode_categories(author),
            clean_messages(text),
            **optional_columns,
        )

    @classmethod
    def from_codes(
        cls,
        conversation: tuple[list[str], Ints],
        author: tuple[list[str], Ints],
        text: Sequence[str],
        *,
        line: Sequence[int] | Ints | None = None,
        time: Sequence[str] | None = None,
        segment: Sequence[int] | Ints | None = None,
        origin: Origin = "",
        message_id: Sequence[str] | None = None,
        recipient: Sequence[str] | None = None,
        is_minor: Mapping[str, bool] | None = None,
    ) -> Corpus:
        """Build a corpus from encoded ids and cleaned texts.

        Args:
            conversation: The conversation ids, as `encode_categories` returns them.
            author: The author ids, likewise.
            text: The texts, as `clean_messages` returns them.
            line: The line numbers, which order each conversation. By default, rows are numbered in order.
            time: The timestamps, as the source wrote them.
            segment: PANC's segment numbers.
            origin: The research corpus or demo that the messages come from.
            message_id: The platform's message ids.
            recipient: The recipients' user ids.
            is_minor: Whether each user of known age is a minor.
        """
        (conversations, conversation_index), (authors, codes) = conversation, author
        offsets = compute_offsets(np.bincount(conversation_index))
        lines = None if line is None else np.asarray(line, dtype=np.int64)
        order = (
            np.argsort(conversation_index, kind="stable")
            if lines is None
            else np.lexsort((lines, conversation_index))
        )
        if (np.diff(order) < 0).any():
            text = np.array(text, object)[order].tolist()
            time, message_id, recipient = (
                _take_strings(column, order) for column in (time, message_id, recipient)
            )
            authors, codes = _renumber_authors(authors, codes[order])
        return Corpus(
            conversations,
            authors,
            offsets,
            codes,
            line=np.arange(len(conversation_index)) - offsets[conversation_index[order]] + 1
            if lines is None
            else lines[order],
            text=text,
            time=time,
            segment=None if segment is None else np.asarray(segment, dtype=np.int64)[order],
            origin=origin,
            message_id=message_id,
            recipient=recipient,
            is_minor=is_minor or {},
        )

    def __repr__(self) -> str:
        counts = f"{len(self.conversations):,} conversations, {len(self.authors):,} authors"
        return f"<Corpus of {counts} and {len(self):,} messages>"

    def __len__(self) -> int:
        return len(self.text)

    @cached_property
    def conversation(self) -> Ints:
        """For each message, its index into `conversations`."""
        return compute_group_indices(self.offsets)

    @cached_property
    def is_nonempty(self) -> Bools:
        return np.fromiter(map(bool, self.text), bool, len(self))

    @cached_property
    def nonempty_messages(self) -> Corpus:
        """The corpus without empty messages. Conversation and author indexes are unchanged."""
        if self.is_nonempty.all():
            return self
        offsets = compute_offsets(self.is_nonempty)[self.offsets]
        rows = np.flatnonzero(self.is_nonempty)
        return self._take_rows(rows, self.conversations, self.authors, offsets, self.author[rows])

    @cached_property
    def segment_offsets(self) -> Ints:
        """`offsets`, with an additional boundary at the start of each segment."""
        if self.segment is None:
            return self.offsets
        return np.sort(np.concatenate([self.offsets, self._find_segment_starts(self.segment)]))

    def _find_segment_starts(self, segment: Ints) -> Ints:
        return np.flatnonzero((np.diff(segment) != 0) & (np.diff(self.conversation) == 0)) + 1

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of the ids, texts and message order. Independent of format, times and line breaks."""
        digest = hashlib.sha256()
        for strings in (self.conversations, self.authors, self.text):
            for start in range(0, len(strings), 100_000):
                batch = map(fold_lines, strings[start : start + 100_000])
                digest.update("\n".join(batch).encode() + b"\n")
        for numbers in (self.offsets, self.segment_offsets, self.author, self.line):
            digest.update(numbers.astype("<i8").tobytes())
        return digest.hexdigest()

    def select(self, mask: Bools) -> Corpus:
        """Return the conversations that `mask` selects, with only their authors."""
        rows = np.flatnonzero(mask[self.conversation])
        authors, codes = encode_categories(self.authors[a] for a in self.author[rows].tolist())
        conversations = [self.conversations[c] for c in np.flatnonzero(mask).tolist()]
        return self._take_rows(
            rows, conversations, authors, compute_offsets(np.diff(self.offsets)[mask]), codes
        )

    def take_and_renumber(self, rows: Ints) -> Corpus:
        """Return the messages at `rows` with new line numbers. `rows` must be in conversation order."""
        if len(rows) == len(self) and (np.diff(rows) > 0).all():
            return replace(self, line=rows - self.offsets[self.conversation] + 1)
        conversation_index = self.conversation[rows]
        offsets = compute_offsets(np.bincount(conversation_index, minlength=len(self.conversations)))
        authors, codes = _renumber_authors(self.authors, self.author[rows])
        subset = self._take_rows(rows, self.conversations, authors, offsets, codes)
        return replace(subset, line=np.arange(len(rows)) - offsets[conversation_index] + 1)

    def _take_rows(
        self, rows: Ints, conversations: Sequence[str], authors: Sequence[str], offsets: Ints, author: Ints
    ) -> Corpus:
        return Corpus(
            conversations,
            authors,
            offsets,
            author,
            line=self.line[rows],
            text=[self.text[i] for i in rows.tolist()],
            time=_take_strings(self.time, rows),
            segment=None if self.segment is None else self.segment[rows],
            origin=self.origin,
            message_id=_take_strings(self.message_id, rows),
            recipient=_take_strings(self.recipient, rows),
            is_minor=self.is_minor,
        )

    def keys(self, message_mask: Bools) -> frozenset[LineKey]:
        """Return the (conversation, line) keys of the messages that `message_mask` selects."""
        conversation_indexes, lines = (
            self.conversation[message_mask].tolist(),
            self.line[message_mask].tolist(),
        )
        return frozenset(
            (self.conversations[c], line) for c, line in zip(conversation_indexes, lines, strict=True)
        )


@dataclass(frozen=True)
class Labels:
    """The target authors and, if known, the target lines; or reviewers' verdicts."""

    authors: frozenset[str]
    lines: frozenset[LineKey] | None = None
    confirmed: frozenset[str] = frozenset()  # Positive conversations, even if their target is unknown.
    # None: every other conversation is negative. Otherwise only these are, and the rest are unreviewed.
    cleared: frozenset[str] | None = None
    # The targets that a verdict or a label column marks, each with the conversation that holds the mark.
    speakers: frozenset[SpeakerKey] | None = None
    inferred_authors: frozenset[str] = frozenset()  # The subset of `authors` that only `speakers` supports.

    @classmethod
    def from_speakers(cls, speakers: Iterable[SpeakerKey]) -> Labels:
        """Build labels in which an author who is marked in one conversation is a target in all."""
        keys = frozenset(speakers)
        authors = frozenset(author for _, author in keys)
        return cls(authors, speakers=keys, inferred_authors=authors)

    def isolate_conversations(self) -> Labels:
        """Return labels in which a mark applies only to its own conversation. Listed authors are kept.

        Differential privacy needs this: otherwise one conversation's mark changes the gradients of others.
        """
        return replace(self, authors=self.authors - self.inferred_authors, inferred_authors=frozenset())

    def restrict_to(self, corpus: Corpus) -> Labels:
        """Return the labels of this corpus's conversations and authors. A mark applies throughout it."""
        conversations = frozenset(corpus.conversations)
        speakers = frozenset(key for key in self.speakers or () if key[0] in conversations)
        authors = self.authors.intersection(corpus.authors) | {author for _, author in speakers}
        return Labels(
            authors,
            None if self.lines is None else frozenset(key for key in self.lines if key[0] in conversations),
            self.confirmed & conversations,
            None if self.cleared is None else self.cleared & conversations,
            None if self.speakers is None else speakers,
            authors - (self.authors - self.inferred_authors),
        )

    def mark_target_messages(self, corpus: Corpus) -> Bools:
        """Return, for each message, whether its author is a target in its conversation."""
        is_target = self.mark_target_authors(corpus)[corpus.author]
        if isolated := {key for key in self.speakers or () if key[1] not in self.authors}:
            is_marked = _mark_members(corpus.conversations, frozenset(key[0] for key in isolated))
            for row in np.flatnonzero(is_marked[corpus.conversation]).tolist():
                key = corpus.conversations[corpus.conversation[row]], corpus.authors[corpus.author[row]]
                is_target[row] |= key in isolated
        return is_target

    def mark_target_authors(self, corpus: Corpus) -> Bools:
        """Return, for each of `corpus.authors`, whether the author is a target."""
        return _mark_members(corpus.authors, self.authors)

    def mark_positive_conversations(self, corpus: Corpus) -> Bools:
        """Mark confirmed conversations and, except under verdicts, those in which a target writes."""
        positive = _mark_members(corpus.conversations, self.confirmed)
        if self.cleared is None:
            positive[corpus.conversation[self.mark_target_messages(corpus)]] = True
        return positive

    def mark_negative_conversations(self, corpus: Corpus) -> Bools:
        """Mark the known negatives. An unreviewed conversation is neither positive nor negative."""
        is_not_positive = ~self.mark_positive_conversations(corpus)
        return (
            is_not_positive
            if self.cleared is None
            else is_not_positive & _mark_members(corpus.conversations, self.cleared)
        )


def _mark_members(ids: Sequence[str], members: frozenset[str]) -> Bools:
    if not members:
        return np.zeros(len(ids), bool)
    return np.fromiter(map(members.__contains__, ids), bool, len(ids))
