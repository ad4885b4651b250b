"""Environment variables that disable telemetry in dependencies, without changing the host program's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_TELEMETRY_VARIABLES = {
    "DISABLE_SAFETENSORS_CONVERSION": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_TELEMETRY_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def build_child_environment(**extra_variables: str) -> dict[str, str]:
    """Return a copy of `os.environ` with telemetry disabled and `extra_variables` added."""
    return {**os.environ, **_TELEMETRY_VARIABLES, **extra_variables}


@contextmanager
def disable_telemetry(**extra_variables: str) -> Iterator[None]:
    """Disable telemetry and set `extra_variables` in the block, then restore `os.environ`."""
    variables = _TELEMETRY_VARIABLES | extra_variables
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - previous.keys():
            os.environ.pop(name, None)
        os.environ.update(previous)
