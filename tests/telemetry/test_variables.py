"""The standard OTEL_* variables, each case in a process of its own with a collector on loopback."""

import importlib.util
import subprocess
import sys

import pytest

from runner import __version__
from tests.harness import clean_environment
from tests.telemetry.collector import Collector, attributes

SIGNALS = ("traces", "metrics", "logs")
SCRIPT = """
from datetime import UTC, datetime
from runner.model.outcome import LogEntry
from runner.telemetry.export import Export
from runner.telemetry.spans import span

export = Export()
with span("one_of_traces"):
    pass
if export.meter is not None:
    export.meter.create_counter("one_of_metrics").add(1)
entry = LogEntry(time=datetime.now(UTC), level="info", message="one_of_logs", fields={})
export.handler_logs([entry], {})
export.close()
"""


@pytest.fixture
def collector():
    with Collector() as opened:
        yield opened


@pytest.fixture
def export(collector):
    """Exports one item of each signal. Keywords are variables, without their OTEL_."""

    def run(check=True, **variables):
        variables = {"EXPORTER_OTLP_ENDPOINT": collector.url} | variables
        env = clean_environment() | {f"OTEL_{name}": value for name, value in variables.items()}
        command = [sys.executable, "-c", SCRIPT]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert not (check and done.returncode), done.stderr
        return done

    return run


def for_every_signal(exporters):
    return {f"{signal.upper()}_EXPORTER": exporters for signal in SIGNALS}


def sent(collector):
    return [len(collector.received(signal)) for signal in SIGNALS]


def printed(process):
    return [process.stdout.count(f'"one_of_{signal}"') for signal in SIGNALS]


def resources(collector):
    return [attributes(collector.resources(signal)[0].resource) for signal in SIGNALS]


@pytest.mark.parametrize(
    ("exporters", "by_otlp", "by_console"),
    [
        ("otlp,console", 1, 1),
        (" Console , OTLP,otlp,,console ", 1, 1),
        (" console ", 0, 1),
        ("", 1, 0),
        (" , ", 1, 0),
        (" None ", 0, 0),
        ("none,console", 0, 1),
        ("otlp_proto_http", 1, 0),
        ("otlp_proto_http,otlp", 1, 0),
    ],
)
def test_each_listed_exporter_gets_each_item_once(
    export, collector, exporters, by_otlp, by_console
):
    process = export(**for_every_signal(exporters))
    assert sent(collector) == [by_otlp] * 3
    assert printed(process) == [by_console] * 3
    assert process.stderr == ""


def test_an_endpoint_for_one_signal_turns_on_only_that_signal(export, collector):
    endpoint = f"{collector.url}/v1/logs"
    process = export(EXPORTER_OTLP_ENDPOINT="", EXPORTER_OTLP_LOGS_ENDPOINT=endpoint)
    assert sent(collector) == [0, 0, 1]
    assert process.stderr == ""


@pytest.mark.parametrize(("exporters", "by_otlp"), [("prometheus", 0), ("prometheus,otlp", 1)])
def test_prometheus_does_not_turn_otlp_on(export, collector, exporters, by_otlp):
    process = export(METRICS_EXPORTER=exporters)
    assert sent(collector) == [1, by_otlp, 1]
    assert process.stderr == ""


def test_an_unknown_exporter_is_named_and_does_not_turn_otlp_on(export, collector):
    process = export(
        TRACES_EXPORTER="zipkin", METRICS_EXPORTER="statsd,otlp", LOGS_EXPORTER="prometheus"
    )
    assert sent(collector) == [0, 1, 0]
    traces, metrics, logs = process.stderr.splitlines()
    assert "OTEL_TRACES_EXPORTER names 'zipkin'" in traces
    assert "OTEL_METRICS_EXPORTER names 'statsd'" in metrics
    assert "OTEL_LOGS_EXPORTER names 'prometheus'" in logs


@pytest.mark.parametrize(("value", "count", "warns"), [("TRUE", 0, False), ("1", 1, True)])
def test_only_true_disables_the_sdk(export, collector, value, count, warns):
    process = export(SDK_DISABLED=value)
    assert sent(collector) == [count] * 3
    assert ("OTEL_SDK_DISABLED" in process.stderr) == warns


@pytest.mark.parametrize("protocol", ["http/json", "carrier-pigeon"])
def test_an_unsupported_protocol_is_named_and_the_default_is_used(export, collector, protocol):
    process = export(EXPORTER_OTLP_TRACES_PROTOCOL=protocol)
    assert sent(collector) == [1, 1, 1]
    assert f"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL names '{protocol}'" in process.stderr


def test_a_signals_own_protocol_comes_before_the_general_one(export, collector):
    own = {f"EXPORTER_OTLP_{signal.upper()}_PROTOCOL": " HTTP/Protobuf " for signal in SIGNALS}
    process = export(EXPORTER_OTLP_PROTOCOL="grpc", **own)
    assert sent(collector) == [1, 1, 1]
    assert process.stderr == ""


@pytest.mark.parametrize(
    "variables",
    [
        {"EXPORTER_OTLP_PROTOCOL": " GRPC "},
        {"EXPORTER_OTLP_PROTOCOL": "grpc", **for_every_signal("none"), "LOGS_EXPORTER": "otlp"},
        {"TRACES_EXPORTER": "otlp_proto_grpc"},
    ],
)
def test_grpc_without_its_package_names_the_package(export, variables):
    if importlib.util.find_spec("opentelemetry.exporter.otlp.proto.grpc"):
        pytest.skip("the gRPC exporter is installed")
    process = export(check=False, **variables)
    assert "needs the package opentelemetry-exporter-otlp-proto-grpc" in process.stderr


def test_every_signal_comes_from_the_same_instance(export, collector):
    export()
    traces, metrics, logs = resources(collector)
    assert traces == metrics == logs
    assert (traces["service.name"], traces["service.version"]) == ("hookrunner", __version__)


def test_the_users_resource_attributes_win_over_ours(export, collector):
    export(RESOURCE_ATTRIBUTES="service.name = a%20b,service.version=7,service.instance.id=pod-1")
    wanted = {"service.name": "a b", "service.version": "7", "service.instance.id": "pod-1"}
    for resource in resources(collector):
        assert {name: resource[name] for name in wanted} == wanted


def test_processes_that_are_given_one_instance_id_still_differ(export, collector):
    for _ in range(2):
        export(RESOURCE_ATTRIBUTES="service.instance.id=pod-1")
    first, second = (attributes(each.resource) for each in collector.resources("metrics"))
    assert first != second


@pytest.mark.parametrize(
    ("listed", "named", "name"),
    [
        ("service.name=listed", "named", "named"),
        ("service.name=listed", "", "listed"),
        ("peer.service.name=other", "", "hookrunner"),
        ("service.name=", "", "hookrunner"),
    ],
)
def test_the_services_name_is_its_variable_or_the_attribute_or_ours(
    export, collector, listed, named, name
):
    export(RESOURCE_ATTRIBUTES=listed, SERVICE_NAME=named)
    assert [resource["service.name"] for resource in resources(collector)] == [name] * 3
