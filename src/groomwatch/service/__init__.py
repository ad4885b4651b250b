"""The logic of `groomwatch serve`, without HTTP or SQL.

`ingestion` stores messages and raises warnings, `ranking_worker` and `review_queue` order the conversations,
and `retention` and `erasure` delete them. `service` assembles these components.
"""

from typing import Literal

Role = Literal["backend", "reviewer", "admin"]

SECONDS_PER_DAY = 86_400
DEFAULT_RETAIN_DAYS = 30.0  # Long enough for a warning's context, and for a reviewer's absence.
DEFAULT_PORT = 8000
