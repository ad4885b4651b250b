"""The constants of the ranking that `benchmarks/ranking.py fit` estimates from harmless chat."""

from functools import cache
from pathlib import Path

import msgspec

CALIBRATION_FILE = Path(__file__).with_name("calibration.toml")

# Strangers ask these when they meet, so together they stay below both thresholds.
INTRODUCTORY_SIGNALS = frozenset({"asks_age", "asks_location"})
DEFAULT_STRENGTH = 1.0  # Of a custom indicator. It is about the median of the built-in ones.


class Calibration(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The fitted constants.

    Attributes:
        queue_threshold: The total strength that queues a conversation.
        minor_partner_threshold: The same, for messages to a minor.
        strengths: The strength of each built-in indicator at a score of 1.
    """

    queue_threshold: float
    minor_partner_threshold: float
    strengths: dict[str, float]


@cache
def load_calibration() -> Calibration:
    return msgspec.toml.decode(CALIBRATION_FILE.read_bytes(), type=Calibration)
