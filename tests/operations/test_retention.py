"""Finished history goes, by age and by size. Unfinished work never does."""

import nats.js.errors
import pytest

from runner.errors import LimitReached, StoreFull
from runner.store.nats.streams import BODIES, EVENTS, LOGS, RESULTS
from tests.harness import Server, eventually
from tests.store.direct import finals, publish, stored

SIZE = "def handler(payload):\n    print('seen')\n    return len(payload.body)"
BODY = "x" * 50_000


def fill(server, tenant, refusal):
    """Send until the service refuses, and give how many it took."""
    for count in range(500):
        try:
            server.client.send(tenant, "test", BODY, event_id=f"e{count}")
        except refusal:
            return count
    pytest.fail("nothing was refused")


def send_when_there_is_room(server, tenant, event_id):
    def attempt():
        try:
            return server.client.send(tenant, "test", BODY, event_id=event_id)
        except (StoreFull, LimitReached):
            return None

    return eventually(attempt, 60, "room in the store")


def test_old_history_goes_from_the_store_and_the_index_but_waiting_events_stay(tmp_path):
    with Server(tmp_path, retention="3s", partitions=1) as server:
        for tenant in ("paused", "active"):
            server.setup(tenant, SIZE)
        server.client.pause("paused", "paused")
        held = server.run("paused", "x" * 600_000, statuses=["queued"])
        server.client.send("active", "test", "x" * 600_000)
        server.client.send("nobody", "test", {})
        eventually(lambda: [x.tenant for x in server.client.events().items] == ["paused"], 60)
        eventually(lambda: not stored(server, RESULTS) and not stored(server, LOGS))
        assert [x.run_id for x in server.client.runs().items] == [held.run_id]
        assert len(stored(server, EVENTS)) == 1
        assert {x.subject.split(".")[2] for x in stored(server, BODIES)} == {"paused"}
        server.stop()
        server.env["HOOKRUNNER_RETENTION"] = "1h"
        server.start()
        server.client.resume("paused", "paused")
        assert finals(server, "paused", 1)[0]["result"] == 600_002


def test_an_id_is_still_a_duplicate_after_its_event_has_gone_and_nats_has_restarted(tmp_path):
    def directly(id):
        return ("hooks.events.acme.test", b"{}", {"Nats-Msg-Id": f"acme/{id}"})

    with Server(tmp_path, retention="3s") as server:
        server.setup("acme", SIZE)
        first = server.client.send("acme", "test", {}, event_id="by-http")
        publish(server.nats_url, [directly("by-nats")])
        eventually(lambda: not stored(server, EVENTS) and not stored(server, RESULTS))
        server.stop()
        server.env["HOOKRUNNER_RETENTION"] = "1h"
        server.start()
        again = server.client.send("acme", "test", {}, event_id="by-http")
        assert (again.duplicate, again.correlation_id) == (True, first.correlation_id)
        assert not server.client.send("other", "test", {}, event_id="by-http").duplicate
        publish(server.nats_url, [directly("by-nats"), directly("by-http"), directly("new")])
        assert [each["event_id"] for each in finals(server, "acme", 1)] == ["new"]
        notes = [each.note for each in server.client.events(tenant="acme").items]
        assert ["duplicate" in (note or "") for note in notes] == [False, True, True]
        assert len(server.client.runs().items) == 1


def test_a_full_store_refuses_clearly_loses_nothing_and_forgets_what_it_refused(tmp_path):
    with Server(tmp_path, store_size="4MiB") as server:
        server.setup("acme", SIZE)
        server.client.pause("acme", "acme")
        taken = fill(server, "acme", StoreFull)
        refused = server.http.post("/v1/tenants/acme/events/test", json=BODY)
        assert (refused.status_code, "store_size" in refused.json()["detail"]) == (503, True)
        direct = ("hooks.events.acme.test", f'"{BODY}"'.encode(), {"Nats-Msg-Id": "acme/direct"})
        with pytest.raises(nats.js.errors.APIError, match="maximum bytes"):
            publish(server.nats_url, [direct])
        server.client.resume("acme", "acme")
        assert {x["event_id"] for x in finals(server, "acme", taken)} == {
            f"e{n}" for n in range(taken)
        }
        for id in (f"e{taken}", "direct"):
            assert not send_when_there_is_room(server, "acme", id).duplicate
        assert all(x["success"] for x in finals(server, "acme", taken + 2))


def test_one_tenants_waiting_events_do_not_keep_anothers_history_from_going(tmp_path):
    with Server(tmp_path, store_size="4MiB") as server:
        for tenant in ("paused", "active"):
            server.setup(tenant, SIZE)
        server.client.pause("paused", "paused")
        for _ in range(16):  # half of the events' share, and the oldest half
            server.client.send("paused", "test", BODY)
        for number in range(40):
            send_when_there_is_room(server, "active", f"e{number}")
        server.client.resume("paused", "paused")
        assert all(x["success"] for x in finals(server, "paused", 16))
        assert len(finals(server, "active", 40)) == 40


def test_a_tenant_at_its_quota_is_refused_alone_until_its_runs_finish(tmp_path):
    with Server(tmp_path, tenant_quota="512KiB") as server:
        for tenant in ("acme", "other"):
            server.setup(tenant, SIZE)
        server.client.pause("acme", "acme")
        for _ in range(10):
            server.client.send("acme", "test", BODY)
        assert server.client.tenants().items[0].stored_bytes > 500_000
        with pytest.raises(LimitReached, match="tenant_quota"):
            server.client.send("acme", "test", BODY, event_id="refused")
        assert server.run("other", BODY).success
        server.client.resume("acme", "acme")
        assert not send_when_there_is_room(server, "acme", "refused").duplicate
        assert len(finals(server, "acme", 11)) == 11


def test_a_direct_publisher_is_held_to_a_number_of_events_of_one_type(tmp_path):
    with Server(tmp_path, tenant_quota="20KiB") as server:
        server.setup("acme", SIZE)
        server.client.pause("acme", "acme")
        publish(server.nats_url, [("hooks.events.acme.test", b"{}", None)] * 10)
        with pytest.raises(nats.js.errors.APIError, match="maximum messages"):
            publish(server.nats_url, [("hooks.events.acme.test", b"{}", None)])
        server.client.resume("acme", "acme")
        assert len(finals(server, "acme", 10)) == 10
