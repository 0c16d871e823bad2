"""What senders ask of a URL before they use it, and the variants of their deliveries."""

import base64
import hmac
import json

import jwt
import pytest
from twilio.request_validator import RequestValidator

from runner.client import InvalidInput
from runner.ingress.schemes import SCHEMES
from tests.ingress import senders
from tests.ingress.senders import DESCRIBED, FORM, OTHER_SECRET, SECRET, mac


def is_inert(response):
    policy = response.headers["content-security-policy"]
    return policy.startswith("sandbox;") and response.headers["x-content-type-options"] == "nosniff"


def test_meta_gets_its_challenge_back_only_for_a_secret_of_the_source(server, tenant, web, stored):
    url = server.client.put_source(tenant, "in", "meta", [SECRET, "verify+me"]).url
    query = "?hub.mode=subscribe&hub.challenge=word7&hub.verify_token="
    for spelling in ("verify+me", "verify%2Bme"):
        answer = web.get(url + query + spelling)
        assert (answer.status_code, answer.text) == (200, "word7")
        assert answer.headers["content-type"].startswith("text/plain") and is_inert(answer)
    for wrong in ("guess", ""):
        refusal = web.get(url + query + wrong)
        assert refusal.status_code == 401 and "word7" not in refusal.text
    assert stored() == []


@pytest.mark.parametrize("scheme", sorted(set(SCHEMES) - {"sns", "basic", "chargebee"}))
def test_an_unsigned_head_is_200_and_stores_nothing(add, web, stored, scheme):
    url = add(scheme)
    assert [web.head(each).status_code for each in (url, url + "/", url + "x")] == [200, 200, 404]
    assert stored() == []


def zoom_validation(token):
    message = {"event": "endpoint.url_validation", "payload": {"plainToken": token}}
    return json.dumps(message).encode()


def test_zoom_is_answered_with_the_secret_that_signed_its_validation(server, tenant, web, stored):
    url = server.client.put_source(tenant, "in", "zoom", [OTHER_SECRET, SECRET]).url
    body = zoom_validation("qgg8vlvZRS6UYooatFL8Aw")
    answer = web.post(url, content=body, headers=senders.zoom_headers(body))
    assert answer.status_code == 200
    assert answer.json() == {
        "plainToken": "qgg8vlvZRS6UYooatFL8Aw",
        "encryptedToken": mac(SECRET, b"qgg8vlvZRS6UYooatFL8Aw").hex(),
    }
    assert stored() == []


def test_zoom_signs_nothing_for_a_stranger_and_never_a_deliverys_text(add, web):
    url = add("zoom")
    body = zoom_validation("abc")
    for headers in ({}, senders.zoom_headers(body, OTHER_SECRET)):
        assert web.post(url, content=body, headers=headers).status_code == 401
    body = zoom_validation('v0:1900000000:{"event": "forged"}')
    assert web.post(url, content=body, headers=senders.zoom_headers(body)).status_code == 400


def test_monday_gets_its_challenge_back_but_its_events_need_a_jwt_or_the_token(add, web, ran):
    url = add("monday")
    answer = web.post(url, json={"challenge": "c1"})
    assert (answer.status_code, answer.json()) == (200, {"challenge": "c1"})
    event = {"event": {"type": "create_pulse"}, "challenge": "c1"}
    assert ran(web.post(url, params={"token": SECRET}, json=event), 200)["meta"]["query"] == {}
    wrong = [
        "",
        senders.monday_jwt(url, age=400),
        senders.monday_jwt(url + "-of-another"),
        jwt.encode({"aud": url}, None, "none"),
        jwt.encode({"exp": "never"}, SECRET, "HS256"),
    ]
    for token in wrong:
        assert web.post(url, json=event, headers={"authorization": token}).status_code == 401
    assert web.post(url, params={"token": "guess"}, json=event).status_code == 401


def test_a_hubspot_array_is_one_event_and_its_retry_is_a_duplicate(add, web, ran):
    url = add("hubspot")

    def deliver(attempt, kinds=("deal.creation", "deal.creation")):
        changes = [
            {"eventId": id, "subscriptionType": kind, "attemptNumber": attempt}
            for id, kind in enumerate(kinds)
        ]
        body = json.dumps(changes)
        headers = senders.hubspot_headers(url + "?to=a@b:c", body)  # with these escapes undone
        return web.post(url + "?to=a%40b%3Ac", content=body, headers=headers)

    result = ran(deliver(0), 200)
    assert (len(result["event"]), result["meta"]["type"]) == (2, "deal.creation")
    assert deliver(1).json()["duplicate"]
    assert ran(deliver(0, ("deal.creation", "deal.deletion")), 200)["meta"]["type"] == "webhook"


def test_a_token_source_takes_its_secret_from_the_url_alone(add, web, ran):
    url = add("token")
    assert ran(web.post(url, params={"token": SECRET}, json={"type": "a"}), 200)["event"]
    for query in ({}, {"token": ""}, {"token": SECRET[:-1]}, {"token": SECRET + "x"}):
        assert web.post(url, params=query, json={}).status_code == 401
    assert web.get(url, params={"token": SECRET}).status_code == 400


def test_cloudevents_may_show_its_token_in_the_url(add, web, ran):
    url = add("cloudevents")
    headers = {"ce-type": "t", "ce-source": "/s", "ce-id": "1"}
    taken = web.post(url, params={"access_token": SECRET}, json={}, headers=headers)
    assert ran(taken)["meta"]["query"] == {}
    assert web.post(url, params={"access_token": "x"}, json={}, headers=headers).status_code == 401


def test_twilio_may_use_get_and_its_fields_are_then_the_event(add, web, ran):
    url = add("twilio") + "?From=%2B1555&Body=Zo%C3%AB"
    headers = {"x-twilio-signature": RequestValidator(SECRET).compute_signature(url, {})}
    result = ran(web.get(url, headers=headers))
    assert result["event"] == result["form"] == {"From": "+1555", "Body": "Zoë"}
    assert result["meta"]["query"] == result["form"]
    assert web.get(url + "!", headers=headers).status_code == 401


@pytest.mark.parametrize("scheme", ["hmac", "bearer", "token"])
def test_the_probes_of_dropbox_graph_asana_and_woocommerce_are_answered(add, web, stored, scheme):
    url = add(scheme)
    token = {"token": SECRET} if scheme == "token" else {}
    dropbox = web.get(url, params=token | {"challenge": "<b>c1</b>"})
    graph = web.post(url, params=token | {"validationToken": "Validation: a b"})
    asana = web.post(url, params=token, headers={"x-hook-secret": "b537207f"})
    woocommerce = web.post(url, params=token, data={"webhook_id": 12})
    answers = [dropbox, graph, asana, woocommerce]
    assert [each.text for each in answers] == ["<b>c1</b>", "Validation: a b", "", ""]
    assert all(each.status_code == 200 and is_inert(each) for each in answers)
    assert asana.headers["x-hook-secret"] == "b537207f"
    assert stored() == []


def test_a_probe_neither_sets_the_secret_nor_hides_a_refusal(add, web):
    url = add("hmac", header="X-Hook-Signature")
    web.post(url, headers={"x-hook-secret": "mine"})
    body = b'{"events": [1]}'
    signed = {"x-hook-signature": mac("mine", body).hex(), "x-hook-secret": "mine"}
    assert web.post(url, content=body, headers=signed).status_code == 401
    assert web.post(url + "?validationToken=a", content=body).status_code == 401
    assert web.get(add("token"), params={"challenge": "c", "token": "x"}).status_code == 401
    assert web.get(add("github"), params={"challenge": "c"}).status_code == 400


def test_a_described_handshake_is_echoed_whether_or_not_it_is_signed(
    server, tenant, add, web, stored
):
    url = add("hmac", **DESCRIBED["twitch"])
    body = b'{"challenge": "pog", "subscription": {}}'
    assert web.post(url, content=body, headers=senders.twitch_headers(body)).text == "pog"
    assert "was not stored" in server.client.source_warnings(tenant).items[0].reason
    wrong = senders.twitch_headers(body, OTHER_SECRET)
    assert web.post(url, content=body, headers=wrong).status_code == 401
    assert web.get(add("hmac", echo="query:crc"), params={"crc": "c9"}).text == "c9"
    answer = web.post(add("bearer", echo="header:X-Verify"), headers={"x-verify": "v 1"})
    assert answer.headers["x-verify"] == "v 1"
    assert stored() == []


@pytest.mark.parametrize("encode", [bytes.hex, lambda key: base64.b64encode(key).decode()])
def test_a_secret_may_be_decoded_into_the_key(server, tenant, web, encode):
    key = bytes(range(200, 232))
    encoding = "hex" if encode is bytes.hex else "base64"
    put = server.client.put_source
    url = put(tenant, "in", "hmac", [encode(key)], secret_encoding=encoding).url
    headers = {"x-signature": hmac.digest(key, b"a=1", "sha256").hex(), "content-type": FORM}
    assert web.post(url, content=b"a=1", headers=headers).status_code == 202
    with pytest.raises(InvalidInput, match=f"not {encoding}"):
        server.client.rotate_source(tenant, "in", "no key!")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signs": "{timestamp}"}, "must have {body}"),
        ({"signs": "{time}.{body}"}, "{time} is not known"),
        ({"signs": "{timestamp}.{body}"}, "say where {timestamp} is"),
        ({"signs": "{id}{body}", "id_from": "id"}, "say where it is"),
        ({"timestamp_from": "header:X-At"}, "proves nothing"),
        ({"timestamp_from": "at", "signs": "{timestamp}{body}"}, "header:Name"),
        ({"header_format": "v1={sig}"}, "must have {signature}"),
        ({"echo": "header:Set-Cookie"}, "sender's own"),
        ({"content_type": "xml"}, "text/xml"),
        ({"content_type": "text/xml; a\r\nSet-Cookie: b"}, "text/xml"),
        ({"id_from": "query:token"}, "would be stored"),
        ({"status": 404}, "status"),
        ({"reply_timeout": "2s"}, "with reply_from"),
        ({"reply_from": "app", "reply_timeout": "2m"}, "reply_timeout"),
    ],
)
def test_options_that_could_never_work_are_refused_with_the_fix(add, options, message):
    with pytest.raises(InvalidInput) as refusal:
        add("hmac", **options)
    assert message in refusal.value.message
