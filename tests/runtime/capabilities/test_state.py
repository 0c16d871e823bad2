import asyncio

import pytest

from runner import Sandbox
from runner.runtime.capabilities import state
from runner.store.nats import streams
from runner.store.nats.wire import Wire
from tests.harness import eventually
from tests.store.direct import connected

# The event is a list of calls, each a method, its arguments and its options.
CALLS = """
from runner.sdk import state
def handler(payload):
    return [getattr(state, name)(*given, **options) for name, given, options in payload.event]
"""
ONCE = "[retry]\nattempts = 1"
ODD_KEYS = [
    "",
    "*",
    ">",
    ".",
    "a.b",
    "a_b",
    "../x",
    "a b",
    "A",
    "a",
    "\0",
    "\n",
    "\ud800",
    "\udc00",
]
ODD_KEYS += ["é", "e\u0301", "?", "\\ud800", "k" * state.MAX_KEY]


def call(method, *given, **options):
    return [method, given, options]


@pytest.fixture
def do(server, name):
    server.setup(name, CALLS, ONCE)
    return lambda *calls, tenant=name: server.run(tenant, calls)


def stored(server, tenant):
    """What the store itself holds for the tenant."""

    async def read():
        async with connected(server.nats_url) as client:
            wire = Wire(client)
            await wire.open()
            # One scan, since a value may expire between being listed and being read.
            pattern = f"{streams.subject_prefix(streams.STATE)}{tenant}.>"
            return [message.data async for message in wire.scan(streams.STATE, pattern)]

    return asyncio.run(read())


def test_a_value_outlives_its_run_until_it_is_deleted(do):
    value = {"n": [8202522731445525542, 1.5, None], "text": "é\0"}
    do(call("set", "a", value), call("set", "none", None), call("set", "zero", 0))

    found = do(
        call("get", "a"), call("get", "none", 1), call("get", "zero", 1), call("get", "b", 1)
    )
    assert found.result == [value, None, 0, 1]
    again = do(call("delete", "a"), call("get", "a"), call("set", "a", 2, if_absent=True))
    assert again.result == [None, None, True]


def test_a_value_expires_and_frees_its_room(do, server, name):
    do(call("set", "a", 1, ttl=0.2), call("increment", "n", ttl=0.2), call("set", "b", 1, ttl=9e8))

    eventually(lambda: len(stored(server, name)) == 1)
    assert do(call("get", "a"), call("increment", "n"), call("get", "b")).result == [None, 1, 1]


def test_two_hundred_concurrent_runs_count_to_two_hundred_and_one_claims_a_key(server, name):
    server.setup(name, CALLS, "[limits]\nconcurrency = 200")
    server.client.pause(name, name)
    for _ in range(200):
        calls = [call("increment", "n"), call("set", "claim", 1, if_absent=True)]
        server.client.send(name, "test", calls, correlation_id=name)
    server.client.resume(name, name)

    def results():
        runs = server.client.runs(tenant=name, status="completed", limit=200).items
        return len(runs) == 200 and [run.result for run in runs]

    counts, claims = zip(*eventually(results, 120), strict=True)
    assert (sorted(counts), sum(claims)) == (list(range(1, 201)), 1)
    assert server.run(name, [call("get", "n")]).result == [200]


def test_keys_are_apart_from_each_other_and_from_other_installations(do, server, name):
    reads = [call("get", key) for key in ODD_KEYS]
    assert do(*(call("set", key, n) for n, key in enumerate(ODD_KEYS))).success
    server.client.install(f"{name}-2", name)
    server.deploy(f"{name}-2", CALLS, '[[on]]\nevents = ["second"]')

    assert do(*reads).result == list(range(len(ODD_KEYS)))
    assert do(*reads, tenant=f"{name}-2").result == [None] * len(ODD_KEYS)
    server.client.install(name, f"{name}-2")
    runs = server.wait(server.client.send(name, "second", reads).correlation_id, count=2).runs
    assert {run.app: run.result[0] for run in runs} == {name: 0, f"{name}-2": None}


def test_a_secret_value_is_encrypted_and_masked(server, name):
    code = """
    from runner.sdk import state
    def handler(payload):
        if payload.event == "refresh":
            state.set("oauth", {"token": "-".join(["fresh", "token", "1"])}, secret=True)
        token = state.get("oauth")["token"]
        print("using", token)
        return [token, len(token)]
    """
    server.setup(name, code)

    for event in ("refresh", "use"):
        run = server.run(name, event)
        assert run.result == ["***", 13]
        assert server.client.trace(run.correlation_id).logs[0].entries[0].message == "using ***"
        assert "fresh-token" not in server.client.fixture(run.run_id).model_dump_json()
    [record] = stored(server, name)
    assert b"fresh-token" not in record


def test_uninstalling_wipes_the_state(do, server, name):
    do(call("set", "a", 1))
    assert len(stored(server, name)) == 1

    server.client.uninstall(name, name)

    assert stored(server, name) == []
    server.client.install(name, name)
    assert do(call("get", "a")).result == [None]


@pytest.mark.parametrize(
    ("calls", "kind", "told"),
    [
        ([call("set", "k" * 1025, 1)], "policy", "1,024 characters"),
        ([call("set", "k", "x" * state.MAX_VALUE)], "policy", "64KiB"),
        ([call("set", "k", "text"), call("increment", "k")], "runtime", "not hold an integer"),
        ([call("increment", "k", 1.5)], "runtime", "by: "),
        ([call("set", "k", 1, ttl=0)], "runtime", "ttl: "),
        ([call("set", "k", 1, ttl="soon")], "runtime", "seconds or a timedelta"),
        ([call("get", 7)], "runtime", "key: "),
    ],
)
def test_a_bad_call_says_what_is_wrong(do, calls, kind, told):
    error = do(*calls).error

    assert error.kind == kind
    assert told in error.message


async def test_a_full_state_names_the_limit_and_still_takes_changes(monkeypatch):
    monkeypatch.setattr(state, "MAX_KEYS", 2)
    async with Sandbox() as sandbox:

        async def do(*calls):
            return await sandbox.execute(CALLS, event=calls)

        full = await do(call("set", "a", 1), call("set", "b", 1), call("set", "c", 1))
        assert (full.error.kind, "limit of 2 keys" in full.error.message) == ("policy", True)
        assert (await do(call("set", "a", 2), call("delete", "b"), call("set", "c", 1))).success
