"""No tenant costs another its history, its room in the store or its memory."""

import pytest

from runner.store.nats.streams import EVENTS, LATER, LOGS, RECORDINGS, RESULTS
from tests.harness import Server, eventually
from tests.store.direct import finals, on_wire, results, send_many, stored

MIB = 1 << 20
FAILS = """
from runner.sdk import Fail, state

def handler(payload):
    print("worth keeping")
    if state.get("mended"):
        return "mended"
    state.set("mended", True)
    raise Fail("No.")
"""
FLOODS = {
    RESULTS: "def handler(payload): return 'x' * 500_000",
    LOGS: "def handler(payload):\n    for _ in range(125):\n        print('x' * 4000)",
    RECORDINGS: """
        import random
        from runner.sdk import state

        def handler(payload):
            for _ in range(14):
                state.set("k", random.randbytes(25_000).hex())
    """,
}
EMITS = """
from runner.sdk import emit

def handler(payload):
    if payload.meta["type"] == "test":
        for number in range(12):
            emit("large", "x" * 500_000, delay=payload.event, key=str(number))
"""
SOON_AGAIN = (
    '[[on]]\nevents = ["test"]\n[retry]\nattempts = 100\nfirst_delay = "1s"\nmax_delay = "1s"'
)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    with Server(folder, store_size="200MiB", tenant_quota="20MiB") as server:
        yield server


def state_of(server, stream):
    return on_wire(server.nats_url, lambda wire: wire.state(stream))


def stored_bytes(server, tenant):
    return next(each.stored_bytes for each in server.client.tenants().items if each.name == tenant)


def wait_until_idle(server, tenant):
    def is_idle():
        waiting = (each.status == "waiting" for each in server.client.events(tenant=tenant).items)
        return not any(waiting) and not server.client.overview().unfinished

    eventually(is_idle, 120, "the end of the flood")


@pytest.mark.parametrize("stream", FLOODS)
def test_one_tenants_flood_leaves_anothers_dead_letter_whole(small, name, stream):
    quiet = f"{name}-quiet"
    small.setup(quiet, FAILS)
    dead = small.run(quiet)
    small.setup(name, FLOODS[stream])
    before = state_of(small, stream)
    send_many(small, name, range(100))
    wait_until_idle(small, name)
    after = state_of(small, stream)
    assert after["last_seq"] - before["last_seq"] == 100
    assert after["messages"] - before["messages"] < 70
    trace = small.client.trace(dead.correlation_id)
    assert [run.status for run in trace.runs] == ["failed"]
    assert "worth keeping" in [entry.message for entry in trace.logs[0].entries]
    assert stored(small, RECORDINGS, f"hookrunner.recordings.{quiet}")
    small.client.replay(dead.run_id)
    assert finals(small, quiet, 2)[1]["result"] == "mended"
    assert small.client.runs(tenant=name).items, "the newest of its own stay"


@pytest.mark.parametrize("loud", ["loud", "not@a-tenant", "*"])
def test_when_events_fill_their_share_whoever_holds_most_loses_its_oldest(tmp_path, loud):
    with Server(tmp_path, store_size="8MiB") as server:
        server.setup("quiet", FAILS)
        dead = server.run("quiet")
        for _ in range(3):
            send_many(server, loud, ["x" * 100_000] * (29 - len(stored(server, EVENTS))))
            eventually(lambda: len(stored(server, EVENTS)) < 25)
        server.client.replay(dead.run_id)
        assert finals(server, "quiet", 2)[1]["result"] == "mended"


def test_emitted_events_count_in_the_quota_and_their_runs_retry_until_there_is_room(small, name):
    small.setup(name, EMITS, SOON_AGAIN)
    small.deploy(f"{name}-sink", "def handler(payload): pass", f'[[on]]\nsources = ["app:{name}"]')
    small.client.install(name, f"{name}-sink")
    small.client.pause(name, f"{name}-sink")
    small.setup(f"{name}-other", "def handler(payload): pass")
    send_many(small, name, [0] * 20)
    retries = eventually(lambda: [x for x in results(small, name) if x["status"] == "retrying"])
    assert "tenant_quota" in retries[0]["error"]["message"]
    assert 18 * MIB < stored_bytes(small, name) < 23 * MIB
    assert small.run(f"{name}-other", "x" * 400_000).success
    eventually(lambda: small.http.get("/metrics") and "% of a tenant's quota" in small.log)
    small.client.resume(name, f"{name}-sink")
    ended = finals(small, name, 20 + 240, seconds=240)
    assert [each["status"] for each in ended] == ["completed"] * 260


def test_one_tenants_delayed_events_leave_room_for_anothers(small, name):
    small.setup(name, EMITS, '[[on]]\nevents = ["test"]')
    small.setup(f"{name}-other", EMITS.replace("range(12)", "range(2)"))
    assert "delayed events" in small.run(name, 3600, statuses=["retrying"]).error.message
    assert small.run(f"{name}-other", 3600).success
    assert state_of(small, LATER)["bytes"] < 7 * MIB
    small.client.uninstall(name, name)


def test_due_events_of_a_tenant_at_its_quota_are_put_off_and_hold_up_no_other(tmp_path):
    code = """
        from runner.sdk import emit

        def handler(payload):
            for number in range(payload.event):
                emit("due", 0, delay=1, key=str(number))
    """
    with Server(tmp_path, tenant_quota="200KiB") as server:
        for tenant in ("noisy", "quiet"):
            server.setup(tenant, code)
            server.deploy(f"{tenant}-sink", code, f'[[on]]\nsources = ["app:{tenant}"]')
            server.client.install(tenant, f"{tenant}-sink")
        server.client.pause("noisy", "noisy-sink")
        server.run("noisy", 150)
        server.run("quiet", 1)
        assert [each["event_type"] for each in finals(server, "quiet", 2)] == ["test", "due"]
        assert len(stored(server, EVENTS, "events.*.noisy.>")) <= 102
        server.client.resume("noisy", "noisy-sink")
        ended = finals(server, "noisy", 151, seconds=240)
        assert len({each["event_id"] for each in ended}) == len(ended) == 151


def test_logs_of_the_first_release_whose_sizes_are_unknown_do_not_stop_eviction(tmp_path):
    async def log_unseen(wire):
        for _ in range(26):
            await wire.append("hooks.logs.noisy.noisy", bytes(500_000))

    with Server(tmp_path, store_size="200MiB") as server:
        server.setup("quiet", FAILS)
        server.setup("noisy", FLOODS[LOGS])
        server.run("quiet")
        on_wire(server.nats_url, log_unseen)
        send_many(server, "noisy", range(30))
        finals(server, "noisy", 30)
        assert len(stored(server, LOGS, "hooks.logs.quiet.>")) == 1


WAITS = """
from runner.sdk import Retry, step

def handler(payload):
    if payload.event["waits"]:
        step("kept", lambda: 1)
        raise Retry(after=3600)
"""


def test_finished_events_go_from_behind_one_that_waits(tmp_path):
    with Server(tmp_path, tenant_quota="2MiB") as server:
        server.setup("acme", WAITS)
        event = {"waits": True, "padding": "x" * 600_000}
        waiting = server.run("acme", event, statuses=["retrying"])

        def is_taken():
            """A sender waits only two seconds for room, which a busy machine can overrun."""
            body = {"waits": False, "padding": "x" * 100_000}
            status = server.http.post("/v1/tenants/acme/events/test", json=body).status_code
            assert status in (202, 429)
            return status == 202

        for number in range(80):
            eventually(is_taken, 30, "room for an event")
            finals(server, "acme", number + 1)
        eventually(lambda: len(stored(server, EVENTS)) < 25)
        assert server.client.run(waiting.run_id).status == "retrying"
        assert len(server.http.get("/v1/events/1/body").content) > 600_000
        server.stop()
        (server.data / "index" / "index.sqlite").unlink()
        server.start()
        listed = server.client.runs(limit=100).items
        assert len(listed) < 25 and listed[-1].run_id == waiting.run_id

        def share():
            [line] = [
                line
                for line in server.http.get("/metrics").text.splitlines()
                if line.startswith("hookrunner_quota_waiting_ratio ")
            ]
            return float(line.split()[1])

        assert share() < 0.35
        # Only a worker can say which events are finished, so one must be back before room is made.
        assert server.run("acme", {"waits": False}).success
        server.run("acme", event | {"padding": "x" * 900_000}, statuses=["retrying"])
        eventually(lambda: 0.7 < share() < 0.75)
        assert "of a tenant's quota" in server.log


def test_runs_are_admitted_by_the_memory_that_they_really_use(tmp_path):
    code = """
        import time

        def handler(payload):
            began = time.time()
            held = bytearray(b"x") * (payload.event << 20)
            time.sleep(1.5)
            return [began, time.time()]
    """

    def most_at_once(tenant, megabytes, count):
        server.setup(tenant, code, "[limits]\nconcurrency = 64")
        send_many(server, tenant, [megabytes] * count)
        spans = [each["result"] for each in finals(server, tenant, count)]
        return max(sum(start <= at < end for start, end in spans) for at, _ in spans)

    with Server(tmp_path, memory_budget="400MiB") as server:
        assert most_at_once("large", 100, 6) <= 3
        assert most_at_once("small", 0, 60) >= 20
