"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0001", None

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(name: str, type: Any) -> sa.Column[Any]:
    return sa.Column(name, type, nullable=False)


def upgrade() -> None:
    op.create_table(
        "audit_log",
        _required("id", KEY),
        _required("at", sa.Double()),
        _required("who", sa.Text()),
        _required("action", sa.Text()),
        sa.Column("conversation", sa.Text()),
        sa.Column("person", sa.Text()),
        _required("detail", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "claims",
        _required("conversation", sa.Text()),
        _required("reviewer", sa.Text()),
        _required("expires", sa.Double()),
        sa.PrimaryKeyConstraint("conversation"),
    )
    op.create_table(
        "conversations",
        sa.Column("key", KEY, autoincrement=False, nullable=False),
        _required("name", sa.Text()),
        _required("state", sa.LargeBinary()),
        _required("model", sa.Text()),
        _required("active", sa.Double()),
        _required("changes", sa.Integer()),
        _required("peak", sa.Double()),
        sa.PrimaryKeyConstraint("key"),
        sa.UniqueConstraint("name"),
    )
    op.create_index(
        "unranked",
        "conversations",
        ["peak"],
        sqlite_where=sa.text("changes > 0"),
        postgresql_where=sa.text("changes > 0"),
    )
    op.create_table(
        "messages",
        _required("key", KEY),
        _required("chat", KEY),
        _required("id", sa.Text()),
        _required("line", sa.BigInteger()),
        _required("author", sa.Text()),
        _required("recipient", sa.Text()),
        _required("time", sa.Text()),
        _required("text", sa.Text()),
        _required("received", sa.Double()),
        sa.Column("cues", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("key"),
        sqlite_autoincrement=True,
    )
    op.create_index("delivered", "messages", ["chat", "id"], unique=True)
    op.create_table(
        "model_people",
        _required("person", sa.Text()),
        _required("model", sa.Text()),
        sa.PrimaryKeyConstraint("person", "model"),
    )
    op.create_table(
        "models",
        _required("name", sa.Text()),
        _required("created", sa.Double()),
        _required("created_by", sa.Text()),
        _required("details", sa.JSON()),
        sa.Column("alert_rate", sa.Double()),
        sa.Column("measured_on", sa.Integer()),
        sa.Column("promoted_at", sa.Double()),
        sa.Column("promoted_by", sa.Text()),
        _required("erased", sa.Integer()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "outbox",
        _required("key", KEY),
        _required("id", sa.Text()),
        _required("type", sa.Text()),
        _required("conversation", sa.Text()),
        _required("data", sa.JSON()),
        _required("at", sa.Double()),
        _required("attempts", sa.Integer()),
        _required("due", sa.Double()),
        sa.PrimaryKeyConstraint("key"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_outbox_due", "outbox", ["due"])
    op.create_table(
        "people",
        _required("person", sa.Text()),
        sa.Column("minor", sa.Boolean()),
        _required("says_minor", sa.Boolean()),
        _required("changed", sa.Boolean()),
        sa.PrimaryKeyConstraint("person"),
    )
    op.create_index("ix_people_changed", "people", ["changed"])
    op.create_table(
        "ranks",
        sa.Column("chat", KEY, autoincrement=False, nullable=False),
        _required("left_out", sa.Boolean()),
        _required("flagged", sa.Boolean()),
        _required("learned", sa.Double()),
        _required("queued", sa.Boolean()),
        _required("priority", sa.Double()),
        _required("nearness", sa.Double()),
        sa.PrimaryKeyConstraint("chat"),
    )
    op.create_index("queue", "ranks", ["left_out", "flagged", "learned", "queued", "priority", "nearness"])
    op.create_table(
        "settings",
        _required("name", sa.Text()),
        _required("value", sa.Text()),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "verdicts",
        _required("id", KEY),
        _required("conversation", sa.Text()),
        _required("confirmed", sa.Boolean()),
        sa.Column("author", sa.Text()),
        _required("note", sa.Text()),
        _required("messages", sa.BigInteger()),
        _required("reviewer", sa.Text()),
        _required("at", sa.Double()),
        sa.Column("undone_at", sa.Double()),
        sa.Column("undone_by", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_verdicts_conversation", "verdicts", ["conversation"])
    op.create_table(
        "voices", _required("chat", KEY), _required("person", sa.Text()), sa.Column("cue", sa.Integer())
    )
    op.create_index("ix_voices_chat", "voices", ["chat"])
    op.create_index("ix_voices_person", "voices", ["person"])
    op.create_table(
        "warnings",
        _required("conversation", sa.Text()),
        _required("message", sa.BigInteger()),
        _required("line", sa.BigInteger()),
        sa.Column("time", sa.Text()),
        _required("score", sa.Double()),
        _required("at", sa.Double()),
        sa.PrimaryKeyConstraint("conversation"),
    )
