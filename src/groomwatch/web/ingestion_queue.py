"""A bounded queue of ingestion requests. Requests beyond its limits get 429."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager

from fastapi import HTTPException

MAX_QUEUED_REQUESTS = 256
MAX_QUEUED_BYTES = 32 * 2**20  # About twenty seconds of work.


def _build_overload_error() -> HTTPException:
    return HTTPException(429, "The service is overloaded; send this again shortly.", {"Retry-After": "1"})


class IngestionQueue:
    """Ingests in order on one thread, so that a burst cannot exhaust the reviewers' request threads."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "ingestion")
        self._request_count = self._byte_count = 0  # Only the event loop changes these.

    @contextmanager
    def reserve_capacity(self, size: int) -> Iterator[None]:
        """Count one request of `size` bytes while the block runs, or raise 429."""
        if self._request_count >= MAX_QUEUED_REQUESTS:
            raise _build_overload_error()
        with self._reserve_bytes(size):
            self._request_count += 1
            try:
                yield
            finally:
                self._request_count -= 1

    @asynccontextmanager
    async def read_body(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Read a request's body. Bytes count from when they arrive, whatever length was declared."""
        with ExitStack() as reservations:
            reservations.enter_context(self.reserve_capacity(0))
            body = bytearray()
            async for chunk in chunks:
                reservations.enter_context(self._reserve_bytes(len(chunk)))
                body += chunk
            complete_body = bytes(body)
            del body
            yield complete_body

    @contextmanager
    def _reserve_bytes(self, size: int) -> Iterator[None]:
        if self._byte_count + size > MAX_QUEUED_BYTES:
            raise _build_overload_error()
        self._byte_count += size
        try:
            yield
        finally:
            self._byte_count -= size

    def submit_task[T](self, task: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._executor, task)

    def close(self) -> None:
        """Wait for the queued requests to finish."""
        self._executor.shutdown()
