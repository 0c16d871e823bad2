"""An uninstall ends all that an installation has begun, also when the app is installed again."""

import json
import time
import zlib

import pytest

from runner.model.events import run_id_prefix
from runner.model.times import stamp
from runner.store.nats.streams import LATER, LOGS, RECORDINGS, STATE
from tests.harness import eventually
from tests.store.direct import finals, on_wire, stored
from tests.worker.gate import NETWORK, Gate

ORDERED = '[[on]]\norder_by = "key"\n' + NETWORK
TICKING = """
from runner.sdk import emit

def handler(payload):
    if payload.meta.type == "start":
        emit("tick", payload.event["from"], delay=payload.event["delay"])
    return payload.event
"""


@pytest.fixture
def gate():
    with Gate() as opened:
        yield opened


def after_the_gate(gate, then):
    return f"""
        import httpx
        from runner.sdk import Retry, emit, state

        def handler(payload):
            if payload.event.get("hold"):
                httpx.post("{gate.url}", json=payload.event, timeout=300)
                {then}
    """


def waiting(server, tenant):
    """The subjects of the tenant's delayed events."""

    async def read(wire):
        return list(await wire.subject_counts(LATER, f"hookrunner.later.*.{tenant}.>"))

    return on_wire(server.nats_url, read)


def test_a_retry_that_is_asked_for_after_the_uninstall_ends_and_frees_its_key(server, name, gate):
    server.setup(name, after_the_gate(gate, "raise Retry(after=3600)"), ORDERED)
    old = server.client.send(name, "test", {"key": 1, "hold": True})
    gate.wait_for(1)
    server.client.uninstall(name, name)
    server.client.install(name, name)
    gate.open()
    assert server.wait(old.correlation_id, seconds=30).runs[0].status == "terminated"
    assert server.run(name, {"key": 1}).status == "completed"


@pytest.mark.parametrize(
    "write",
    [
        'state.set("token", "a-secret-token", secret=True)',
        'state.increment("count")',
        'emit("tick", delay=3600)',
        'emit("tick")',
        'httpx.post("{url}", json={{}})',
    ],
)
def test_a_call_after_the_uninstall_ends_the_run_and_leaves_nothing(server, name, gate, write):
    server.setup(name, after_the_gate(gate, write.format(url=gate.url)), NETWORK)
    server.client.send(name, "test", {"hold": True})
    gate.wait_for(1)
    server.client.uninstall(name, name)
    server.client.install(name, name)
    gate.open()
    [run] = finals(server, name, 1)
    assert stored(server, STATE, f"hookrunner.state.{name}.>") == []
    assert waiting(server, name) == []
    assert (len(server.client.events(tenant=name).items), len(gate.requests)) == (1, 1)
    assert (run["status"], run["error"]["message"]) == (
        "terminated",
        "The installation was removed.",
    )


@pytest.mark.parametrize("refused_for", ["the uninstall", "its ttl"])
def test_a_secret_is_masked_though_the_call_that_sets_it_is_refused(
    server, name, gate, refused_for
):
    write = 'print(value := "un" + "guessable"); state.set("c", value, ttl=0, secret=True)'
    server.setup(
        name,
        after_the_gate(
            gate, write.replace("ttl=0", "ttl=9") if refused_for == "the uninstall" else write
        ),
        NETWORK + "[retry]\nattempts = 1",
    )
    server.client.send(name, "test", {"hold": True})
    gate.wait_for(1)
    if refused_for == "the uninstall":
        server.client.uninstall(name, name)
        server.client.install(name, name)
    gate.open()
    assert not finals(server, name, 1)[0]["success"]
    [recording] = stored(server, RECORDINGS, f"hookrunner.recordings.{name}")
    [logs] = stored(server, LOGS, f"hooks.logs.{name}.*")
    for kept in (zlib.decompress(recording.data), logs.data):
        assert (b"unguessable" in kept, b"***" in kept) == (False, True)


def test_delayed_emits_go_with_their_installation_and_no_others(server, name):
    other = f"{name}-b"
    for app in (name, other):
        server.deploy(app, TICKING, f'[[on]]\nevents = ["start"]\n[[on]]\nsources = ["app:{app}"]')
        server.client.install(name, app)
    server.client.send(name, "start", {"from": "old", "delay": 3600})
    finals(server, name, 2)
    assert len(waiting(server, name)) == 2
    server.client.uninstall(name, name)
    [kept] = waiting(server, name)
    server.client.uninstall(name, other)
    assert waiting(server, name) == [], kept


def schedule_as_the_first_release(server, app, id, event_seq, delay):
    """Its key names no installation, and its lineage only the run."""
    run = run_id_prefix(event_seq) + "0" * 10
    envelope = {"format": 1, "type": "tick", "source": f"app:{app}", "id": id, "correlation_id": id}
    envelope["lineage"] = {"run": run, "root": run, "depth": 1}
    headers = {
        "Nats-Schedule": f"@at {stamp(time.time() + delay)}",
        "Nats-Schedule-Target": f"hookrunner.later.due.{app}",
        "Hookrunner-Event": json.dumps(envelope),
    }
    subject = f"hookrunner.later.waiting.{app}.{id}"
    on_wire(server.nats_url, lambda wire: wire.append(subject, json.dumps(id).encode(), headers))


def test_the_first_releases_delayed_emits_go_with_their_installation_too(server, name):
    def start():
        server.run(name, {"from": None, "delay": 0}, "start")
        return next(x.number for x in server.client.events(tenant=name).items if x.type == "start")

    server.setup(name, TICKING, f'[[on]]\nevents = ["start"]\n[[on]]\nsources = ["app:{name}"]')
    old_event = start()
    schedule_as_the_first_release(server, name, "far", old_event, 3600)
    server.client.uninstall(name, name)
    assert waiting(server, name) == []

    # One that is written after the uninstall's purge is dropped when it is due.
    server.client.install(name, name)
    schedule_as_the_first_release(server, name, "late", old_event, 0.5)
    schedule_as_the_first_release(server, name, "own", start(), 2)
    assert server.wait("own").runs[0].result == "own"
    eventually(lambda: "A delayed event is dropped" in server.log)
    assert "late" not in [event.event_id for event in server.client.events(tenant=name).items]
