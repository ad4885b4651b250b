"""Parallel map over threads, for functions that release the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from chatcore.execution.cores import CORE_COUNT


def map_in_threads[T, R](function: Callable[[T], R], jobs: Sequence[T]) -> Iterator[R]:
    """Yield `function(job)` for each job, in the order of `jobs`."""
    if len(jobs) < 2:
        yield from map(function, jobs)
        return
    with ThreadPoolExecutor(CORE_COUNT) as pool:
        yield from pool.map(function, jobs)
