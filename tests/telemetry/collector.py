"""An OTLP receiver on loopback, which decodes what it is sent."""

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.harness import StandIn, eventually

_REQUESTS = {
    "traces": (ExportTraceServiceRequest, "spans", "spans"),
    "metrics": (ExportMetricsServiceRequest, "metrics", "metrics"),
    "logs": (ExportLogsServiceRequest, "logs", "log_records"),
}


def exporting_to(url):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        "OTEL_BSP_SCHEDULE_DELAY": "100",
        "OTEL_BLRP_SCHEDULE_DELAY": "100",
        "OTEL_METRIC_EXPORT_INTERVAL": "1000",
    }


def attributes(item):
    return {x.key: getattr(x.value, x.value.WhichOneof("value")) for x in item.attributes}


class Collector(StandIn):
    def __init__(self):
        super().__init__(lambda _: (200, b"", {"Content-Type": "application/x-protobuf"}))

    def resources(self, signal):
        model, plural, _ = _REQUESTS[signal]
        sent = [model.FromString(x.body) for x in list(self.requests) if x.path == f"/v1/{signal}"]
        return [each for request in sent for each in getattr(request, f"resource_{plural}")]

    def received(self, signal):
        _, plural, items = _REQUESTS[signal]
        scopes = [x for each in self.resources(signal) for x in getattr(each, f"scope_{plural}")]
        return [item for scope in scopes for item in getattr(scope, items)]

    def trace(self, trace_id, attempts=1):
        """The spans of a trace in the order that they began, once this many attempts have ended."""

        def ended():
            spans = [x for x in self.received("traces") if x.trace_id.hex() == trace_id]
            return sum(x.name == "consume hooks.events" for x in spans) >= attempts and spans

        spans = eventually(ended, what=f"the export of {attempts} attempt(s)")
        return sorted(spans, key=lambda span: span.start_time_unix_nano)
