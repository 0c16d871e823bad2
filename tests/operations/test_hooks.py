"""Hooks on a real server: what they get, what a refusal leaves, and what can go wrong."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.client import Conflict, InvalidInput, NotFound, Unavailable
from tests.harness import Server, StandIn, eventually
from tests.store.direct import Cluster

CODE = """
import time
import httpx
from runner.sdk import Fail, Retry, emit, sleep, state

def hook(payload):
    mode = payload.iparams["mode"]
    calls = state.increment("calls")
    state.set(f"saw {mode}", True)
    emit("hooked", mode)
    if "url" in payload.iparams:
        httpx.post(payload.iparams["url"], json=[payload.meta.type, mode], timeout=60)
    if mode == "fail":
        raise Fail("That is no good.", field="mode")
    if mode == "crash":
        raise KeyError("oops")
    if mode == "retry":
        raise Retry()
    if mode == "wait":
        sleep("a while", 1)
    if mode == "hang":
        time.sleep(60)
    return [payload.event, payload.iparams, calls, state.keys("saw")]

def handler(payload):
    return [payload.event, state.keys("saw")]
"""
MANIFEST = """
[hooks]
install = "handler:hook"
update = "handler:hook"
uninstall = "handler:hook"
[[on]]
sources = ["platform", "app:*", "shop"]
[iparams.mode]
required = true
[iparams.url]
[[network]]
iparam = "url"
"""
BRIEF = '[limits]\ntimeout = "2s"'


def hook_runs(server, name):
    runs = server.client.runs(tenant=name).items[::-1]
    return [run for run in runs if run.source == "system:lifecycle"]


def test_each_hook_gets_its_event_and_is_a_run_with_a_trace(server, name):
    server.deploy(name, CODE, MANIFEST)
    server.deploy(f"{name}-all", "def handler(payload): pass", '[[on]]\nsources = "*"')
    server.client.install(name, f"{name}-all")
    for source in ("shop", "unnamed"):
        server.client.put_source(name, source, "github", ["a secret"])

    server.client.install(name, name, {"mode": "one"})
    server.client.install(name, name, {"mode": "one"})
    server.deploy(name, CODE + "# changed", MANIFEST)
    server.client.pause(name, name)
    assert server.client.install(name, name, {"mode": "two"}).paused
    server.client.install(name, name, version=1)
    server.client.uninstall(name, name)

    runs = hook_runs(server, name)
    assert [(run.event_type, run.version) for run in runs] == [
        ("install", 1),
        ("update", 2),
        ("update", 1),
        ("uninstall", 1),
    ]
    sources = {"shop": f"{server.url}/hooks/{name}/shop"}
    assert runs[0].result[0] == {"previous_iparams": None, "sources": sources}
    event = {"previous_iparams": {"mode": "one"}, "sources": sources}
    assert runs[1].result == [event, {"mode": "two"}, 2, ["saw one", "saw two"]]
    assert runs[3].result[1:3] == [{"mode": "two"}, 4]
    assert "emitted hooked" in server.cli("trace", runs[0].correlation_id).stdout
    assert server.client.runs(app=f"{name}-all").items == []


def test_the_new_installation_gets_its_hooks_events_and_state(server, name):
    server.setup(name, CODE, MANIFEST, {"mode": "one"})
    [hook] = hook_runs(server, name)

    _, emitted = server.wait(hook.correlation_id, count=2).runs

    assert emitted.result == ["one", ["saw one"]]
    with pytest.raises(Conflict, match="Make that change again"):
        server.client.replay(hook.run_id)


@pytest.mark.parametrize("mode", ["fail", "crash", "retry", "wait", "hang"])
def test_a_refusal_changes_nothing(server, name, mode):
    server.deploy(name, CODE, MANIFEST + BRIEF)

    with pytest.raises(InvalidInput) as refused:
        server.client.install(name, name, {"mode": mode})
    with pytest.raises(NotFound):
        server.client.installation(name, name)
    server.client.install(name, name, {"mode": "good"})
    with pytest.raises(InvalidInput):
        server.client.install(name, name, {"mode": mode})

    fields = {"mode": "That is no good."} if mode == "fail" else {}
    assert refused.value.details["fields"] == fields
    assert ("The app is at fault" in refused.value.message) == (mode != "fail")
    assert server.client.installation(name, name).iparams == {"mode": "good"}
    assert server.run(name, "asked").result == ["asked", ["saw good"]]
    assert [event.type for event in server.client.events(tenant=name).items].count("hooked") == 1
    assert [run.status for run in hook_runs(server, name)] == ["failed", "completed", "failed"]


@pytest.mark.parametrize("mode", ["fail", "wait", "hang"])
def test_no_uninstall_hook_prevents_the_removal(server, name, mode):
    manifest = MANIFEST.replace('\ninstall = "handler:hook"', "") + BRIEF
    server.setup(name, CODE, manifest, {"mode": mode})

    server.client.uninstall(name, name)

    assert server.client.installations(tenant=name).items == []
    assert [run.status for run in hook_runs(server, name)] == ["failed"]


def test_an_install_hook_that_lacks_a_secret_says_so(server, name):
    server.deploy(name, CODE, 'secrets = ["own"]' + MANIFEST)
    with pytest.raises(InvalidInput, match="set the secret own"):
        server.client.install(name, name, {"mode": "one"})

    server.client.set_secret(name, "own", "a secret")
    server.client.install(name, name, {"mode": "one"})
    server.client.remove_secret(name, "own")
    server.client.uninstall(name, name)
    assert "secret own" in server.client.audit(tenant=name).items[0].details["hook_not_run"]


@pytest.mark.parametrize("act", ["deploy", "erase"])
def test_what_happens_during_an_install_hook_counts(server, name, act):
    def meanwhile(_):
        if act == "deploy":
            server.deploy(name, CODE, MANIFEST + "[iparams.new]\nrequired = true")
        else:
            server.client.erase_tenant(name)
        return 200, {}

    server.deploy(name, CODE, MANIFEST)
    refusal = pytest.raises((InvalidInput, Conflict), match=r"new is required|erased meanwhile")
    with StandIn(meanwhile) as vendor, refusal:
        server.client.install(name, name, {"mode": "one", "url": vendor.url})
    assert server.client.installations(tenant=name).items == []


class OneAtATime:
    def __init__(self):
        self.inside = threading.Semaphore()
        self.overlaps = 0

    def __call__(self, _):
        if not self.inside.acquire(blocking=False):
            self.overlaps += 1
            return 200, {}
        time.sleep(0.3)
        self.inside.release()
        return 200, {}


def test_changes_at_once_through_several_processes_do_not_interleave(tmp_path):
    keys = {"secret_keys": "k" * 32}
    with Server(tmp_path / "all", **keys) as first, StandIn(seen := OneAtATime()) as vendor:
        shared = {"nats_url": first.nats_url, **keys}
        api = Server(tmp_path / "api", role="api", **shared)
        with (
            api,
            Server(tmp_path / "worker", role="worker", **shared),
            ThreadPoolExecutor(6) as pool,
        ):
            first.deploy("a", CODE, MANIFEST)
            clients = [first.client, api.client] * 3

            def install(number):
                clients[number].install("a", "a", {"mode": str(number), "url": vendor.url})

            list(pool.map(install, range(6)))
            for client in clients[:2]:
                pool.submit(client.uninstall, "a", "a")
            pool.shutdown()
        runs = hook_runs(first, "a")

    assert seen.overlaps == 0
    assert [run.event_type for run in runs] == ["install", *["update"] * 5, "uninstall"]
    assert [run.result[2] for run in runs] == [1, 2, 3, 4, 5, 6, 7]
    previous = [run.result[0]["previous_iparams"] for run in runs[1:]]
    assert previous == [run.result[1] for run in runs[:-1]]


def test_with_its_worker_gone_an_install_fails_and_an_uninstall_does_not(tmp_path):
    stuck = threading.Event()
    with Cluster(tmp_path) as cluster, StandIn(lambda _: (200, stuck.wait(30))) as vendor:
        shared = {"secret_keys": "k" * 32, "nats_url": cluster.url}
        worker = Server(tmp_path / "worker", role="worker", **shared)
        with Server(tmp_path / "api", role="api", **shared) as api, ThreadPoolExecutor() as pool:
            with worker:
                api.setup("a", CODE, MANIFEST, {"mode": "one"})
                cut_short = pool.submit(
                    api.client.install, "b", "a", {"mode": "x", "url": vendor.url}
                )
                eventually(lambda: vendor.requests)
                worker.kill()
            stuck.set()

            with pytest.raises(Unavailable, match="stopped answering"):
                cut_short.result()
            with pytest.raises(Unavailable, match="No worker"):
                api.client.install("a", "a", {"mode": "two"})
            api.client.uninstall("a", "a")

            assert api.client.installations().items == []
            assert "No worker" in api.client.audit(tenant="a").items[0].details["hook_not_run"]
