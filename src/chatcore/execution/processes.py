"""Parallel map over worker processes, with a bounded number of jobs in memory."""

import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, Protocol

from tqdm import tqdm

from chatcore.errors import InputError
from chatcore.execution.cores import CORE_COUNT, CORE_COUNT_VARIABLE

WORKER_ENVIRONMENT = {
    "TQDM_DISABLE": "1",  # The parent process shows the progress bar.
    # Otherwise glibc returns each job's memory to the kernel, and the next job page-faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}

_MAX_PROCESSES = 6  # Each holds a job in memory, and one parent cannot supply more.
_IDLE_TIMEOUT_SECONDS = 60  # An idle worker exits, so that none outlives a killed parent.


class Executor(Protocol):
    """A parallel, lazy `map`."""

    def __call__[J, R](self, function: Callable[[J], R], jobs: Iterable[J]) -> Iterator[R]:
        """Yield `function(job)` for each job, in the order of `jobs`.

        Args:
            function: A picklable callable. Each worker unpickles it once.
            jobs: Picklable arguments, which are consumed lazily.
        """


def map_in_processes[J, R](function: Callable[[J], R], jobs: Iterable[J]) -> Iterator[R]:
    """An `Executor` on local processes. Unlike `multiprocessing`, loky never forks or reruns `__main__`."""
    from loky import BrokenProcessPool, ProcessPoolExecutor

    process_count, pickled_function = min(CORE_COUNT, _MAX_PROCESSES), pickle.dumps(function)
    thread_variables = dict.fromkeys(
        [CORE_COUNT_VARIABLE, "OMP_NUM_THREADS", "RAYON_NUM_THREADS"], str(CORE_COUNT // process_count)
    )
    pool = ProcessPoolExecutor(
        process_count, timeout=_IDLE_TIMEOUT_SECONDS, env=thread_variables | WORKER_ENVIRONMENT
    )
    try:
        yield from collect_results_in_order(
            lambda job: pool.submit(run_pickled_function, pickled_function, job).result, jobs, process_count
        )
        pool.shutdown()
    except BrokenProcessPool:
        raise InputError("A worker process was killed, possibly because it ran out of memory.") from None
    finally:
        pool.shutdown(kill_workers=True)


def collect_results_in_order[J](
    submit: Callable[[J], Callable[[], Any]], jobs: Iterable[J], worker_count: int
) -> Iterator[Any]:
    """Submit `jobs` with a bounded queue, and yield their results in order.

    Args:
        submit: Starts `run_pickled_function` on a job, and returns a callable that waits for the result.
        jobs: The jobs.
        worker_count: The number of workers. Twice as many jobs are kept pending.
    """
    pending: deque[Callable[[], Any]] = deque()

    def wait_for_oldest() -> Any:
        if isinstance(result := pending.popleft()(), InputError):
            raise result
        return result

    for job in jobs:
        pending.append(submit(job))
        if len(pending) > 2 * worker_count:  # Keeps one job queued for each worker.
            yield wait_for_oldest()
    while pending:
        yield wait_for_oldest()


def run_pickled_function(function: bytes, job: object) -> object:
    """Run one job. An `InputError` is returned, since executors add a traceback to a raised one's message."""
    try:
        return _unpickle_function(function)(job)
    except InputError as error:
        return InputError(str(error))


@lru_cache(1)  # A worker loads its model only once.
def _unpickle_function(function: bytes) -> Callable[[object], object]:
    tqdm.set_lock(threading.RLock())  # The default is a semaphore, which a killed worker would leak.
    return pickle.loads(function)
