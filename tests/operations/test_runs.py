"""Replaying and terminating."""

import json

import pytest

from runner.errors import Conflict, InvalidInput, NotFound
from tests.harness import eventually
from tests.store.direct import finals, results, send_many
from tests.worker.gate import Gate

FAILS = "from runner.sdk import Fail\ndef handler(payload): raise Fail('broken')"
ECHO = "def handler(payload): return payload.event"


def ended(server, replayed):
    def look():
        runs = server.runs_of(replayed.correlation_id)
        return next((x for x in runs if x.run_id == replayed.run_id and x.duration_ms), None)

    return eventually(look, 60)


def test_a_replay_is_a_new_linked_run_on_the_current_version_of_one_app(server, name):
    server.setup(name, FAILS)
    server.deploy(f"{name}-other", ECHO)
    server.client.install(name, f"{name}-other")
    runs = server.wait(server.client.send(name, "test", {"n": 1}).correlation_id, count=2).runs
    [old] = [x for x in runs if x.app == name]
    server.deploy(name, ECHO)
    new = ended(server, server.client.replay(old.run_id))
    assert (new.version, new.result, new.attempt, new.replay_of) == (2, {"n": 1}, 1, old.run_id)
    assert (new.event_id, new.correlation_id) == (old.event_id, old.correlation_id)
    assert server.client.run(old.run_id) == old.model_copy(update={"replayed_as": [new.run_id]})
    assert len(server.runs_of(old.correlation_id)) == 3


def test_a_replay_keeps_finished_steps_unless_it_is_fresh(server, name):
    code = """
        from runner.sdk import state, step

        def handler(payload):
            return step("count", lambda: state.increment("calls"))
    """
    server.setup(name, code)
    first = server.run(name)
    second = ended(server, server.client.replay(first.run_id))
    third = ended(server, server.client.replay(second.run_id))
    fresh = ended(server, server.client.replay(first.run_id, fresh=True))
    assert [x.result for x in (first, second, third, fresh)] == [1, 1, 1, 2]


def test_a_replay_joins_the_end_of_its_keys_line(server, name):
    server.setup(name, "def handler(payload): return payload.event['n']", '[[on]]\norder_by = "k"')
    first = server.run(name, {"k": 1, "n": 0})
    server.client.pause(name, name)
    send_many(server, name, [{"k": 1, "n": n} for n in (1, 2)])
    server.client.replay(first.run_id)
    server.client.resume(name, name)
    assert [x["result"] for x in finals(server, name, 4)] == [0, 1, 2, 0]


def test_a_replay_that_cannot_be_made_says_why(server, name):
    server.setup(name, ECHO)
    done = server.run(name)
    server.client.pause(name, name)
    with pytest.raises(Conflict, match="queued"):
        server.client.replay(server.run(name, statuses=["queued"]).run_id)
    with pytest.raises(InvalidInput, match="cannot be read"):
        server.client.replay(done.run_id, event="{")
    with pytest.raises(NotFound):
        server.client.replay("run_nothing")
    server.client.uninstall(name, name)
    with pytest.raises(Conflict, match="no longer installed"):
        server.client.replay(done.run_id)


def test_the_command_replays_a_filter_once_after_a_dry_run(server, name):
    server.setup(name, FAILS)
    send_many(server, name, range(120))
    failed = sorted(x["run_id"] for x in finals(server, name, 120))
    server.deploy(name, ECHO)
    dry = json.loads(server.cli("replay", "--tenant", name, "--dry-run", "--json").stdout)
    assert (dry["matched"], dry["replayed"]) == (failed, [])
    done = server.cli("replay", "--tenant", name, "--status", "failed", "--since", "1h")
    assert (done.returncode, done.stdout.strip()) == (0, "Replayed 120 run(s).")
    replays = finals(server, name, 240)[120:]
    assert {x["replay_of"]: x["result"] for x in replays} == {x: n for n, x in enumerate(failed)}
    assert server.client.replay_many(tenant=name).matched == []
    assert server.client.replay_many(tenant=name, again=True, dry_run=True).matched == failed


def test_the_command_replays_one_run_with_an_edited_event(server, name, tmp_path):
    server.setup(name, ECHO)
    (edited := tmp_path / "event.json").write_text('"edited"')
    assert server.cli("replay", server.run(name).run_id, "--event", edited).returncode == 0
    assert finals(server, name, 2)[1]["result"] == "edited"
    assert server.cli("replay").returncode == 2
    assert server.cli("replay", "run_nothing", "--dry-run").returncode == 2


def test_terminating_stops_a_running_handler_and_frees_its_slot(server, name):
    with Gate() as gate:
        gate.install(server, name, limits="concurrency = 1")
        held = server.run(name, {"hold": True}, statuses=["running"])
        gate.wait_for(1)
        done = server.cli("terminate", held.run_id)
        assert done.stdout.strip() == f"{held.run_id} is terminated."
        assert server.run(name).success
    assert [x["status"] for x in results(server, name)] == ["terminated", "completed"]
    with pytest.raises(Conflict, match="already ended"):
        server.client.terminate(held.run_id)


def test_a_paused_run_can_be_terminated(server, name):
    server.setup(name, ECHO)
    server.client.pause(name, name)
    assert server.client.terminate(server.run(name, statuses=["queued"]).run_id).error
    server.client.resume(name, name)
    assert server.run(name).success
    assert [x["status"] for x in results(server, name)] == ["terminated", "completed"]
