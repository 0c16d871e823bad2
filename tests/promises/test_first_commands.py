"""The first release's command line, against a server whose apps use what that release lacks."""

import subprocess

import pytest

from tests.harness import ROOT, eventually, hookrunner

CODE = "from runner.sdk import wait_for\ndef handler(payload): wait_for('a', 'paid', timeout='3d')"
MANIFEST = """
waits_for = ["paid"]
[[on]]
events = "test"
throttle = "10/s"
debounce = { wait = "1s" }
[[schedule]]
name = "digest"
every = "1s"
[[network]]
host = "a.test"
rate = "10/s"
"""


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", "18ca837", "runner"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the first release's commit")
    folder = tmp_path_factory.mktemp("first")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


def test_it_lists_apps_and_runs_that_wait_tick_and_replace_each_other(server, name, first_release):
    def command(*arguments):
        env = {"HOOKRUNNER_DATA": str(server.data), "PYTHONPATH": str(first_release)}
        return hookrunner(*arguments, env=env, cwd=first_release)

    def kinds():
        runs = server.client.runs(tenant=name).items
        return {run.error.kind if run.error else run.status for run in runs}

    assert command("waits").returncode == 2  # it is that release, which has no such command
    server.setup(name, CODE, MANIFEST)
    sent = [server.client.send(name, "test", {}) for _ in range(3)]
    eventually(lambda: {"superseded", "skipped", "waiting"} <= kinds())
    server.client.pause(name, name)

    for arguments, shown in [
        (("app", "list"), name),
        (("app", "versions", name), "1"),
        (("installations", "--tenant", name), name),
        (("runs", "--tenant", name), "waiting"),
        (("events", "--tenant", name), "digest"),
        (("trace", sent[0].correlation_id), "superseded"),
    ]:
        done = command(*arguments)
        assert (done.returncode, shown in done.stdout) == (0, True), done.stdout + done.stderr
