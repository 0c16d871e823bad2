"""Reads the OTEL_* variables that choose exporters. OpenTelemetry's SDK reads the rest itself.

As the specification says, an empty variable is unset, and an unknown value is ignored with a
warning.
"""

import logging
import os
from typing import Literal

log = logging.getLogger(__name__)

Destination = Literal["console", "grpc", "http"]
"""Standard output, or OTLP by one of its protocols."""

_PROTOCOLS: dict[str, Destination] = {"grpc": "grpc", "http/protobuf": "http"}
# The last two are the Python SDK's own names for OTLP with a fixed protocol.
_DESTINATIONS: dict[str, Destination] = {
    "console": "console",
    "otlp_proto_grpc": "grpc",
    "otlp_proto_http": "http",
}


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def _otlp_variables(signal: str, option: str) -> tuple[str, str]:
    """The variables for an option of OTLP: the signal's own, and then the general one."""
    return f"OTEL_EXPORTER_OTLP_{signal.upper()}_{option}", f"OTEL_EXPORTER_OTLP_{option}"


def _warn_of_unsupported(variable: str, name: str, supported: str) -> None:
    log.warning("%s names %r, which is not supported. Use %s.", variable, name, supported)


def _protocol(signal: str) -> Destination:
    for variable in _otlp_variables(signal, "PROTOCOL"):
        name = _value(variable)
        if name in _PROTOCOLS:
            return _PROTOCOLS[name]
        if name:
            _warn_of_unsupported(variable, name, "http/protobuf or grpc")
    return "http"


def is_disabled() -> bool:
    value = _value("OTEL_SDK_DISABLED")
    if value not in ("", "true", "false"):
        _warn_of_unsupported("OTEL_SDK_DISABLED", value, "true or false")
    return value == "true"


def destinations_of(signal: str) -> list[Destination]:
    """Where `traces`, `metrics` or `logs` go. With no exporter named, an endpoint turns OTLP on."""
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    names = {name.strip() for name in _value(variable).split(",")} - {""}
    has_endpoint = any(map(_value, _otlp_variables(signal, "ENDPOINT")))
    if not names and has_endpoint:
        names = {"otlp"}
    names.discard("none")
    if signal == "metrics":
        names.discard("prometheus")  # /metrics always serves it
    destinations: set[Destination] = set()
    for name in sorted(names):
        if name == "otlp":
            destinations.add(_protocol(signal))
        elif name in _DESTINATIONS:
            destinations.add(_DESTINATIONS[name])
        else:
            _warn_of_unsupported(variable, name, "otlp, console or none")
    # The console sorts first, so that its last flush does not wait for a dead collector.
    return sorted(destinations)
