"""Logs an exception's type and location. Its message may quote chat text, so it is never logged."""

import logging
import traceback

from groomwatch.database.disk_space import is_disk_full_error

_log = logging.getLogger(__name__)


def log_error(operation: str, error: BaseException) -> None:
    if is_disk_full_error(error):
        _log.error("%s failed: the disk is full.", operation)
        return
    cause = getattr(error, "orig", error)  # The database driver's exception, if SQLAlchemy wrapped one.
    code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None) or ""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "groomwatch" in frame.filename]
    locations = ", ".join(f"{frame.name}:{frame.lineno}" for frame in frames)
    _log.error("%s failed: %s %s in %s.", operation, type(cause).__name__, code, locations)
