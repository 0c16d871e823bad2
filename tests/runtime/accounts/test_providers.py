"""The ways in which real providers differ. Each reply has the shape that its provider documents."""

import base64
import json
from urllib.parse import parse_qs, urlsplit

import pytest

from runner.devtools.local.fakes import FakeHttp
from runner.model.connections import Connection
from runner.runtime.accounts.provider import Provider
from runner.runtime.accounts.replies import ProviderError

pytestmark = pytest.mark.quick

TOKEN = "https://login.example.com/token"
REVOKE = "https://login.example.com/revoke"


def provider_with(*replies, fillings=None, **keys):
    http = FakeHttp()
    for status, body in replies:
        for method in ("POST", "DELETE"):
            text = body if isinstance(body, str) else json.dumps(body)
            http.respond(method, "https://*", status=status, text=text)
    declared = {
        "authorize_url": "https://login.example.com/authorize?team=1",
        "token_url": TOKEN,
        "revoke_url": REVOKE,
        "client_id": "abc",
        "client_secret": "own",
    }
    spec = Connection.model_validate(declared | keys)
    return Provider("crm", spec, {"secrets.own": "s3cret", **(fillings or {})}, http), http.calls


@pytest.mark.parametrize(
    ("body", "refresh_token", "lifetime"),
    [
        pytest.param("access_token=tok&scope=repo&token_type=bearer", "", None, id="GitHub"),
        pytest.param(
            "access_token=tok&expires_in=28800&refresh_token=r", "r", 28800, id="its apps"
        ),
        pytest.param(
            {"ok": True, "access_token": "tok", "token_type": "bot"}, "", None, id="Slack"
        ),
        pytest.param({"access_token": "tok", "expires_in": 3599}, "", 3599, id="Google"),
        pytest.param(
            {"access_token": "tok", "issued_at": "1708058728442"}, "", None, id="Salesforce"
        ),
        ({"access_token": "tok", "expires_in": "1800", "refresh_token": None}, "", 1800),
        *(({"access_token": "tok", "expires_in": each}, "", None) for each in (0, -1, "NaN", [])),
    ],
)
async def test_a_token_is_read(body, refresh_token, lifetime):
    provider, _ = provider_with((200, body))
    reply = (await provider.refresh("old", "body")).reply
    assert (reply.token("access_token"), reply.token("refresh_token")) == ("tok", refresh_token)
    assert reply.lifetime == lifetime


@pytest.mark.parametrize(
    ("status", "body", "is_gone"),
    [
        pytest.param(200, "error=bad_refresh_token&error_description=No", True, id="GitHub"),
        pytest.param(200, {"ok": False, "error": "invalid_refresh_token"}, True, id="Slack"),
        pytest.param(400, {"error": "invalid_grant"}, True, id="Google and Salesforce"),
        pytest.param(400, {"status": "BAD_REFRESH_TOKEN", "message": "No"}, True, id="HubSpot"),
        (200, {"ok": False, "error": "internal_error"}, False),
        (200, {"error": "incorrect_client_credentials"}, False),
        (401, {"error": "invalid_client", "error_description": "s3cret and old-token"}, False),
        (429, {"error": "invalid_grant"}, False),
        (502, "<html>Bad gateway</html>", False),
        (302, "", False),
        (200, "[]", False),
        (200, {"access_token": "two\r\nlines"}, False),
        (200, {"error": {"code": 190}, "access_token": 5}, False),
    ],
)
async def test_only_a_clear_refusal_loses_the_grant(status, body, is_gone):
    provider, calls = provider_with((status, body))
    with pytest.raises(ProviderError) as raised:
        await provider.refresh("old-token", "body")
    assert (raised.value.grant_is_gone, len(calls)) == (is_gone, 1)
    assert "s3cret" not in raised.value.message and "old-token" not in raised.value.message


async def test_credentials_move_to_the_header_if_the_body_will_not_do():
    provider, calls = provider_with((401, {}), (200, {"access_token": "tok"}))

    issued = await provider.exchange("code", "https://hooks.example/oauth/callback", "verifier")

    assert parse_qs(calls[0].body.decode())["client_secret"] == ["s3cret"]
    assert b"s3cret" not in calls[1].body
    assert base64.b64decode(calls[1].headers["authorization"][6:]) == b"abc:s3cret"
    assert issued.client_auth == "header"


async def test_extra_parameters_are_sent():
    provider, calls = provider_with(
        (200, {"access_token": "tok"}),
        scopes=["a", "b"],
        scope_separator=",",
        authorize_params={"access_type": "offline", "scopes": "x", "hint": "{iparams.unset}"},
        token_params={"audience": "api"},
    )
    query = parse_qs(urlsplit(provider.authorization_url("https://h.example/cb", "s", "v")).query)
    await provider.log_in(None)

    assert (query["team"], query["access_type"], query["scope"]) == (["1"], ["offline"], ["a,b"])
    assert query["code_challenge_method"] == ["S256"] and "hint" not in query
    assert parse_qs(calls[0].body.decode())["audience"] == ["api"]


@pytest.mark.parametrize("shop", ["evil.example/", "evil.example#", "a@evil.example?", "", "a b"])
async def test_a_tenants_value_cannot_move_the_token_url_to_another_domain(shop):
    url = "https://{iparams.shop}.shops.example/token"
    provider, calls = provider_with(token_url=url, fillings={"iparams.shop": shop})
    with pytest.raises(ProviderError, match="only letters"):
        await provider.log_in(None)
    assert calls == []


@pytest.mark.parametrize(
    ("way", "first"),
    [
        ("form", ("POST", REVOKE, b"token=ref&token_type_hint=refresh_token&client_id=abc")),
        ("json", ("DELETE", REVOKE, b'{"access_token":"acc"}')),
        ("path", ("DELETE", f"{REVOKE}/ref", b"")),
    ],
)
async def test_each_way_to_revoke(way, first):
    provider, calls = provider_with((204, ""), (400, {"error": "invalid_token"}), revoke_by=way)
    await provider.revoke("acc", "ref", "body")
    assert (calls[0].method, calls[0].url, calls[0].body.partition(b"&client_secret")[0]) == first


async def test_a_refusal_to_revoke_with_status_200_is_no_success():
    provider, _ = provider_with((200, {"ok": False, "error": "ratelimited"}))
    with pytest.raises(ProviderError, match="ratelimited"):
        await provider.revoke("acc", "", "body")
