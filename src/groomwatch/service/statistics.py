"""Builds the statistics of a range of days from the daily counts, and the backlog from the queue."""

import csv
import io
import time
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime, timedelta

from chatcore.errors import InputError
from groomwatch.database.repositories import daily_counts, queue_entries, reports
from groomwatch.database.store import Connection
from groomwatch.service import SECONDS_PER_DAY, counters

DEFAULT_DAY_COUNT = 30
MAX_DAY_COUNT = 1_100  # Three years.

_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Counts:
    """The counters of one day, or their sums. `counters` describes each."""

    messages: int
    warnings: int
    queued: int
    confirmed: int
    cleared: int
    reviewed: int
    review_seconds: int
    scored_messages: int
    language_checks: int
    reviewed_within: dict[str, int]  # By a number of seconds. It is cumulative.
    signals: dict[str, int]
    unsupported_languages: dict[str, int]


@dataclass(frozen=True)
class Backlog:
    """The queue's entries now."""

    entries: int
    oldest_seconds: float | None
    older_than: dict[str, int]  # By a number of seconds. It is cumulative.


@dataclass(frozen=True)
class ReportRecall:
    """Confirmed conversations that were reported, and how many were queued before their first report."""

    confirmed: int
    already_queued: int


@dataclass(frozen=True)
class Statistics:
    first_day: date
    last_day: date
    backlog: Backlog
    totals: Counts
    signal_rates: dict[str, float]  # The fraction of scored messages in which each signal fired.
    reports: ReportRecall
    days: dict[date, Counts]


def compute_statistics(connection: Connection, first_day: date | None, last_day: date | None) -> Statistics:
    """Return the statistics of an inclusive range of UTC days, by default the last DEFAULT_DAY_COUNT."""
    last_index = ((last_day or datetime.now(UTC).date()) - _EPOCH).days
    first_index = (first_day - _EPOCH).days if first_day else max(last_index - DEFAULT_DAY_COUNT + 1, 0)
    if not 0 <= last_index - first_index < MAX_DAY_COUNT:
        raise InputError(
            f"`from` must not be after `to`, and the range is limited to {MAX_DAY_COUNT:,} days."
        )
    values_by_day, sums = defaultdict[int, Counter[str]](Counter), Counter[str]()
    for index, name, value in daily_counts.list_counts(connection, first_index, last_index):
        values_by_day[index][name] = value
        sums[name] += value
    totals = build_counts(sums)
    already_queued_count, confirmed_count = reports.count_confirmed_reports(
        connection, first_index * SECONDS_PER_DAY, (last_index + 1) * SECONDS_PER_DAY
    )
    return Statistics(
        first_day=_EPOCH + timedelta(first_index),
        last_day=_EPOCH + timedelta(last_index),
        backlog=compute_backlog(connection),
        totals=totals,
        signal_rates={name: count / totals.scored_messages for name, count in totals.signals.items()},
        reports=ReportRecall(confirmed_count, already_queued_count),
        days={
            _EPOCH + timedelta(index): build_counts(values_by_day[index])
            for index in range(first_index, last_index + 1)
        },
    )


def compute_backlog(connection: Connection) -> Backlog:
    oldest_queued_at, now = queue_entries.get_oldest_queued_at(connection), time.time()
    return Backlog(
        entries=queue_entries.count_entries(connection),
        oldest_seconds=None if oldest_queued_at is None else now - oldest_queued_at,
        older_than={
            str(bound): queue_entries.count_entries(connection, queued_before=now - bound)
            for bound in counters.WAIT_BOUNDS_SECONDS
        },
    )


def build_counts(values: Counter[str]) -> Counts:
    """Convert stored counters, by name, to `Counts`."""
    return Counts(
        messages=values[counters.MESSAGES],
        warnings=values[counters.WARNINGS],
        queued=values[counters.QUEUED],
        confirmed=values[counters.CONFIRMED],
        cleared=values[counters.CLEARED],
        reviewed=values[counters.REVIEWED],
        review_seconds=values[counters.REVIEW_SECONDS],
        scored_messages=values[counters.SCORED_MESSAGES],
        language_checks=values[counters.LANGUAGE_CHECKS],
        reviewed_within={
            str(bound): values[counters.format_review_counter(bound)]
            for bound in counters.WAIT_BOUNDS_SECONDS
        },
        signals=_select_by_prefix(values, counters.SIGNAL_PREFIX),
        unsupported_languages=_select_by_prefix(values, counters.LANGUAGE_PREFIX),
    )


def format_statistics_csv(statistics: Statistics) -> str:
    """Return one row for each day. A nested count's column is named like `signals:asks_age`."""
    output = io.StringIO()
    writer = csv.DictWriter(output, ["date", *_flatten_counts(statistics.totals)], 0, lineterminator="\n")
    writer.writeheader()
    writer.writerows({"date": day} | _flatten_counts(counts) for day, counts in statistics.days.items())
    return output.getvalue()


def _select_by_prefix(values: Counter[str], prefix: str) -> dict[str, int]:
    return {name.removeprefix(prefix): values[name] for name in sorted(values) if name.startswith(prefix)}


def _flatten_counts(counts: Counts) -> dict[str, int]:
    columns: dict[str, int] = {}
    for field, value in asdict(counts).items():
        is_nested = isinstance(value, dict)
        columns |= (
            {f"{field}:{name}": count for name, count in value.items()} if is_nested else {field: value}
        )
    return columns
