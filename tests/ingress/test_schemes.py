import hashlib
import json
from dataclasses import dataclass, replace

import pytest
import standardwebhooks
import stripe
from cloudevents.core.bindings.http import to_structured_event
from twilio.request_validator import RequestValidator

from runner.client import InvalidInput, NotFound
from runner.ingress.schemes import SCHEMES
from tests.harness import shared
from tests.ingress import senders
from tests.ingress.senders import FORM, OTHER_SECRET, SECRET, SENDERS, slack_headers

every_sender = pytest.mark.parametrize("source", SENDERS, indirect=True)


def only(*names):
    return pytest.mark.parametrize("source", names, indirect=True)


@dataclass
class Source:
    url: str
    secret: str
    other_secret: str
    sign: object
    web: object
    status: int

    def delivery(self, id="id-1", secret=None, **more):
        return self.sign(self.url, secret or self.secret, id, **more)

    def post(self, sent):
        headers = {name: value.encode() for name, value in sent.headers.items()}
        return self.web.post(self.url + sent.query, content=sent.body, headers=headers)


@pytest.fixture
def source(request, server, tenant, web):
    scheme, options, sign = SENDERS[request.param]
    user = "user:" if scheme in ("basic", "chargebee") else ""
    url = server.client.put_source(tenant, "in", scheme, [user + SECRET], **options).url
    status = 200 if scheme in ("meta", "zoom", "monday", "paddle", "hubspot") else 202
    return Source(url, user + SECRET, user + OTHER_SECRET, sign, web, status)


def test_every_scheme_has_a_sender_here():
    in_other_files = {"token", "sns", "paypal"}
    assert {scheme for scheme, _, _ in SENDERS.values()} | in_other_files == set(SCHEMES)


@every_sender
def test_a_signed_delivery_runs_once_with_its_type_and_id(source, ran):
    sent = source.delivery()
    first, again = source.post(sent), source.post(source.delivery())
    result = ran(first, source.status)
    meta = result["meta"]
    assert (meta["type"], meta["event_id"], meta["source"]) == (sent.type, "id-1", "in")
    assert result["sha256"] == hashlib.sha256(sent.body).hexdigest()
    assert sent.proof not in meta["headers"]
    assert again.json() == first.json() | {"duplicate": True}


@every_sender
def test_a_delivery_that_is_not_genuine_is_401_and_is_not_stored(source, server, tenant):
    sent = source.delivery()
    proof = sent.headers[sent.proof]
    rest = {name: value for name, value in sent.headers.items() if name != sent.proof}
    one_off = proof[:-6] + ("0" if proof[-6] != "0" else "1") + proof[-5:]
    proofs = (one_off, proof[:-6], proof + "é", "😊", "", "t=é,v1=é", "t=" + "9" * 5000)
    wrong = [replace(sent, headers=rest | {sent.proof: each}) for each in proofs]
    wrong += [replace(sent, headers=rest), source.delivery(secret=source.other_secret)]
    if sent.covers_body:
        wrong.append(replace(sent, body=b"2".join(sent.body.rsplit(b"1", 1))))
    assert [source.post(each).status_code for each in wrong] == [401] * len(wrong)
    assert server.client.events(tenant=tenant).items == []


@only(
    *("standardwebhooks", "svix", "stripe", "slack", "zoom", "paddle", "hubspot"),
    *("twitch", "calendly", "zendesk", "positional"),
)
def test_a_timestamp_may_be_off_by_the_tolerance_and_no_more(source):
    assert source.post(source.delivery(age=200)).status_code == source.status
    for age in (400, -400):
        response = source.post(source.delivery(age=age))
        assert response.status_code == 401
        assert "tolerance of 300s" in response.json()["detail"]


@only("stripe")
def test_a_source_sets_its_own_tolerance(source, server, tenant):
    server.client.put_source(tenant, "in", "stripe", [SECRET], tolerance="1h")
    assert source.post(source.delivery(age=3000)).status_code == 202


@every_sender
def test_both_secrets_work_during_a_rotation_and_only_the_new_one_after(source, server, tenant):
    def statuses():
        secrets = (source.secret, source.other_secret)
        return [source.post(source.delivery(secret=each)).status_code for each in secrets]

    assert server.client.rotate_source(tenant, "in", source.other_secret).secret_count == 2
    assert statuses() == [source.status, source.status]
    server.client.rotate_source(tenant, "in", source.other_secret, keep=0)
    assert statuses() == [401, source.status]


def test_the_vector_in_githubs_docs_verifies(server, tenant, web, ran):
    url = server.client.put_source(tenant, "in", "github", ["It's a Secret to Everybody"]).url
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    headers = {"x-hub-signature-256": signature, "content-type": "text/plain"}
    assert ran(web.post(url, content="Hello, World!", headers=headers))["event"] == "Hello, World!"


@pytest.mark.parametrize(
    ("source", "file", "type_at", "id_at"),
    [
        ("stripe", "stripe.account.updated", "type", "id"),
        ("chargebee", "chargebee.payment_succeeded", "event_type", "id"),
        ("slack", "slack.app_mention", None, "event_id"),
        ("cloudevents-json", "cloudevents.structured", "type", "id"),
    ],
    indirect=["source"],
)
def test_a_providers_own_sample_runs(source, file, type_at, id_at, ran):
    body, sent = shared(f"data/other/{file}.json").read_bytes(), source.delivery()
    event = json.loads(body)
    if "stripe" in file:
        sign = stripe.WebhookSignature.generate_signature_header
        sent.headers[sent.proof] = sign(payload=body.decode(), secret=SECRET)
    elif "slack" in file:
        sent.headers = slack_headers(body)
    result = ran(source.post(replace(sent, body=body)))
    assert result["event"] == event
    assert result["meta"]["type"] == (event[type_at] if type_at else "app_mention")
    assert result["meta"]["event_id"] == event[id_at]


@only("slack")
def test_slacks_handshakes_are_answered_and_not_stored(source, web, server, tenant):
    body = b'{"type": "url_verification", "challenge": "3eZ"}'
    answer = web.post(source.url, content=body, headers=slack_headers(body))
    assert (answer.status_code, answer.json()) == (200, {"challenge": "3eZ"})
    assert web.post(source.url, content=body).status_code == 401
    check = web.post(source.url, data={"ssl_check": "1", "token": "x"})
    assert (check.status_code, check.content) == (200, b"")
    assert server.client.events(tenant=tenant).items == []


@only("slack")
@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (b"payload=%7B%22type%22%3A%22block_actions%22%7D", "block_actions"),
        (b"command=%2Fweather&text=94070&trigger_id=1.2", "/weather"),
    ],
)
def test_slacks_interactions_and_commands_are_events(source, web, ran, body, kind):
    headers = slack_headers(body) | {"content-type": FORM}
    assert ran(web.post(source.url, content=body, headers=headers))["meta"]["type"] == kind


@only("standardwebhooks")
def test_the_standard_challenge_is_answered_with_the_newest_secret(source, web, server, tenant):
    server.client.rotate_source(tenant, "in", OTHER_SECRET)
    answer = web.post(source.url, headers={"webhook-challenge": "abc"})
    expected = standardwebhooks.Webhook(OTHER_SECRET).endpoint_verification_response("abc")
    assert (answer.status_code, answer.headers["webhook-challenge-response"]) == (200, expected)


@only("cloudevents-json")
def test_the_cloudevents_handshake_allows_its_origin(source, web):
    answer = web.options(source.url, headers={"webhook-request-origin": "events.example.com"})
    assert answer.status_code == 200
    assert answer.headers["webhook-allowed-origin"] == "events.example.com"


def post_batch(source, *events):
    body = b"[%s]" % b",".join(to_structured_event(each).body for each in events)
    sent = replace(source.delivery(), body=body)
    sent.headers["content-type"] = "application/cloudevents-batch+json; charset=utf-8"
    return source.post(sent)


@only("cloudevents-json")
def test_a_batch_becomes_events_told_apart_by_source_and_id(source, server):
    one, other = senders.cloud_event("1"), senders.cloud_event("1", "/other")
    items = post_batch(source, one, other, one).json()["items"]
    assert [each["duplicate"] for each in items] == [False, False, True]
    runs = [server.wait(each["correlation_id"]).runs[0] for each in items[:2]]
    assert [run.result["event"]["source"] for run in runs] == ["/shop", "/other"]


@only("cloudevents-json")
def test_a_batch_with_one_bad_event_is_refused_whole(source, server, tenant):
    response = post_batch(source, senders.cloud_event("1"), senders.cloud_event("x" * 600))
    assert response.status_code == 400
    assert server.client.events(tenant=tenant).items == []


@only("twilio-form")
def test_twilio_is_verified_against_the_url_before_the_proxy(source, web, tenant):
    public = f"https://hooks.example.com:443/hooks/{tenant}/in"
    headers = {"x-twilio-signature": RequestValidator(SECRET).compute_signature(public, {"a": "b"})}
    assert web.post(source.url, data={"a": "b"}, headers=headers).status_code == 401
    headers |= {"x-forwarded-proto": "https", "x-forwarded-host": "hooks.example.com"}
    assert web.post(source.url, data={"a": "b"}, headers=headers).status_code == 202


@only("twilio-json")
def test_a_twilio_body_that_no_signature_covers_is_refused(source, web):
    headers = {"x-twilio-signature": RequestValidator(SECRET).compute_signature(source.url, {})}
    assert web.post(source.url, json={"a": 1}, headers=headers).status_code == 401


@only("basic", "chargebee")
def test_a_sender_that_waits_to_be_asked_for_its_password_is_asked(source, web):
    assert web.post(source.url, json={}).headers["www-authenticate"].startswith("Basic realm=")


@pytest.mark.parametrize(
    ("source_name", "scheme", "secret", "options", "message"),
    [
        ("platform", "github", "s", {}, "reserved"),
        ("app:x", "github", "s", {}, "not a valid source name"),
        ("in", "githib", "s", {}, "Did you mean 'github'"),
        ("in", "github", " ", {}, "blank"),
        ("in", "standard", "whsec_é", {}, "base64"),
        ("in", "chargebee", "password", {}, "user:password"),
        ("in", "github", "s", {"hash": "sha1"}, "hash: the scheme github has its own"),
        ("in", "hmac", "s", {"headr": "x"}, "unknown key 'headr'"),
    ],
)
def test_a_source_that_cannot_work_is_refused(
    server, name, source_name, scheme, secret, options, message
):
    with pytest.raises(InvalidInput, match=message):
        server.client.put_source(name, source_name, scheme, [secret], **options)


def test_a_source_is_listed_without_its_secret_and_is_gone_once_removed(server, tenant, post):
    listed = server.http.get("/v1/sources", params={"tenant": tenant})
    assert listed.json()["items"][0]["url"] == f"{server.url}/hooks/{tenant}/github"
    assert SECRET not in listed.text
    assert "sealed" not in listed.text
    server.client.remove_source(tenant, "github")
    assert post(b"{}").status_code == 404
    with pytest.raises(NotFound):
        server.client.rotate_source(tenant, "github", "new")


def test_refused_deliveries_are_listed_with_their_reasons(server, tenant, web, url, post):
    web.post(url, json={})
    post(b"{}", secret="wrong")
    wrong, missing = server.client.refusals(tenant, source="github").items
    assert (wrong.status, wrong.source) == (401, "github")
    assert "do not match" in wrong.reason
    assert "x-hub-signature-256 is missing" in missing.reason


def test_the_vector_in_paddles_sdk_verifies(server, tenant, web):
    """That SDK is not used here, since it installs a package named `tests`."""
    secret = "pdl_ntf_01hbpjmytsa32fhr36nqgc3kgb_WvRO0eL4Bj9rgYYIBZY6wZhG4EHy9jzh"
    url = server.client.put_source(tenant, "in", "paddle", [secret], tolerance="36500d").url
    signature = "d96299976a6eb066f484d7fde011ac56fc32b38fc9940bc419d6e537fdc6ef02"
    headers = {"paddle-signature": f"ts=1696195954;h1={signature}"}
    assert web.post(url, content="hello-world", headers=headers).status_code == 200
    assert web.post(url, content="hello-worle", headers=headers).status_code == 401
