"""How a run gets from its first attempt to its one final outcome."""

from datetime import timedelta

from tests.harness import FINAL, eventually
from tests.store.direct import finals, results, send_many
from tests.worker.gate import NETWORK

QUICK = '[retry]\nattempts = 3\nfirst_delay = "20ms"\n'
LATER = "from runner.sdk import Retry\ndef handler(payload): raise Retry(after=3600)"


def attempts(server, run):
    return server.client.trace(run.correlation_id).attempts


def test_a_failing_run_is_retried_until_it_completes(server, name):
    code = "def handler(payload): return 1 / (payload.meta['attempt'] // 3)"
    server.setup(name, code, QUICK)
    found = attempts(server, server.run(name))
    assert [(x.attempt, x.status) for x in found] == [
        (1, "retrying"),
        (2, "retrying"),
        (3, "completed"),
    ]
    assert found[1].started_at >= found[0].next_attempt_at


def test_a_run_fails_when_its_attempts_run_out(server, name):
    server.setup(name, "def handler(payload): return payload.event['total']", QUICK)
    run = server.run(name)
    assert (run.status, run.attempt, run.error.kind) == ("failed", 3, "runtime")
    assert (run.error.message, run.next_attempt_at) == ("KeyError: 'total'", None)
    assert server.client.runs(tenant=name, status="failed").items == [run]


def test_fail_ends_a_run_with_attempts_left(server, name):
    server.setup(name, "from runner.sdk import Fail\ndef handler(payload): raise Fail('no')", QUICK)
    run = server.run(name)
    assert (run.status, run.attempt, run.error.kind) == ("failed", 1, "fail")


def test_retry_after_sets_the_time_of_the_next_attempt(server, name):
    server.setup(name, LATER, QUICK)
    run = server.run(name, statuses=["retrying"])
    assert run.error.kind == "retry"
    assert (run.next_attempt_at - run.started_at) // timedelta(minutes=10) == 6


def test_delays_grow_fourfold_with_jitter(server, name):
    code = """
        from runner.sdk import Retry

        def handler(payload):
            raise Retry(after=0) if payload.meta["attempt"] == 1 else ValueError()
    """
    server.setup(name, code, '[retry]\nfirst_delay = "1h"\nmax_delay = "1d"')
    send_many(server, name, range(10))
    eventually(lambda: len(results(server, name)) == 20)
    runs = server.client.runs(tenant=name).items
    hours = [(x.next_attempt_at - x.started_at) / timedelta(hours=1) for x in runs]
    assert all(3.1 < each < 4.9 for each in hours)
    assert len({round(each, 2) for each in hours}) > 1


def test_a_timeout_is_retried_and_leaks_no_slot(server, name):
    code = "def handler(payload):\n    while payload.event: pass"
    server.setup(name, code, QUICK + '[limits]\ntimeout = "100ms"\nconcurrency = 1')
    run = server.run(name, True)
    assert (run.status, run.attempt, run.error.kind) == ("failed", 3, "timeout")
    server.deploy(name, code, "[limits]\nconcurrency = 1")
    assert server.run(name, False).success


def test_waiting_retries_hold_no_slot(server, name):
    server.setup(name, LATER, "[limits]\nconcurrency = 1")
    send_many(server, name, range(20))
    eventually(lambda: len(server.client.runs(tenant=name, status="retrying").items) == 20)


def test_a_deploy_heals_a_pending_retry(server, name):
    server.setup(name, LATER.replace("3600", "0.5"), "[retry]\nattempts = 100")
    run = server.run(name, statuses=["retrying"])
    server.deploy(name, "def handler(payload): return 'healed'")
    [healed] = server.wait(run.correlation_id).runs
    assert (healed.run_id, healed.version, healed.result) == (run.run_id, 2, "healed")


def test_a_pending_run_is_terminated_when_its_subscription_is_gone(server, name):
    server.setup(name, LATER.replace("3600", "0.5"), "[retry]\nattempts = 100")
    run = server.run(name, statuses=["retrying"])
    server.deploy(name, LATER, '[[on]]\nevents = ["other"]')
    assert server.wait(run.correlation_id).runs[0].status == "terminated"


def test_uninstalling_terminates_waiting_runs_at_once(server, name):
    server.setup(name, LATER, '[[on]]\norder_by = "key"')
    send_many(server, name, [{"key": 1}] * 3)
    eventually(lambda: results(server, name) and len(server.client.runs(tenant=name).items) == 3)
    server.client.uninstall(name, name)
    assert [x["status"] for x in finals(server, name, 3)] == ["terminated"] * 3


def test_a_finished_steps_call_is_made_once(server, name, stand_in):
    code = f"""
        import httpx
        from runner.sdk import step

        def handler(payload):
            first = step("charge", lambda: httpx.post("{stand_in.url}/charge").json())
            return first, step("divide", lambda: 1 / (payload.meta["attempt"] // 3))
    """
    server.setup(name, code, QUICK + NETWORK)
    run = server.run(name, statuses=FINAL)
    assert (run.attempt, run.result) == (3, [{"ok": True}, 1.0])
    assert [x.path for x in stand_in.requests] == ["/charge"]
