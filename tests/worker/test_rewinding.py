"""A busy installation on a server: its process, and what makes that go."""

import json
from pathlib import Path

import pytest

from runner.sandbox.reuse import BUSY_ATTEMPTS
from tests.apps import EXTENDED, LOOPBACK
from tests.harness import Server, eventually, hookrunner
from tests.rewinding import needs_rewinding

pytestmark = needs_rewinding
SAYS_ITS_PROCESS = """
import os
seen = []
def handler(payload):
    seen.append(1)
    return [os.getpid(), len(seen)]
"""
MANIFEST = f'{EXTENDED}secrets = ["key"]\n[iparams.name]\ntype = "text"\n'


def burst(server, tenant, count=BUSY_ATTEMPTS + 6):
    """The results of so many events, which wait in line and so come close together."""
    server.client.pause(tenant, tenant)
    sent = [server.client.send(tenant, "test", {"number": number}) for number in range(count)]
    server.client.resume(tenant, tenant)
    ids = [server.wait(each.correlation_id).runs[0].run_id for each in sent]
    results = [server.client.run(id) for id in ids]
    assert [result.error for result in results] == [None] * count
    return results


def set_up(server, name, code, manifest, iparams=None):
    server.setup(name, code, f"{manifest}[limits]\nconcurrency = 1", iparams)


def shared_process(server, name):
    """The ID of a process that has made several attempts, and waits for the next."""
    pids = []

    def is_shared():
        pid, count = server.run(name).result
        assert count == 1
        pids.append(pid)
        return pids.count(pid) > 1

    eventually(is_shared)
    return pids[-1]


CHANGES = {
    "iparams": lambda client, name: client.install(name, name, {"name": "other"}),
    "a secret": lambda client, name: client.set_secret(name, "key", "another value"),
    "the version": lambda client, name: client.deploy(
        {"app.toml": f'name = "{name}"\n{MANIFEST}', "handler.py": f"{SAYS_ITS_PROCESS}\nV = 2"}
    ),
    "a pause": lambda client, name: client.pause(name, name),
    "an uninstall": lambda client, name: client.uninstall(name, name),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_process_goes_at_once_on_a_change_to(server, name, change):
    server.deploy(name, SAYS_ITS_PROCESS, MANIFEST)
    server.client.set_secret(name, "key", "a value")
    server.client.install(name, name, {"name": "one"})
    pid = shared_process(server, name)

    CHANGES[change](server.client, name)

    eventually(lambda: not Path(f"/proc/{pid}").exists(), seconds=10)  # sooner than if idle


def test_with_reuse_processes_off_every_attempt_is_a_fork(tmp_path):
    with Server(tmp_path, reuse_processes="false") as server:
        set_up(server, "app", SAYS_ITS_PROCESS, EXTENDED)
        pids = [result.result[0] for result in burst(server, "app")]
        assert len(set(pids)) == len(pids)
        assert server.metric("rewound_attempts_total") == 0


def test_the_time_and_a_uuid_at_module_level_differ_in_every_attempt(server, name):
    code = """
    from datetime import datetime
    from uuid import uuid4
    NOW = datetime.now()
    ID = uuid4()
    def handler(payload):
        return [NOW.isoformat(), str(ID)]
    """
    set_up(server, name, code, "")
    before = server.metric("rewound_attempts_total")

    times, ids = zip(*(result.result for result in burst(server, name, 20)), strict=True)

    assert (len(set(times)), len(set(ids))) == (20, 20)
    assert server.metric("rewound_attempts_total") > before


def test_an_import_that_is_shared_keeps_its_secrets_masked_and_plays_back(
    server, name, stand_in, write_app, tmp_path
):
    code = f"""
    import random, requests
    from runner.sdk import state
    state.set("key", "the-kept-" + "secret", secret=True)
    KEY = state.get("key")
    session = requests.Session()
    SETTINGS = session.get("{stand_in.url}/settings").json()
    def handler(payload):
        print(KEY)
        again = session.get("{stand_in.url}/again").json()
        return [SETTINGS, again, random.random()]
    """
    manifest = f"import_once = true\n{LOOPBACK}"
    set_up(server, name, code, manifest)

    results = burst(server, name, 16)

    paths = [request.path for request in stand_in.requests]
    assert paths.count("/settings") < paths.count("/again") == 16
    assert len({result.result[2] for result in results}) == 16
    logs = "".join(server.client.trace(each.correlation_id).model_dump_json() for each in results)
    assert logs.count("***") >= 16
    assert "the-kept-secret" not in logs
    shared = [
        result
        for result in results
        if any(call.get("of_import") for call in server.client.fixture(result.run_id).calls)
    ]
    fixture = tmp_path / "fixture.json"
    fixture.write_text(server.client.fixture(shared[-1].run_id).model_dump_json())
    played = hookrunner("run", write_app(name, code, manifest), "--fixture", fixture, "--json")
    assert json.loads(played.stdout)["result"] == shared[-1].result


def test_with_too_small_a_budget_for_a_kept_process_every_attempt_is_a_fork(tmp_path):
    with Server(tmp_path, memory_budget="16MiB") as server:
        set_up(server, "app", SAYS_ITS_PROCESS, EXTENDED)
        burst(server, "app", 16)
        assert server.metric("rewound_attempts_total") == 0
