"""OAuth connections on a real server, with a provider that lets no mistake pass."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from runner.client import Client, Conflict, Forbidden, InvalidInput, NotFound, Unavailable
from tests.harness import Server, StandIn, eventually
from tests.runtime.accounts.provider import (
    CALLS_THE_API,
    CLIENT_SECRET,
    Provider,
    begin,
    connect,
    manifest_for,
)
from tests.store.direct import Cluster

QUICK_RETRY = '[retry]\nfirst_delay = "0.2s"\nmax_delay = "0.5s"\nattempts = 100'


@pytest.fixture
def provider():
    with StandIn(crm := Provider()) as stand_in:
        crm.url = stand_in.url
        yield crm


def set_up(server, name, provider, code=CALLS_THE_API, **manifest):
    server.deploy(name, code, manifest_for(provider.url, **manifest))
    server.client.set_secret(name, "client_secret", CLIENT_SECRET)
    return server.client.install(name, name)


@pytest.fixture
def connected(server, name, provider):
    set_up(server, name, provider, more=QUICK_RETRY)
    connect(server.client, name, name)
    return provider


def test_runs_wait_for_the_connection_and_then_go_on_with_no_attempt_used(server, name, provider):
    installed = set_up(server, name, provider)
    waiting = server.run(name, {"id": 1}, statuses=["waiting"])
    assert (installed.health, waiting.waiting_for.kind) == ("needs_connection", "connection")
    assert "the tenant to connect crm" in server.cli("waits", "--tenant", name).stdout

    url = server.cli("connect", name, "--tenant", name).stdout.strip()
    assert httpx.get(url, follow_redirects=True).status_code == 200

    [run] = server.wait(waiting.correlation_id).runs
    assert (run.result, run.attempt) == ({"got": '{"id":1}', "with": "***"}, 1)
    assert server.client.installation(name, name).health == "ok"


def test_a_state_works_once_and_only_for_its_own_installation(server, name, provider):
    set_up(server, name, provider)
    back = begin(server.client, name, name)
    for_the_old = begin(server.client, name, name)
    with ThreadPoolExecutor(4) as pool:
        statuses = [reply.status_code for reply in pool.map(httpx.get, [back] * 4)]
    assert sorted(statuses) == [200, 400, 400, 400]

    server.client.uninstall(name, name)
    server.client.install(name, name)
    for url in (for_the_old, back[:-3], f"{server.url}/oauth/callback?state=*.>&code=1"):
        assert httpx.get(url).status_code == 400
    assert provider.grants == ["authorization_code"]


def test_the_platform_gets_its_user_back_with_the_outcome(server, name, provider):
    set_up(server, name, provider)
    urls = [
        server.client.authorize(name, name, "crm", return_url="https://saas.example/a?b=1").url
        for _ in range(2)
    ]
    granted, denied = (httpx.get(url).headers["location"] for url in urls)

    denied = httpx.get(denied.replace("code=", "error=access_denied&x="))
    assert "access_denied" in denied.headers["location"]
    assert httpx.get(granted).headers["location"] == "https://saas.example/a?b=1&connected=crm"


def test_only_its_own_tenant_can_connect_it(server, name, provider):
    set_up(server, name, provider)
    other = server.client.create_token("tenant", tenant=f"{name}-other").token
    with Client(server.url, other) as client, pytest.raises(Forbidden):
        client.authorize(name, name, "crm")
    with pytest.raises(NotFound, match="Did you mean 'crm'"):
        server.client.authorize(name, name, "cmr")


def test_a_401_leads_to_one_refresh_and_the_call_is_sent_again(server, name, connected):
    connected.access.clear()

    run = server.run(name, {"id": 2})

    assert (run.result["got"], run.attempt) == ('{"id":2}', 1)
    assert connected.grants == ["authorization_code", "refresh_token"]


def test_an_api_that_always_answers_401_costs_an_attempt_one_refresh(server, name, provider):
    code = """
    import httpx
    def handler(payload):
        return [httpx.get(payload.iparams["url"] + "/api").status_code for _ in range(3)]
    """
    set_up(server, name, provider, code)
    connect(server.client, name, name)
    provider.api = lambda *_: (401, {})

    assert server.run(name).result == [401] * 3
    assert provider.grants.count("refresh_token") == 1


def test_a_lost_grant_holds_the_runs_until_the_tenant_connects_again(server, name, connected):
    connected.access.clear()
    connected.refresh.clear()
    waiting = [server.run(name, statuses=["waiting"]) for _ in range(2)]
    shown = server.client.installation(name, name)
    assert (shown.health, connected.reused) == ("needs_connection", 1)
    assert "invalid_grant, ***" in shown.connections["crm"].reason

    connect(server.client, name, name)

    ended = [server.wait(each.correlation_id).runs[0] for each in waiting]
    assert [(run.status, run.attempt) for run in ended] == [("completed", 1)] * 2


def test_an_outage_of_the_token_endpoint_is_a_retry(server, name, connected):
    connected.access.clear()
    connected.is_down = True
    run = server.run(name, statuses=["retrying"])
    assert "status 503" in run.error.message
    assert server.client.installation(name, name).health == "ok"

    connected.is_down = False
    assert server.wait(run.correlation_id).runs[0].success


def test_a_refresh_outlives_the_run_that_began_it(server, name, provider):
    set_up(server, name, provider, more='[limits]\ntimeout = "1s"\n' + QUICK_RETRY)
    connect(server.client, name, name)
    provider.access.clear()
    provider.delay = 2

    run = server.run(name)

    assert (run.status, provider.reused) == ("completed", 0)
    assert run.attempt > 1


@pytest.mark.parametrize("act", ["disconnect", "uninstall", "erase", "delete the app"])
def test_the_tokens_are_revoked(server, name, connected, act):
    if act == "disconnect":
        assert "erased and revoked" in server.cli("disconnect", name, "--tenant", name).stdout
        assert server.client.disconnect(name, name, "crm").detail == "It was not connected."
    elif act == "uninstall":
        server.client.uninstall(name, name)
    elif act == "erase":
        server.client.erase_tenant(name)
    else:
        server.client.delete_app(name, force=True)

    assert sorted(connected.revoked) == sorted(connected.issued)


@pytest.mark.parametrize(("old", "new"), [("crm", "renamed"), ("/token", "/token/")])
def test_tokens_are_revoked_also_after_a_deploy_has_left_them_behind(
    server, name, connected, old, new
):
    server.deploy(name, CALLS_THE_API, manifest_for(connected.url).replace(old, new))
    assert server.client.disconnect(name, name, "crm").revoked
    assert sorted(connected.revoked) == sorted(connected.issued)


def test_a_hook_does_not_blame_the_app_for_the_tenants_client_or_an_outage(server, name, provider):
    more = '[hooks]\ninstall = "handler:handler"\n[iparams.key]\ntype = "secret"\nreadable = false'
    manifest = manifest_for(provider.url, more=more, by_tenant=False)
    manifest = manifest.replace('secrets = ["client_secret"]', "")
    server.deploy(name, CALLS_THE_API, manifest.replace('"client_secret"', '"{iparams.key}"'))

    with pytest.raises(InvalidInput, match="The iparams do not work"):
        server.client.install(name, name, {"key": "a wrong one"})
    provider.is_down = True
    with pytest.raises(Unavailable, match="status 503"):
        server.client.install(name, name, {"key": CLIENT_SECRET})
    provider.is_down = False
    assert server.client.install(name, name, {"key": CLIENT_SECRET}).health == "ok"


def test_tokens_never_go_to_a_new_token_url(server, name, connected):
    manifest = manifest_for(connected.url).replace("/token", "/token/")
    server.deploy(name, CALLS_THE_API, manifest)
    waiting = server.run(name, statuses=["waiting"])

    server.client.rollback(name)

    assert server.wait(waiting.correlation_id).runs[0].success


def test_client_credentials_need_no_tenant_and_give_the_accounts_fields(server, name, provider):
    code = CALLS_THE_API + "def first(payload): return [payload.connections, handler(payload)]"
    more = '[[on]]\ncall = "handler:first"'
    account = 'account = ["instance_url"]'
    installed = set_up(server, name, provider, code, by_tenant=False, connection=account, more=more)
    first, _ = server.run(name).result
    server.run(name)
    provider.access.clear()

    assert server.run(name).attempt == 1
    assert first == {"crm": {"instance_url": "https://acme.crm.example"}}
    assert (installed.health, provider.grants) == ("ok", ["client_credentials"] * 2)
    with pytest.raises(Conflict, match="connects by itself"):
        server.client.authorize(name, name, "crm")


def test_a_token_url_gets_the_address_check(tmp_path, provider):
    with Server(tmp_path, allow_private_networks="") as server:
        set_up(server, "a", provider)
        reply = httpx.get(begin(server.client, "a", "a"))

    assert (reply.status_code, provider.grants) == (400, [])
    assert "private, loopback or link-local" in reply.text


def test_a_burst_across_expiries_and_changes_of_worker_reuses_no_refresh_token(tmp_path, provider):
    provider.lifetime = 1.5
    provider.delay = 0.05
    code = CALLS_THE_API.replace("    reply =", "    import time; time.sleep(0.4)\n    reply =")
    with Cluster(tmp_path) as cluster:
        shared = {"secret_keys": "k" * 32, "partitions": 1, "nats_url": cluster.url}
        one, two = (Server(tmp_path / name, role="worker", **shared) for name in ("one", "two"))
        with Server(tmp_path / "api", role="api", **shared) as api:

            def completed():
                return len(api.client.runs(status="completed", limit=1000).items)

            with ExitStack() as later:
                with one:
                    set_up(
                        api, "a", provider, code, more=f"[limits]\nconcurrency = 8\n{QUICK_RETRY}"
                    )
                    connect(api.client, "a", "a")
                    for number in range(200):
                        api.client.send("a", "test", {"number": number})
                    later.enter_context(two)
                    eventually(lambda: completed() > 60)
                by_the_change = completed()
                eventually(lambda: completed() == 200, 120)

    assert by_the_change < 200
    assert provider.grants.count("refresh_token") >= 4
    assert provider.reused == 0
