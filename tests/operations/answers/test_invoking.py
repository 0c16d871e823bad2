import asyncio
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.client import Client, Conflict, InvalidInput, LimitReached, NotFound, Unavailable
from tests.harness import Server, eventually
from tests.web.console.browsing import signed_in
from tests.worker.gate import NETWORK
from tests.worker.test_read_ahead import BURST, events_read, publish_burst

COUNTER = """
    import time
    from runner.sdk import sleep, state

    def handler(payload):
        count = state.increment("runs")
        time.sleep(payload.event.get("takes", 0))
        if payload.event.get("sleeps"):
            sleep("a while", 0.2)
        return {"count": count, "share": 1 / payload.event.get("among", 1), **payload.meta.query}
"""


@pytest.fixture
def invoke(server, name):
    def invoke(event=None, **options):
        return server.client.invoke(name, name, "test", event or {}, **options)

    return invoke


def test_it_runs_one_installation_and_is_traced_and_metered(server, name, invoke):
    server.setup(name, COUNTER)
    waits = (
        "from runner.sdk import wait_for\ndef handler(p): return wait_for('w', 'test', timeout=99)"
    )
    server.deploy(f"{name}-other", waits, 'waits_for = ["test"]')
    server.client.install(name, f"{name}-other")
    server.wait(server.client.send(name, "test", {}).correlation_id, ["completed", "waiting"], 2)

    result = invoke(correlation_id=name)

    assert (result.status, result.result["count"], result.source) == ("completed", 2, "platform")
    assert server.wait(name).runs == [result]
    assert [run.status for run in server.client.runs(app=f"{name}-other").items] == ["waiting"]
    assert sum(row.attempts for row in server.client.usage(tenant=name, app=name).items) == 2
    route = f"/v1/tenants/{name}/installations/{name}/invoke/a/b?timeout=5&branch=7"
    record = server.http.post(route, json={}).json()
    assert (record["event_type"], record["result"]) == (
        "a/b",
        {"count": 3, "share": 1, "branch": "7"},
    )


def test_a_failure_is_a_record_and_is_not_retried_but_can_be_replayed(server, name, invoke):
    server.setup(name, COUNTER)
    failed = invoke({"among": 0})
    assert (failed.status, failed.error.kind) == ("failed", "runtime")
    assert "payload.event.get" in failed.error.traceback
    server.client.replay(failed.run_id)
    server.wait(failed.correlation_id, ["retrying"])
    token = server.client.create_token("tenant", tenant=name).token
    with Client(server.url, token) as tenant:
        theirs = tenant.invoke(name, name, "test", {"among": 0})
    assert theirs.source == "tenant" and "payload.event.get" not in theirs.model_dump_json()


def test_the_timeout_stops_the_handler_and_does_not_count_against_the_app(server, name, invoke):
    server.setup(name, COUNTER)
    invoke()
    for _ in range(3):
        record = invoke({"takes": 15}, timeout="700ms")
        [run] = server.wait(record.correlation_id).runs
        assert run.status == "failed" and "caller's timeout" in run.error.message
    assert server.client.installation(name, name).health != "failing"


def test_a_long_run_is_waited_for(server, name, invoke):
    server.setup(name, COUNTER)
    assert invoke({"takes": 4.5}).result["count"] == 1


def test_a_run_that_waits_says_so_and_goes_on_past_the_timeout(server, name, invoke):
    server.setup(name, COUNTER.replace("0.2", "4"))
    invoke()
    waiting = invoke({"sleeps": True}, timeout=3, event_id="e1")
    assert waiting.status == "waiting"
    assert server.wait(waiting.correlation_id).runs[0].success
    assert invoke(event_id="e1") == waiting


def test_duplicates_get_the_first_answer_at_once_or_later(server, name, invoke):
    server.setup(name, COUNTER)
    server.wait(server.client.send(name, "test", {}, event_id="e1").correlation_id)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: invoke({"takes": 0.3}, event_id="e1"), range(8)))
    server.client.pause(name, name)
    assert all(each == results[0] for each in [*results, invoke(event_id="e1")])
    assert results[0].result["count"] == 2


def test_bad_input_is_refused_and_nothing_is_stored(server, name, invoke):
    server.setup(name, COUNTER, '[[on]]\nevents = ["test"]')
    with pytest.raises(InvalidInput, match="It takes: test"):
        server.client.invoke(name, name, "tset", {})
    with pytest.raises(NotFound):
        server.client.invoke(name, "absent", "test", {})
    for timeout in ("soon", 0, "1h"):
        with pytest.raises(InvalidInput, match="timeout"):
            invoke(timeout=timeout)
    assert server.client.events(tenant=name).items == []


@pytest.mark.parametrize(("stop", "go_on"), [("pause", "resume"), ("suspend", "unsuspend")])
def test_a_stopped_installation_refuses_and_never_runs_it(server, name, invoke, stop, go_on):
    server.setup(name, COUNTER)
    getattr(server.client, stop)(name, name)
    for _ in range(2):
        with pytest.raises(Conflict, match=f"{stop}e?d.*did not run") as refusal:
            invoke(event_id="e1")
    assert server.client.run(refusal.value.details["run_id"]).error.kind == "paused"
    getattr(server.client, go_on)(name, name)
    assert invoke(event_id="e1").result["count"] == invoke(event_id="e1").result["count"] == 1


@pytest.mark.parametrize(
    ("manifest", "limits"),
    [("", "concurrency = 1"), ('[[on]]\norder_by = "key"', ""), ('[[on]]\nthrottle = "1/h"', "")],
)
def test_a_saturated_installation_refuses_and_never_runs_it(
    server, name, invoke, gate, manifest, limits
):
    gate.install(server, name, manifest, limits)
    held = server.client.send(name, "test", {"hold": True, "key": 1})
    gate.wait_for(1)
    with pytest.raises(LimitReached, match="could not start at once") as refusal:
        invoke({"key": 1})
    gate.open()
    server.wait(held.correlation_id)
    assert server.client.run(refusal.value.details["run_id"]).status == "terminated"
    assert len(gate.seen) == 1


def test_it_goes_before_its_own_installations_backlog_and_is_not_debounced(server, name, invoke):
    debounced = '[[on]]\nevents = ["test"]\ndebounce = { wait = "1h" }\n[[on]]\nevents = ["slow"]\n'
    server.setup(name, COUNTER, debounced + "[limits]\nconcurrency = 8")
    server.client.pause(name, name)
    for _ in range(600):
        server.client.send(name, "slow", {"takes": 0.1})
    server.client.resume(name, name)

    def answered():
        try:
            return invoke()
        except LimitReached:  # on a loaded machine, none may end in time
            return None

    assert eventually(answered).result["count"] < 500
    server.client.uninstall(name, name)


def test_it_passes_a_tenants_runs_that_fill_its_share_of_the_worker(tmp_path, gate):
    with Server(tmp_path, max_processes=16) as server:
        gate.install(server, "acme", '[[on]]\nevents = ["slow"]')
        server.deploy("check", COUNTER, '[[on]]\nevents = ["test"]')
        server.client.install("acme", "check")
        for _ in range(30):
            server.client.send("acme", "slow", {"hold": True})
        gate.wait_for(10)
        assert server.client.invoke("acme", "check", "test", {}).success
        assert len(gate.seen) < 16
        gate.open()


def test_it_passes_a_burst_that_is_still_unread_and_runs_once(tmp_path):
    with Server(tmp_path, partitions=1) as server:
        server.setup("busy", COUNTER, '[[on]]\nevents = ["check"]')
        assert server.client.invoke("busy", "busy", "check", {}).success
        server.process.send_signal(signal.SIGSTOP)
        try:
            for _ in range(3):
                asyncio.run(publish_burst(server))
        finally:
            server.process.send_signal(signal.SIGCONT)

        def answered():
            try:
                return server.client.invoke("busy", "busy", "check", {}, event_id="e1")
            except Unavailable:  # the stop may have cost the worker its lease
                return None

        first = eventually(answered)
        assert events_read(server) < 3 * BURST
        server.kill()  # so that another holder must read that event again
        server.start()

        last = server.client.send("busy", "check", {}).correlation_id
        assert first.result["count"] == 2
        assert server.wait(last, seconds=180).runs[0].result["count"] == 3


def test_a_throttle_lets_it_through_before_its_backlog(server, name, invoke):
    server.setup(name, COUNTER, '[[on]]\nthrottle = "10/s"')
    for _ in range(600):
        server.client.send(name, "test", {})

    def answered():
        try:
            return invoke()
        except LimitReached:  # a second's starts may all have been used
            return None

    assert eventually(answered).result["count"] < 300
    server.client.uninstall(name, name)


def test_with_an_order_key_it_does_not_wait_for_an_unread_burst_and_never_runs_late(tmp_path):
    with Server(tmp_path, partitions=1) as server:
        server.setup("busy", COUNTER, '[[on]]\nevents = ["check"]\norder_by = "key"')
        refused = completed = 0
        server.process.send_signal(signal.SIGSTOP)
        try:
            for _ in range(5):
                asyncio.run(publish_burst(server))
        finally:
            server.process.send_signal(signal.SIGCONT)
        while not completed:
            try:
                completed = server.client.invoke(
                    "busy", "busy", "check", {"key": 1}, event_id=f"{refused}"
                ).result["count"]
            except LimitReached:
                refused += 1
            except Unavailable:  # the stop may have cost the worker its lease
                continue
        assert refused > 0 and completed == 1


def test_the_rules_govern_it(tmp_path):
    with Server(tmp_path) as server:
        server.setup("acme", COUNTER, NETWORK)
        server.client.put_rules('[[rule]]\nname = "no"\naction = "execute_code"\neffect = "deny"')
        assert server.client.invoke("acme", "acme", "test", {}).error.kind == "policy"


def test_the_command_and_the_console_invoke(server, name, tmp_path):
    server.setup(name, COUNTER)
    (event := tmp_path / "event.json").write_text("{}")
    done = server.cli("invoke", name, "test", event, "--tenant", name, "--timeout", "20s")
    assert (done.returncode, json.loads(done.stdout)["count"]) == (0, 1)
    failed = server.cli(
        "invoke", name, "test", "-", "--tenant", name, "--json", input='{"among":0}'
    )
    assert (failed.returncode, json.loads(failed.stdout)["status"]) == (1, "failed")
    with signed_in(server) as (http, proof):
        form = {"proof": proof, "type": "test", "event": "{}", "once": "one form"}
        route = f"/installations/{name}/{name}/invoke"
        first, second = (http.post(route, data=form) for _ in range(2))
        assert first.headers["location"] == second.headers["location"]
        assert "count" in http.get(first.headers["location"]).text
        assert "not valid JSON" in http.post(route, data=form | {"event": "{"}).text
