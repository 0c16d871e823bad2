"""Which events become runs, and what a publisher cannot break."""

import json
import socket
from urllib.parse import urlsplit

import pytest

from runner.store.events import decode
from runner.store.nats.streams import EVENTS, LOGS
from tests.harness import eventually, shared
from tests.store.direct import finals, on_wire, publish, results, stored

ECHO = "def handler(payload):\n    return {'event': payload.event, **payload.meta}\n"


def test_every_real_github_payload_runs_for_two_tenants_with_their_own_iparams(server, name):
    files = sorted(shared("data/github").glob("*/*.json"))
    assert len(files) == 271
    code = """
        def handler(payload):
            print("for", payload.iparams["team"], payload.meta["event_id"])
            return {"team": payload.iparams["team"], "event": payload.event}
    """
    server.deploy(name, code, '[iparams.team]\ntype = "text"\nrequired = true')
    teams = {f"{name}-a": "red", f"{name}-b": "blue"}
    for tenant, team in teams.items():
        server.client.install(tenant, name, {"team": team})
    sent = {f"{t}-{n}": (t, file) for t in teams for n, file in enumerate(files)}
    messages = [
        (
            f"hooks.events.{tenant}.{file.parent.name}",
            file.read_bytes(),
            {"event_id": f"e-{id}", "correlation_id": id},
        )
        for id, (tenant, file) in sent.items()
    ]
    publish(server.connection["nats_publisher_url"], messages)

    records = [x for tenant in teams for x in finals(server, tenant, 271, 180)]
    assert sorted(x["correlation_id"] for x in records) == sorted(sent)
    logs = [json.loads(x.data) for x in stored(server, LOGS, f"hooks.logs.*.{name}")]
    assert sorted(x["correlation_id"] for x in logs) == sorted(sent)
    for record in records:
        id = record["correlation_id"]
        tenant, file = sent[id]
        assert record["result"] == {"team": teams[tenant], "event": json.loads(file.read_bytes())}
        assert (record["tenant"], record["event_type"]) == (tenant, file.parent.name)
        trace = server.client.trace(id)
        assert [(x.run_id, x.status) for x in trace.runs] == [(record["run_id"], "completed")]
        assert [x.message for x in trace.logs[0].entries] == [f"for {teams[tenant]} e-{id}"]


def test_the_first_entry_whose_events_sources_and_match_fit_is_used(server, name):
    code = "def paid(payload): return 'paid'\ndef other(payload): return 'other'\n"
    manifest = """
        [[on]]
        events = ["invoice_*"]
        match = { "invoice.status" = ["paid"] }
        call = "handler:paid"
        [[on]]
        events = ["invoice_*", "a.b"]
        sources = ["platform"]
        call = "handler:other"
        [[on]]
        events = ["refund"]
        sources = ["tenant"]
        call = "handler:other"
    """
    server.setup(name, code, manifest)
    assert server.run(name, {"invoice": {"status": "paid"}}, "invoice_made").result == "paid"
    assert server.run(name, {"invoice": {"status": "due"}}, "invoice_made").result == "other"
    assert server.run(name, [], "a.b").result == "other"
    for type in ("refund", "unheard_of"):
        id = server.client.send(name, type, {}).correlation_id
        eventually(lambda id=id: server.client.trace(id).events[0].status != "waiting")
        trace = server.client.trace(id)
        assert (trace.events[0].status, trace.runs) == ("unsubscribed", [])
        assert "No installation subscribes" in trace.events[0].note
    assert len(server.client.events(tenant=name).items) == 5


def test_an_installation_gets_only_events_stored_after_it(server, name):
    server.deploy(name, ECHO)
    early = server.client.send(name, "test", "early")
    server.client.install(name, name)
    assert server.run(name, "late").result["event"] == "late"
    assert server.runs_of(early.correlation_id) == []


def test_an_event_sent_after_a_deploy_runs_the_new_version(server, name):
    server.setup(name, "def handler(payload): return 1")
    for version in range(2, 6):
        server.deploy(name, f"def handler(payload): return {version}")
        run = server.run(name)
        assert (run.version, run.result) == (version, version)


def test_a_failing_app_does_not_stop_another_on_the_same_event(server, name):
    server.setup(name, ECHO)
    server.deploy(f"{name}-bad", "def handler(payload): return 1 / 0", "[retry]\nattempts = 1")
    server.client.install(name, f"{name}-bad")
    runs = server.wait(server.client.send(name, "test", {}).correlation_id, count=2).runs
    assert {x.app: x.status for x in runs} == {name: "completed", f"{name}-bad": "failed"}


@pytest.mark.parametrize("manifest", ["", '[[on]]\nmatch = { a = [1] }\norder_by = "a"'])
def test_an_unreadable_event_fails_at_once_and_the_next_one_runs(server, name, manifest):
    server.setup(name, ECHO, manifest)
    bodies = [b"{oops", b"\xff\x00\xfe", b"[" * 5000 + b"]" * 5000, b'{"a": 1}']
    publish(server.nats_url, [(f"hooks.events.{name}.test", body, None) for body in bodies])
    records = sorted(finals(server, name, 4), key=lambda x: x["run_id"])
    assert [x["status"] for x in records] == ["failed"] * 3 + ["completed"]
    assert {(x["error"]["kind"], x["attempt"]) for x in records[:3]} == {("event", 1)}


def test_one_id_runs_once_for_each_tenant_by_nats_or_http(server, name):
    server.setup(name, ECHO)
    messages = [
        (f"hooks.events.{tenant}.test", b"{}", {"Nats-Msg-Id": f"{tenant}/1001"})
        for tenant in (name, name, f"{name}-other")
    ]
    assert [bool(x.duplicate) for x in publish(server.nats_url, messages)] == [False, True, False]
    assert server.client.send(name, "test", {}, event_id="1001").duplicate
    assert [x["event_id"] for x in finals(server, name, 1)] == ["1001"]


def test_a_body_too_large_for_one_message_is_matched_and_run(server, name):
    code = "def handler(payload): return len(payload.event['pad'])"
    server.setup(name, code, "[[on]]\nmatch = { wanted = [true] }")
    assert server.run(name, {"wanted": True, "pad": "x" * 3_000_000}).result == 3_000_000


def publish_raw(url, subject, headers):
    """What a careless client in another language might write."""
    place = urlsplit(url)
    login = {"user": place.username, "pass": place.password, "headers": True, "verbose": False}
    with socket.create_connection((place.hostname, place.port), 30) as line:
        line.sendall(b"CONNECT %s\r\nSUB _INBOX.raw 1\r\n" % json.dumps(login).encode())
        sizes = (len(headers), len(headers) + 2)
        line.sendall(b"HPUB %s _INBOX.raw %d %d\r\n%s{}\r\n" % (subject, *sizes, headers))
        with line.makefile("rb") as answers:
            ack = json.loads(next(each for each in answers if each.startswith(b"{")))
    assert "error" not in ack


def block(*lines, status=b""):
    return b"\r\n".join([b"NATS/1.0" + status, *lines, b"", b""])


FORGED = {"type": "forged", "source": "github", "id": "forged", "correlation_id": "forged"}
ODD = [
    (b"status", block(b"Status: 404")),
    (b"status", block(b"Status: 503")),
    (b"status-line", block(status=b" 404 No Messages")),
    (b"status-line", block(b"event_id: a", status=b" 100 Idle Heartbeat")),
    (b"status-line", block(status=b" 503 \xff")),
    (b"caf\xe9", block()),
    (b"form\x0cfeed\x0b", block()),
    (b"a*.>b", block()),
    (b"t" * 3900, block()),
    (b"forged", block(b"Hookrunner-Event: " + json.dumps(FORGED).encode())),
    (b"forged", block(b"Hookrunner-Event: {")),
    (b"forged", block(b"Nats-Sequence: x", b"Nats-Subject: a", b"Nats-Time-Stamp: never")),
    (b"headers", block(b"event_id: \xff\xfe", b"correlation_id: a\x00\x1b", b"\xff: 1")),
    (b"headers", block(b"no colon", b" event_id : a", b"event_id: b", b"event_id:c\x0c")),
    (b"headers", block(b"Content-Type: text/plain; charset=\x00", b"traceparent: 00-")),
    (b"headers", block(b"correlation_id: " + b"c" * 60_000)),
]


@pytest.mark.parametrize("paused", [False, True], ids=["as delivered", "read back later"])
def test_odd_direct_publishes_all_run_as_the_platforms_and_wedge_nothing(server, name, paused):
    server.setup(name, "def handler(payload): return payload.meta['source']")
    if paused:
        server.client.pause(name, name)
    for type, headers in ODD:
        subject = b"hooks.events.%s.%s" % (name.encode(), type)
        publish_raw(server.connection["nats_publisher_url"], subject, headers)
    if paused:
        eventually(lambda: len(server.client.runs(tenant=name).items) == len(ODD))
        server.client.resume(name, name)
    records = finals(server, name, len(ODD))
    assert [(x["status"], x["result"]) for x in records] == [("completed", "platform")] * len(ODD)
    assert "forged" not in {x["event_id"] for x in records}
    events = server.client.events(tenant=name).items
    assert {x.run_ids[0]: x.type for x in events} == {
        x["run_id"]: x["event_type"].replace("\x0c", "\\x0c").replace("\x0b", "\\x0b")
        for x in records
    }

    async def by_the_leader(wire):
        found = [await wire.first(EVENTS, ">", event.number) for event in events]
        return {decode(message).run_id(name) for message in found}

    assert on_wire(server.nats_url, by_the_leader) == {x["run_id"] for x in records}


def test_an_event_with_a_wildcard_for_a_type_is_listed_and_not_run(server, name):
    server.setup(name, ECHO)
    for type in (b"*", b"a.>", b"hookrunner.*"):
        subject = b"hooks.events.%s.%s" % (name.encode(), type)
        publish_raw(server.nats_url, subject, block(b"Hookrunner-Event: {"))
    listed = server.client.events(tenant=name).items
    assert {x.type: x.status for x in listed} == dict.fromkeys(
        ["*", "a.>", "hookrunner.*"], "unsubscribed"
    )
    assert server.run(name).success
    server.client.erase_tenant(name)
    assert not [x for x in stored(server, EVENTS) if name in x.subject]


def test_events_for_invalid_tenants_hold_up_no_partition(server, name):
    server.deploy(name, ECHO)
    for tenant in (b"*", b"-", b"a/b", b"\xff", b"x" * 500, b"a\x0cb", "é".encode()):
        publish_raw(server.nats_url, b"hooks.events.%s.test" % tenant, block())

    def all_read():
        return all(x.status == "unsubscribed" for x in server.client.events(limit=7).items)

    eventually(all_read)
    assert server.client.tenants().items
    server.client.install(name, name)
    assert server.run(name).success
    assert len(results(server, name)) == 1
