"""The names of the daily counters. They are stored, so they must not change."""

MESSAGES = "messages"
WARNINGS = "warnings"
QUEUED = "queued"
CONFIRMED = "confirmed"
CLEARED = "cleared"
REVIEWED = "reviewed"  # Entries that left the queue through a verdict.
REVIEW_SECONDS = "review_seconds"  # Their total time in the queue.
SCORED_MESSAGES = "scored_messages"
LANGUAGE_CHECKS = "language_checks"  # Conversations whose language was checked.

SIGNAL_PREFIX = "signal:"  # Messages in which the signal fired.
LANGUAGE_PREFIX = "language:"  # Conversations in an unsupported language.

# The upper bounds of the histograms of waiting time: an hour, 4 hours, a day, 3 days and a week.
WAIT_BOUNDS_SECONDS = (3_600, 14_400, 86_400, 259_200, 604_800)


def format_review_counter(bound_seconds: int) -> str:
    """Return the name of the cumulative counter of entries that were reviewed within `bound_seconds`."""
    return f"reviewed_within:{bound_seconds}"


def count_review(wait_seconds: float) -> dict[str, int]:
    """Return the increments for an entry that was reviewed after `wait_seconds`."""
    counts = {format_review_counter(bound): 1 for bound in WAIT_BOUNDS_SECONDS if wait_seconds <= bound}
    return counts | {REVIEWED: 1, REVIEW_SECONDS: max(round(wait_seconds), 0)}
