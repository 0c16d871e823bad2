"""Starting, stopping, restarting and restoring the service on one machine."""

import os
import shutil
import signal
import stat
import subprocess
import time
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from runner.store.journal import Journal
from runner.worker.lease import LEASE_SECONDS
from tests.harness import Server, eventually, hookrunner
from tests.store.direct import finals, listens, on_wire, results, send_many
from tests.worker.gate import Gate

COUNTS = """
    from runner.sdk import Retry, state

    def handler(payload):
        if payload.event == "wait":
            raise Retry(after=3600)
        return [payload.iparams["key"] == "s3cret-value", state.increment("runs")]
"""
SECRET = '[iparams.key]\ntype = "secret"\n[[on]]\norder_by = "k"'


def processes():
    """Each live process's parent and command line."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            state, parent = (folder / "stat").read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                found[int(folder.name)] = (int(parent), (folder / "cmdline").read_bytes())
        except OSError:
            pass  # it has just ended
    return found


def descendants(pid):
    everyone, family = processes(), [pid]
    for each in family:
        family += [child for child, (parent, _) in everyone.items() if parent == each]
    return {each: everyone[each][1] for each in family[1:]}


def child(server, word):
    family = descendants(server.process.pid)
    return next(pid for pid, command in family.items() if word in command)


def holders(server):
    async def read(wire):
        return [(await Journal(wire, number).last())[0] for number in range(16)]

    return [last.owner and last.worker_id for last in on_wire(server.nats_url, read)]


def test_a_second_serve_on_the_folder_is_refused(server):
    before = (server.data / "connection.json").read_text()
    done = hookrunner("serve", "--data", server.data, "--port", 0)
    assert (done.returncode, "is in use" in done.stderr) == (2, True)
    assert (server.data / "connection.json").read_text() == before
    assert stat.S_IMODE((server.data / "connection.json").stat().st_mode) == 0o600


def test_a_port_in_use_is_refused(server, tmp_path):
    port = urlsplit(server.url).port
    done = hookrunner("serve", "--data", tmp_path, "--port", port)
    assert done.returncode == 2
    assert f"port {port} of 127.0.0.1: it is already in use" in " ".join(done.stderr.split())


def test_a_role_needs_a_shared_store(tmp_path):
    done = hookrunner("serve", "--data", tmp_path, "--role", "worker")
    assert (done.returncode, "needs --nats-url" in done.stderr) == (2, True)


def test_a_restart_and_a_restored_backup_keep_everything_and_run_what_was_left(tmp_path):
    with Server(tmp_path / "first") as server:
        server.setup("acme", COUNTS, SECRET, {"key": "s3cret-value"})
        done = server.run("acme")
        waiting = server.run("acme", "wait", statuses=["retrying"])
        server.client.pause("acme", "acme")
        send_many(server, "acme", [{"k": 1}] * 5)
        server.client.send("acme", "test", {"k": 1}, event_id="once")
        credentials = (server.token, server.nats_url)
        assert server.stop() == 0
        backup = shutil.make_archive(tmp_path / "backup", "gztar", server.data)

        def check(running):
            assert [x.name for x in running.client.apps().items] == ["acme"]
            assert running.client.installation("acme", "acme").paused
            assert [running.client.run(x.run_id) for x in (done, waiting)] == [done, waiting]
            assert running.client.send("acme", "test", {}, event_id="once").duplicate
            running.client.resume("acme", "acme")
            assert [x["result"] for x in finals(running, "acme", 7)] == [
                [True, n] for n in range(1, 8)
            ]
            ended = running.client.terminate(waiting.run_id)
            assert (ended.status, ended.attempt) == ("terminated", 1)

        server.start()
        assert (server.token, server.nats_url) == credentials
        check(server)

    restored = Server(tmp_path / "second")
    restored.data.mkdir()
    subprocess.run(["tar", "-xpf", backup, "-C", restored.data], check=True)
    shutil.rmtree(restored.data / "index")
    with restored:
        eventually(lambda: not restored.client.overview().rebuilding)
        check(restored)


def test_stopping_drains_the_runs_in_flight_and_leaves_the_rest_for_the_next_start(tmp_path):
    with Server(tmp_path, drain_timeout="5m") as server, Gate() as gate:
        gate.install(server, "acme", limits="concurrency = 2")
        send_many(server, "acme", [{"hold": True}] * 5)
        gate.wait_for(2)
        server.process.terminate()
        eventually(lambda: holders(server).count("") == 15)
        gate.open()
        assert server.process.wait(60) == 0
        assert len(gate.seen) == 2
        server.stop()
        server.start()
        finals(server, "acme", 5)
        assert [(x["status"], x["attempt"]) for x in results(server, "acme")] == [
            ("completed", 1)
        ] * 5
        assert len(gate.seen) == 5


def test_a_run_that_outlasts_the_drain_starts_again_and_uses_no_attempt(tmp_path):
    with Server(tmp_path, drain_timeout="200ms") as server, Gate() as gate:
        gate.install(server, "acme", "[retry]\nattempts = 1")
        send_many(server, "acme", [{"hold": True}])
        for starts in (1, 2):
            gate.wait_for(starts)
            assert server.stop() == 0
            server.start()
        gate.open()
        finals(server, "acme", 1)
        assert [(x["status"], x["attempt"]) for x in results(server, "acme")] == [("completed", 1)]


def test_two_workers_share_the_tenants_and_deliver_a_long_run_once(tmp_path):
    with Server(tmp_path, workers=2) as server, Gate() as gate:
        eventually(lambda: sorted(Counter(holders(server)).values()) == [8, 8], 90)
        gate.install(server, "app", limits="concurrency = 2")
        tenants = [f"tenant{number}" for number in range(4)]
        for tenant in tenants:
            server.client.install(tenant, "app")
            send_many(server, tenant, [{"hold": True, "tenant": tenant}] * 4)
        gate.wait_for(8)
        time.sleep(LEASE_SECONDS + 4)  # past the lease, and the consumer's ack time
        assert Counter(x["tenant"] for x in gate.seen) == dict.fromkeys(tenants, 2)
        gate.open()
        for tenant in tenants:
            assert [x["attempt"] for x in finals(server, tenant, 4)] == [1] * 4
        assert len(gate.seen) == 16


def test_children_that_die_are_started_again_and_none_outlives_sigkill(tmp_path):
    with Server(tmp_path, workers=2) as server, Gate() as gate:
        gate.install(server, "acme")
        for word in (b"nats-server", b"runner.service.child"):
            os.kill(child(server, word), signal.SIGKILL)
        eventually(lambda: server.log.count("Starting it again") == 2)
        eventually(lambda: server.http.get("/readyz").is_success, 60)
        send_many(server, "acme", [{"hold": True}])
        gate.wait_for(1)
        family = descendants(server.process.pid)
        assert len(family) >= 4  # NATS, a worker, a snapshot and a sandbox
        server.kill()
        eventually(lambda: not family.keys() & processes().keys())
        assert not listens(urlsplit(server.nats_url).port)
