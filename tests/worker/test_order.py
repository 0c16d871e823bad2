"""Order, concurrency and pausing."""

from tests.harness import eventually
from tests.store.direct import finals, results, send_many
from tests.worker.gate import Gate

BY_KEY = '[[on]]\norder_by = "key"\n'


def test_runs_with_one_key_keep_their_order_through_retries(server, name):
    code = """
        from runner.sdk import Fail, state

        def handler(payload):
            event = payload.event
            if event["n"] % 7 == 0 and payload.meta["attempt"] < 3:
                raise ValueError("later")
            turn = state.increment(str(event["key"]))
            if event["n"] % 11 == 0:
                raise Fail("a final outcome frees the key too")
            return [event["n"], turn]
    """
    server.setup(name, code, BY_KEY + '[retry]\nfirst_delay = "20ms"')
    send_many(server, name, [{"key": n % 3, "n": n} for n in range(60)])
    done = sorted(x["result"] for x in finals(server, name, 60) if x["success"])
    assert done == [[n, n // 3 + 1] for n in range(60) if n % 11]


def test_a_held_key_stops_neither_other_keys_nor_events_with_no_key(server, name):
    with Gate() as gate:
        gate.install(server, name, BY_KEY)
        events = [{"key": "a", "hold": True}, {"key": "a"}, {"hold": True}, {"key": "b"}, {}]
        send_many(server, name, events)
        gate.wait_for(4)
        finals(server, name, 2)
        assert {"key": "a"} not in gate.seen
        gate.open()
        finals(server, name, 5)
        assert gate.seen[-1] == {"key": "a"}


def test_a_waiting_retry_holds_its_key_until_it_is_terminated(server, name):
    code = """
        from runner.sdk import Retry

        def handler(payload):
            if payload.event.get("bad"):
                raise Retry(after=3600)
    """
    server.setup(name, code, BY_KEY)
    first = server.run(name, {"key": 1, "bad": True}, statuses=["retrying"])
    second, third = (server.run(name, {"key": 1}, statuses=["queued"]) for _ in range(2))
    assert server.client.terminate(second.run_id).status == "terminated"
    assert server.run(name, {"key": 2}).success
    assert server.client.run(third.run_id).status == "queued"
    server.client.terminate(first.run_id)
    assert server.wait(third.correlation_id).runs[0].success


def test_an_installation_fills_its_concurrency_and_no_more_while_others_go_on(server, name):
    server.setup(f"{name}-quiet", "def handler(payload): pass")
    with Gate() as gate:
        gate.install(server, name, limits="concurrency = 3")
        send_many(server, name, [{"hold": True}] * 40)
        gate.wait_for(3)
        eventually(lambda: len(server.client.runs(tenant=name).items) == 40)
        assert server.run(f"{name}-quiet").success
        assert len(gate.seen) == 3
        gate.open()
        assert all(x["success"] for x in finals(server, name, 40))


def test_a_paused_installation_keeps_its_runs_and_their_order(server, name):
    server.setup(name, "def handler(payload): return payload.event['n']", BY_KEY)
    server.client.pause(name, name)
    send_many(server, name, [{"key": 1, "n": n} for n in range(20)])
    eventually(lambda: len(server.client.runs(tenant=name, status="queued").items) == 20)
    assert results(server, name) == []
    server.client.resume(name, name)
    assert [x["result"] for x in finals(server, name, 20)] == list(range(20))
