"""OpenTelemetry spans that cost next to nothing until a tracer provider is set."""

import sys
from contextvars import ContextVar
from typing import Any, Literal

from runner.model.text import printable
from runner.telemetry.context import current_correlation

Kind = Literal["internal", "server", "client", "producer", "consumer"]

wanted_trace_id: ContextVar[str] = ContextVar("trace_id", default="")
"""The ID for a root span, so that every attempt for one event lands in one trace."""

_MAX_STATUS_LENGTH = 500


class Span:
    """The interface of a span, and the span that does nothing while tracing is off."""

    traceparent = ""

    def __enter__(self) -> "Span":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        pass

    def set(self, attributes: dict[str, Any]) -> None:
        pass

    def fail(self, kind: str, message: str = "") -> None:
        pass


class _Recorded(Span):
    """An OpenTelemetry span. It records only an exception's type: the text may hold a secret."""

    def __init__(self, name: str, kind: Kind, parent: str, started: float | None) -> None:
        from opentelemetry import context, trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        parent_context = None
        if parent:
            parent_context = TraceContextTextMapPropagator().extract({"traceparent": parent})
        self._span = trace.get_tracer("hookrunner").start_span(
            printable(name),
            parent_context,
            trace.SpanKind[kind.upper()],
            start_time=int(started * 1e9) if started else None,
        )
        self._token = context.attach(trace.set_span_in_context(self._span))
        ids = self._span.get_span_context()
        if ids.is_valid:  # the SDK may be loaded with no provider set
            self.traceparent = f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        from opentelemetry import context

        if kind is not None and issubclass(kind, Exception):
            self.fail(kind.__name__)
        if correlation_id := current_correlation.get():
            self.set({"correlation_id": correlation_id})
        self._span.end()
        context.detach(self._token)

    def set(self, attributes: dict[str, Any]) -> None:
        for name, value in attributes.items():
            if value is not None:
                self._span.set_attribute(name, printable(value) if type(value) is str else value)

    def fail(self, kind: str, message: str = "") -> None:
        from opentelemetry.trace import StatusCode

        self.set({"error.type": kind})
        self._span.set_status(StatusCode.ERROR, printable(message[:_MAX_STATUS_LENGTH]) or kind)


_SILENT = Span()


def tracing() -> bool:
    # Spans go nowhere without the SDK, and the SDK is imported only by code that wants tracing.
    return "opentelemetry.sdk.trace" in sys.modules


def span(
    name: str, kind: Kind = "internal", *, parent: str = "", started: float | None = None
) -> Span:
    return _Recorded(name, kind, parent, started) if tracing() else _SILENT


def messaging(operation: str, destination: str) -> dict[str, Any]:
    """The attributes of the messaging conventions. `destination` is a template, not a subject."""
    return {
        "messaging.system": "nats",
        "messaging.operation.type": operation,
        "messaging.operation.name": "publish" if operation == "send" else "consume",
        "messaging.destination.template": destination,
        "messaging.destination.name": destination.partition(".{")[0],
    }
