"""What /metrics and OTLP report. No label holds a tenant, an app or any other open set."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import prometheus_client as prometheus
from prometheus_client.parser import text_string_to_metric_families


class _Metric(NamedTuple):
    kind: str
    labels: tuple[str, ...]
    description: str


_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600)
_METRICS = {
    "events": _Metric("counter", (), "Events taken from the stream."),
    "attempts": _Metric("counter", ("status", "kind"), "Attempts, by status and error kind."),
    "rewound_attempts": _Metric("counter", (), "Attempts in a process that had rewound."),
    "deliveries": _Metric(
        "counter", ("code",), "Events sent by HTTP, by the status of the answer."
    ),
    "attempt_duration_seconds": _Metric(
        "histogram", (), "Time that an attempt spent in the sandbox."
    ),
    "queue_wait_seconds": _Metric(
        "histogram", (), "Time from when a run could start until it did."
    ),
    "running": _Metric("gauge", (), "Attempts running in this process."),
    "partitions": _Metric("gauge", (), "Partitions that this process holds."),
    "backlog": _Metric("gauge", ("status",), "Unfinished runs, and events not yet read, in all."),
    "oldest_waiting_age_seconds": _Metric(
        "gauge", (), "Age of the oldest queued run or unread event."
    ),
    "store_used_ratio": _Metric(
        "gauge", (), "How full the fullest stream that refuses when full is."
    ),
    "quota_waiting_ratio": _Metric(
        "gauge", (), "The largest share of a quota that one tenant's waiting events take."
    ),
    "trouble": _Metric("gauge", ("kind",), "1 while this process has trouble of this kind."),
    "sandbox_memory_bytes": _Metric("gauge", (), "What this process's runs count for in memory."),
}
_PROMETHEUS_METHODS = {"counter": "inc", "histogram": "observe", "gauge": "set"}
_OPENTELEMETRY_METHODS = {"counter": "add", "histogram": "record", "gauge": "set"}
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_Recorder = Callable[[float], None]


class _Collected:
    """Metric families that are already collected, in the shape of a Prometheus collector."""

    def __init__(self, families: Iterable[prometheus.Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[prometheus.Metric]:
        return self._families


class Metrics:
    """Records each measurement for /metrics, and on OpenTelemetry's `meter` if there is one."""

    def __init__(self, meter: Any = None) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self._meter = meter
        self._families: dict[str, tuple[Any, Any]] = {}
        self._recorders: dict[tuple[str, ...], _Recorder] = {}

    def record(self, name: str, value: float, *labels: str) -> None:
        recorder = self._recorders.get((name, *labels))
        if recorder is None:
            recorder = self._recorders[name, *labels] = self._recorder(name, labels)
        recorder(value)

    def _recorder(self, name: str, label_values: tuple[str, ...]) -> _Recorder:
        metric = _METRICS[name]
        if name not in self._families:
            self._families[name] = self._register(f"hookrunner_{name}", metric)
        family, instrument = self._families[name]
        series = family.labels(*label_values) if metric.labels else family
        to_prometheus: _Recorder = getattr(series, _PROMETHEUS_METHODS[metric.kind])
        if instrument is None:
            return to_prometheus
        to_opentelemetry = getattr(instrument, _OPENTELEMETRY_METHODS[metric.kind])
        attributes = dict(zip(metric.labels, label_values, strict=True))

        def to_both(value: float) -> None:
            to_prometheus(value)
            to_opentelemetry(value, attributes)

        return to_both

    def _register(self, name: str, metric: _Metric) -> tuple[Any, Any]:
        """Makes the Prometheus family, and the OpenTelemetry instrument if there is a meter."""
        is_histogram = metric.kind == "histogram"
        family_class = getattr(prometheus, metric.kind.title())
        buckets = {"buckets": _BUCKETS} if is_histogram else {}
        family = family_class(
            name, metric.description, metric.labels, registry=self._registry, **buckets
        )
        if self._meter is None:
            return family, None
        create_instrument = getattr(self._meter, f"create_{metric.kind}")
        advice = {"explicit_bucket_boundaries_advisory": _BUCKETS} if is_histogram else {}
        return family, create_instrument(name, description=metric.description, **advice)

    def render(self, others: Mapping[str, str] | None = None) -> bytes:
        """This process's metrics, with those of its worker processes under a `process` label."""
        families = {family.name: family for family in self._registry.collect()}
        for process, text in (others or {}).items():
            for family in text_string_to_metric_families(text):
                for sample in family.samples:
                    sample.labels["process"] = process
                if family.name in families:
                    families[family.name].samples += family.samples
                else:
                    families[family.name] = family
        return prometheus.generate_latest(_Collected(families.values()))
