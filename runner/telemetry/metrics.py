"""What /metrics and OTLP report. No label holds a tenant, an app or any other open set."""

from collections.abc import Iterable, Mapping
from typing import Any

import prometheus_client as prometheus
from prometheus_client.parser import text_string_to_metric_families

_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600)
# name: kind, labels, description
_METRICS: dict[str, tuple[str, tuple[str, ...], str]] = {
    "events": ("counter", (), "Events taken from the stream."),
    "attempts": ("counter", ("status", "kind"), "Attempts, by status and error kind."),
    "deliveries": ("counter", ("code",), "Events sent by HTTP, by the status of the answer."),
    "attempt_duration_seconds": ("histogram", (), "Time that an attempt spent in the sandbox."),
    "queue_wait_seconds": ("histogram", (), "Time from when a run could start until it did."),
    "running": ("gauge", (), "Attempts running in this process."),
    "partitions": ("gauge", (), "Partitions that this process holds."),
    "backlog": ("gauge", ("status",), "Unfinished runs, and events not yet read, in all."),
    "oldest_waiting_age_seconds": ("gauge", (), "Age of the oldest queued run or unread event."),
    "store_used_ratio": ("gauge", (), "How full the fullest stream that refuses when full is."),
}
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metrics:
    def __init__(self, meter: Any = None) -> None:
        """`meter` is OpenTelemetry's, if metrics are exported."""
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self._meter = meter
        self._families: dict[str, tuple[Any, Any]] = {}
        self._recorders: dict[tuple[str, ...], Any] = {}

    def record(self, name: str, value: float, *labels: str) -> None:
        recorder = self._recorders.get((name, *labels))
        if recorder is None:
            recorder = self._recorders[name, *labels] = self._recorder(name, labels)
        recorder(value)

    def _recorder(self, name: str, values: tuple[str, ...]) -> Any:
        kind, labels, description = _METRICS[name]
        if name not in self._families:
            self._families[name] = self._family(f"hookrunner_{name}", kind, labels, description)
        family, instrument = self._families[name]
        ours, theirs = {
            "counter": ("inc", "add"),
            "histogram": ("observe", "record"),
            "gauge": ("set", "set"),
        }[kind]
        scraped = getattr(family.labels(*values) if labels else family, ours)
        if instrument is None:
            return scraped
        exported, attributes = getattr(instrument, theirs), dict(zip(labels, values, strict=True))
        return lambda value: (scraped(value), exported(value, attributes))

    def _family(self, name: str, kind: str, labels: Iterable[str], text: str) -> tuple[Any, Any]:
        histogram = kind == "histogram"
        family = getattr(prometheus, kind.title())(
            name,
            text,
            labels,
            registry=self._registry,
            **{"buckets": _BUCKETS} if histogram else {},
        )
        if self._meter is None:
            return family, None
        advice = {"explicit_bucket_boundaries_advisory": _BUCKETS} if histogram else {}
        return family, getattr(self._meter, f"create_{kind}")(name, description=text, **advice)

    def render(self, others: Mapping[str, str] | None = None) -> bytes:
        """This process's metrics, with those of its worker processes under a `process` label."""
        families = {family.name: family for family in self._registry.collect()}
        for process, text in (others or {}).items():
            for family in text_string_to_metric_families(text):
                for sample in family.samples:
                    sample.labels["process"] = process
                if families.setdefault(family.name, family) is not family:
                    families[family.name].samples += family.samples
        merged: Any = type("Merged", (), {"collect": staticmethod(families.values)})
        return prometheus.generate_latest(merged)
