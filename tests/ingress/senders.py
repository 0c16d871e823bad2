"""Each provider as a sender. Its own SDK signs, where it has one that can."""

import base64
import hashlib
import hmac
import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlencode

import standardwebhooks
import stripe
import svix.webhooks
from cloudevents.core.bindings import http as cloudevents_http
from cloudevents.core.v1.event import CloudEvent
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


_HMAC = {"header": "X-Proof", "hash": "sha512", "encoding": "base64", "prefix": "s="}
SENDERS = {
    "standardwebhooks": ("standard", {}, _standard(standardwebhooks.Webhook, "webhook")),
    "svix": ("standard", {}, _standard(svix.webhooks.Webhook, "svix")),
    "stripe": ("stripe", {}, _stripe),
    "github": ("github", {}, _github),
    "shopify": ("shopify", {}, _shopify),
    "slack": ("slack", {}, _slack),
    "twilio-form": ("twilio", {}, _twilio_form(None)),
    "twilio-shared-key": ("twilio", {}, _twilio_form("HMAC_SHA256")),
    "twilio-json": ("twilio", {}, _twilio_json),
    "chargebee": ("chargebee", {}, _chargebee),
    "cloudevents-binary": ("cloudevents", {}, _cloudevents(cloudevents_http.to_binary_event)),
    "cloudevents-json": ("cloudevents", {}, _cloudevents(cloudevents_http.to_structured_event)),
    "hmac": ("hmac", _HMAC | {"type_from": "meta.kind", "id_from": "header:X-Id"}, _hmac),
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
