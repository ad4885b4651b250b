"""The statistics as Prometheus metrics. Their counters cover the store's lifetime, across restarts."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from groomwatch.database.repositories import daily_counts
from groomwatch.database.store import Store
from groomwatch.service.statistics import build_counts, compute_backlog


def collect_statistics(store: Store) -> Iterator[Metric]:
    with store.connect() as connection:
        backlog = compute_backlog(connection)
        totals = build_counts(Counter(daily_counts.sum_counts(connection)))
    yield GaugeMetricFamily("groomwatch_backlog_entries", "Entries in the queue", backlog.entries)
    yield GaugeMetricFamily(
        "groomwatch_backlog_oldest_seconds", "Waiting time of the oldest entry", backlog.oldest_seconds or 0
    )
    yield CounterMetricFamily("groomwatch_queue_entries", "Entries added to the queue", totals.queued)
    yield _add_samples(
        GaugeMetricFamily("groomwatch_verdicts", "Verdicts that were not undone", labels=["verdict"]),
        {"confirmed": totals.confirmed, "cleared": totals.cleared},
    )
    yield HistogramMetricFamily(
        "groomwatch_review_seconds",
        "Time from entering the queue to a verdict",
        buckets=[*totals.reviewed_within.items(), ("+Inf", totals.reviewed)],
        sum_value=totals.review_seconds,
    )
    yield CounterMetricFamily("groomwatch_messages_scored", "Scored for signals", totals.scored_messages)
    yield _add_samples(
        CounterMetricFamily("groomwatch_signal_messages", "Messages with a signal", labels=["signal"]),
        totals.signals,
    )
    yield CounterMetricFamily("groomwatch_language_checks", "Conversations checked", totals.language_checks)
    yield _add_samples(
        CounterMetricFamily(
            "groomwatch_unsupported_conversations", "In an unsupported language", labels=["language"]
        ),
        totals.unsupported_languages,
    )


def _add_samples(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[str, int]) -> Metric:
    for label, value in values.items():
        family.add_metric([label], value)
    return family
