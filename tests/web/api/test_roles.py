"""Walks every route of the schema with every role."""

import asyncio
import re
from dataclasses import dataclass
from unittest.mock import Mock

import pytest

from runner.web.api.app import build_app
from tests.web.api.parties import ROLES, Party, all_that_is_kept, furnished

SCHEMA = build_app(Mock(), Mock(), Mock(), Mock(), asyncio.Event()).openapi()
ROUTES = {
    route["operationId"]: (method.upper(), path, route)
    for path, methods in SCHEMA["paths"].items()
    for method, route in methods.items()
}
IDS = {"runs": "run", "backtests": "backtest", "tokens": "token_id", "approvals": "approval"}
IDS |= {"budgets": "budget", "sandboxes": "sandbox"}


@dataclass
class Allow:
    roles: str
    """The initials of the roles that may call it on what is theirs."""
    body: object = None
    """The JSON to send, or a function from a party to it, if the body names the party."""
    id: str | None = None
    """The party's attribute to put in the path, if not the usual one."""
    app: str | None = None
    """The same, for the app."""
    status: int | None = None
    """If it is not a success."""


WITHOUT_A_TOKEN = {"check_health", "check_readiness", "get_metrics"}
WITHOUT_A_TOKEN |= {"receive_webhook", "greet_sender"}
EXPECTED = {
    "send_event": Allow("ot", {}),
    "deploy": Allow("od", lambda party: party.app and {"files": party.files}),
    "list_apps": Allow("ovdt"),
    "get_app": Allow("ovdt"),
    "delete_app": Allow("od"),
    "list_versions": Allow("ovd"),
    "get_version": Allow("ovd"),
    "rollback": Allow("od"),
    "promote": Allow("od", app="staged"),
    "compare_canary": Allow("ovd", app="staged"),
    "set_audience": Allow("od", {"tenants": None}),
    "suspend_app": Allow("o"),
    "unsuspend_app": Allow("o"),
    "list_secrets": Allow("ovd"),
    "set_secret": Allow("od", {"value": "new"}),
    "remove_secret": Allow("od"),
    "start_backtest": Allow("od", lambda party: party.app and {"files": party.files, "runs": 1}),
    "list_backtests": Allow("ovd"),
    "get_backtest": Allow("ovd"),
    "list_tenants": Allow("ovt"),
    "put_tenant": Allow("ot", {"record": False}),
    "erase_tenant": Allow("o"),
    "list_installations": Allow("ovt"),
    "list_tenant_installations": Allow("ovt"),
    "install": Allow("ot"),
    "get_installation": Allow("ovt"),
    "uninstall": Allow("ot"),
    "pause": Allow("ot"),
    "resume": Allow("ot"),
    "suspend": Allow("o"),
    "unsuspend": Allow("o"),
    "accept": Allow("ot"),
    "list_notices": Allow("ovdt"),
    "get_usage": Allow("ovdt"),
    "explain_installation": Allow("ovt"),
    "authorize": Allow("ot", app="connectable"),
    "disconnect": Allow("ot", app="connectable"),
    "list_waits": Allow("ovdt"),
    "list_delayed_events": Allow("ovdt"),
    "cancel_delayed_event": Allow("ot"),
    "list_schedules": Allow("ovdt"),
    "run_schedule": Allow("ot", app="scheduled"),
    "list_sources": Allow("ovt"),
    "list_tenant_sources": Allow("ovt"),
    "put_source": Allow("ot", {"scheme": "github", "secrets": ["s"]}),
    "rotate_source": Allow("ot", {"secret": "new"}),
    "retire_secrets": Allow("ot"),
    "remove_source": Allow("ot"),
    "list_refusals": Allow("ovt"),
    "list_source_warnings": Allow("ovt"),
    "invoke": Allow("ot", {}),
    "list_events": Allow("ovdt"),
    "get_event_body": Allow("ovdt"),
    "list_runs": Allow("ovdt"),
    "get_run": Allow("ovdt"),
    "replay_run": Allow("ot", id="failed_run"),
    "replay_runs": Allow("ot", lambda party: {"tenant": party.tenant, "run_ids": [party.run]}),
    "retry_runs": Allow("ot", lambda party: {"tenant": party.tenant, "run_ids": [party.run]}),
    "terminate_run": Allow("o", id="waiting_run"),
    "get_fixture": Allow("od"),
    "list_logs": Allow("ovdt"),
    "get_trace": Allow("ovdt"),
    "get_overview": Allow("ovdt"),
    "stream": Allow("ovdt"),
    "get_own_token": Allow("ovdt"),
    "create_token": Allow("o", {"role": "operator"}),
    "list_tokens": Allow("ov"),
    "revoke_token": Allow("o"),
    "list_audit": Allow("ov"),
    "rotate_key": Allow("o"),
    "get_rules": Allow("ov"),
    "put_rules": Allow("o", {"text": ""}),
    "check_policy": Allow("ovdt", lambda x: {"action": "deploy", "tenant": x.tenant, "app": x.app}),
    "enforce_policy": Allow("o", {"action": "deploy"}),
    "list_approvals": Allow("ovdt"),
    "get_approval": Allow("ovd"),
    "approve": Allow("o"),
    "deny": Allow("o"),
    "list_budgets": Allow("ovt"),
    "get_budget": Allow("ovt"),
    "put_budget": Allow("o", {"limit": 1}),
    "spend": Allow("o", {"amount": 1}),
    "delete_budget": Allow("o"),
    "create_sandbox": Allow("od"),
    "list_sandboxes": Allow("ovd"),
    "get_sandbox_stats": Allow("ovd"),
    "clean_up_sandboxes": Allow("od"),
    "explain_sandbox_policy": Allow("od", {}),
    "get_sandbox": Allow("ovd"),
    "is_sandbox_alive": Allow("ovd"),
    "delete_sandbox": Allow("od"),
    "start_sandbox": Allow("od"),
    "complete_sandbox": Allow("od", id="started_sandbox"),
    "fail_sandbox": Allow("od"),
    "add_sandbox_log": Allow("od", {"message": "hello"}),
    "list_sandbox_logs": Allow("ovd"),
    "execute": Allow("od", {"code": "print(1)"}),
    "list_files": Allow("ovd"),
    "upload_file": Allow("od", {}),
    "download_file": Allow("ovd"),
    "delete_file": Allow("od"),
    "install_packages": Allow("od", {"packages": ["not-allowed"]}, status=400),
    "explain_permissions": Allow("od", {"constraints": {"memory": "128MiB"}}),
    "apply_permissions": Allow("od", {"constraints": {"memory": "128MiB"}}),
}


@pytest.fixture(scope="module")
def ours(own_server):
    return furnished(Party(own_server, "ours"))


@pytest.fixture(scope="module")
def theirs(own_server):
    return furnished(Party(own_server, "theirs"), "waiting_run", "started_sandbox").made_private()


def call(name, token, party, query=None):
    """Call a route on what a party owns. Gives the status and the text."""
    (method, path, _), allow = ROUTES[name], EXPECTED[name]
    usual_app = "installed" if "installations" in path else "app"
    values = {
        "tenant": lambda: party.tenant,
        "app": lambda: getattr(party, allow.app or usual_app),
        "name": lambda: party.secret if "secrets" in path else party.source,
        "event_id": lambda: party.delayed_event,
        "number": lambda: party.event_number,
        "correlation_id": lambda: party.trace.correlation_id,
        "id": lambda: getattr(party, allow.id or IDS[path.split("/")[2]]),
        "path": lambda: "a.txt",
    }
    url = re.sub(r"{(\w+)}", lambda found: str(values.get(found[1], lambda: 1)()), path)
    body = allow.body(party) if callable(allow.body) else allow.body
    headers = {"authorization": f"Bearer {token}".strip()}
    with party.server.http.stream(method, url, json=body, params=query, headers=headers) as reply:
        endless = reply.headers.get("content-type", "").startswith("text/event-stream")
        return reply.status_code, "" if endless else reply.read().decode()


def test_every_route_has_an_expectation(own_server):
    assert own_server.http.get("/openapi.json").json() == SCHEMA
    assert set(ROUTES) == set(EXPECTED) | WITHOUT_A_TOKEN
    assert {name for name in ROUTES if ROUTES[name][1].startswith("/v1")} == set(EXPECTED)


def test_no_route_answers_without_a_known_token(theirs):
    for token in ("", "hr_unknown"):
        assert {name: call(name, token, theirs)[0] for name in EXPECTED} == dict.fromkeys(
            EXPECTED, 401
        )


@pytest.mark.parametrize("name", EXPECTED)
def test_a_role_can_do_its_own_work_and_no_other(name, own_server, ours, theirs):
    allow, reads = EXPECTED[name], ROUTES[name][0] == "GET"
    for initial, role in ROLES.items():
        party = ours if reads or (initial not in allow.roles and not allow.id) else None
        party = party or Party(own_server, "ours")
        status, text = call(name, party.token(role), party)
        if initial not in allow.roles:
            assert status == (404 if name == "get_approval" else 403), (role, text)
            continue
        assert status == allow.status if allow.status else status < 300, (role, text)
        if role in ("developer", "tenant"):
            assert "theirs" not in text, role


@pytest.mark.parametrize("role", ["developer", "tenant"])
def test_nobody_reads_or_changes_what_is_not_theirs(role, own_server, ours, theirs):
    filters = {"tenant": theirs.tenant, "app": theirs.app, "run_id": theirs.run}
    filters["task_id"] = theirs.mark
    before, token = all_that_is_kept(own_server), ours.token(role)
    for name, (_, path, route) in ROUTES.items():
        if name in WITHOUT_A_TOKEN:
            continue
        if "{" in path or callable(EXPECTED[name].body):
            assert call(name, token, theirs)[0] in (403, 404), name
        for each in route.get("parameters", ()):
            if each["in"] == "query" and each["name"] in filters:
                status, text = call(name, token, ours, {each["name"]: filters[each["name"]]})
                assert status in (403, 404) or "theirs" not in text, (name, each["name"])
    assert all_that_is_kept(own_server) == before != []


def test_a_shared_correlation_id_shows_each_party_its_own_part(own_server):
    ours, theirs = Party(own_server, "ours"), Party(own_server, "theirs")
    own_server.client.install(ours.tenant, theirs.app)
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"
    for party in (theirs, ours):
        party.send(correlation_id="order-1", event_id="1001", traceparent=traceparent)
    everything = own_server.wait("order-1", count=3)
    own_run = next(run.run_id for run in everything.runs if run.app == ours.app)
    for id in ("order-1", "1001", "a" * 32, own_run):
        for role, apps in (("tenant", {ours.app, theirs.app}), ("developer", {ours.app})):
            trace = ours.do(role, "GET", f"/traces/{id}")
            assert [event["tenant"] for event in trace["events"]] == [ours.tenant]
            assert len(trace["events"][0]["run_ids"]) == len(apps)
            for part in ("runs", "attempts", "logs"):
                seen = {(each["tenant"], each["app"]) for each in trace[part]}
                assert seen == {(ours.tenant, app) for app in apps}


def test_a_developer_cannot_run_code_on_an_event_that_is_not_theirs(ours, theirs):
    response = ours.server.http.post(
        f"/v1/sandboxes/{ours.sandbox}/execute",
        json={"code": "def handler(payload): ...", "event_number": theirs.trace.events[0].number},
        headers={"authorization": f"Bearer {ours.token('developer')}"},
    )
    assert response.status_code == 404


def test_a_tenant_cannot_pass_for_the_platform(ours):
    sent = ours.do("tenant", "POST", f"/tenants/{ours.tenant}/events/x", json={})
    assert ours.server.wait(sent["correlation_id"]).events[0].source == "tenant"
