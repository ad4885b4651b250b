"""The number of CPU cores that this process may use."""

import os

CORE_COUNT_VARIABLE = "GROOMWATCH_WORKER_CORES"  # Set by the parent to limit a worker process.

CORE_COUNT = int(os.environ.get(CORE_COUNT_VARIABLE, os.process_cpu_count() or 1))
