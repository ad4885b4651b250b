"""Process-wide setup that only the command line may do: log handlers and signal handlers."""

import logging
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import click

from chatcore.escaping import escape_for_terminal

PACKAGES = ("chatcore", "federated", "groomwatch", "pan12")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(escape_for_terminal(record.getMessage()), err=True)
        if record.exc_info:
            lines = "".join(traceback.format_exception(*record.exc_info)).splitlines()
            click.echo("\n".join(map(escape_for_terminal, lines)), err=True)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Send what the library logs to stderr, once, whatever handlers other libraries install."""
    handler = _StderrHandler()
    with ExitStack() as cleanup:
        for logger in map(logging.getLogger, PACKAGES):
            cleanup.callback(logger.setLevel, logger.level)
            cleanup.callback(setattr, logger, "propagate", logger.propagate)
            cleanup.callback(logger.removeHandler, handler)
            logger.setLevel(logging.INFO)
            logger.propagate = False
            logger.addHandler(handler)
        yield


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind the stack, to remove temporary files. A second signal kills."""

    def raise_system_exit(signal_number: int, frame: object) -> None:
        signal.signal(signal_number, signal.SIG_DFL)
        raise SystemExit(128 + signal_number)  # the shell's exit status for that signal

    with ExitStack() as cleanup:
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            if (
                threading.current_thread() is threading.main_thread()
                and signal.getsignal(signal_number) == signal.SIG_DFL
            ):
                cleanup.callback(
                    signal.signal, signal_number, signal.signal(signal_number, raise_system_exit)
                )
        yield
