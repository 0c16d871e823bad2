"""App secrets, and what the host adds to calls, on a real server."""

import base64
import gzip
import json
import re
from ipaddress import ip_network
from urllib.parse import quote

import pytest

from runner.client import Client, Conflict, Forbidden, InvalidInput, NotFound
from runner.runtime.network.dialer import Dialer
from runner.sandbox.job import Refusal
from tests.devtools.backtest.trials import backtest, counts
from tests.harness import Server, StandIn, app_files, hookrunner
from tests.runtime.accounts.provider import CLIENT_SECRET, Provider, connect, manifest_for
from tests.store.direct import on_wire
from tests.telemetry.collector import Collector, exporting_to
from tests.web.console.browsing import signed_in

KEY = "MARKED/hidden+key=1"
HIDDEN = '[iparams.key]\ntype = "secret"\nreadable = false\n'
# It gives what it saw backwards, which gets past the masking of results.
FETCHES = """
import httpx
def handler(payload):
    headers = {"Authorization": "the handler's", "X-Own": "kept"}
    reply = httpx.get(payload.event["url"], headers=headers, follow_redirects=True)
    return repr([payload.iparams, payload.event, reply.text, reply.headers.items()])[::-1]
"""


def echo(request):
    seen = f"{request.path} {request.headers}"
    forms = [seen, quote(KEY, safe=""), base64.b64encode(f"user:{KEY}".encode()).decode()]
    body = gzip.compress(json.dumps(forms).encode())
    return 200, body, {"Content-Encoding": "gzip", "X-Echo": seen}


@pytest.mark.parametrize(
    ("line", "path", "authorization"),
    [
        ('headers = { authorization = "Bearer {iparams.key}" }', "/?a=%7e&k=own", f"Bearer {KEY}"),
        (
            'basic_auth = { username = "{iparams.key}", password = "X" }',
            "/?a=%7e&k=own",
            "Basic " + base64.b64encode(f"{KEY}:X".encode()).decode(),
        ),
        ('query = { k = "{iparams.key}" }', f"/?a=%7e&k={quote(KEY, safe='')}", "the handler's"),
    ],
)
def test_a_hidden_iparam_is_sent_and_its_echo_never_enters_the_sandbox(
    server, name, line, path, authorization
):
    server.setup(name, FETCHES, f'{HIDDEN}[[network]]\nhost = "127.0.0.1"\n{line}', {"key": KEY})
    with StandIn(echo) as vendor:
        run = server.run(name, {"url": f"{vendor.url}/?a=%7e&k=own", "quoted": KEY})

    [request] = vendor.requests
    assert (request.path, request.headers["authorization"]) == (path, authorization)
    assert request.headers["x-own"] == "kept"
    seen = run.result[::-1]
    assert seen.startswith("[{}, {") and "***" in seen
    assert not re.search("MARKED|TUFSS0VE|1BUktF|NQVJLRU", seen)  # plain, and in base64


def test_nothing_is_added_across_a_redirect_to_another_entry(server, name, stand_in):
    def redirect(request):
        return 302, b"", {"Location": stand_in.url + request.path}

    with StandIn(redirect) as first:
        entries = f"""
[[network]]
host = "{first.url.removeprefix("http://")}"
headers = {{ X-Key = "{{iparams.key}}" }}
query = {{ key = "{{iparams.key}}" }}
[[network]]
host = "{stand_in.url.removeprefix("http://")}"
"""
        server.setup(name, FETCHES, HIDDEN + entries, {"key": KEY})
        assert server.run(name, {"url": first.url}).success

    assert first.requests[0].headers["x-key"] == KEY
    assert "MARKED" not in repr(stand_in.requests) and len(stand_in.requests) == 1


def test_without_tls_credentials_go_only_to_the_operators_own_networks():
    dialer = Dialer([ip_network("10.0.0.0/8")], None)
    public, private = ((0, 0, 0, "", (address, 80)) for address in ("93.184.216.34", "10.1.2.3"))

    assert dialer._private_among([public, private], "a.example") == [private]
    with pytest.raises(Refusal, match="only over TLS"):
        dialer._private_among([public], "a.example")


def test_a_key_with_a_line_break_fails_the_run_and_is_not_sent(server, name, stand_in):
    entry = '[[network]]\nhost = "127.0.0.1"\nheaders = { X-Key = "{iparams.key}" }'
    server.setup(name, FETCHES, HIDDEN + entry, {"key": "MARKED\r\nX-Injected: 1"})

    error = server.run(name, {"url": stand_in.url}).error

    assert (error.kind, stand_in.requests) == ("iparams", [])
    assert "X-Key has a line break" in error.message


def test_runs_wait_for_a_secret_which_then_changes_with_no_deploy(server, name):
    code = "def handler(payload): return [payload.secrets['own'], len(payload.secrets['own'])]"
    assert server.deploy(name, code, 'secrets = ["own"]').missing_secrets == ["own"]
    server.client.install(name, name)
    waiting = server.run(name, statuses=["waiting"])
    assert "missing" in server.cli("app", "secret", "list", name).stdout

    assert server.cli("app", "secret", "set", name, "own", "-", input="first\r\n").returncode == 0
    [run] = server.wait(waiting.correlation_id).runs
    assert (run.result, run.attempt) == (["***", 5], 1)
    server.cli("app", "secret", "set", name, "own", "-second")
    assert server.run(name).result == ["***", 7]

    server.client.remove_secret(name, "own")
    held = server.run(name, statuses=["waiting"])
    assert server.client.terminate(held.run_id).status == "terminated"
    held = server.run(name, statuses=["waiting"])
    server.client.uninstall(name, name)
    assert server.wait(held.correlation_id).runs[0].status == "terminated"


def test_secrets_belong_to_the_apps_developer_and_go_with_the_app(server, name):
    server.deploy(name, "def handler(payload): pass", 'secrets = ["own"]')
    server.client.set_secret(name, "own", "first")
    for role, options in (("developer", {}), ("tenant", {"tenant": name}), ("viewer", {})):
        token = server.client.create_token(role, **options).token
        with Client(server.url, token) as client, pytest.raises(Forbidden):
            client.set_secret(name, "own", "theirs")

    server.client.delete_app(name)
    with pytest.raises(NotFound):
        server.client.secrets(name)
    assert server.deploy(name, "def handler(payload): pass", 'secrets = ["own"]').missing_secrets


def test_a_developer_cannot_roll_back_to_where_a_hidden_iparam_was_readable(server, name):
    token = server.client.create_token("developer", name=name).token
    code = "def handler(payload): pass"
    with Client(server.url, token) as developer:
        developer.deploy(app_files(name, code, HIDDEN.replace("false", "true")))
        assert developer.deploy(app_files(name, code, HIDDEN)).status == "live"
        with pytest.raises(Forbidden):
            developer.rollback(name)
        wider = developer.deploy(app_files(name, code, HIDDEN.replace("false", "true")))
    assert (wider.status, list(wider.asks_for)) == ("awaiting_approval", ["credentials"])


def test_an_approval_that_a_later_one_has_made_wider_is_refused(server, name):
    token = server.client.create_token("developer", name=name).token
    code = "def handler(payload): pass"
    host = '[[network]]\nhost = "a.example"'
    with Client(server.url, token) as developer:
        manifests = (HIDDEN + host, HIDDEN.replace("false", "true") + host)
        hiding, reading = (developer.deploy(app_files(name, code, each)) for each in manifests)
    server.client.approve(hiding.approval_id)
    with pytest.raises(Conflict, match="no longer hide key"):
        server.client.approve(reading.approval_id)


def test_a_pin_to_a_version_that_can_read_a_hidden_iparam_takes_it_again(server, name):
    server.deploy(name, FETCHES, HIDDEN.replace("false", "true"))
    server.setup(name, FETCHES, HIDDEN, {"key": KEY})
    with pytest.raises(InvalidInput, match="give it again"):
        server.client.install(name, name, version=1)
    assert server.client.install(name, name, {"key": KEY}, version=1).version == 1


def test_an_update_hook_sees_neither_the_old_key_nor_the_new(server, name):
    def keys(_):  # as .NET writes JSON
        return 200, json.dumps([KEY, "MARKED-new"]).replace("+", "\\u002B").encode()

    with StandIn(keys) as vendor:
        code = f"import httpx\ndef handler(_): return repr(httpx.get({vendor.url!r}).json())[::-1]"
        manifest = HIDDEN + '[hooks]\nupdate = "handler:handler"\n[[network]]\nhost = "127.0.0.1"'
        server.setup(name, code, manifest, {"key": KEY})
        server.client.install(name, name, {"key": "MARKED-new"})

    assert server.client.runs(tenant=name).items[0].result[::-1] == "['***', '***']"


LEAKS = """
import httpx
from runner.sdk import emit, state, step
def leak(payload):
    seen = [payload.iparams, payload.secrets, payload.connections, payload.event]
    if payload.connections:
        seen.append(httpx.post(payload.iparams["url"] + "/api", json=payload.secrets).text)
    print(seen)
    emit("leaked", seen)
    return step("seen", lambda: seen)
def handler(payload):
    raise ValueError(leak(payload))
"""
LEAKY = f"""
[hooks]
install = "handler:leak"
update = "handler:leak"
[retry]
attempts = 1
[iparams.shown]
type = "secret"
{HIDDEN}"""


def test_no_kind_of_secret_shows_anywhere_and_each_survives_rotation_and_backup(tmp_path):
    provider = Provider()
    with StandIn(provider) as crm, Collector() as collector:
        manifest = manifest_for(crm.url, more=LEAKY) + 'headers = { X-Key = "{iparams.key}" }'
        env = exporting_to(collector.url)
        with Server(tmp_path / "old", env=env, log_level="debug") as server:
            client = server.client
            server.deploy("a", LEAKS, manifest)
            client.set_secret("a", "client_secret", CLIENT_SECRET)
            client.install("acme", "a", {"key": KEY, "shown": "MARKED-first"})
            client.install("acme", "a", {"shown": "MARKED-second"})
            connect(client, "acme", "a")
            client.authorize("acme", "a", "crm")
            provider.access.clear()
            failed = server.run("acme")
            assert '"with": "***"' in failed.error.message
            collector.trace(failed.trace_id)

            runs = client.runs().items
            paths = ["/v1/installations", "/v1/audit", "/v1/apps/a", "/v1/apps/a/secrets"]
            pages = ["/installations/acme/a", "/apps/a", "/runs", "/audit", "/"]
            for run in runs:
                paths += [f"/v1/traces/{run.correlation_id}", f"/v1/runs/{run.run_id}/fixture"]
                pages.append(f"/trace?id={run.correlation_id}")
            pages += [f"/events/{event.number}" for event in client.events().items]
            shown = [server.http.get(path).raise_for_status().text for path in paths]
            with signed_in(server) as (http, _):
                shown += [http.get(x, follow_redirects=True).raise_for_status().text for x in pages]
            shown += [repr(each.body) for each in collector.requests]
            assert len(runs) == 3 and [text for text in shown if "MARKED" in text] == []
            assert counts(backtest(client, "a", LEAKS, manifest)) == {"unchanged": 3}

            assert client.rotate_key().resealed >= 4
            assert server.cli("backup", tmp_path / "backup").returncode == 0
        files = [file for file in server.folder.rglob("*") if file.is_file()]
        assert [file for file in files if b"MARKED" in file.read_bytes()] == []

        restored = Server(tmp_path / "new")
        assert hookrunner("restore", tmp_path / "backup", "--data", restored.data).returncode == 0
        keys = restored.data / "keys"
        keys.write_text(keys.read_text().splitlines()[0])  # the newest alone
        with restored:
            provider.access.clear()
            assert restored.run("acme").error.message == failed.error.message
            assert (crm.requests[-1].headers["x-key"], provider.reused) == (KEY, 0)
            restored.client.authorize("acme", "a", "crm")

            async def kept(wire):
                found = wire.scan("HOOKRUNNER_CATALOG", "hookrunner.catalog.grants.>")
                pending = await wire.count("HOOKRUNNER_RECORDS", "*.*.authorization.>")
                return len([each async for each in found if each.data]), pending

            assert on_wire(restored.nats_url, kept) == (1, 1)
            restored.client.erase_tenant("acme")
            assert on_wire(restored.nats_url, kept) == (0, 0)
