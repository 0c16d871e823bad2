"""The service and its own NATS server are killed, and streams' files lose their ends.

For every pair of streams, which takes ten minutes: HOOKRUNNER_EXAMPLES=all pytest THIS_FILE
"""

import os
import shutil
from collections import Counter
from itertools import combinations
from types import SimpleNamespace

import pytest

from runner.errors import NotFound
from runner.service.folder import is_locked
from runner.store import events
from runner.store.backups.copying import COPIED
from runner.store.nats.streams import BODIES, CATALOG, EVENTS, FILES, JOURNAL, LOGS, RESULTS
from tests.harness import FINAL, Server, eventually
from tests.store.damage import cut_tail
from tests.store.direct import finals, on_wire, results, stored

HANDLER = """
from runner.sdk import emit, state, step

def handler(payload):
    name = payload.event["name"]
    print(name)
    state.set(name, 1)
    emit("later", {}, delay=3600)
    return step("named", lambda: name)
"""
LARGE = "x" * 600_000
REFERRING = (EVENTS, RESULTS, JOURNAL)
if os.environ.get("HOOKRUNNER_EXAMPLES") == "all":
    MIXES = [mix for size in (1, 2) for mix in combinations(COPIED, size)]
else:
    OTHERS = tuple(name for name in COPIED if name not in REFERRING)
    MIXES = [
        *combinations(REFERRING, 1),
        *combinations(REFERRING, 2),
        (BODIES, LOGS, FILES),
        OTHERS,
    ]


def send(server, name, tenant="acme", padding=""):
    body = {"name": name, "padding": padding}
    return server.client.send(tenant, "test", body, event_id=name).correlation_id


def send_all(server, prefix, count):
    """The last has a large body. Gives each name's correlation ID."""
    names = [f"{prefix}{number}" for number in range(count)]
    return {name: send(server, name, padding=LARGE * (name == names[-1])) for name in names}


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A data folder after 100 events and 50 more, with where each stream ended between them."""

    async def ends(wire):
        return {stream: await wire.last_seq(stream) for stream in COPIED}

    folder = tmp_path_factory.mktemp("power")
    with Server(folder) as server:
        server.setup("acme", HANDLER)
        early = send_all(server, "early", 100)
        finals(server, "acme", 100)
        synced = on_wire(server.nats_url, ends)
        late = send_all(server, "late", 50)
        server.setup("newcomer", HANDLER)
        finals(server, "acme", 150)
        eventually(lambda: not server.client.overview().unfinished)
        journaled = on_wire(server.nats_url, ends)[JOURNAL] + 16
        eventually(lambda: on_wire(server.nats_url, ends)[JOURNAL] > journaled)
        server.kill()
    eventually(lambda: not is_locked(server.data))
    shutil.copytree(server.data, folder / "as-killed")
    return SimpleNamespace(folder=folder, synced=synced, early=early, late=late)


@pytest.mark.parametrize("streams", [*MIXES, COPIED], ids=lambda mix: "+".join(x[11:] for x in mix))
def test_what_is_accepted_after_a_power_loss_is_right(killed, streams):
    server = Server(killed.folder)
    shutil.rmtree(server.data)
    shutil.copytree(killed.folder / "as-killed", server.data)
    server.log_file.unlink()
    for stream in streams:
        cut_tail(server.data / "nats", stream, killed.synced[stream])
    with server:
        new = send_all(server, "new", 80)
        check_each_event_has_one_final_record(server)
        for name, correlation_id in new.items():
            trace = server.client.trace(correlation_id)
            assert [run.result for run in trace.runs] == [name]
            assert name in [entry.message for logs in trace.logs for entry in logs.entries]
        for name, correlation_id in killed.late.items():
            check_shows_nothing_of_another(server, name, correlation_id, EVENTS in streams)
        if CATALOG in streams or FILES in streams:
            server.setup("newcomer", HANDLER)
        assert server.run("newcomer", {"name": "first"}).result == "first"
    for stream in {*streams} & {*REFERRING}:
        assert any(stream in line and "power loss" in line for line in server.log.splitlines())
    for stream in streams:
        if killed.synced[stream] and stream != CATALOG:  # to which a start may write
            assert f"{stream} at {killed.synced[stream]}," in server.log
    assert "Traceback" not in server.log


def check_each_event_has_one_final_record(server):
    wanted = {events.decode(message).run_id("acme") for message in stored(server, EVENTS)}

    def ended():
        found = Counter(x["run_id"] for x in results(server, "acme") if x["status"] in FINAL)
        return found if wanted <= found.keys() else None

    assert set(eventually(ended, 60, "a final record for every event").values()) == {1}


def check_shows_nothing_of_another(server, name, correlation_id, is_lost):
    if is_lost:
        with pytest.raises(NotFound):
            server.client.trace(correlation_id)
        return
    trace = server.client.trace(correlation_id)
    [run] = trace.runs
    assert run.result == name or run.error.kind == "event"  # whose body was lost
    assert {logs.run_id for logs in trace.logs} <= {run.run_id}


def test_an_event_whose_body_was_lost_is_made_whole_by_its_senders_retry(tmp_path):
    with Server(tmp_path) as server:
        server.setup("acme", HANDLER)
        server.client.pause("acme", "acme")
        first = send(server, "large", padding=LARGE)
        server.kill()
        eventually(lambda: not is_locked(server.data))
        cut_tail(server.data / "nats", BODIES, 1)
        server.start()
        assert send(server, "large", padding=LARGE) == first
        server.client.resume("acme", "acme")
        assert [run.result for run in server.wait(first).runs] == ["large"]
