"""Signing in, forms from elsewhere, and what each role sees."""

import re

import httpx
import pytest

from runner.client import Client
from tests.harness import app_files
from tests.web.console.browsing import ONE_ATTEMPT, proof_in, signed_in

FAILS = "def handler(payload):\n    return payload.event['total']"
EVERYONES = {"/", "/runs", "/events", "/pending", "/notices", "/apps", "/approvals", "/usage"}
SET_UP, CODE = {"/installations", "/sources", "/budgets"}, {"/sandboxes", "/backtests"}
MENUS = {
    "operator": EVERYONES | SET_UP | CODE | {"/audit", "/playground"},
    "viewer": EVERYONES | SET_UP | CODE | {"/audit"},
    "developer": EVERYONES | CODE | {"/playground"},
    "tenant": EVERYONES | SET_UP,
}


@pytest.fixture
def stranger(server):
    with httpx.Client(base_url=server.url, timeout=60) as http:
        yield http


def token_for(server, role, name):
    tenant = name if role == "tenant" else None
    return server.client.create_token(role, name=name, tenant=tenant).token


def test_a_stranger_gets_the_sign_in_page_under_a_strict_policy(stranger):
    home, inside = stranger.get("/"), stranger.get("/runs")
    assert (home.status_code, inside.status_code) == (200, 401)
    for reply in (home, inside):
        policy = reply.headers["content-security-policy"]
        assert 'name="token"' in reply.text
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
    assert "/sign-in" not in stranger.get("/openapi.json").json()["paths"]


def test_signing_in_takes_a_known_token_from_our_own_form(stranger, server):
    def post(**form):
        return stranger.post("/sign-in", data=form)

    others_proof = proof_in(httpx.get(server.url))
    assert post(token=server.token, proof=others_proof).status_code == 403
    proof = proof_in(stranger.get("/"))
    assert post(token=server.token).status_code == 403
    assert "not known" in post(token="hr_wrong", proof=proof).text
    assert stranger.get("/runs").status_code == 401

    cookie = post(token=server.token, proof=proof).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "Secure" not in cookie
    assert stranger.get("/v1/runs").status_code == 401
    stranger.post("/sign-out", data={"proof": proof_in(stranger.get("/runs"))})
    assert stranger.get("/runs").status_code == 401


def test_the_cookie_is_secure_behind_a_proxy_that_ends_tls(stranger, server):
    form = {"token": server.token, "proof": proof_in(stranger.get("/"))}
    reply = stranger.post("/sign-in", data=form, headers={"origin": "https://hooks.example"})
    assert "Secure" in reply.headers["set-cookie"]


def test_signing_in_goes_on_only_to_our_own_pages(stranger, server):
    form = {"token": server.token, "proof": proof_in(stranger.get("/"))}

    def after(then):
        return stranger.post("/sign-in", data=form | {"then": then}).headers["location"]

    assert after("/trace?id=abc") == "/trace?id=abc"
    for elsewhere in ("//a.example", "https://a.example", "/\\a.example", "/\t/a.example"):
        assert after(elsewhere) == "/"


def test_a_form_without_this_sessions_proof_changes_nothing(server, name):
    server.setup(name, FAILS)
    path = f"/installations/{name}/{name}/pause"
    with signed_in(server, token_for(server, "viewer", name)) as (_, others_proof):
        pass
    with signed_in(server) as (http, proof):
        for wrong in ("", "é", others_proof):
            assert http.post(path, data={"paused": "1", "proof": wrong}).status_code == 403
        form = {"paused": "1", "proof": proof}
        assert http.post(path, data=form, headers={"sec-fetch-site": "same-site"}).is_client_error
        assert not server.client.installation(name, name).paused
        assert http.post(path, data=form).status_code == 303
        assert server.client.installation(name, name).paused


@pytest.mark.parametrize("role", MENUS)
def test_the_menu_has_exactly_the_pages_that_a_role_can_open(server, name, role):
    with signed_in(server, token_for(server, role, name)) as (http, _):
        menu = re.search(r"<nav.*</nav>", http.get("/").text, re.S)[0]
        assert set(re.findall(r'href="(.*?)"', menu)) == MENUS[role]
        for path in MENUS["operator"]:
            assert http.get(path).status_code == (200 if path in MENUS[role] else 403), path


@pytest.mark.parametrize("role", ["tenant", "developer"])
def test_a_role_sees_its_own_runs_and_no_others(server, name, role):
    other = name[::-1]
    with Client(server.url, token_for(server, "developer", name)) as developer:
        developer.deploy(app_files(name, FAILS, ONE_ATTEMPT))
    server.client.install(name, name, {})
    server.setup(other, FAILS, ONE_ATTEMPT)
    own, others = server.run(name), server.run(other)
    number = server.client.events(tenant=other).items[0].number

    with signed_in(server, token_for(server, role, name)) as (http, _):
        for path in ("/", "/runs", "/events"):
            text = http.get(path).text
            assert own.run_id in text or own.correlation_id in text
            assert other not in text
        for path in (
            f"/trace?id={others.run_id}",
            f"/runs/{others.run_id}/result",
            f"/events/{number}",
            f"/events/{number}/body",
        ):
            assert http.get(path).status_code == 404, path
        assert http.get(f"/installations/{other}/{other}").status_code == 403
        assert ("<li id=" in http.get(f"/apps/{name}").text) == (role == "developer")
        assert ("/replay" in http.get(f"/trace?id={own.run_id}").text) == (role == "tenant")


def test_a_bad_address_gets_a_page_that_says_why(server):
    with signed_in(server) as (http, _):
        for path in (
            "/trace",
            "/trace?id=%00%ff",
            "/runs?status=lost",
            "/runs?since=soon",
            "/events/first",
            f"/events/{10**30}",
            "/events?cursor=x",
            "/apps/%00",
            "/apps/none/install",
            "/sources?tenant=*",
            "/audit?tenant=>",
            "/approvals/*",
            "/backtests/none",
            "/sandboxes/none",
            "/playground?app=none",
        ):
            reply = http.get(path)
            assert reply.is_client_error and 'role="alert"' in reply.text, path
