"""Execution on the Ray cluster at RAY_ADDRESS, or else on a local Ray instance."""

import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from chatcore.errors import InputError
from chatcore.execution.cores import CORE_COUNT_VARIABLE
from chatcore.execution.environment import disable_telemetry
from chatcore.execution.processes import WORKER_ENVIRONMENT, collect_results_in_order, run_pickled_function
from chatcore.extras import require_extra

_SINGLE_CORE_VARIABLES = WORKER_ENVIRONMENT | {CORE_COUNT_VARIABLE: "1", "RAYON_NUM_THREADS": "1"}


def require_ray() -> None:
    require_extra("ray", "--engine ray")


@contextmanager
def connect_to_ray() -> Iterator[Any]:
    """Yield the initialized `ray` module. A connection that the host program opened stays open."""
    variables = {"no_proxy": "*", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}  # Silences a FutureWarning.
    if not (address := os.environ.get("RAY_ADDRESS")):
        # Despite its name, this binds Ray to loopback. Ray executes code for any client that connects.
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with disable_telemetry(**variables):
        import ray

        if ray.is_initialized():
            yield ray
            return
        with _override_cluster_mode(is_enabled=bool(address)):
            try:
                ray.init(
                    address or "local",
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
            except ConnectionError:
                raise InputError(f"Cannot connect to a Ray cluster at RAY_ADDRESS={address}.") from None
            try:
                yield ray
            finally:
                ray.shutdown()


@contextmanager
def _override_cluster_mode(is_enabled: bool) -> Iterator[None]:
    """Set Ray's cluster mode in the block. Ray reads the variable on import, which may have happened."""
    from ray._private import ray_constants

    previous, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, is_enabled
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = previous


def map_on_ray[J, R](function: Callable[[J], R], jobs: Iterable[J]) -> Iterator[R]:
    """An `Executor` that gives each job one CPU. Ray retries a job if its worker or node fails."""
    with connect_to_ray() as ray:
        pickled_function = ray.put(pickle.dumps(function))
        task = ray.remote(num_cpus=1, runtime_env={"env_vars": _SINGLE_CORE_VARIABLES})(run_pickled_function)
        worker_count = max(1, int(ray.cluster_resources().get("CPU", 1)))
        try:
            yield from collect_results_in_order(
                lambda job: partial(ray.get, task.remote(pickled_function, job)), jobs, worker_count
            )
        except (
            ray.exceptions.WorkerCrashedError,
            ray.exceptions.NodeDiedError,
            ray.exceptions.OutOfMemoryError,
        ):
            raise InputError(
                "A job failed on every retry because its Ray worker died, possibly out of memory."
            ) from None
