"""How each sender signs, and where it puts the type and the ID. To add one, list it in SCHEMES."""

import base64
import binascii
import hashlib
import hmac
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

from runner.errors import InvalidInput, Unauthorized
from runner.guest import body as bodies
from runner.ingress.delivery import Delivery, Handshake, Item
from runner.model.catalog import SourceOptions
from runner.model.events import value_at
from runner.model.names import digest
from runner.model.text import dumps

Verify = Callable[[Delivery, bytes, str, SourceOptions], bool]
"""Checks a signature, given the delivery, the body to check, one secret and the options."""


@dataclass(frozen=True)
class Scheme:
    """How one kind of sender proves who it is, and where it puts an event's type and ID."""

    verify: Verify
    type_from: str | None = None
    id_from: str | None = None
    items: Callable[[Delivery], list[Item]] | None = None
    """Finds the events in a delivery, where `type_from` and `id_from` are not enough."""
    handshake: Callable[[Delivery], Handshake | None] | None = None
    """Answers a signed handshake, once the delivery is verified."""
    greeting: Callable[[Delivery, list[str]], Handshake | None] | None = None
    """Answers a handshake that carries no signature, so it comes before verification."""
    check_secret: Callable[[str], object] | None = None
    """Raises if a secret has the wrong form for this scheme."""
    takes: tuple[str, ...] = ()
    """Which of SIGNING_OPTIONS the scheme reads."""
    challenge: str = "Bearer"
    """A 401's WWW-Authenticate. Some senders hold back their password until they see it."""


SIGNING_OPTIONS = ("header", "hash", "encoding", "prefix")
MAX_BATCH = 1000
_MAX_TIMESTAMP_DIGITS = 15
_MIN_STANDARD_KEY_BYTES = 8
_SSL_CHECK_BYTES = 512
"""Slack's SSL check is smaller than this, so a larger body is not parsed to look for one."""


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def _any_equal(expected: bytes, given: Iterable[str]) -> bool:
    return any(hmac.compare_digest(expected, _utf8(candidate.strip())) for candidate in given)


def _sign(key: bytes, *parts: bytes, hash: str = "sha256") -> bytes:
    mac = hmac.new(key, digestmod=hash)
    for part in parts:
        mac.update(part)
    return mac.digest()


def _fresh_timestamp(timestamp: str, options: SourceOptions) -> bytes:
    """The timestamp as it is signed. One that is outside the source's tolerance is refused."""
    is_number = timestamp.isascii() and timestamp.isdigit()
    if not is_number or len(timestamp) > _MAX_TIMESTAMP_DIGITS:
        raise Unauthorized("The signature's timestamp is not a number of seconds.")
    skew = abs(time.time() - int(timestamp))
    if skew > options.tolerance:
        raise Unauthorized(
            f"The signature's timestamp is {skew:.0f}s off, past the tolerance of "
            f"{options.tolerance:g}s. Check both clocks."
        )
    return timestamp.encode()


def _standard_key(secret: str) -> bytes:
    # A secret may come without its padding, and the decoder ignores any excess.
    padded = secret.removeprefix("whsec_").rstrip("=") + "=="
    try:
        return base64.b64decode(padded, validate=False)
    except (binascii.Error, ValueError):
        raise InvalidInput("A Standard Webhooks secret is whsec_ and then base64.") from None


def check_standard_secret(secret: str) -> None:
    if len(_standard_key(secret)) < _MIN_STANDARD_KEY_BYTES:
        raise InvalidInput(
            "A Standard Webhooks secret is whsec_ and then base64 of 8 bytes or more."
        )


def standard_signature(secret: str, id: str, timestamp: bytes, body: bytes) -> bytes:
    signed = _sign(_standard_key(secret), _utf8(id), b".", timestamp, b".", body)
    return b"v1," + base64.b64encode(signed)


def _standard(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    id = delivery.header("webhook-id", "svix-id")
    timestamp = delivery.header("webhook-timestamp", "svix-timestamp")
    signatures = delivery.header("webhook-signature", "svix-signature")
    expected = standard_signature(secret, id, _fresh_timestamp(timestamp, options), body)
    return _any_equal(expected, signatures.split())


def _standard_items(delivery: Delivery) -> list[Item]:
    return [Item(delivery.find("type"), delivery.header("webhook-id", "svix-id"))]


def _standard_challenge(delivery: Delivery, secrets: list[str]) -> Handshake | None:
    if not (challenge := delivery.headers.get("webhook-challenge")):
        return None
    # The answer uses a derived key, so it is no use for forging a delivery. The sender compares
    # the whole header, so only the newest secret can answer.
    derived_key = _sign(_standard_key(secrets[0]), b"wev-v1")
    answer = base64.b64encode(_sign(derived_key, _utf8(challenge)))
    return Handshake(headers={"webhook-challenge-response": f"v1,{answer.decode()}"})


def _stripe(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    fields: dict[str, list[str]] = {}
    for field in delivery.header("stripe-signature").split(","):
        name, _, value = field.strip().partition("=")
        fields.setdefault(name, []).append(value)
    timestamps = fields.get("t", [""])
    timestamp = _fresh_timestamp(timestamps[0], options)
    signed = _sign(_utf8(secret), timestamp, b".", body)
    return _any_equal(signed.hex().encode(), fields.get("v1", []))


def _slack(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    given = delivery.header("x-slack-signature")
    timestamp = _fresh_timestamp(delivery.header("x-slack-request-timestamp"), options)
    signed = _sign(_utf8(secret), b"v0:", timestamp, b":", body)
    return _any_equal(b"v0=" + signed.hex().encode(), [given])


def _slack_items(delivery: Delivery) -> list[Item]:
    kind = delivery.find("event.type") or delivery.find("type") or delivery.find("command")
    return [Item(kind, delivery.find("event_id") or delivery.find("trigger_id"))]


def _slack_verification(delivery: Delivery) -> Handshake | None:
    if delivery.find("type") != "url_verification":
        return None
    answer = dumps({"challenge": delivery.find("challenge")})
    return Handshake(answer, {"content-type": "application/json"})


def _slack_ssl_check(delivery: Delivery, _: list[str]) -> Handshake | None:
    is_form = bodies.media_type(delivery.content_type) == bodies.FORM
    if is_form and len(delivery.body) < _SSL_CHECK_BYTES and delivery.find("ssl_check") == "1":
        return Handshake()
    return None


def _twilio(delivery: Delivery, body: bytes, secret: str, _: SourceOptions) -> bool:
    given = delivery.header("x-twilio-signature")
    try:
        url = urlsplit(delivery.url)
        spellings = _twilio_urls(url)
    except ValueError:
        return False
    fields: list[tuple[str, str]] = []
    if hashes := parse_qs(url.query).get("bodySHA256"):
        if not _any_equal(hashlib.sha256(body).hexdigest().encode(), hashes):
            return False
    elif body:
        if bodies.media_type(delivery.content_type) != bodies.FORM:
            return False  # the signature covers only a form's fields, or a hash in the URL
        try:
            fields = sorted(set(bodies.form_fields(body, delivery.content_type)))
        except (ValueError, LookupError):
            return False
    text = _utf8("".join(name + value for name, value in fields))
    settings = delivery.headers.get("x-twilio-webhooks-signature-settings", "")
    hash = "sha256" if "algorithm=hmac_sha256" in settings.lower().replace(" ", "") else "sha1"
    for spelling in spellings:
        signed = _sign(_utf8(secret), _utf8(spelling), text, hash=hash)
        if _any_equal(base64.b64encode(signed), [given]):
            return True
    return False


def _twilio_urls(url: SplitResult) -> list[str]:
    """The URL with its port and without, since Twilio may have signed either."""
    host = url.netloc.rpartition(":")[0] if url.port else url.netloc
    default_port = 443 if url.scheme == "https" else 80
    netlocs = {host, url.netloc, f"{host}:{url.port or default_port}"}
    return [url._replace(netloc=netloc).geturl() for netloc in netlocs]


def _hmac(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    given = delivery.header((options.header or "x-signature").lower())
    signed = _sign(_utf8(secret), body, hash=options.hash)
    if not given.startswith(options.prefix):
        return False
    given = given.removeprefix(options.prefix)
    if options.encoding == "hex":
        return _any_equal(signed.hex().encode(), [given.lower()])
    return _any_equal(base64.b64encode(signed), [given])


def _hmac_with(**fixed: Any) -> Verify:
    """The general HMAC check, with these options in place of the source's."""

    def verify(delivery: Delivery, body: bytes, secret: str, _: SourceOptions) -> bool:
        return _hmac(delivery, body, secret, SourceOptions(**fixed))

    return verify


def _github_items(delivery: Delivery) -> list[Item]:
    kind = delivery.find("header:x-github-event")
    action = delivery.find("action")
    if kind and action:
        kind = f"{kind}.{action}"
    return [Item(kind, delivery.find("header:x-github-delivery"))]


def _credentials(delivery: Delivery, kind: str, options: SourceOptions) -> str:
    """What follows the word `kind` in the header, or "" if there are no credentials."""
    given = delivery.header((options.header or "authorization").lower())
    word, _, rest = given.partition(" ")
    if word.lower() == kind:
        return rest
    # Only a source with a header or a prefix of its own may leave that word out.
    if options.header or options.prefix:
        return given.removeprefix(options.prefix)
    return ""


def _basic(delivery: Delivery, _: bytes, secret: str, options: SourceOptions) -> bool:
    return _any_equal(base64.b64encode(_utf8(secret)), [_credentials(delivery, "basic", options)])


def _check_basic_secret(secret: str) -> None:
    if ":" not in secret:
        raise InvalidInput('The secret for HTTP Basic is "user:password".')


def _bearer(delivery: Delivery, _: bytes, secret: str, options: SourceOptions) -> bool:
    return _any_equal(_utf8(secret), [_credentials(delivery, "bearer", options)])


def _cloudevent(attributes: Any, body: bytes | None = None) -> Item:
    kind = value_at(attributes, "type")
    source = value_at(attributes, "source")
    id = value_at(attributes, "id")
    if not all(isinstance(value, str) and value for value in (kind, source, id)):
        raise InvalidInput("A CloudEvent needs a type, a source and an id.")
    return Item(kind, id, body, duplicate_key=digest(source, id))


def _cloudevents_items(delivery: Delivery) -> list[Item]:
    kind = bodies.media_type(delivery.content_type)
    if kind.startswith("application/cloudevents-batch"):
        if not isinstance(delivery.parsed, list) or len(delivery.parsed) > MAX_BATCH:
            raise InvalidInput(f"A batch is a JSON array of at most {MAX_BATCH:,} CloudEvents.")
        return [_cloudevent(event, dumps(event)) for event in delivery.parsed]
    if kind.startswith("application/cloudevents"):
        return [_cloudevent(delivery.parsed)]
    # In binary mode, the attributes are headers.
    attributes = {
        name.removeprefix("ce-"): unquote(value)
        for name, value in delivery.headers.items()
        if name.startswith("ce-")
    }
    return [_cloudevent(attributes)]


def _cloudevents_options(delivery: Delivery, _: list[str]) -> Handshake | None:
    origin = delivery.headers.get("webhook-request-origin")
    if delivery.method != "OPTIONS" or not origin:
        return None
    allowed = {"webhook-allowed-origin": origin, "webhook-allowed-rate": "*", "allow": "POST"}
    return Handshake(headers=allowed)


_BASIC = Scheme(
    _basic,
    type_from="type",
    check_secret=_check_basic_secret,
    takes=("header", "prefix"),
    challenge='Basic realm="hookrunner"',
)
SCHEMES: dict[str, Scheme] = {
    "standard": Scheme(
        _standard,
        items=_standard_items,
        greeting=_standard_challenge,
        check_secret=check_standard_secret,
    ),
    "stripe": Scheme(_stripe, type_from="type", id_from="id"),
    "github": Scheme(
        _hmac_with(header="x-hub-signature-256", prefix="sha256="), items=_github_items
    ),
    "shopify": Scheme(
        _hmac_with(header="x-shopify-hmac-sha256", encoding="base64"),
        type_from="header:x-shopify-topic",
        id_from="header:x-shopify-webhook-id",
    ),
    "slack": Scheme(
        _slack, items=_slack_items, handshake=_slack_verification, greeting=_slack_ssl_check
    ),
    "twilio": Scheme(_twilio, id_from="header:i-twilio-idempotency-token"),
    "chargebee": replace(_BASIC, type_from="event_type", id_from="id", takes=()),
    "cloudevents": Scheme(
        _bearer, items=_cloudevents_items, greeting=_cloudevents_options, takes=("header", "prefix")
    ),
    "hmac": Scheme(_hmac, type_from="type", takes=SIGNING_OPTIONS),
    "basic": _BASIC,
    "bearer": Scheme(_bearer, type_from="type", takes=("header", "prefix")),
}
