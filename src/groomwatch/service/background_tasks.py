"""Runs periodic tasks in threads."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from groomwatch.service.error_logging import log_error

RETRY_DELAY_SECONDS = 5

type BackgroundTask = Callable[[], float]  # Does one step, and returns the seconds to wait before the next.


@contextmanager
def run_in_background(tasks: Mapping[str, BackgroundTask]) -> Iterator[None]:
    """Repeat each task in its own thread until the block ends. The keys name the tasks in the log."""
    stop_event = threading.Event()
    threads = [
        threading.Thread(target=_repeat_task, args=(name, task, stop_event), daemon=True)
        for name, task in tasks.items()
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop_event.set()
        for thread in threads:
            thread.join()


def _repeat_task(name: str, task: BackgroundTask, stop_event: threading.Event) -> None:
    """Run `task` until `stop_event` is set. A failed step, as on a full disk, is logged and retried."""
    delay = 0.0
    while not stop_event.wait(delay):
        try:
            delay = task()
        except Exception as error:
            log_error(name, error)
            delay = RETRY_DELAY_SECONDS
