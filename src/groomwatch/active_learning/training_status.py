"""The progress of the latest training run, which outlasts the request that started it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from chatcore.errors import InputError

type ProgressCallback = Callable[[int, int], None]  # Takes the completed and the total number of steps.


class TrainingInProgressError(Exception):
    """Another training run has not finished."""


@dataclass(frozen=True)
class TrainingStatus:
    state: Literal["running", "finished", "failed"]
    family: str
    started_by: str
    started_at: float
    completed_steps: int = 0
    total_steps: int = 0  # 0 while the conversations are loading.
    model: str | None = None
    error: str | None = None


class TrainingMonitor:
    """Allows one training run at a time, and keeps its status in memory."""

    def __init__(self) -> None:
        self.status: TrainingStatus | None = None
        self._lock = threading.Lock()

    def run_training(self, family: str, admin: str, train: Callable[[ProgressCallback], str]) -> str:
        """Call `train`, record its progress and outcome, and return the model name that it returns."""
        if not self._lock.acquire(blocking=False):
            raise TrainingInProgressError("A model is being trained already.")
        self.status = initial = TrainingStatus("running", family, admin, time.time())

        def report_progress(completed_steps: int, total_steps: int) -> None:
            self.status = replace(initial, completed_steps=completed_steps, total_steps=total_steps)

        try:
            name = train(report_progress)
            self.status = replace(self.status, state="finished", model=name)
        except Exception as error:
            # Only an InputError's message is known to hold no message text.
            message = str(error) if isinstance(error, InputError) else "See the service's log."
            self.status = replace(self.status, state="failed", error=message)
            raise
        finally:
            self._lock.release()
        return name
