"""What Prometheus can scrape."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlmodel import col, func, select

from fedward.evaluation.results import Bytes
from fedward_admin.common.caller import SERVICE
from fedward_admin.notices.tables import Delivery
from fedward_admin.runs.tables import StoredRun
from fedward_admin.schemas import Status
from fedward_admin.service import Service


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self.registry = service, CollectorRegistry()
        self.requests = Histogram(
            "fedward_request_seconds", "Until a response begins.", ["route", "status"], registry=self.registry
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        with self._service.database.reading() as session:
            stored = session.exec(select(StoredRun.status, StoredRun.tally)).all()
            unsent = session.exec(
                select(func.count(), func.count(col(Delivery.due))).where(col(Delivery.sent).is_(None))
            ).one()
        notices = GaugeMetricFamily("fedward_notices_unsent", "One for each destination.", labels=["state"])
        notices.add_metric(["waiting"], unsent[1])
        notices.add_metric(["given_up"], unsent[0] - unsent[1])
        statuses = Counter(status for status, _ in stored)
        runs = GaugeMetricFamily("fedward_runs", "Runs by status.", labels=["status"])
        for status in get_args(Status):
            runs.add_metric([status], statuses[status])
        moved = CounterMetricFamily("fedward_bytes", "Over all runs.", labels=["kind"])
        for kind in Bytes.model_fields:
            moved.add_metric([kind], sum(totals["bytes"][kind] for _, totals in stored if totals))
        of_subruns = (one["moved"] - one["bytes"]["up"] - one["bytes"]["down"] for _, one in stored if "moved" in one)
        moved.add_metric(["subruns"], sum(of_subruns))
        connected = GaugeMetricFamily("fedward_site_connected", "1 or 0.", labels=["site"])
        expiry = GaugeMetricFamily("fedward_site_certificate_expiry_seconds", "Since the epoch.", labels=["site"])
        for site in self._service.monitor.sites(SERVICE):
            connected.add_metric([site.name], site.state == "connected")
            if site.certificate_expires:
                expiry.add_metric([site.name], site.certificate_expires.timestamp())
        flare = GaugeMetricFamily("fedward_flare_up", "1 or 0.", self._service.monitor.connected is not None)
        yield from (runs, moved, connected, expiry, flare, notices)
