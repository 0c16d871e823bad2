"""Each provider as a sender. Its own SDK signs, where it has one that can."""

import base64
import hashlib
import hmac
import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlencode

import jwt
import standardwebhooks
import stripe
import svix.webhooks
from cloudevents.core.bindings import http as cloudevents_http
from cloudevents.core.v1.event import CloudEvent
from hubspot.utils.signature import Signature as HubSpotSignature
from slack_sdk.signature import SignatureVerifier
from twilio.request_validator import RequestValidator

FORM = "application/x-www-form-urlencoded"
SECRET = "whsec_" + base64.b64encode(b"the first signing secret").decode()
OTHER_SECRET = "whsec_" + base64.b64encode(b"the later signing secret").decode()


@dataclass
class Sent:
    body: bytes
    headers: dict
    type: str
    proof: str
    """The header that holds the signature or the credentials."""
    covers_body: bool = True
    query: str = ""


def mac(secret, body, hash="sha256"):
    return hmac.digest(secret.encode(), body, hash)


def github_headers(body, secret=SECRET, kind="push", id=None):
    signed = {"x-hub-signature-256": "sha256=" + mac(secret, body).hex(), "x-github-event": kind}
    return signed | ({"x-github-delivery": id} if id else {})


def _json(**fields):
    return json.dumps(fields | {"note": "naïve 1"}, ensure_ascii=False)


def _standard(sdk, prefix):
    def send(url, secret, id, age=0):
        body, at = _json(type="invoice.paid"), int(time.time() - age)
        signature = sdk(secret).sign(id, datetime.fromtimestamp(at, UTC), body)
        headers = {"id": id, "timestamp": str(at), "signature": f"v1,b2xk {signature}"}
        headers = {f"{prefix}-{name}": value for name, value in headers.items()}
        return Sent(body.encode(), headers, "invoice.paid", f"{prefix}-signature")

    return send


def _stripe(url, secret, id, age=0):
    body = _json(id=id, type="charge.succeeded")
    header = stripe.WebhookSignature.generate_signature_header(
        payload=body, secret=secret, timestamp=int(time.time() - age)
    )
    headers = {"stripe-signature": header.replace(",", ",v0=00,v1=11,")}
    return Sent(body.encode(), headers, "charge.succeeded", "stripe-signature")


def _github(url, secret, id):
    body = _json(action="opened").encode()
    headers = github_headers(body, secret, "issues", id)
    return Sent(body, headers, "issues.opened", "x-hub-signature-256")


def _shopify(url, secret, id):
    body = _json().encode()
    headers = {"x-shopify-topic": "orders/create", "x-shopify-webhook-id": id}
    headers["x-shopify-hmac-sha256"] = base64.b64encode(mac(secret, body)).decode()
    return Sent(body, headers, "orders/create", "x-shopify-hmac-sha256")


def _shopify_without_x(url, secret, id):
    sent = _shopify(url, secret, id)
    headers = {name.removeprefix("x-"): value for name, value in sent.headers.items()}
    return Sent(sent.body, headers, sent.type, "shopify-hmac-sha256")


def slack_headers(body, secret=SECRET, age=0):
    at = str(int(time.time() - age))
    signature = SignatureVerifier(secret).generate_signature(timestamp=at, body=body)
    return {"x-slack-signature": signature, "x-slack-request-timestamp": at}


def _slack(url, secret, id, age=0):
    body = _json(type="event_callback", event_id=id, event={"type": "app_mention"}).encode()
    return Sent(body, slack_headers(body, secret, age), "app_mention", "x-slack-signature")


def _twilio_form(algorithm):
    def send(url, secret, id):
        fields, query = {"From": "+1555", "Body": "", "note": "naïve 1"}, "?line=a%20b"
        signature = RequestValidator(secret).compute_signature(url + query, fields, algorithm)
        headers = {"x-twilio-signature": signature, "i-twilio-idempotency-token": id}
        if algorithm:
            headers["x-twilio-webhooks-signature-settings"] = f"key=k1,algorithm={algorithm}"
        headers["content-type"], body = FORM, urlencode(fields).encode()
        return Sent(body, headers, "webhook", "x-twilio-signature", query=query)

    return send


def _twilio_json(url, secret, id):
    body, sdk = _json(), RequestValidator(secret)
    query = f"?bodySHA256={sdk.compute_hash(body)}"
    headers = {"x-twilio-signature": sdk.compute_signature(url + query, {})}
    headers["i-twilio-idempotency-token"] = id
    return Sent(body.encode(), headers, "webhook", "x-twilio-signature", query=query)


def _basic_header(secret):
    return {"authorization": "Basic " + base64.b64encode(secret.encode()).decode()}


def _chargebee(url, secret, id):
    body = _json(id=id, event_type="payment_succeeded").encode()
    return Sent(body, _basic_header(secret), "payment_succeeded", "authorization", False)


def cloud_event(id, source="/shop"):
    attributes = {"type": "com.example.größe", "source": source, "id": id}
    return CloudEvent(attributes | {"datacontenttype": "application/json"}, {"note": "naïve 1"})


def _cloudevents(encode):
    def send(url, secret, id):
        message = encode(cloud_event(id))
        headers = message.headers | {"authorization": f"Bearer {secret}"}
        return Sent(message.body, headers, "com.example.größe", "authorization", False)

    return send


def _hmac(url, secret, id):
    body = _json(meta={"kind": "built"}).encode()
    signature = "s=" + base64.b64encode(mac(secret, body, hashlib.sha512)).decode()
    return Sent(body, {"x-proof": signature, "x-id": id}, "built", "x-proof")


def _plain(proof, credentials):
    def send(url, secret, id):
        return Sent(_json(type="ping", id=id).encode(), credentials(secret), "ping", proof, False)

    return send


def _meta(url, secret, id):
    body = _json(object="page", id=id).encode()
    headers = {"x-hub-signature-256": "sha256=" + mac(secret, body).hex()}
    return Sent(body, headers, "page", "x-hub-signature-256")


def zoom_headers(body, secret=SECRET, age=0):
    at = str(int(time.time() - age))
    signature = mac(secret, f"v0:{at}:".encode() + body).hex()
    return {"x-zm-signature": f"v0={signature}", "x-zm-request-timestamp": at}


def _zoom(url, secret, id, age=0):
    body = _json(event="meeting.started", id=id).encode()
    return Sent(body, zoom_headers(body, secret, age), "meeting.started", "x-zm-signature")


def monday_jwt(url, secret=SECRET, age=0):
    at = int(time.time() - age)
    return jwt.encode({"accountId": 7, "aud": url, "iat": at, "exp": at + 300}, secret, "HS256")


def _monday(url, secret, id):
    body = _json(event={"type": "create_pulse", "triggerUuid": id}).encode()
    headers = {"authorization": monday_jwt(url, secret)}
    return Sent(body, headers, "create_pulse", "authorization", False)


def _paddle(url, secret, id, age=0):
    body, at = _json(event_type="transaction.paid", event_id=id), int(time.time() - age)
    signature = mac(secret, f"{at}:{body}".encode()).hex()
    headers = {"paddle-signature": f"ts={at};h1={'0' * 64};h1={signature}"}
    return Sent(body.encode(), headers, "transaction.paid", "paddle-signature")


def hubspot_headers(url, body, secret=SECRET, age=0):
    at = str(int((time.time() - age) * 1000))
    signature = HubSpotSignature.get_signature(secret, body, "v3", url, "POST", at)
    return {"x-hubspot-signature-v3": signature, "x-hubspot-request-timestamp": at}


def _hubspot(url, secret, id, age=0):
    body = f"[{_json(eventId=id, subscriptionType='contact.creation')}]"
    headers = hubspot_headers(url + "?portal=7", body, secret, age)
    proof = "x-hubspot-signature-v3"
    return Sent(body.encode(), headers, "contact.creation", proof, query="?portal=7")


# Senders with no scheme of their own. The last is made up, to try the other options.


def _base64(signature):
    return base64.b64encode(signature).decode()


def _rfc_3339(age):
    return f"{datetime.fromtimestamp(time.time() - age, UTC):%Y-%m-%dT%H:%M:%S.%f}123Z"


def _trello(url, secret, id):
    body = _json(action={"type": "createCard", "id": id}).encode()
    headers = {"x-trello-webhook": _base64(mac(secret, body + url.encode(), "sha1"))}
    return Sent(body, headers, "createCard", "x-trello-webhook")


def _square(url, secret, id):
    body = _json(type="payment.created", event_id=id).encode()
    proof = "x-square-hmacsha256-signature"
    return Sent(body, {proof: _base64(mac(secret, url.encode() + body))}, "payment.created", proof)


def twitch_headers(body, secret=SECRET, id="id-1", age=0):
    at = _rfc_3339(age)
    signature = "sha256=" + mac(secret, f"{id}{at}".encode() + body).hex()
    headers = {"id": id, "timestamp": at, "signature": signature}
    return {f"twitch-eventsub-message-{name}": value for name, value in headers.items()}


def _twitch(url, secret, id, age=0):
    body = _json(subscription={"type": "stream.online"}).encode()
    headers = twitch_headers(body, secret, id, age)
    return Sent(body, headers, "stream.online", "twitch-eventsub-message-signature")


def _calendly(url, secret, id, age=0):
    body, at = _json(event="invitee.created", id=id).encode(), int(time.time() - age)
    header = f"t={at},v1={mac(secret, f'{at}.'.encode() + body).hex()}"
    proof = "calendly-webhook-signature"
    return Sent(body, {proof: header}, "invitee.created", proof)


def _zendesk(url, secret, id, age=0):
    body, at = _json(type="ticket.created", id=id).encode(), _rfc_3339(age)[:19] + "Z"
    proof = "x-zendesk-webhook-signature"
    headers = {proof: _base64(mac(secret, at.encode() + body)), f"{proof}-timestamp": at}
    return Sent(body, headers, "ticket.created", proof)


def _positional(url, secret, id, age=0):
    body, at = _json(type="built", id=id).encode(), int((time.time() - age) * 1000)
    signature = mac(secret, f"POST\n{url}\n{at}\n".encode() + body).hex()
    return Sent(body, {"x-signature": f"v1:{at}.{signature}"}, "built", "x-signature")


_TWITCH = "Twitch-Eventsub-Message"
DESCRIBED = {
    "trello": {
        "header": "X-Trello-Webhook",
        "hash": "sha1",
        "encoding": "base64",
        "signs": "{body}{url}",
        "type_from": "action.type",
        "id_from": "action.id",
    },
    "square": {
        "header": "X-Square-HmacSha256-Signature",
        "encoding": "base64",
        "signs": "{url}{body}",
        "id_from": "event_id",
    },
    "twitch": {
        "header": f"{_TWITCH}-Signature",
        "prefix": "sha256=",
        "signs": "{id}{timestamp}{body}",
        "id_from": f"header:{_TWITCH}-Id",
        "timestamp_from": f"header:{_TWITCH}-Timestamp",
        "type_from": "subscription.type",
        "echo": "challenge",
    },
    "calendly": {
        "header": "Calendly-Webhook-Signature",
        "header_format": "t={timestamp},v1={signature}",
        "signs": "{timestamp}.{body}",
        "type_from": "event",
        "id_from": "id",
    },
    "zendesk": {
        "header": "X-Zendesk-Webhook-Signature",
        "encoding": "base64",
        "signs": "{timestamp}{body}",
        "timestamp_from": "header:X-Zendesk-Webhook-Signature-Timestamp",
        "id_from": "id",
    },
    "positional": {
        "header_format": "v1:{timestamp}.{signature}",
        "signs": r"{method}\n{url}\n{timestamp}\n{body}",
        "id_from": "id",
    },
}
_HMAC = {"header": "X-Proof", "hash": "sha512", "encoding": "base64", "prefix": "s="}
SENDERS = {
    "standardwebhooks": ("standard", {}, _standard(standardwebhooks.Webhook, "webhook")),
    "svix": ("standard", {}, _standard(svix.webhooks.Webhook, "svix")),
    "stripe": ("stripe", {}, _stripe),
    "github": ("github", {}, _github),
    "shopify": ("shopify", {}, _shopify),
    "shopify-without-x": ("shopify", {}, _shopify_without_x),
    "slack": ("slack", {}, _slack),
    "twilio-form": ("twilio", {}, _twilio_form(None)),
    "twilio-shared-key": ("twilio", {}, _twilio_form("HMAC_SHA256")),
    "twilio-json": ("twilio", {}, _twilio_json),
    "chargebee": ("chargebee", {}, _chargebee),
    "cloudevents-binary": ("cloudevents", {}, _cloudevents(cloudevents_http.to_binary_event)),
    "cloudevents-json": ("cloudevents", {}, _cloudevents(cloudevents_http.to_structured_event)),
    "hmac": ("hmac", _HMAC | {"type_from": "meta.kind", "id_from": "header:X-Id"}, _hmac),
    "trello": ("hmac", DESCRIBED["trello"], _trello),
    "square": ("hmac", DESCRIBED["square"], _square),
    "twitch": ("hmac", DESCRIBED["twitch"], _twitch),
    "calendly": ("hmac", DESCRIBED["calendly"], _calendly),
    "zendesk": ("hmac", DESCRIBED["zendesk"], _zendesk),
    "positional": ("hmac", DESCRIBED["positional"], _positional),
    "meta": ("meta", {"id_from": "id"}, _meta),
    "zoom": ("zoom", {"id_from": "id"}, _zoom),
    "monday": ("monday", {}, _monday),
    "paddle": ("paddle", {}, _paddle),
    "hubspot": ("hubspot", {"id_from": "0.eventId"}, _hubspot),
    "basic": ("basic", {"id_from": "id"}, _plain("authorization", _basic_header)),
    "bearer": (
        "bearer",
        {"id_from": "id"},
        _plain("authorization", lambda secret: {"authorization": f"bearer {secret}"}),
    ),
    "bearer-header": (
        "bearer",
        {"id_from": "id", "header": "X-Shop-Key"},
        _plain("x-shop-key", lambda secret: {"x-shop-key": secret}),
    ),
    "bearer-prefix": (
        "bearer",
        {"id_from": "id", "prefix": "Token "},
        _plain("authorization", lambda secret: {"authorization": f"Token {secret}"}),
    ),
}
"""The scheme, the source's options, and a function that makes a delivery."""
