"""Adapt the trainers' warnings and errors to a benchmark, which runs them many times and has other flags."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from chatcore.errors import InputError

_PACKAGE_LOGGERS = ("chatcore", "federated", "groomwatch", "pan12")
_BENCHMARK_FLAGS = {"cache", "data", "force", "lexicon", "no-cache", "only", "output", "print", "seeds"}
# Any other flag is a key of a system's `options`.
_PLAN_KEYS = {
    "all-windows": "`all-windows`",
    "authors": "`train-authors` or `test-authors` under [data]",
    "column": "`columns` under [data]",
    "encoding": "`encoding` under [data]",
    "lines": "`test-lines` under [data]",
}

log = logging.getLogger(__name__)


def add_plan_hint(message: str) -> str:
    """Append the plan key for each flag in `message` that the `benchmark` command does not have."""
    flags = dict.fromkeys(re.findall(r"(?<!\S)--([a-z][a-z-]*)", message))
    hints = [
        f"--{flag} is {_PLAN_KEYS.get(flag, f'the option `{flag}`')}"
        for flag in flags
        if flag not in _BENCHMARK_FLAGS
    ]
    return f"{message} In a plan, {', and '.join(hints)}." if hints else message


class _RepetitionFilter(logging.Filter):
    """Passes the first warning with each format string, with plan hints, and each other message once."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_keys: set[tuple[str, str]] = set()

    def filter(self, record: logging.LogRecord) -> bool | logging.LogRecord:
        is_warning = record.levelno == logging.WARNING
        key = record.name, str(record.msg) if is_warning else record.getMessage()
        if key in self._logged_keys:
            return False
        self._logged_keys.add(key)
        if not is_warning:
            return True
        return logging.makeLogRecord(vars(record) | {"msg": add_plan_hint(record.getMessage()), "args": ()})


@contextmanager
def adapt_messages() -> Iterator[None]:
    """Log each message once, reword scikit-learn's ConvergenceWarning, and add plan hints to errors."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        show_other_warning = warnings.showwarning

        def show_warning(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
            if category.__name__ == "ConvergenceWarning":  # Compared by name, to avoid importing sklearn.
                log.warning("A solver reached its iteration limit, so its model may be slightly underfitted.")
            else:
                show_other_warning(message, category, *args, **kwargs)

        warnings.showwarning = show_warning
        # A logger's own filters do not see the records of its descendants, so the handlers are filtered.
        for handler in {handler for name in _PACKAGE_LOGGERS for handler in logging.getLogger(name).handlers}:
            repetition_filter = _RepetitionFilter()
            handler.addFilter(repetition_filter)
            stack.callback(handler.removeFilter, repetition_filter)
        try:
            yield
        except InputError as error:
            error.args = (add_plan_hint(str(error)),)
            raise
