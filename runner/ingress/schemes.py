"""How each sender signs, and where it puts the type and the ID. To add one, list it in SCHEMES."""

import base64
import binascii
import hashlib
import hmac
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from runner.errors import InvalidInput, Unauthorized
from runner.guest import body as bodies
from runner.ingress.delivery import Delivery, Handshake, Item
from runner.model.catalog import SourceOptions
from runner.model.events import value_at
from runner.model.names import digest
from runner.model.text import dumps

Verify = Callable[[Delivery, bytes, str, SourceOptions], bool]
"""Takes the delivery, the body to check, and one secret."""


@dataclass(frozen=True)
class Scheme:
    verify: Verify
    type_from: str | None = None
    id_from: str | None = None
    items: Callable[[Delivery], list[Item]] | None = None
    handshake: Callable[[Delivery], Handshake | None] | None = None
    """Once the delivery is verified."""
    greeting: Callable[[Delivery, list[str]], Handshake | None] | None = None
    """Before it is: these requests carry no signature."""
    check_secret: Callable[[str], object] | None = None
    takes: tuple[str, ...] = ()
    """Which of SIGNING_OPTIONS it reads."""
    challenge: str = "Bearer"
    """A 401's WWW-Authenticate. Some senders hold back their password until they see it."""


SIGNING_OPTIONS = ("header", "hash", "encoding", "prefix")


def _raw(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def _any_equal(expected: bytes, given: Iterable[str]) -> bool:
    return any(hmac.compare_digest(expected, _raw(each.strip())) for each in given)


def _sign(key: bytes, *parts: bytes, hash: str = "sha256") -> bytes:
    mac = hmac.new(key, digestmod=hash)
    for part in parts:
        mac.update(part)
    return mac.digest()


def _fresh(timestamp: str, options: SourceOptions) -> bytes:
    if not (timestamp.isascii() and timestamp.isdigit() and len(timestamp) < 16):
        raise Unauthorized("The signature's timestamp is not a number of seconds.")
    if abs(age := time.time() - int(timestamp)) > options.tolerance:
        raise Unauthorized(
            f"The signature's timestamp is {abs(age):.0f}s off, past the tolerance of "
            f"{options.tolerance:g}s. Check both clocks."
        )
    return timestamp.encode()


def _standard_key(secret: str) -> bytes:
    try:
        return base64.b64decode(secret.removeprefix("whsec_").rstrip("=") + "==", validate=False)
    except (binascii.Error, ValueError):
        raise InvalidInput("A Standard Webhooks secret is whsec_ and then base64.") from None


def _check_standard_secret(secret: str) -> None:
    if len(_standard_key(secret)) < 8:
        raise InvalidInput(
            "A Standard Webhooks secret is whsec_ and then base64 of 8 bytes or more."
        )


def _standard(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    id, timestamp, signatures = (
        delivery.header(f"webhook-{name}", f"svix-{name}")
        for name in ("id", "timestamp", "signature")
    )
    signed = _sign(_standard_key(secret), _raw(id), b".", _fresh(timestamp, options), b".", body)
    return _any_equal(b"v1," + base64.b64encode(signed), signatures.split())


def _standard_items(delivery: Delivery) -> list[Item]:
    return [Item(delivery.find("type"), delivery.header("webhook-id", "svix-id"))]


def _standard_challenge(delivery: Delivery, secrets: list[str]) -> Handshake | None:
    if not (challenge := delivery.headers.get("webhook-challenge")):
        return None
    # The answer uses a derived key, so it is no use for forging a delivery. The sender compares
    # the whole header, so only the newest secret can answer.
    answer = base64.b64encode(_sign(_sign(_standard_key(secrets[0]), b"wev-v1"), _raw(challenge)))
    return Handshake(headers={"webhook-challenge-response": f"v1,{answer.decode()}"})


def _stripe(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    pairs = [each.strip().partition("=") for each in delivery.header("stripe-signature").split(",")]
    timestamp = _fresh(next((value for name, _, value in pairs if name == "t"), ""), options)
    signed = _sign(_raw(secret), timestamp, b".", body).hex().encode()
    return _any_equal(signed, (value for name, _, value in pairs if name == "v1"))


def _slack(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    given = delivery.header("x-slack-signature")
    timestamp = _fresh(delivery.header("x-slack-request-timestamp"), options)
    signed = _sign(_raw(secret), b"v0:", timestamp, b":", body)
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
    is_form = bodies.media_type(delivery.content_type) == bodies.FORM and len(delivery.body) < 512
    return Handshake() if is_form and delivery.find("ssl_check") == "1" else None


def _twilio(delivery: Delivery, body: bytes, secret: str, _: SourceOptions) -> bool:
    given = delivery.header("x-twilio-signature")
    try:
        url = urlsplit(delivery.url)
        host = url.netloc.rpartition(":")[0] if url.port else url.netloc
    except ValueError:
        return False
    fields: list[tuple[str, str]] = []
    if hashes := parse_qs(url.query).get("bodySHA256"):
        if not _any_equal(hashlib.sha256(body).hexdigest().encode(), hashes):
            return False
    elif body:
        if bodies.media_type(delivery.content_type) != bodies.FORM:
            return False  # nothing would cover this body
        try:
            fields = sorted(set(bodies.form_fields(body, delivery.content_type)))
        except (ValueError, LookupError):
            return False
    # Twilio signs the URL with its port or without, as it sees fit.
    places = {host, url.netloc, f"{host}:{url.port or (443 if url.scheme == 'https' else 80)}"}
    text = _raw("".join(name + value for name, value in fields))
    settings = delivery.headers.get("x-twilio-webhooks-signature-settings", "")
    hash = "sha256" if "algorithm=hmac_sha256" in settings.lower().replace(" ", "") else "sha1"
    signed = (
        _sign(_raw(secret), _raw(url._replace(netloc=x).geturl()), text, hash=hash) for x in places
    )
    return any(_any_equal(base64.b64encode(each), [given]) for each in signed)


def _hmac(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    given = delivery.header((options.header or "x-signature").lower())
    signed = _sign(_raw(secret), body, hash=options.hash)
    if not given.startswith(options.prefix):
        return False
    given = given.removeprefix(options.prefix)
    if options.encoding == "hex":
        return _any_equal(signed.hex().encode(), [given.lower()])
    return _any_equal(base64.b64encode(signed), [given])


def _fixed(**fixed: Any) -> Verify:
    return lambda delivery, body, secret, _: _hmac(delivery, body, secret, SourceOptions(**fixed))


def _github_items(delivery: Delivery) -> list[Item]:
    kind, action = delivery.find("header:x-github-event"), delivery.find("action")
    kind = f"{kind}.{action}" if kind and action else kind
    return [Item(kind, delivery.find("header:x-github-delivery"))]


def _credentials(delivery: Delivery, kind: str, options: SourceOptions) -> str:
    given = delivery.header((options.header or "authorization").lower())
    word, _, rest = given.partition(" ")
    if word.lower() == kind:
        return rest
    return given.removeprefix(options.prefix) if options.header or options.prefix else ""


def _basic(delivery: Delivery, _: bytes, secret: str, options: SourceOptions) -> bool:
    return _any_equal(base64.b64encode(_raw(secret)), [_credentials(delivery, "basic", options)])


def _check_basic_secret(secret: str) -> None:
    if ":" not in secret:
        raise InvalidInput('The secret for HTTP Basic is "user:password".')


def _bearer(delivery: Delivery, _: bytes, secret: str, options: SourceOptions) -> bool:
    return _any_equal(_raw(secret), [_credentials(delivery, "bearer", options)])


MAX_BATCH = 1000


def _cloudevents_items(delivery: Delivery) -> list[Item]:
    def item(attributes: Any, body: bytes | None = None) -> Item:
        found = [value_at(attributes, name) for name in ("type", "source", "id")]
        if not all(isinstance(each, str) and each for each in found):
            raise InvalidInput("A CloudEvent needs a type, a source and an id.")
        return Item(found[0], found[2], body, digest(*found[1:]))

    kind = bodies.media_type(delivery.content_type)
    if kind.startswith("application/cloudevents-batch"):
        if not isinstance(delivery.parsed, list) or len(delivery.parsed) > MAX_BATCH:
            raise InvalidInput(f"A batch is a JSON array of at most {MAX_BATCH:,} CloudEvents.")
        return [item(each, dumps(each)) for each in delivery.parsed]
    if kind.startswith("application/cloudevents"):
        return [item(delivery.parsed)]
    headers = delivery.headers
    return [item({name[3:]: unquote(headers[name]) for name in headers if name[:3] == "ce-"})]


def _cloudevents_options(delivery: Delivery, _: list[str]) -> Handshake | None:
    origin = delivery.headers.get("webhook-request-origin")
    if delivery.method != "OPTIONS" or not origin:
        return None
    allowed = {"webhook-allowed-origin": origin, "webhook-allowed-rate": "*", "allow": "POST"}
    return Handshake(headers=allowed)


_BASIC = Scheme(
    _basic,
    "type",
    check_secret=_check_basic_secret,
    takes=("header", "prefix"),
    challenge='Basic realm="hookrunner"',
)
SCHEMES: dict[str, Scheme] = {
    "standard": Scheme(
        _standard,
        items=_standard_items,
        greeting=_standard_challenge,
        check_secret=_check_standard_secret,
    ),
    "stripe": Scheme(_stripe, "type", "id"),
    "github": Scheme(_fixed(header="x-hub-signature-256", prefix="sha256="), items=_github_items),
    "shopify": Scheme(
        _fixed(header="x-shopify-hmac-sha256", encoding="base64"),
        "header:x-shopify-topic",
        "header:x-shopify-webhook-id",
    ),
    "slack": Scheme(
        _slack, items=_slack_items, handshake=_slack_verification, greeting=_slack_ssl_check
    ),
    "twilio": Scheme(_twilio, None, "header:i-twilio-idempotency-token"),
    "chargebee": replace(_BASIC, type_from="event_type", id_from="id", takes=()),
    "cloudevents": Scheme(
        _bearer, items=_cloudevents_items, greeting=_cloudevents_options, takes=("header", "prefix")
    ),
    "hmac": Scheme(_hmac, "type", takes=SIGNING_OPTIONS),
    "basic": _BASIC,
    "bearer": Scheme(_bearer, "type", takes=("header", "prefix")),
}
