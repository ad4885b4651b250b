"""Prometheus metrics. They hold counts, and no id or text."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from groomwatch.service.service import Service
from groomwatch.web.statistics_metrics import collect_statistics


class ServiceMetrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self._registry = service, CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._request_seconds = Histogram(
            "groomwatch_request_seconds", "Time to answer", ["route", "status"], registry=self._registry
        )
        self.rejected = Counter("groomwatch_messages_rejected", "Bad messages", registry=self._registry)
        self.dropped = Counter(
            "groomwatch_matrix_dropped", "Matrix events lost to overload or a fault", registry=self._registry
        )

    def observe_request(self, route: str, status: int, seconds: float) -> None:
        self._request_seconds.labels(route, status).observe(seconds)

    def render_text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        service, totals = self._service, self._service.totals
        failure_count = service.webhook.failure_count if service.webhook else 0
        yield CounterMetricFamily("groomwatch_messages_accepted", "New messages", totals["accepted"])
        yield CounterMetricFamily("groomwatch_messages_duplicate", "Redeliveries", totals["duplicates"])
        yield CounterMetricFamily("groomwatch_warnings", "Warnings raised", totals["warnings"])
        yield CounterMetricFamily("groomwatch_webhook_failures", "Failed attempts", failure_count)
        yield GaugeMetricFamily("groomwatch_outbox_events", "Waiting for the webhook", len(service.outbox))
        yield GaugeMetricFamily(
            "groomwatch_unranked_conversations",
            "Waiting to be ranked",
            service.ranking_worker.count_backlog(None),
        )
        yield from collect_statistics(service.store)
