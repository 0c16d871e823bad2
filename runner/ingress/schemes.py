"""Every scheme that a source can have. To add one, write it in `senders/`, and list it here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from runner.ingress.delivery import Delivery, Handshake, Item
from runner.ingress.senders import (
    certified,
    cloudevents,
    credentials,
    described,
    monday,
    slack,
    standard,
    twilio,
    vendors,
)


@dataclass(frozen=True)
class Scheme:
    """How one kind of sender proves who it is, and where it puts an event's type and ID."""

    verify: described.Verify
    type_from: str | None = None
    id_from: str | None = None
    items: Callable[[Delivery], list[Item]] | None = None
    """Finds the events in a delivery, where `type_from` and `id_from` are not enough."""
    handshake: Callable[[Delivery, str], Handshake | None] | None = None
    """Answers a signed handshake, given the secret that has verified it."""
    greeting: Callable[[Delivery, list[str]], Handshake | None] | None = None
    """Answers a handshake that carries no signature, so it comes before verification."""
    certificate_url: Callable[[Delivery, list[str]], str] | None = None
    """Where the key that `verify` needs is. It raises unless that is the sender's own host."""
    check_secret: Callable[[str], object] | None = None
    """Raises if a secret has the wrong form for this scheme."""
    takes: tuple[str, ...] = ()
    """Which of SIGNING_OPTIONS the scheme reads."""
    challenge: str = "Bearer"
    """A 401's WWW-Authenticate. Some senders hold back their password until they see it."""
    proof_header: str | None = None
    """One whose name does not give it away as a credential. Handlers must not see it."""
    is_general: bool = False
    """It is for senders with no scheme of their own, so it answers their probes."""
    secret_is_in_url: bool = False
    takes_get: bool = False
    sends_json: bool = False
    """Its bodies are JSON, whatever they are labelled."""
    status: int = 202
    """The default status of a receipt."""
    tolerance: float = 300
    reply_timeout: float = 10
    reply_type: str | None = None
    """With `reply_from`: the default type of a text reply, and of the fallback."""


SIGNING_OPTIONS = (
    "header",
    "hash",
    "encoding",
    "prefix",
    "signs",
    "header_format",
    "timestamp_from",
    "secret_encoding",
    "echo",
)
_CREDENTIAL_OPTIONS = ("header", "prefix")
_HOURS = 3600

_BASIC = Scheme(
    credentials.verify_basic,
    check_secret=credentials.check_basic_secret,
    challenge='Basic realm="hookrunner"',
)
_JsonSender = partial(Scheme, status=200, sends_json=True)

SCHEMES: dict[str, Scheme] = {
    "standard": Scheme(
        standard.verify,
        items=standard.items,
        greeting=standard.answer_challenge,
        check_secret=standard.check_standard_secret,
    ),
    "stripe": Scheme(vendors.verify_stripe, type_from="type", id_from="id"),
    "github": Scheme(vendors.verify_github, items=vendors.github_items),
    "shopify": Scheme(vendors.verify_shopify, items=vendors.shopify_items, reply_timeout=4),
    "slack": Scheme(
        slack.verify,
        items=slack.items,
        handshake=slack.answer_verification,
        greeting=slack.answer_ssl_check,
        reply_timeout=2.5,
        reply_type="text/plain",
    ),
    "twilio": Scheme(
        twilio.verify,
        id_from="header:i-twilio-idempotency-token",
        takes_get=True,
        reply_type="text/xml",
    ),
    "chargebee": replace(_BASIC, type_from="event_type", id_from="id"),
    "cloudevents": Scheme(
        cloudevents.verify,
        items=cloudevents.items,
        greeting=cloudevents.answer_options,
        takes=_CREDENTIAL_OPTIONS,
    ),
    "meta": _JsonSender(vendors.verify_github, type_from="object", greeting=vendors.answer_meta),
    "zoom": _JsonSender(
        vendors.verify_zoom, type_from="event", handshake=vendors.answer_zoom, reply_timeout=2.5
    ),
    "monday": _JsonSender(
        monday.verify,
        type_from="event.type",
        id_from="event.triggerUuid",
        greeting=monday.answer_challenge,
    ),
    "paddle": _JsonSender(
        vendors.verify_paddle, type_from="event_type", id_from="event_id", reply_timeout=4
    ),
    "hubspot": _JsonSender(vendors.verify_hubspot, items=vendors.hubspot_items, reply_timeout=4),
    # The tolerances of these two outlast their retries, which may repeat the first signature.
    "sns": _JsonSender(
        certified.verify_sns,
        type_from="Type",
        id_from="MessageId",
        handshake=certified.answer_sns,
        certificate_url=certified.sns_certificate_url,
        check_secret=certified.check_topic,
        tolerance=2 * _HOURS,
    ),
    "paypal": _JsonSender(
        certified.verify_paypal,
        type_from="event_type",
        id_from="id",
        certificate_url=certified.paypal_certificate_url,
        proof_header="paypal-transmission-sig",
        tolerance=78 * _HOURS,
    ),
    "hmac": Scheme(described.verify, type_from="type", takes=SIGNING_OPTIONS, is_general=True),
    "basic": replace(
        _BASIC, type_from="type", takes=(*_CREDENTIAL_OPTIONS, "echo"), is_general=True
    ),
    "bearer": Scheme(
        credentials.verify_bearer,
        type_from="type",
        takes=(*_CREDENTIAL_OPTIONS, "echo"),
        is_general=True,
    ),
    "token": Scheme(
        credentials.verify_token,
        type_from="type",
        takes=("echo",),
        is_general=True,
        secret_is_in_url=True,
        status=200,
    ),
}
