"""Progress bars on stderr, which appear only for long-running work."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def create_progress_bar(
    label: str, items: Iterable[Any] | None = None, *, total: int | None = None, unit: str = "steps"
) -> tqdm:
    """Create a progress bar. A terminal shows it after 1 second; a log gets a line every 30 seconds."""
    delay_seconds, interval_seconds = (1, 0.1) if sys.stderr.isatty() else (30, 30)
    return tqdm(
        items, label, total, leave=False, unit=f" {unit}", delay=delay_seconds, mininterval=interval_seconds
    )
