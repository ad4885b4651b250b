"""Flower's simulation engine, with telemetry disabled."""

from typing import Any

from flwr.supercore import telemetry


def run_simulation(*args: Any, **options: Any) -> None:
    """Run Flower's simulation without telemetry. No other Flower call in this process would send any."""
    from flwr import simulation

    telemetry.FLWR_TELEMETRY_ENABLED = "0"  # the variable of this name is read only on import
    simulation.run_simulation(*args, **options)
