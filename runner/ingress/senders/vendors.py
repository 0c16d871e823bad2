"""Senders that sign with an HMAC, and need only a few lines each."""

import base64
import re
from urllib.parse import unquote

from runner.errors import InvalidInput, Unauthorized
from runner.ingress.delivery import Delivery, Handshake, Item
from runner.ingress.senders.credentials import is_in_query
from runner.ingress.senders.described import described_as
from runner.ingress.senders.signing import any_equal, fresh_time, fresh_timestamp, sign, utf8
from runner.model.catalog import SourceOptions
from runner.model.events import value_at
from runner.model.names import digest
from runner.model.text import dumps

_HUBSPOT_UNESCAPES = re.compile(r"(?i)%(3A|2F|3F|40|21|24|27|28|29|2A|2C|3B)")
_ZOOM_TOKEN = re.compile(r"[\w+/=.-]{1,200}")

verify_github = described_as(header="x-hub-signature-256", prefix="sha256=")
verify_paddle = described_as(
    header="paddle-signature",
    header_format="ts={timestamp};h1={signature}",
    signs="{timestamp}:{body}",
)
verify_zoom = described_as(
    header="x-zm-signature",
    prefix="v0=",
    timestamp_from="header:x-zm-request-timestamp",
    signs="v0:{timestamp}:{body}",
)


def verify_stripe(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    fields: dict[str, list[str]] = {}
    for field in delivery.header("stripe-signature").split(","):
        name, _, value = field.strip().partition("=")
        fields.setdefault(name, []).append(value)
    timestamps = fields.get("t", [""])
    timestamp = fresh_timestamp(timestamps[0], options)
    signed = sign(utf8(secret), timestamp, b".", body)
    return any_equal(signed.hex().encode(), fields.get("v1", []))


def github_items(delivery: Delivery) -> list[Item]:
    kind = delivery.find("header:x-github-event")
    action = delivery.find("action")
    if kind and action:
        kind = f"{kind}.{action}"
    return [Item(kind, delivery.find("header:x-github-delivery"))]


def verify_shopify(delivery: Delivery, body: bytes, secret: str, _: SourceOptions) -> bool:
    given = delivery.header("x-shopify-hmac-sha256", "shopify-hmac-sha256")
    return any_equal(base64.b64encode(sign(utf8(secret), body)), [given])


def shopify_items(delivery: Delivery) -> list[Item]:
    def header(name: str) -> str | None:
        return delivery.find(f"header:x-shopify-{name}") or delivery.find(f"header:shopify-{name}")

    return [Item(header("topic"), header("webhook-id"))]


def answer_meta(delivery: Delivery, secrets: list[str]) -> Handshake | None:
    if delivery.method != "GET" or delivery.query.get("hub.mode") != "subscribe":
        return None
    if not any(is_in_query(delivery, "hub.verify_token", secret) for secret in secrets):
        raise Unauthorized("The verify token is not one of this source's secrets. Add it as one.")
    return Handshake.of_text(delivery.query.get("hub.challenge") or "")


def answer_zoom(delivery: Delivery, secret: str) -> Handshake | None:
    """The answer is signed with the key of deliveries, so only a verified request may get one."""
    if delivery.find("event") != "endpoint.url_validation":
        return None
    token = delivery.find("payload.plainToken") or ""
    if not _ZOOM_TOKEN.fullmatch(token):
        raise InvalidInput("The validation's payload.plainToken is missing, or is not a token.")
    answer = {"plainToken": token, "encryptedToken": sign(utf8(secret), utf8(token)).hex()}
    return Handshake(dumps(answer), {"content-type": "application/json"})


def verify_hubspot(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    given = delivery.header("x-hubspot-signature-v3")
    timestamp = fresh_time(delivery.header("x-hubspot-request-timestamp"), options)
    # HubSpot's manual has some escapes undone before the URL is signed, and its SDK has none.
    unescaped = _HUBSPOT_UNESCAPES.sub(lambda found: unquote(found[0]), delivery.url)
    for url in {delivery.url, unescaped}:
        signed = sign(utf8(secret), utf8(delivery.method), utf8(url), body, timestamp)
        if any_equal(base64.b64encode(signed), [given]):
            return True
    return False


def hubspot_items(delivery: Delivery) -> list[Item]:
    """The array is one event. A retry differs from the first try only in `attemptNumber`."""
    changes = delivery.parsed if isinstance(delivery.parsed, list) else []
    kinds = {str(value_at(change, "subscriptionType") or "") for change in changes}
    kind = kinds.pop() if len(kinds) == 1 else None
    if not changes or any(value_at(change, "eventId") is None for change in changes):
        return [Item(kind, None)]
    unchanging = [{**change, "attemptNumber": 0} for change in changes]
    return [Item(kind, digest(dumps(unchanging).decode()))]
