"""A service that holds the demo corpus, with no model and no verdicts."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from groomwatch.database.repositories.settings import DESK_NOTICE
from groomwatch.demo_corpus import generate_demo_corpus
from groomwatch.service.service import Service

_NOTICE = (
    "Demo: generated, harmless chat between adults. Confirm the pushy scammers, and watch the queue learn."
)


@contextmanager
def open_demo_service() -> Iterator[Service]:
    """Yield the service on a temporary store, which is deleted afterwards."""
    with (
        tempfile.TemporaryDirectory(prefix="groomwatch-demo-") as directory,
        Service(Path(directory)) as service,
    ):
        service.store.set_setting(DESK_NOTICE, _NOTICE)
        service.import_corpus(generate_demo_corpus("test")[0])
        service.queue.refresh_ranks()
        yield service
