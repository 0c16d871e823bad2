"""Hooks, secrets and tokens with no server."""

import json

import pytest

from runner.devtools.local.files import read_app
from tests.harness import StandIn, hookrunner
from tests.runtime.accounts.provider import CLIENT_SECRET, Provider, manifest_for

CODE = """
import httpx
from runner.sdk import Fail, emit, state
def hook(payload):
    state.set("size", payload.iparams["size"])
    emit("sized")
    if payload.iparams["size"] > 5:
        raise Fail("Too large.", field="size")
    return [payload.event["previous_iparams"], list(payload.connections)]
def handler(payload):
    return httpx.post(payload.iparams["url"] + "/api").json()
"""
MORE = """files = ["*", ".*"]
[hooks]
install = "handler:hook"
update = "handler:hook"
[iparams.size]
type = "integer"
default = 1
"""
SECRETS = f'[secrets]\nclient_secret = "{CLIENT_SECRET}"\n'
PRIVATE = {"HOOKRUNNER_ALLOW_PRIVATE_NETWORKS": "127.0.0.0/8"}


@pytest.fixture
def folder(write_app, stand_in):
    folder = write_app("a", CODE, manifest_for(stand_in.url, more=MORE))
    (folder / ".hidden").write_text("")
    return folder


def run(folder, *arguments):
    return hookrunner("run", folder, *arguments, input="{}", env=PRIVATE)


def test_run_takes_secrets_and_a_token_from_a_file_that_is_never_deployed(folder, stand_in):
    assert "Put client_secret" in run(folder, "--event", "-").stderr
    (folder / ".secrets.toml").write_text(SECRETS)
    assert "[connections.crm]" in run(folder, "--event", "-").stderr

    text = SECRETS + '[connections.crm]\naccess_token = "pasted-token "'
    (folder / ".secrets.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))

    assert run(folder, "--event", "-").returncode == 0
    assert stand_in.requests[0].headers["authorization"] == "Bearer pasted-token"
    assert ".hidden" in read_app(folder) and ".secrets.toml" not in read_app(folder)


def test_run_gets_its_own_token_by_client_credentials(write_app):
    with StandIn(Provider()) as crm:
        folder = write_app("a", CODE, manifest_for(crm.url, by_tenant=False))
        (folder / ".secrets.toml").write_text(SECRETS)
        assert json.loads(run(folder, "--event", "-").stdout)["with"] == "***"


def test_run_runs_a_hook(folder):
    (folder / ".secrets.toml").write_text(SECRETS)
    refused = run(folder, "--hook", "update", "--set", "size=6", "--json")
    passed = run(folder, "--hook", "update", "--set", "size=2")

    assert (refused.returncode, json.loads(refused.stdout)["fields"]) == (1, {"size": "Too large."})
    assert json.loads(passed.stdout)[0]["size"] == 1
    assert "has no hook 'uninstall'" in run(folder, "--hook", "uninstall").stderr


def test_the_fixture_runs_hooks_as_a_server_does(app, folder):
    app.load(folder)

    assert app.install({"size": 2}).result == [None, []]
    assert app.update({"size": 6}).fields == {"size": "Too large."}
    assert (dict(app.state), len(app.emitted)) == ({"size": 2}, 1)
    previous, connections = app.update({"size": 3}).result
    assert (previous["size"], connections) == (2, ["crm"])

    del app.secrets["client_secret"]
    assert app.run("test", {}).waiting_for.name == "client_secret"
    assert app.advance("1d") == []
