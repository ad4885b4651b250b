"""The store's tables. A change here needs a file in `migrations/versions`. Times are Unix seconds."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    false,
    func,
    literal_column,
    true,
)

_ESCAPED = re.compile("\uffff(.)")  # U+FFFF is a noncharacter, reserved for internal use.


class _PostgresText(TypeDecorator[str]):
    """Escapes NUL, which PostgreSQL rejects and any message can contain."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: str | None, dialect: Any) -> str | None:
        return value and value.replace("\uffff", "\uffff1").replace("\0", "\uffff0")

    def process_result_value(self, value: str | None, dialect: Any) -> str | None:
        return value and _ESCAPED.sub(lambda match: "\0" if match[1] == "0" else "\uffff", value)


AnyText = Text().with_variant(_PostgresText(), "postgresql")
Key = BigInteger().with_variant(Integer(), "sqlite")  # SQLite's rowid must be an INTEGER.

metadata = MetaData()


RequiredColumn: Callable[..., Column[Any]] = partial(Column, nullable=False)


settings = Table("settings", metadata, Column("name", Text, primary_key=True), RequiredColumn("value", Text))

conversations = Table(
    "conversations",
    metadata,
    Column("key", Key, primary_key=True, autoincrement=False),
    RequiredColumn("id", AnyText, unique=True),  # The platform's identifier.
    RequiredColumn("state", LargeBinary),  # The streaming state, in MessagePack.
    RequiredColumn("model_fingerprint", Text),  # Of the model that computed the state's digests.
    RequiredColumn("active_at", Double),  # When the last new message arrived.
    RequiredColumn("pending_changes", Integer),  # Positive until the conversation is ranked again.
    # The highest score, rounded. It orders the backlog, and is made negative to defer a conversation.
    RequiredColumn("peak_score", Double),
)
# A bound parameter in place of the 0 would hide from SQLite that the index applies.
IS_UNRANKED = conversations.c.pending_changes > literal_column("0")
Index("unranked", conversations.c.peak_score, sqlite_where=IS_UNRANKED, postgresql_where=IS_UNRANKED)

messages = Table(
    "messages",
    metadata,
    Column("key", Key, primary_key=True),  # In order of arrival.
    RequiredColumn("conversation_key", Key),
    RequiredColumn("id", AnyText),
    RequiredColumn("line", BigInteger),
    RequiredColumn("author", AnyText),
    RequiredColumn("recipient", AnyText),
    RequiredColumn("time", AnyText),  # As the platform formatted it.
    RequiredColumn("text", AnyText),
    RequiredColumn("received_at", Double),
    Column("signal_scores", LargeBinary),  # float32. Empty if all are low, and NULL until scored.
    Column("says_minor", Boolean),  # True if the author states an age under 18, and otherwise NULL.
    Column("digest", BigInteger),  # Of the message as received, if a quote was then removed.
    Index("ix_messages_id", "conversation_key", "id"),  # Not unique: an edit reuses its original's id.
    # The users let SQLite filter a room without reading its rows. In PostgreSQL they could overflow an entry.
    Index("ix_messages_line", "conversation_key", "line", sqlite_where=false()),
    Index("ix_messages_outline", "conversation_key", "line", "author", "recipient", postgresql_where=false()),
    sqlite_autoincrement=True,
)

# A long conversation's older messages, as counts and scores. It holds no id or text, and can be recomputed.
conversation_summaries = Table(
    "conversation_summaries",
    metadata,
    Column("conversation_key", Key, primary_key=True, autoincrement=False),
    RequiredColumn("summary", LargeBinary),  # MessagePack.
)

# What `watch --state` has received. It stores no messages, so it detects duplicates by these digests.
message_digests = Table(
    "message_digests",
    metadata,
    Column("digest", Key, primary_key=True, autoincrement=False),
    RequiredColumn("conversation_key", Key),
)

STATES_MINOR = messages.c.says_minor.is_not(None)
Index("age_statements", messages.c.author, sqlite_where=STATES_MINOR, postgresql_where=STATES_MINOR)
IS_EMPTY = messages.c.text == literal_column("''")
Index("empty_messages", messages.c.conversation_key, sqlite_where=IS_EMPTY, postgresql_where=IS_EMPTY)
HAS_SCORES = func.length(messages.c.signal_scores) > literal_column("0")
Index(
    "scored_messages",
    *messages.c["conversation_key", "signal_scores"],
    sqlite_where=HAS_SCORES,
    postgresql_where=HAS_SCORES,
)

# Users whose age is on record or stated in a message.
user_ages = Table(
    "user_ages",
    metadata,
    Column("user_id", AnyText, primary_key=True),
    Column("is_minor", Boolean),  # By the platform's records
    Column("recorded_at", Double),  # The time of the message that set `is_minor`, if it parses.
    RequiredColumn(
        "says_minor", Boolean
    ),  # Whether the user's conversations were ranked with an age statement
    RequiredColumn("needs_reranking", Boolean, index=True),
)

warnings = Table(
    "warnings",
    metadata,
    Column("conversation", AnyText, primary_key=True),
    RequiredColumn("message", BigInteger),
    RequiredColumn("line", BigInteger),
    Column("time", AnyText),
    RequiredColumn("score", Double),
    RequiredColumn("at", Double),
)

# Each conversation's sort key in the review queue.
ranks = Table(
    "ranks",
    metadata,
    Column("conversation_key", Key, primary_key=True, autoincrement=False),
    RequiredColumn("reviewed", Boolean),  # Its verdict excludes it from the queue.
    RequiredColumn("flagged", Boolean),
    RequiredColumn("learned_score", Double),  # The reranker's score, or 0.
    RequiredColumn("queued", Boolean),
    RequiredColumn("priority", Double),
    RequiredColumn("flag_proximity", Double),
    RequiredColumn("by_signals", Boolean, server_default=false()),  # `Ranking.queued_by_signals`
)
_SIGNAL_ORDER = [column.desc() for column in ranks.c["queued", "priority", "flag_proximity"]]
Index(
    "queue",
    ranks.c.reviewed,
    ranks.c.flagged.desc(),
    ranks.c.learned_score.desc(),
    *_SIGNAL_ORDER,
    ranks.c.conversation_key,
)
# Both flags are one expression, so that SQLite does not prefer the index above, which has every row.
IN_SIGNAL_ORDER = (ranks.c.by_signals & ~ranks.c.flagged).is_(True)
Index(
    "signal_queue",
    *_SIGNAL_ORDER,
    ranks.c.conversation_key,
    sqlite_where=IN_SIGNAL_ORDER,
    postgresql_where=IN_SIGNAL_ORDER,
)

# The conversations that are in the review queue now. `service.queue_tracking` maintains it.
queue_entries = Table(
    "queue_entries",
    metadata,
    Column("conversation_key", Key, primary_key=True, autoincrement=False),
    RequiredColumn("queued_at", Double, index=True),
    Column("report_order", Key),  # The key of its first open report, or of the first expedited one.
    RequiredColumn("is_expedited", Boolean, server_default=false()),
    # For the queue's filters:
    RequiredColumn("reopened", Boolean, server_default=false()),
    RequiredColumn("has_minor", Boolean, server_default=false()),
    RequiredColumn("unsupported_language", Boolean, server_default=false()),
    Column("signals", Text),  # Each name between two line feeds.
    RequiredColumn("announced", Boolean, server_default=true()),  # Counted, and sent to the webhook.
)

# Counters for each UTC day. They hold no ids, so retention and erasure leave them unchanged.
daily_counts = Table(
    "daily_counts",
    metadata,
    Column("day", Integer, primary_key=True, autoincrement=False),  # Days since 1970-01-01.
    Column("name", Text, primary_key=True),
    RequiredColumn("value", BigInteger),
)

# Each participant's signals, in the conversations that are queued or have a signal.
participant_signals = Table(
    "participant_signals",
    metadata,
    RequiredColumn("conversation_key", Key, index=True),
    RequiredColumn("user_id", AnyText, index=True),
    Column("signal_index", Integer),  # NULL in the row that each participant has
    # Set in that row of the conversation's account: whether this conversation alone lists the account.
    Column("attributed", Boolean),
)

# A conversation's verdict is its latest one that was not undone.
verdicts = Table(
    "verdicts",
    metadata,
    Column("id", Key, primary_key=True),
    RequiredColumn("conversation", AnyText, index=True),
    RequiredColumn("confirmed", Boolean),
    Column("author", AnyText),
    RequiredColumn("note", AnyText),
    RequiredColumn("messages", BigInteger),  # The number of stored, non-empty messages that it covers.
    RequiredColumn("reviewer", Text),
    RequiredColumn("at", Double),
    Column("undone_at", Double),
    Column("undone_by", Text),
    sqlite_autoincrement=True,
)

# A reviewer's label for one signal on one message. It is deleted with the message.
corrections = Table(
    "corrections",
    metadata,
    Column("id", Key, primary_key=True),
    RequiredColumn("message_key", Key),
    RequiredColumn("signal", Text),
    RequiredColumn("is_positive", Boolean),
    RequiredColumn("reviewer", Text),
    RequiredColumn("at", Double),
    Column("batch", BigInteger),  # NULL until an admin applies it.
    sqlite_autoincrement=True,
)

_NAMES_AUTHOR = verdicts.c.author.is_not(None)
Index("ix_verdicts_author", verdicts.c.author, sqlite_where=_NAMES_AUTHOR, postgresql_where=_NAMES_AUTHOR)

# Users' reports. The conversation need not be stored yet.
reports = Table(
    "reports",
    metadata,
    Column("key", Key, primary_key=True),  # In order of arrival.
    RequiredColumn("id", AnyText, unique=True),  # The platform's identifier.
    RequiredColumn("conversation", AnyText, index=True),
    Column("reporter", AnyText),
    Column("reported", AnyText, index=True),
    RequiredColumn("received_at", Double),
    RequiredColumn("is_expedited", Boolean),  # It is within its reporter's daily limit.
    Column("rank_before", Integer),
    Column("priority_before", Double),
    RequiredColumn("was_queued", Boolean),  # By the signals or the model.
    Column("verdict_id", Key),  # The verdict that closed it. NULL while it is open.
    Index("ix_reports_reporter", "reporter", "is_expedited", "received_at"),
    sqlite_autoincrement=True,
)

# The authors and recipients of each conversation's stored messages.
participants = Table(
    "participants",
    metadata,
    Column("user_id", AnyText, primary_key=True),
    Column("conversation_key", Key, primary_key=True, autoincrement=False),
    sqlite_with_rowid=False,
)

claims = Table(
    "claims",
    metadata,
    Column("conversation", AnyText, primary_key=True),
    RequiredColumn("reviewer", Text),
    RequiredColumn("expires", Double),
)

# Models trained from verdicts. Each has a directory in the store's `models`.
models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    RequiredColumn("created", Double),
    RequiredColumn("created_by", Text),
    RequiredColumn("details", JSON, default={}),
    Column("alert_rate", Double),
    Column("measured_on", Integer),  # A number of conversations.
    Column("promoted_at", Double),
    Column("promoted_by", Text),
    RequiredColumn("erased", Integer, default=0),  # Users in its training data who were erased since.
)

model_users = Table(
    "model_users",
    metadata,
    Column("user_id", AnyText, primary_key=True),
    Column("model", Text, primary_key=True),
)

outbox = Table(
    "outbox",
    metadata,
    Column("key", Key, primary_key=True),
    RequiredColumn("id", Text),  # The same in every delivery attempt.
    RequiredColumn("type", Text),
    RequiredColumn("conversation", AnyText),
    RequiredColumn("data", JSON),
    RequiredColumn("at", Double),
    RequiredColumn("attempts", Integer),
    RequiredColumn("due_at", Double, index=True),
    sqlite_autoincrement=True,
)

audit_log = Table(
    "audit_log",
    metadata,
    Column("id", Key, primary_key=True),
    RequiredColumn("at", Double),
    RequiredColumn("who", Text),
    RequiredColumn("action", Text),
    Column("conversation", AnyText),
    Column("person", AnyText),
    RequiredColumn("detail", Text),
    sqlite_autoincrement=True,
)
for _column in audit_log.c["who", "action", "conversation", "person", "at"]:
    Index(f"ix_audit_log_{_column.name}", _column, audit_log.c.id)
