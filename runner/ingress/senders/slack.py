"""Slack's events, commands and interactions."""

from runner.guest import body as bodies
from runner.ingress.delivery import Delivery, Handshake, Item
from runner.ingress.senders.signing import any_equal, fresh_timestamp, sign, utf8
from runner.model.catalog import SourceOptions
from runner.model.text import dumps

_SSL_CHECK_BYTES = 512
"""Slack's SSL check is smaller than this, so a larger body is not parsed to look for one."""


def verify(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    given = delivery.header("x-slack-signature")
    timestamp = fresh_timestamp(delivery.header("x-slack-request-timestamp"), options)
    signed = sign(utf8(secret), b"v0:", timestamp, b":", body)
    return any_equal(b"v0=" + signed.hex().encode(), [given])


def items(delivery: Delivery) -> list[Item]:
    kind = delivery.find("event.type") or delivery.find("type") or delivery.find("command")
    return [Item(kind, delivery.find("event_id") or delivery.find("trigger_id"))]


def answer_verification(delivery: Delivery, _: str) -> Handshake | None:
    if delivery.find("type") != "url_verification":
        return None
    answer = dumps({"challenge": delivery.find("challenge")})
    return Handshake(answer, {"content-type": "application/json"})


def answer_ssl_check(delivery: Delivery, _: list[str]) -> Handshake | None:
    is_form = bodies.media_type(delivery.content_type) == bodies.FORM
    if is_form and len(delivery.body) < _SSL_CHECK_BYTES and delivery.find("ssl_check") == "1":
        return Handshake()
    return None
