"""Models that were trained from verdicts, and the users in their training data."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, select

from groomwatch.database.schema import (
    model_users,
    models,
)
from groomwatch.database.statements import (
    delete_in,
    execute_in,
    insert_rows,
)


def insert_model(
    connection: Connection, name: str, admin: str, measurements: Mapping[str, Any], user_ids: Iterable[str]
) -> None:
    """Insert a model. `measurements` has the columns `details`, `alert_rate` and `measured_on`."""
    connection.execute(
        models.insert(), {"name": name, "created": time.time(), "created_by": admin, **measurements}
    )
    insert_rows(connection, model_users, [{"user_id": user_id, "model": name} for user_id in user_ids])


def list_models(connection: Connection) -> list[dict[str, Any]]:
    """Return every model, newest first. `live` is true for the promoted one."""
    rows = connection.execute(select(models).order_by(models.c.created.desc())).mappings()
    return [{**row, "live": row["promoted_at"] is not None} for row in rows]


def get_alert_rate(connection: Connection, name: str) -> float | None:
    return connection.scalar(select(models.c.alert_rate).where(models.c.name == name))


def get_promoted_name(connection: Connection) -> str | None:
    return connection.scalar(select(models.c.name).where(models.c.promoted_at.is_not(None)))


def clear_promotion(connection: Connection) -> None:
    connection.execute(models.update().values(promoted_at=None, promoted_by=None))


def mark_promoted(connection: Connection, name: str, admin: str) -> None:
    connection.execute(
        models.update().where(models.c.name == name).values(promoted_at=time.time(), promoted_by=admin)
    )


def delete_unpromoted_model(connection: Connection, name: str) -> bool:
    """Delete the model, and return False if it is missing or promoted."""
    if not connection.execute(
        models.delete().where(models.c.name == name, models.c.promoted_at.is_(None))
    ).rowcount:
        return False
    delete_in(connection, model_users.c.model, [name])
    return True


def list_user_models(connection: Connection, user_id: str) -> list[str]:
    """Return the sorted names of the models whose training data includes the user."""
    return sorted(connection.scalars(select(model_users.c.model).where(model_users.c.user_id == user_id)))


def remove_training_user(connection: Connection, user_id: str) -> None:
    """Delete the user's id, and count the erasure against each model that was trained on the user."""
    increment = models.update().values(erased=models.c.erased + 1)
    execute_in(connection, increment, models.c.name, list_user_models(connection, user_id))
    delete_in(connection, model_users.c.user_id, [user_id])
