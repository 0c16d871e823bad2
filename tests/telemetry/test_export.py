import hashlib
import hmac
import json
import secrets
import socket

import httpx
import nats
import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from runner.client import Publisher
from tests.harness import Server, eventually
from tests.telemetry.collector import Collector, attributes, exporting_to

RETURNS = "def handler(payload):\n    print('hello')\n    return 'ran'"
ATTEMPT = ["consume hooks.events", "load", "execute", "publish hooks.results"]
PARENT = "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def traced(tmp_path_factory, collector):
    with Server(tmp_path_factory.mktemp("traced"), env=exporting_to(collector.url)) as running:
        yield running


def network_of(stand_in):
    return f'[[network]]\nhost = "{stand_in.url.removeprefix("http://")}"\n'


def deliver(server, tenant, secret, body):
    server.client.put_source(tenant, "github", "github", [secret])
    headers = {
        "content-type": "application/json",
        "x-github-event": "push",
        "x-hub-signature-256": "sha256="
        + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest(),
    }
    answer = httpx.post(
        f"{server.url}/hooks/{tenant}/github", content=body, headers=headers, timeout=60
    )
    assert answer.status_code == 202
    return answer.json()["correlation_id"]


def outline(spans, parent=b""):
    """The names of the spans that descend from `parent`, indented by depth."""
    return [
        line
        for span in spans
        if span.parent_span_id == parent
        for line in (span.name, *(f"  {x}" for x in outline(spans, span.span_id)))
    ]


def test_a_signed_webhook_that_calls_http_and_is_retried_is_one_connected_trace(
    traced, collector, name, stand_in
):
    stand_in.answer = lambda _: (503 if len(stand_in.requests) == 1 else 200, {})
    code = f"""
        import httpx

        def handler(payload):
            httpx.post("{stand_in.url}/notify").raise_for_status()
    """
    traced.setup(name, code, network_of(stand_in) + '[retry]\nfirst_delay = "0.1s"')
    correlation_id = deliver(traced, name, "signing-secret", b"{}")
    [run] = traced.wait(correlation_id).runs
    assert (run.status, run.attempt) == ("completed", 2)

    spans = collector.trace(run.trace_id, attempts=2)
    attempt = [
        "    consume hooks.events",
        "      load",
        "      execute",
        "        POST",
        "      publish hooks.results",
    ]
    assert outline(spans) == [
        "POST /hooks/{tenant}/{source}",
        "  publish hooks.events",
        *attempt * 2,
    ]
    assert [attributes(x)["correlation_id"] for x in spans] == [correlation_id] * 12

    consumes = [x for x in spans if x.kind == Span.SPAN_KIND_CONSUMER]
    assert [x.status.code for x in consumes] == [Status.STATUS_CODE_ERROR, Status.STATUS_CODE_UNSET]
    assert [attributes(x)["hookrunner.attempt"] for x in consumes] == [1, 2]
    assert attributes(consumes[0])["messaging.system"] == "nats"
    calls = [x for x in spans if x.kind == Span.SPAN_KIND_CLIENT]
    assert [attributes(x)["http.response.status_code"] for x in calls] == [503, 200]
    assert [x.headers["traceparent"].split("-")[1:3] for x in stand_in.requests] == [
        [run.trace_id, x.span_id.hex()] for x in calls
    ]
    assert attributes(collector.resources("traces")[0].resource)["service.name"] == "hookrunner"


async def test_a_traceparent_sent_by_nats_is_continued(traced, collector, name):
    traced.setup(name, RETURNS)
    trace_id = secrets.token_hex(16)
    connection = await nats.connect(traced.connection["nats_publisher_url"])
    try:
        await Publisher(connection).publish(
            name, "test", {}, correlation_id=name, traceparent=f"00-{trace_id}-{PARENT}-01"
        )
    finally:
        await connection.close()
    spans = collector.trace(trace_id)
    assert [x.strip() for x in outline(spans, bytes.fromhex(PARENT))] == ATTEMPT
    assert {attributes(x)["correlation_id"] for x in spans} == {name}
    assert traced.wait(name).runs[0].trace_id == trace_id


def test_a_traceparent_sent_by_http_is_continued(traced, collector, name):
    traced.setup(name, RETURNS)
    trace_id = secrets.token_hex(16)
    traced.client.send(
        name, "test", {}, correlation_id=name, traceparent=f"00-{trace_id}-{PARENT}-01"
    )
    eventually(lambda: len(collector.trace(trace_id)) == 6)
    spans = collector.trace(trace_id)
    assert [x.strip() for x in outline(spans, bytes.fromhex(PARENT))] == [
        "POST /v1/tenants/{tenant}/events/{type}",
        "publish hooks.events",
        *ATTEMPT,
    ]
    assert {attributes(x)["correlation_id"] for x in spans} == {name}


async def test_an_event_with_a_broken_traceparent_gets_the_trace_that_its_result_names(
    traced, collector, name
):
    traced.setup(name, RETURNS)
    connection = await nats.connect(traced.connection["nats_publisher_url"])
    try:
        await Publisher(connection).publish(
            name, "test", {}, correlation_id=name, traceparent="00-x"
        )
    finally:
        await connection.close()
    [run] = traced.wait(name).runs
    assert [x.strip() for x in outline(collector.trace(run.trace_id))] == ATTEMPT


def test_an_emitted_event_stays_in_the_trace(traced, collector, name):
    code = """
        from runner.sdk import emit

        def handler(payload):
            if payload.meta.type == "first":
                emit("second")
    """
    traced.setup(
        name,
        code,
        '[[on]]\nevents = ["*"]\nsources = ["*"]\n[[on]]\nevents = ["second"]\nsources = ["app:*"]',
    )
    accepted = traced.client.send(name, "first", {})
    run = traced.wait(accepted.correlation_id, count=2).runs[0]
    lines = outline(collector.trace(run.trace_id, attempts=2))
    assert lines[4:7] == [
        "      execute",
        "        publish hooks.events",
        "          consume hooks.events",
    ]


def test_a_handlers_logs_are_exported_with_their_run_and_trace(traced, collector, name):
    code = """
        import logging

        def handler(payload):
            logging.warning("Slow %s", "\\ud800", extra={"invoice": "in_1", "tenant": "other"})
    """
    traced.setup(name, code)
    run = traced.run(name)
    [record] = eventually(
        lambda: [x for x in collector.received("logs") if attributes(x)["run_id"] == run.run_id]
    )
    assert record.body.string_value.startswith("Slow ") and record.severity_text == "WARNING"
    assert record.trace_id.hex() == run.trace_id
    about = attributes(record)
    assert (about["correlation_id"], about["tenant"]) == (run.correlation_id, name)
    assert about["field.invoice"] == "in_1"


def test_the_metrics_are_exported(traced, collector, name):
    traced.setup(name, RETURNS)
    traced.run(name)
    wanted = {"attempts", "attempt_duration_seconds", "queue_wait_seconds", "backlog", "events"}

    def exported():
        found = {x.name.removeprefix("hookrunner_"): x for x in collector.received("metrics")}
        return wanted <= set(found) and found

    found = eventually(exported, 60)
    assert found["attempts"].sum.is_monotonic
    assert all(set(attributes(x)) == {"status", "kind"} for x in found["attempts"].sum.data_points)
    assert found["queue_wait_seconds"].histogram.data_points[0].explicit_bounds[0] == 0.002


def test_no_secret_reaches_the_collector_or_the_services_log(traced, collector, name, stand_in):
    code = f"""
        import httpx
        from runner.sdk import Fail, step

        def handler(payload):
            key = payload.iparams["key"]
            print("using", key)
            url = "{stand_in.url}/" + key + "?token=query-credential"
            step("call " + key, lambda: httpx.get(url, headers={{"x-key": key}}).status_code)
            raise Fail("refused " + key)
    """
    manifest = network_of(stand_in) + '[iparams.key]\ntype = "secret"'
    traced.setup(name, code, manifest, {"key": "sk_live_51abc"})
    correlation_id = deliver(traced, name, "signing-secret", b'{"card": "private-payload"}')
    [run] = traced.wait(correlation_id).runs
    spans = {x.name: x for x in collector.trace(run.trace_id)}
    assert attributes(spans["GET"])["url.full"] == f"{stand_in.url}/***"
    assert spans["consume hooks.events"].status.message == "refused ***"
    eventually(lambda: "using ***" in [x.body.string_value for x in collector.received("logs")])
    everything = b"".join(x.body for x in list(collector.requests)) + traced.log.encode()
    hidden = [
        "sk_live_51abc",
        "query-credential",
        "signing-secret",
        "private-payload",
        traced.token,
    ]
    assert [x for x in hidden if x.encode() in everything] == []


def test_the_service_logs_json_with_correlation_ids(traced, name):
    traced.setup(name, "from runner.sdk import Fail\ndef handler(payload):\n    raise Fail('no')")
    run = traced.run(name)
    eventually(lambda: run.run_id in traced.log)
    lines = [json.loads(x) for x in traced.log.rpartition("\n")[0].splitlines()]
    assert all({"time", "level", "logger", "message"} <= set(x) for x in lines)
    [line] = [x for x in lines if x.get("run_id") == run.run_id]
    assert (line["correlation_id"], line["tenant"], line["attempt"]) == (
        run.correlation_id,
        name,
        1,
    )
    assert line["message"] == "Run failed (fail)."


def test_what_is_still_queued_is_sent_at_a_stop(tmp_path, collector):
    with Server(
        tmp_path,
        env={
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/v1/traces",
            "OTEL_BSP_SCHEDULE_DELAY": "3600000",
        },
    ) as server:
        server.setup("acme", RETURNS)
        run = server.run("acme")
    assert len(collector.trace(run.trace_id)) == 6


@pytest.mark.parametrize("fault", ["refuses", "never answers"])
def test_a_dead_collector_stops_no_start_no_run_and_no_stop(tmp_path, fault):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if fault == "never answers":
            dead.listen()
        # Whatever waited for an export would wait longer than the harness does.
        env = exporting_to(f"http://127.0.0.1:{dead.getsockname()[1]}")
        with Server(tmp_path, env=env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}) as server:
            server.setup("acme", RETURNS)
            assert [server.run("acme").result for _ in range(10)] == ["ran"] * 10
    assert server.process.returncode == 0


async def test_each_run_of_a_burst_stays_in_its_own_events_trace(traced, collector, name):
    traced.setup(name, RETURNS)
    traced.client.pause(name, name)
    async with await nats.connect(traced.nats_url) as client:
        for _ in range(60):
            await Publisher(client).publish(name, "burst", {})
    traced.client.resume(name, name)

    def completed():
        runs = traced.client.runs(tenant=name, status="completed", limit=100).items
        return len(runs) == 60 and runs

    for run in eventually(completed):
        spans = collector.trace(run.trace_id)
        assert [x.name for x in spans] == ATTEMPT
        assert {attributes(x)["correlation_id"] for x in spans} == {run.correlation_id}
