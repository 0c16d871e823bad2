"""Waits, schedules and rates on a real server, as its API, commands and backtests show them."""

import json
import threading
import time
from collections import deque
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from runner.client import Client
from runner.errors import InvalidInput, NotFound
from tests.devtools.backtest.trials import backtest, counts
from tests.harness import Server, StandIn, eventually, hookrunner
from tests.manual import blocks, text_of

WAITS = """
from runner.sdk import sleep, step, wait_for
def handler(payload):
    try:
        sleep("a moment", 0.1)
        return wait_for("payment", "paid", {"id": payload.event["id"]}, timeout="3d")
    except Exception:
        return "swallowed"
"""
WAITS_FOR = 'waits_for = ["paid"]\n[[on]]\nevents = "test"\n'
DIGEST = """
[[schedule]]
name = "digest"
cron = "0 8 * * *"
timezone_iparam = "zone"
[iparams.zone]
"""
ECHO = "def handler(payload): return [payload.meta.source, payload.event]"


def start_waiting(server, name, id=7):
    """Gives the run once it waits for its payment."""
    accepted = server.client.send(name, "test", {"id": id})

    def waiting():
        runs = server.client.waits(tenant=name).items
        own = [run for run in runs if run.event_id == accepted.event_id]
        return [run for run in own if run.waiting_for.kind == "event"]

    return eventually(waiting)[0]


def test_a_wait_is_listed_ends_with_its_event_and_is_backtested(server, name, app, write_app):
    server.setup(name, WAITS, WAITS_FOR)
    run = start_waiting(server, name)
    assert "paid with id = 7" in server.cli("waits", "--tenant", name).stdout
    assert "paid with id = 7" in server.cli("trace", run.correlation_id).stdout

    server.client.send(f"{name}-other", "paid", {"id": 7, "by": "another tenant"})
    server.client.send(name, "paid", {"id": 7, "by": "card"})

    [ended] = server.wait(run.correlation_id).runs
    assert (ended.result, ended.attempt) == ({"id": 7, "by": "card"}, 1)
    assert server.client.waits(tenant=name).items == []
    folder = write_app("a", WAITS, WAITS_FOR)
    (folder / "run.json").write_text(server.client.fixture(run.run_id).model_dump_json())
    assert app.load(folder).play(folder / "run.json").result == ended.result
    changed = WAITS.replace('"3d")', '"3d")["by"]')
    assert counts(backtest(server.client, name, WAITS, WAITS_FOR)) == {"unchanged": 1}
    assert counts(backtest(server.client, name, changed, WAITS_FOR)) == {"result_changed": 1}


def test_a_handler_can_sleep_until_a_time(server, name):
    code = """
    import time
    from runner.sdk import sleep, step
    def handler(payload):
        due = step("due", lambda: time.time() + 0.3)
        sleep("until it is due", due - time.time())
        return time.time() >= due
    """
    server.setup(name, code)
    assert server.run(name).result is True


def test_a_replay_sees_what_came_after_the_first_runs_event(server, name):
    server.setup(name, WAITS, WAITS_FOR)
    run = start_waiting(server, name)
    server.client.terminate(run.run_id)
    server.client.send(name, "paid", {"id": 7})

    for count in (2, 3):
        server.client.replay(run.run_id, fresh=True)
        run = server.wait(run.correlation_id, count=count).runs[-1]
        assert run.result == {"id": 7}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [('"paid*"', "one type, and not a pattern"), ('"paid", {"id": {}}', "give id text")],
)
def test_a_wait_that_would_not_do_what_it_says_is_refused(app, write_app, arguments, complaint):
    code = f"from runner.sdk import *\ndef handler(_): wait_for('a', {arguments}, timeout='5min')"
    app.load(write_app("a", code, 'waits_for = "paid*"'))
    assert complaint in app.run("test", {}).error.message


def test_in_a_test_any_event_ends_a_wait_as_on_a_server(app, write_app):
    code = """
    from runner.sdk import emit, sleep, state, wait_for
    def handler(payload):
        if payload.meta.type == "test":
            emit("ping", 1)
            sleep("a moment", "500ms")
            state.set("got", [wait_for(each, each, timeout="1d") for each in ("ping", "paid")])
    """
    app.load(write_app("a", code, 'waits_for = "p*"\n[[on]]\nsources = ["platform", "app:a"]'))
    app.run("test", {})
    app.advance(1)
    app.run("paid", 2)
    assert app.state["got"] == [1, 2]


def test_a_type_that_is_not_listed_cannot_be_waited_for(server, name):
    server.setup(name, WAITS.replace("except Exception", "except KeyError"))
    error = server.run(name, {"id": 1}).error
    assert (error.kind, 'waits_for = ["paid"]' in error.message) == ("security", True)


@pytest.mark.parametrize(("sources", "result"), [("", None), ('sources = ["app:*", "*"]', {})])
def test_an_apps_event_ends_a_wait_only_if_its_source_is_named(server, name, sources, result):
    code = """
    from runner.sdk import emit, wait_for
    def handler(payload):
        emit("paid", {})
        return wait_for("payment", "paid", timeout=1)
    """
    server.setup(name, code, WAITS_FOR + sources)
    run = server.run(name)
    assert (run.status, run.result) == ("completed", result)


def test_a_schedule_ticks_by_itself(server, name):
    server.setup(name, ECHO, '[[schedule]]\nname = "poll"\nevery = "1s"')
    try:
        [run, *_] = eventually(lambda: server.client.runs(app=name, status="completed").items)
    finally:
        server.client.uninstall(name, name)

    assert (run.event_type, run.result[0]) == ("poll", "system:schedule")
    assert set(run.result[1]) == {"scheduled_at", "previous_at"}


def test_a_schedule_follows_the_tenants_zone_and_a_bad_one_is_refused(server, name):
    server.setup(name, ECHO, DIGEST, {"zone": "asia/tokyo"})
    with pytest.raises(InvalidInput, match="Europe/Berlin"):
        server.client.install(name, name, {"zone": "Tokio"})

    for zone in ("Asia/Tokyo", "America/Lima"):
        server.client.install(name, name, {"zone": zone})
        [view] = server.client.schedules(tenant=name).items
        assert [each.astimezone(ZoneInfo(zone)).hour for each in view.next] == [8, 8, 8]
    assert "08:00" in server.cli("schedule", "list", "--tenant", name).stdout


def test_a_tenant_runs_its_own_schedule_now_and_sees_no_others(server, name):
    server.setup(name, ECHO, DIGEST)
    server.client.install(other := f"{name}-other", name, {})
    token = server.client.create_token("tenant", name=name, tenant=name).token

    with Client(server.url, token) as tenant:
        started = tenant.run_schedule(name, name, "digest")
        assert [view.tenant for view in tenant.schedules().items] == [name]
        with pytest.raises(Exception, match="tenant"):
            tenant.run_schedule(other, name, "digest")
        with pytest.raises(NotFound, match="digest"):
            tenant.run_schedule(name, name, "digets")

    [run] = server.wait(started.correlation_id).runs
    assert (run.run_id, run.status) == (started.run_id, "completed")


def test_a_delayed_event_is_listed_and_cancelled_once(server, name):
    code = "from runner.sdk import emit\ndef handler(payload): return emit('later', delay='3d')"
    server.setup(name, code)
    run = server.run(name)

    [event] = server.client.delayed_events(tenant=name).items
    assert (event.event_id, event.type, event.emitted_by) == (run.result, "later", run.run_id)
    assert timedelta(2) < event.due_at - run.started_at < timedelta(4)
    assert run.result in server.cli("delayed", "list", "--app", name).stdout

    assert "Cancelled" in server.cli("delayed", "cancel", run.result, "--tenant", name).stdout
    assert server.client.delayed_events(tenant=name).items == []
    with pytest.raises(NotFound):
        server.client.cancel_delayed_event(name, run.result)


def test_many_delayed_events_are_listed_page_by_page(server, name):
    code = (
        "from runner.sdk import emit\ndef handler(_): return [emit('a', delay=99) for _ in 'abc']"
    )
    server.setup(name, code)
    run = server.run(name)

    first = server.client.delayed_events(tenant=name, limit=2)
    rest = server.client.delayed_events(tenant=name, cursor=first.next)

    assert [each.event_id for each in first.items + rest.items] == run.result


def test_keys_are_listed_by_their_prefix(server, name):
    code = """
    import time
    from runner.sdk import state
    def handler(payload):
        for key in ["a/é *", "a/1", "a/gone", "a.>", "b"]:
            state.set(key, 1)
        state.delete("a/gone")
        state.set("a/expired", 1, ttl=0.05)
        time.sleep(0.1)
        return state.keys("a/"), len(state.keys())
    """
    server.setup(name, code)
    assert server.run(name).result == [["a/1", "a/é *"], 4]


[(_, _, RECIPE)] = blocks(text_of("time.md", "## Long jobs", "## Throttles"))
BACKFILL = RECIPE.replace('"https://api.example.com/contacts"', 'payload.iparams["url"]')
BACKFILL += """
from runner.sdk import Fail, emit
def save(records):
    if records == "broken":
        raise Fail("A page is broken.")
    if records[0] % 2500 == 0:
        emit("progress", records[0])
"""
VENDOR = '[iparams.url]\ntype = "url"\n[[network]]\niparam = "url"\n'


class Pages:
    """Pages of 100 records, whose cursor never changes, as a scroll's does not."""

    def __init__(self, count):
        self.count = count
        self.given = 0
        self.broken_at = None

    def __call__(self, _):
        if self.given == self.broken_at:
            return 200, {"records": "broken"}
        records = list(range(self.given * 100, self.given * 100 + 100))
        self.given += 1
        return 200, {"records": records, "next": "scroll" if self.given < self.count else None}


def test_the_manuals_backfill_reads_each_page_once_and_loses_no_emit(server, name):
    with StandIn(Pages(550)) as vendor:
        server.setup(name, BACKFILL, VENDOR, {"url": vendor.url})
        run = server.run(name)

    assert (run.result, run.attempt, len(vendor.requests)) == ("done", 1, 550)
    assert len(server.client.events(tenant=name).items) == 1 + 550 // 25


def test_a_replay_of_the_manuals_backfill_goes_on_to_its_end(server, name):
    pages = Pages(220)
    pages.broken_at = 110
    with StandIn(pages) as vendor:
        server.setup(name, BACKFILL, VENDOR, {"url": vendor.url})
        failed = server.run(name)
        pages.broken_at = None
        server.client.replay(failed.run_id)
        runs = server.wait(failed.correlation_id, count=2).runs

    assert ([run.result for run in runs], pages.given) == ([None, "done"], 220)


class Limited:
    """Answers 429 to any call past so many in a second."""

    def __init__(self, most):
        self.refused = 0
        self._times = deque([0.0] * most, most)
        self._lock = threading.Lock()

    def __call__(self, request):
        with self._lock:
            if time.monotonic() - self._times[0] < 1:
                self.refused += 1
                return 429, {}, {"Retry-After": 1}
            self._times.append(time.monotonic())
            return 200, {}


CALLS = """
import requests
from runner.sdk import Retry
def handler(payload):
    for _ in range(payload.event):
        if requests.get(payload.iparams["url"], timeout=1).status_code == 429:
            raise Retry("busy", after=0.1)
"""


@pytest.mark.parametrize(("allowed", "most_refused"), [(25, 1), (15, 40)])
def test_runs_wait_for_a_rate_without_timing_out(server, name, allowed, most_refused):
    manifest = VENDOR + 'rate = "25/s"\n[limits]\ntimeout = "3s"\n[retry]\nattempts = 20'
    with StandIn(limit := Limited(allowed)) as vendor:
        server.setup(name, CALLS, manifest, {"url": vendor.url})
        sent = [server.client.send(name, "test", 1) for _ in range(125)]
        runs = [server.wait(each.correlation_id).runs[0] for each in sent]

    assert {run.status for run in runs} == {"completed"}
    assert sum(run.attempt - 1 for run in runs) == limit.refused <= most_refused


def test_a_long_retry_after_holds_only_the_runs_that_call_and_says_so(server, name):
    with StandIn(lambda _: (429, {}, {"Retry-After": 600})) as vendor:
        server.setup(name, CALLS, VENDOR + 'rate = "25/s"', {"url": vendor.url})
        held = [server.run(name, 1, statuses=["waiting"]) for _ in range(2)]
        assert server.run(name, 0).success

    assert ({run.waiting_for.name for run in held}, len(vendor.requests)) == (
        {"the rate of 127.0.0.1"},
        1,
    )


def test_the_time_that_a_call_waits_for_its_rate_counts_against_no_timeout(server, name):
    manifest = VENDOR + 'rate = "1/s"\n[limits]\ntimeout = "3s"'
    with StandIn(limit := Limited(1)) as vendor:
        server.setup(name, CALLS.replace("timeout=1", "timeout=0.7"), manifest, {"url": vendor.url})
        run = server.run(name, 5)

    assert (run.status, run.attempt, limit.refused) == ("completed", 1, 0)


def test_a_sleeper_keeps_its_event_and_steps_from_retention_and_nothing_else(tmp_path):
    code = """
    import uuid
    from runner.sdk import step, wait_for
    def handler(payload):
        print(step("once", lambda: str(uuid.uuid4())))
        if payload.event:
            return payload.event, wait_for("payment", "paid", timeout="300d")
    """
    with Server(tmp_path, retention="2s") as server:
        server.setup("a", code, WAITS_FOR)
        sleeper = server.run("a", {"id": 1}, statuses=["waiting"])
        [first_logs] = server.client.trace(sleeper.correlation_id).logs
        finished = server.run("a")
        eventually(lambda: not server.runs_of(finished.correlation_id), 90)
        server.kill()
        server.start()
        server.client.send("a", "paid", 2)
        [run] = server.wait(sleeper.correlation_id).runs
        last_logs = server.client.trace(sleeper.correlation_id).logs[-1]

    assert run.result == [{"id": 1}, 2]
    assert last_logs.entries[0].message == "step 'once' was done before"
    assert last_logs.entries[1].message == first_logs.entries[1].message


def test_run_says_what_a_run_waits_for_and_fires_a_schedule(write_app):
    code = WAITS.replace('sleep("a moment", 0.1)', "") + "def digest(payload): return payload.event"
    manifest = WAITS_FOR + DIGEST.replace(
        "[iparams.zone]", 'call = "handler:digest"\n[iparams.zone]'
    )
    folder = write_app("a", code, manifest + 'default = "Asia/Tokyo"')
    (folder / "event.json").write_text('{"id": 7}')

    waiting = hookrunner("run", folder, "--type", "test", "--event", folder / "event.json")
    fired = hookrunner("run", folder, "--schedule", "digest", "--json")

    assert "paid with id = 7" in waiting.stdout + waiting.stderr
    assert json.loads(fired.stdout)["result"]["scheduled_at"].endswith("T23:00:00.000Z")
    assert "08:00" in hookrunner("check", folder).stdout
