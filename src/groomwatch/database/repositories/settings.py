"""The store's key-value settings."""

from sqlalchemy import Connection, select

from groomwatch.database.schema import (
    settings,
)
from groomwatch.database.statements import (
    upsert_rows,
)

SCRUB_DUE = "scrub"  # Non-empty from an erasure's commit until a scrub has succeeded.
SCORER_FINGERPRINT = "scorer"  # Of the scorer that computed `messages.signal_scores`.
RANKING_FINGERPRINT = "ranked by"  # Of the model and the weights that computed `ranks`.
APPLIED_RATES = "ranked with rates"  # The indicators' rates behind `ranks`, as a JSON list.
STARTUP_MODEL_CHECKSUM = "given model"  # Of the last start's `--model`.
HAS_RERANKER = "learned"  # Non-empty while a reranker orders the queue.
RESCORING_SINCE = "rescoring since"  # A Unix time, until the stored messages have been scored again.
LAST_COUNTED_MESSAGE = "last counted message"  # Up to this key, rescoring adds nothing to the daily counts.
LAST_CORRECTION_BATCH = "last correction batch"
DESK_NOTICE = "notice"
WRITE_PROBE = "write probe"


def get_setting(connection: Connection, name: str) -> str:
    """Return the setting's value, or "" if it is not set."""
    return connection.scalar(select(settings.c.value).where(settings.c.name == name)) or ""


def set_setting(connection: Connection, name: str, value: str) -> None:
    upsert_rows(connection, settings, [{"name": name, "value": value}])
