"""Rename tables and columns, allow edited messages, and add ranking columns."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0002", "0001"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

_TABLE_RENAMES = {"people": "user_ages", "voices": "participant_signals", "model_people": "model_users"}
_COLUMN_RENAMES = {
    "conversations": {
        "name": "id",
        "model": "model_fingerprint",
        "active": "active_at",
        "changes": "pending_changes",
        "peak": "peak_score",
    },
    "messages": {"chat": "conversation_key", "received": "received_at", "cues": "signal_scores"},
    "user_ages": {"person": "user_id", "minor": "is_minor", "changed": "needs_reranking"},
    "ranks": {
        "chat": "conversation_key",
        "left_out": "reviewed",
        "learned": "learned_score",
        "nearness": "flag_proximity",
    },
    "participant_signals": {"chat": "conversation_key", "person": "user_id", "cue": "signal_index"},
    "model_users": {"person": "user_id"},
    "outbox": {"due": "due_at"},
}
_SINGLE_COLUMN_INDEXES = (("people", "changed"), ("voices", "chat"), ("voices", "person"), ("outbox", "due"))


def upgrade() -> None:
    _rename_tables_and_columns()
    _allow_edited_messages()
    _add_ranking_columns()
    _index_transcripts()
    _add_conversation_summaries()
    _add_queue_entries()
    _add_daily_counts()
    _add_corrections()
    _index_audit_log()
    _add_reports()
    _add_queue_filters()
    _add_participants()


def _rename_tables_and_columns() -> None:
    """Rename in place, which copies no rows. SQLite cannot rename an index, so those are recreated."""
    for old_name, new_name in _TABLE_RENAMES.items():
        op.rename_table(old_name, new_name)
    for table, renames in _COLUMN_RENAMES.items():
        for old_name, new_name in renames.items():
            op.alter_column(table, old_name, new_column_name=new_name)
    for old_table, old_column in _SINGLE_COLUMN_INDEXES:
        table = _TABLE_RENAMES.get(old_table, old_table)
        column = _COLUMN_RENAMES[table][old_column]
        op.drop_index(f"ix_{old_table}_{old_column}", table)
        op.create_index(f"ix_{table}_{column}", table, [column])


def _allow_edited_messages() -> None:
    """Let messages with different content share an id."""
    op.drop_index("delivered", "messages")
    op.create_index("ix_messages_id", "messages", ["conversation_key", "id"])
    op.add_column("messages", sa.Column("digest", sa.BigInteger()))
    op.create_table(
        "message_digests",
        sa.Column("digest", KEY, primary_key=True, autoincrement=False),
        sa.Column("conversation_key", KEY, nullable=False),
    )


def _add_ranking_columns() -> None:
    """Add what ranking derives from the messages. The service fills it in when it scores them again."""
    op.add_column("messages", sa.Column("says_minor", sa.Boolean()))
    is_stated = sa.text("says_minor IS NOT NULL")
    op.create_index(
        "age_statements", "messages", ["author"], sqlite_where=is_stated, postgresql_where=is_stated
    )
    op.add_column("user_ages", sa.Column("recorded_at", sa.Double()))
    op.add_column("participant_signals", sa.Column("attributed", sa.Boolean()))
    op.add_column("ranks", sa.Column("by_signals", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.drop_index("queue", "ranks")
    descending = [
        sa.text(f"{name} DESC")
        for name in ("flagged", "learned_score", "queued", "priority", "flag_proximity")
    ]
    op.create_index("queue", "ranks", ["reviewed", *descending, "conversation_key"])
    is_selected = (sa.column("by_signals", sa.Boolean()) & ~sa.column("flagged", sa.Boolean())).is_(True)
    op.create_index(
        "signal_queue",
        "ranks",
        [*descending[2:], "conversation_key"],
        sqlite_where=is_selected,
        postgresql_where=is_selected,
    )
    op.execute("DELETE FROM settings WHERE name = 'cues'")


def _add_queue_entries() -> None:
    """Record the current queue. An entry's waiting time starts at its warning, or else its last message."""
    op.create_table(
        "queue_entries",
        sa.Column("conversation_key", KEY, primary_key=True, autoincrement=False),
        sa.Column("queued_at", sa.Double(), nullable=False),
        sa.Column("announced", sa.Boolean(), nullable=False, server_default=sa.true()),
    )
    op.create_index("ix_queue_entries_queued_at", "queue_entries", ["queued_at"])
    op.execute(
        "INSERT INTO queue_entries (conversation_key, queued_at)"
        " SELECT conversation_key, coalesce(warnings.at, active_at) FROM ranks"
        " JOIN conversations ON conversations.key = conversation_key"
        " LEFT JOIN warnings ON warnings.conversation = conversations.id WHERE queued AND NOT reviewed"
    )


def _add_corrections() -> None:
    op.create_table(
        "corrections",
        sa.Column("id", KEY, primary_key=True),
        sa.Column("message_key", KEY, nullable=False),
        sa.Column("signal", sa.Text(), nullable=False),
        sa.Column("is_positive", sa.Boolean(), nullable=False),
        sa.Column("reviewer", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("batch", sa.BigInteger()),
        sqlite_autoincrement=True,
    )


def _add_daily_counts() -> None:
    """Backfill the counts from the rows that are still stored."""
    op.create_table(
        "daily_counts",
        sa.Column("day", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("value", sa.BigInteger(), nullable=False),
    )
    # SQLite's CAST truncates, and PostgreSQL's rounds.
    day = "CAST({} / 86400 AS INTEGER)" if op.get_bind().dialect.name == "sqlite" else "floor({} / 86400)"
    for name, time_column, source in (
        ("messages", "received_at", "messages"),
        ("warnings", "at", "warnings"),
        ("queued", "queued_at", "queue_entries"),
        ("confirmed", "at", "verdicts WHERE undone_at IS NULL AND confirmed"),
        ("cleared", "at", "verdicts WHERE undone_at IS NULL AND NOT confirmed"),
    ):
        op.execute(
            f"INSERT INTO daily_counts SELECT {day.format(time_column)}, '{name}', count(*)"
            f" FROM {source} GROUP BY 1"
        )


def _index_audit_log() -> None:
    for column in ("who", "action", "conversation", "person", "at"):
        op.create_index(f"ix_audit_log_{column}", "audit_log", [column, "id"])


def _index_transcripts() -> None:
    columns = ["conversation_key", "line", "author", "recipient"]
    op.create_index("ix_messages_line", "messages", columns[:2], sqlite_where=sa.false())
    op.create_index("ix_messages_outline", "messages", columns, postgresql_where=sa.false())
    for name, columns, condition in (
        ("empty_messages", ["conversation_key"], sa.text("text = ''")),
        ("scored_messages", ["conversation_key", "signal_scores"], sa.text("length(signal_scores) > 0")),
    ):
        op.create_index(name, "messages", columns, sqlite_where=condition, postgresql_where=condition)


def _add_conversation_summaries() -> None:
    op.create_table(
        "conversation_summaries",
        sa.Column("conversation_key", KEY, primary_key=True, autoincrement=False),
        sa.Column("summary", sa.LargeBinary(), nullable=False),
    )


def _add_reports() -> None:
    op.create_table(
        "reports",
        sa.Column("key", KEY, primary_key=True),
        sa.Column("id", sa.Text(), nullable=False, unique=True),
        sa.Column("conversation", sa.Text(), nullable=False, index=True),
        sa.Column("reporter", sa.Text()),
        sa.Column("reported", sa.Text(), index=True),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("is_expedited", sa.Boolean(), nullable=False),
        sa.Column("rank_before", sa.Integer()),
        sa.Column("priority_before", sa.Double()),
        sa.Column("was_queued", sa.Boolean(), nullable=False),
        sa.Column("verdict_id", KEY),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_reports_reporter", "reports", ["reporter", "is_expedited", "received_at"])


def _add_queue_filters() -> None:
    """Add the columns that the service fills in when it ranks the conversations again."""
    op.add_column("queue_entries", sa.Column("report_order", KEY))
    for name in ("is_expedited", "reopened", "has_minor", "unsupported_language"):
        op.add_column(
            "queue_entries", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
        )
    op.add_column("queue_entries", sa.Column("signals", sa.Text()))


def _add_participants() -> None:
    """Index conversations and verdicts by user."""
    op.create_table(
        "participants",
        sa.Column("user_id", sa.Text(), primary_key=True),
        sa.Column("conversation_key", KEY, primary_key=True, autoincrement=False),
        sqlite_with_rowid=False,
    )
    op.execute(
        "INSERT INTO participants SELECT author, conversation_key FROM messages WHERE author <> ''"
        " UNION SELECT recipient, conversation_key FROM messages WHERE recipient <> ''"
    )
    is_named = sa.text("author IS NOT NULL")
    op.create_index(
        "ix_verdicts_author", "verdicts", ["author"], sqlite_where=is_named, postgresql_where=is_named
    )
