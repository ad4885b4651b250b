"""The review queue and its entries. Their attributes are part of the Python API."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from chatcore.detection.model_files import ModelInfo

QueueUnit = Literal["conversation", "account"]
MinorStatus = Literal["known", "says"]
QueueReason = Literal["warning", "author", "shortlist", "stages", "next_best", "report"]


@dataclass(frozen=True)
class EntryLine:
    """One message of an entry."""

    line: int
    author: str
    score: float | None  # Its contribution to the author's score; None without a model.
    stages: tuple[str, ...]
    signals: tuple[str, ...]
    id: str | None  # The platform's message id.
    time: str | None
    text: str | None = field(repr=False)  # The original text; None without `show_text`.


@dataclass(frozen=True)
class Participant:
    """An author or recipient in a conversation."""

    id: str
    minor: MinorStatus | None
    messages: int
    signals: tuple[str, ...]
    age_conflict: bool  # An adult on record who states that they are under 18.


@dataclass(frozen=True)
class Timeline:
    """The model's scores and the stages over a conversation's non-empty messages."""

    values: list[float]  # Each non-empty message's window score; empty without a model.
    marks: dict[int, tuple[str, ...]]  # The stages that first fire at each message, counted from 1.


@dataclass(frozen=True)
class ConversationEntry:
    """The queue entry of one conversation."""

    rank: int
    conversation: str
    author: str | None  # The attributed author; None unless the evidence points to one user.
    flagged: bool  # Flagged for review, by a warning or by the model's decision on an author.
    reasons: tuple[QueueReason, ...]
    why: str  # The explanation of the reasons, in sentences.
    priority: float
    score: float | None  # The score of `author`, or else the highest author score; None without a model.
    warning_message: int | None  # The position among the non-empty messages, from 1.
    warning_line: int | None
    messages: int  # The number of non-empty messages.
    stages: tuple[str, ...]  # By descending weight.
    signals: tuple[str, ...]
    participants: tuple[Participant, ...]
    first_time: str | None
    last_time: str | None
    reopened: bool  # It has a verdict, but later messages give a new reason.
    unsupported_language: str | None  # Its language, if the signals do not support it.
    lines: tuple[EntryLine, ...]  # The highest-scoring messages, in conversation order.
    timeline: Timeline | None = field(repr=False)
    transcript: tuple[EntryLine, ...] = field(
        repr=False
    )  # Every non-empty message; empty without `show_text`.


@dataclass(frozen=True)
class AccountEntry:
    """The queue entry of one user or, where the evidence is attributed to nobody, of one conversation."""

    rank: int
    author: str | None
    flagged: bool
    why: str
    priority: float
    contacts: tuple[str, ...]  # The users who share a conversation with the account.
    signals: Mapping[str, int]  # The number of conversations in which each fires, in descending order.
    conversations: tuple[str, ...]  # The conversations grouped under the account, in queue order.
    best: tuple[ConversationEntry, ...]  # The entries of the first `MAX_ACCOUNT_CONVERSATIONS` of those.
    minor: MinorStatus | None  # "says" or None, since a minor on record has no account entry
    age_conflict: bool  # As `Participant.age_conflict`.


@dataclass(frozen=True, kw_only=True)
class ReviewQueue:
    """What `Model.scan` returns: a sequence of entries, and the counts and settings of the scan."""

    entries: Sequence[ConversationEntry | AccountEntry]
    by: QueueUnit
    conversations: int  # The number scanned.
    queued: int  # The number of queued entries. With `top`, `entries` can have fewer or more.
    flagged: int
    excluded: int  # The number of conversations excluded by their verdicts.
    source: str
    date: datetime
    model: ModelInfo | None
    model_name: str
    weights: Mapping[str, float]
    descriptions: Mapping[str, str]  # By signal name; empty with word lists alone.
    unknown_language: float  # The fraction of the text in a language that the signals do not support.
    language_note: str
    unsupported_conversations: int  # The number in such a language; 0 without signals.
    show_text: bool

    def __iter__(self) -> Iterator[ConversationEntry | AccountEntry]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> ConversationEntry | AccountEntry:
        return self.entries[index]

    @property
    def summary(self) -> str:
        """The counts of the scan, as a paragraph."""
        scanned, unit = format_count(self.conversations, "conversation"), self.by
        if self.model is None:
            basis = "signals" if self.descriptions else "word lists alone"
            sentences = [
                "No model: nobody is flagged.",
                f"From {scanned}, {format_count(self.queued, unit)} queued by {basis}.",
                "This is a ranking, and harmless chat can be high in it.",
            ]
        else:
            sentences = [
                f"From {scanned}, {format_count(self.flagged, unit)} flagged for review and "
                f"{self.queued - self.flagged:,} more queued. A flag is not evidence."
            ]
        if len(self) < self.queued:
            sentences.append(f"Showing the first {len(self):,}.")
        elif len(self) > self.queued:
            sentences.append(f"Filled up with the {len(self) - self.queued:,} next best.")
        if self.excluded:
            sentences.append(f"Left out {format_count(self.excluded, 'conversation')} with a verdict.")
        sentences.append(self.language_note)
        if self.unsupported_conversations:
            unsupported = format_count(self.unsupported_conversations, "conversation")
            sentences.append(f"The signals do not support the language of {unsupported}.")
        return " ".join(filter(None, sentences))

    @property
    def caveat(self) -> str:
        """The warning that applies to a demo model, or ""."""
        return get_demo_caveat(self.model)


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, such as "1,200 conversations"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def get_demo_caveat(model: ModelInfo | None) -> str:
    """Return a warning if `model` was trained on the demo corpus, and otherwise ""."""
    if model is not None and model.trained_on == "demo":
        return "Demo model: it learned from generated, harmless chat and does not detect grooming."
    return ""
