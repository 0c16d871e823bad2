"""The server, a local run and playback prepare an attempt in one way."""

import pytest

from runner.devtools.local.harness import Harness
from runner.model.text import dumps
from tests.harness import app_files, hookrunner
from tests.store.direct import finals, publish

HANDLER = "def handler(payload): return len(payload.body)"
BODIES = {
    "small and malformed": (b'{"a": ', "event"),
    "large and malformed": (b'{"a": "' + b"x" * (2 << 20), None),
    "nested too deeply": (b"[" * 300 + b"]" * 300, "event"),
    "sound": (b"{}", None),
}
RULE = """
[[rule]]
name = "no refunds"
action = "execute_code"
effect = "{effect}"
match.event_type = "refund"
"""


@pytest.fixture(scope="module")
def harness():
    with Harness() as running:
        yield running


@pytest.fixture
def folder(tmp_path, name):
    for file, text in app_files(name, HANDLER, '[[on]]\nevents = ["*"]').items():
        (tmp_path / file).write_text(text)
    return tmp_path


@pytest.mark.parametrize("case", BODIES)
def test_a_body_ends_the_same_way_on_the_server_locally_and_in_playback(
    server, harness, folder, name, case
):
    body, kind = BODIES[case]
    server.setup(name, HANDLER)
    if len(body) > 1 << 20:
        server.client.send(name, "test", body)
    else:  # the API would refuse the deep one at the door
        publish(server.nats_url, [(f"hooks.events.{name}.test", body, None)])
    served = server.client.run(finals(server, name, 1)[0]["run_id"])
    (folder / "fixture.json").write_bytes(dumps(server.client.fixture(served.run_id)))
    app = harness.app_near(folder / "test.py")
    for run in (served, app.run("test", body), app.play("fixture.json")):
        assert (run.error and run.error.kind, run.result) == (kind, None if kind else len(body))


def test_the_command_runs_a_large_malformed_body_as_the_server_does(folder):
    body, _ = BODIES["large and malformed"]
    (folder / "big.json").write_bytes(body)
    options = ("--event", folder / "big.json", "--content-type", "application/json")
    done = hookrunner("run", folder, *options)
    assert (done.returncode, str(len(body)) in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize(
    ("effect", "status"), [("deny", "failed"), ("require_approval", "awaiting_approval")]
)
def test_a_local_run_answers_to_the_rules_on_executing_code(harness, folder, effect, status):
    app = harness.app_near(folder / "test.py")
    app.rules = RULE.format(effect=effect)
    assert (app.run("refund", {}).status, app.run("paid", {}).status) == (status, "completed")


def test_the_command_answers_to_the_rules_on_executing_code(folder):
    (folder / "rules.toml").write_text(RULE.format(effect="deny"))
    (folder / "refund.json").write_text("{}")
    rules = {"HOOKRUNNER_POLICY_FILE": str(folder / "rules.toml")}
    done = hookrunner("run", folder, "--event", folder / "refund.json", env=rules)
    assert (done.returncode, "no refunds" in done.stdout + done.stderr) == (1, True)
