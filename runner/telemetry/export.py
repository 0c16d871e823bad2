"""Sends spans, metrics and handlers' logs by OTLP, as the standard OTEL_* variables say."""

import logging
import os
import threading
import time
from collections.abc import Iterable
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

from runner import __version__
from runner.errors import SetupError
from runner.model.outcome import LogEntry
from runner.model.text import dumps, printable
from runner.telemetry.spans import wanted_trace_id
from runner.telemetry.variables import Destination, destinations_of, is_disabled

log = logging.getLogger(__name__)


class _Exporters(NamedTuple):
    """Where OpenTelemetry keeps the OTLP and the console exporter of one signal."""

    otlp_module: str
    otlp_class: str
    sdk_package: str
    console_class: str


_FLUSH_SECONDS = 3
_EXPORTERS = {
    "traces": _Exporters("trace_exporter", "OTLPSpanExporter", "trace", "ConsoleSpanExporter"),
    "metrics": _Exporters(
        "metric_exporter", "OTLPMetricExporter", "metrics", "ConsoleMetricExporter"
    ),
    "logs": _Exporters("_log_exporter", "OTLPLogExporter", "_logs", "ConsoleLogRecordExporter"),
}
_SEVERITIES = {"debug": 5, "info": 9, "warning": 13, "error": 17, "critical": 21}


def _exporter(signal: str, destination: Destination) -> Any:
    names = _EXPORTERS[signal]
    if destination == "console":
        module = import_module(f"opentelemetry.sdk.{names.sdk_package}.export")
        return getattr(module, names.console_class)()
    package = f"opentelemetry.exporter.otlp.proto.{destination}"
    try:
        module = import_module(f"{package}.{names.otlp_module}")
        return getattr(module, names.otlp_class)()
    except ImportError:
        raise SetupError(
            "OTLP over gRPC needs the package opentelemetry-exporter-otlp-proto-grpc. Install it, "
            "or use the exporter otlp with OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf."
        ) from None


def _attribute_text(value: object) -> str:
    text = value if isinstance(value, str) else dumps(value).decode()
    return printable(text)


class Export:
    """Starts the exporters that the environment asks for, and flushes them on closing.

    Exporters have bounded queues and their own threads, so a dead collector slows nothing.
    """

    def __init__(self) -> None:
        self.meter: Any = None
        self._logger: Any = None
        self._providers: list[Any] = []
        if is_disabled():
            return
        for signal, start in (
            ("traces", self._start_traces),
            ("metrics", self._start_metrics),
            ("logs", self._start_logs),
        ):
            exporters = [_exporter(signal, each) for each in destinations_of(signal)]
            if exporters:  # the SDK is not even loaded without one
                self._providers.append(start(exporters))

    @cached_property
    def _resource(self) -> Any:
        """What every signal says of this process. The user's attributes win over ours."""
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource

        ours: dict[str, str | int] = {
            "service.name": "hookrunner",
            "service.version": __version__,
            "service.instance.id": os.urandom(8).hex(),
            # Worker processes share the user's instance ID, and their metrics must stay apart.
            "process.pid": os.getpid(),
        }
        # The detector reads OTEL_RESOURCE_ATTRIBUTES, and lets OTEL_SERVICE_NAME override it.
        detected = OTELResourceDetector().detect().attributes
        theirs = {name: value for name, value in detected.items() if value}
        return Resource.create({**ours, **theirs})

    def _start_traces(self, exporters: list[Any]) -> Any:
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

        class EventIds(RandomIdGenerator):
            def generate_trace_id(self) -> int:
                wanted = int(wanted_trace_id.get() or "0", 16)
                return wanted or super().generate_trace_id()

        provider = TracerProvider(
            resource=self._resource, id_generator=EventIds(), shutdown_on_exit=False
        )
        for exporter in exporters:
            provider.add_span_processor(BatchSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        return provider

    def _start_metrics(self, exporters: list[Any]) -> Any:
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

        readers = [PeriodicExportingMetricReader(exporter) for exporter in exporters]
        provider = MeterProvider(readers, self._resource, shutdown_on_exit=False)
        self.meter = provider.get_meter("hookrunner")
        return provider

    def _start_logs(self, exporters: list[Any]) -> Any:
        from opentelemetry.sdk._logs import LoggerProvider
        from opentelemetry.sdk._logs.export import BatchLogRecordProcessor

        provider = LoggerProvider(self._resource, shutdown_on_exit=False)
        for exporter in exporters:
            provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
        self._logger = provider.get_logger("hookrunner.handlers")
        return provider

    def handler_logs(self, entries: Iterable[LogEntry], about: dict[str, Any]) -> None:
        """Exports a handler's log entries, each with the attributes in `about`."""
        if self._logger is None:
            return
        from opentelemetry._logs import SeverityNumber

        for entry in entries:
            fields = {f"field.{name}": value for name, value in entry.fields.items()} | about
            severity = _SEVERITIES.get(entry.level, _SEVERITIES["info"])
            self._logger.emit(
                timestamp=int(entry.time.timestamp() * 1e9),
                severity_text=printable(entry.level.upper()),
                severity_number=SeverityNumber(severity),
                body=printable(entry.message),
                attributes={
                    printable(name): _attribute_text(value) for name, value in fields.items()
                },
            )

    def close(self) -> None:
        threads = [
            threading.Thread(target=provider.shutdown, daemon=True) for provider in self._providers
        ]
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + _FLUSH_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        if any(thread.is_alive() for thread in threads):
            log.warning("The collector did not take the last telemetry.")
