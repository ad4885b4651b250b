"""Count and report the windows that exceed a detector's input length."""

import logging
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from chatcore.arrays import Ints

_log = logging.getLogger(__name__)


@runtime_checkable
class TruncatingDetector(Protocol):
    """A detector that truncates long windows."""

    def count_truncated_windows(self, digests: Sequence[bytes], starts: Ints, ends: Ints) -> int:
        """Return the number of windows that lose their newest tokens.

        Args:
            digests: The result of `Detector.digest_messages` for each message.
            starts: The index of each window's first message.
            ends: The index after each window's last message.
        """


def count_truncated_windows(detector: object, digests: Sequence[bytes], starts: Ints, ends: Ints) -> int:
    """Return the number of truncated windows, which is 0 unless `detector` is a `TruncatingDetector`."""
    return (
        detector.count_truncated_windows(digests, starts, ends)
        if isinstance(detector, TruncatingDetector)
        else 0
    )


def log_truncation(truncated_count: int, total_count: int, unit: str = "windows") -> None:
    """Log a warning if `truncated_count` is above 0. `unit` names what was counted."""
    if truncated_count:
        _log.warning(
            "%s of %s %s were cut at the encoder's limit, as in the paper, and their newest words went "
            "unread. --preset tuned reads everything.",
            f"{truncated_count:,}",
            f"{total_count:,}",
            unit,
        )
