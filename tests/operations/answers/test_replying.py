"""A source with `reply_from`."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from twilio.request_validator import RequestValidator

from runner.devtools.local.files import read_bytes
from runner.model.text import dumps
from tests.harness import ROOT, eventually, hookrunner
from tests.ingress.senders import FORM, SECRET, slack_headers

ANSWERS = """
    import time
    from runner.sdk import Reply, sleep, state

    def handler(payload):
        event = payload.event
        if "raises" in event and payload.meta.attempt == 1:
            raise KeyError("a private detail")
        if "sleeps" in event:
            sleep("long", "1h")
        time.sleep(event.get("takes", 0))
        if "counts" in event:
            return state.increment("runs")
        if "hex" in event:
            return Reply(bytes.fromhex(event["hex"]))
        if "leaks" in event:
            key = payload.iparams["key"]
            return Reply(f"key={key}".encode(), headers={"X-Key": key})
        return Reply(**event["reply"]) if "reply" in event else event.get("result")
"""
LATIN = "text/plain; charset=latin-1"
MANIFEST = """
    [[on]]
    events = ["webhook"]
    [iparams.key]
    type = "secret"
    [retry]
    first_delay = "1s"
"""


@pytest.fixture(scope="module")
def answers(server):
    return server.deploy("answers", ANSWERS, MANIFEST).app


@pytest.fixture
def source(server, answers, name, web):
    """Adds the source, and gives a function that delivers to it."""
    server.client.install(name, answers, {"key": "a-tenants-key"})

    def source(**options):
        options = {"reply_from": answers, "reply_timeout": 60, "id_from": "query:id"} | options
        url = server.client.put_source(name, "in", "token", ["t"], **options).url
        return lambda event, **query: web.post(url, params={"token": "t", **query}, json=event)

    return source


@pytest.mark.parametrize(
    ("event", "status", "content_type", "body"),
    [
        ({"result": {"a": "é"}}, 200, "application/json", '{"a":"é"}'.encode()),
        (
            {"result": {"status": 404, "body": ""}},
            200,
            "application/json",
            b'{"status":404,"body":""}',
        ),
        ({"reply": {"body": "é"}}, 200, "text/plain; charset=utf-8", "é".encode()),
        ({"reply": {"body": [1], "status": 422}}, 422, "application/json", b"[1]"),
        (
            {"reply": {"body": "<a/>", "headers": {"Content-Type": "text/xml"}}},
            200,
            "text/xml",
            b"<a/>",
        ),
        ({"reply": {"body": "x", "status": 204}}, 204, "text/plain; charset=utf-8", b""),
        ({"reply": {"body": "é", "headers": {"content-type": LATIN}}}, 200, LATIN, b"\xe9"),
        ({"hex": "ff00"}, 200, "application/octet-stream", b"\xff\0"),
    ],
)
def test_the_sender_gets_the_reply_or_the_result(source, event, status, content_type, body):
    answer = source()(event)
    assert (answer.status_code, answer.headers["content-type"]) == (status, content_type)
    assert answer.content == body


def test_a_reply_is_inert_on_the_consoles_origin(server, name, source):
    withheld = {
        "Set-Cookie": "hookrunner_token=x",
        "Connection": "close",
        "Transfer-Encoding": "chunked",
        "Content-Length": 1,
        "Content-Security-Policy": "script-src *",
        "Clear-Site-Data": '"*"',
        "Access-Control-Allow-Origin": "*",
        "X-Accel-Redirect": "/internal",
        "Cache-Control": "public",
    }
    headers = withheld | {"Content-Type": "text/html", "X-Note": "Zoë €"}
    answer = source()({"reply": {"body": "<script>1</script>", "headers": headers}})
    assert answer.text == "<script>1</script>" and answer.headers["x-note"] == "Zoë €"
    assert all(answer.headers.get(name) != str(value) for name, value in withheld.items())
    assert answer.headers["content-security-policy"].startswith("sandbox; default-src 'none'")
    assert answer.headers["x-content-type-options"] == "nosniff"
    [logs] = eventually(lambda: server.client.logs(tenant=name).items)
    assert "set-cookie" in logs.entries[0].message


def test_a_secret_in_a_reply_is_masked(source):
    answer = source()({"leaks": 1})
    assert answer.text.startswith("key=") and "a-tenants-key" not in answer.text + str(
        answer.headers
    )


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"status": 101}, "status"),
        ({"status": "200"}, "status"),
        ({"headers": {"X-A": "1\r\nSet-Cookie: a=b"}}, "one line"),
        ({"headers": {"X A": "1"}}, "not a header's name"),
        ({"headers": {"X-A": "1" * 5000}}, "4,096"),
    ],
)
def test_a_reply_that_http_cannot_carry_fails_its_run(server, source, reply, cause):
    receipt = source()({"reply": reply}).json()
    assert receipt["fallback"] == "failed"
    error = server.wait(receipt["correlation_id"]).runs[0].error
    assert error.kind == "output" and cause in error.message


def test_a_failure_gets_the_receipt_and_is_retried_and_others_get_the_event(server, name, source):
    server.setup(name, "def handler(payload):\n    return 'other'")
    deliver = source()
    answer = deliver({"raises": 1, "result": "late"}, id="e1")
    assert (answer.status_code, answer.headers["hookrunner-fallback"]) == (200, "failed")
    assert "private" not in answer.text
    runs = server.wait(answer.json()["correlation_id"], count=2).runs
    assert {run.result for run in runs} == {"late", "other"}
    assert deliver({}, id="e1").json() == answer.json() | {"duplicate": True}
    assert "its handler failed" in server.client.source_warnings(name).items[0].reason


def test_past_the_deadline_the_run_goes_on_and_a_redelivery_gets_its_answer(server, name, source):
    deliver = source(reply_timeout="300ms", content_type="text/xml")
    event = {"takes": 3, "reply": {"body": "<Response>late</Response>"}}
    answer = deliver(event, id="e1")
    assert (answer.text, answer.headers["hookrunner-fallback"]) == ("<Response/>", "timeout")
    again = source(content_type="text/xml")(event, id="e1")
    assert again.text == "<Response>late</Response>"
    assert again.headers["content-type"] == "text/xml; charset=utf-8"


def test_duplicates_get_the_first_answer(source):
    deliver = source()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: deliver({"counts": 1, "takes": 0.2}, id="e1"), range(8)))
    answers += [deliver({"counts": 1}, id=id) for id in ("e1", "e2")]
    assert [each.json() for each in answers] == [1] * 9 + [2]


def test_each_reason_for_a_fallback_is_named_and_the_event_is_kept(server, name, answers, source):
    deliver = source()
    assert "fallback" not in deliver({}).json()  # None is no answer, and no fault either
    assert deliver({"sleeps": 1}).json()["fallback"] == "waiting"
    assert deliver({"type": "another"}).json()["fallback"] == "no_run"
    server.client.pause(name, answers)
    paused = deliver({"result": 1}).json()
    assert paused["fallback"] == "paused"
    server.client.resume(name, answers)
    assert server.wait(paused["correlation_id"]).runs[0].result == 1
    assert source(reply_from="absent")({}).json()["fallback"] == "not_installed"
    assert len(server.client.events(tenant=name).items) == 5


def test_a_busy_installations_event_runs_in_its_turn(server, name, gate, web):
    gate.install(server, name, limits="concurrency = 1")
    options = {"reply_from": name, "reply_timeout": 60}
    url = server.client.put_source(name, "in", "token", ["t"], **options).url
    server.client.send(name, "test", {"hold": True})
    gate.wait_for(1)
    receipt = web.post(f"{url}?token=t", json={"n": 1}).json()
    assert receipt["fallback"] == "busy"
    gate.open()
    assert server.wait(receipt["correlation_id"]).runs[0].result == {"n": 1}


@pytest.mark.parametrize("flags", [[], ["--debug"]])
def test_a_reply_is_shown_by_a_local_run(flags):
    record = json.loads(hookrunner("run", ROOT / "handlers/sms-reply", "--json", *flags).stdout)
    assert record["is_reply"] and record["result"]["body"].startswith("<Response><Message>")


def connect_example(server, tenant, app, scheme):
    assert server.cli("deploy", ROOT / "handlers" / app).returncode == 0
    server.client.install(tenant, app)
    options = ("--secret", SECRET, "--reply-from", app, "--reply-timeout", "60s")
    return server.cli("source", "add", scheme, "--tenant", tenant, *options).stdout.strip()


def test_the_example_answers_a_slack_command_and_plays_back(server, name, web, tmp_path):
    url = connect_example(server, name, "slack-command", "slack")

    def command(text):
        fields = {"command": "/oncall", "text": text, "user_id": "U1", "channel_id": "C1"}
        body = urlencode(fields).encode()
        return web.post(url, content=body, headers=slack_headers(body) | {"content-type": FORM})

    assert command("take").json()["response_type"] == "in_channel"
    assert command("").text == "<@U1> is on call."
    run = server.client.runs(tenant=name).items[0]
    (fixture := tmp_path / "run.json").write_bytes(dumps(server.client.fixture(run.run_id)))
    played = hookrunner("run", ROOT / "handlers/slack-command", "--fixture", fixture, "--json")
    record = json.loads(played.stdout)
    assert (record["is_reply"], record["result"]) == (True, run.result)
    server.client.pause(name, "slack-command")
    fallback = command("")
    assert (fallback.status_code, fallback.text) == (200, "")


def test_the_example_answers_a_twilio_message(server, name, web):
    url = connect_example(server, name, "sms-reply", "twilio")
    query = read_bytes(ROOT / "handlers/sms-reply/events/webhook.form").decode().strip()
    signed = RequestValidator(SECRET).compute_signature
    by_get = web.get(f"{url}?{query}", headers={"x-twilio-signature": signed(f"{url}?{query}", {})})
    assert by_get.text == "<Response><Message>Thanks! We answer within a day.</Message></Response>"
    fields = {"From": "+15550100", "Body": "Hello?"}
    by_post = web.post(url, data=fields, headers={"x-twilio-signature": signed(url, fields)})
    assert (by_post.headers["content-type"], by_post.text) == ("text/xml", "<Response></Response>")
