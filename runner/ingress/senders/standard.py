"""Standard Webhooks, which Svix sends too."""

import base64
import binascii

from runner.errors import InvalidInput
from runner.ingress.delivery import Delivery, Handshake, Item
from runner.ingress.senders.signing import any_equal, fresh_timestamp, sign, utf8
from runner.model.catalog import SourceOptions

_MIN_STANDARD_KEY_BYTES = 8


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
    signed = sign(_standard_key(secret), utf8(id), b".", timestamp, b".", body)
    return b"v1," + base64.b64encode(signed)


def verify(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    id = delivery.header("webhook-id", "svix-id")
    timestamp = delivery.header("webhook-timestamp", "svix-timestamp")
    signatures = delivery.header("webhook-signature", "svix-signature")
    expected = standard_signature(secret, id, fresh_timestamp(timestamp, options), body)
    return any_equal(expected, signatures.split())


def items(delivery: Delivery) -> list[Item]:
    return [Item(delivery.find("type"), delivery.header("webhook-id", "svix-id"))]


def answer_challenge(delivery: Delivery, secrets: list[str]) -> Handshake | None:
    if not (challenge := delivery.headers.get("webhook-challenge")):
        return None
    # The answer uses a derived key, so it is no use for forging a delivery. The sender compares
    # the whole header, so only the newest secret can answer.
    derived_key = sign(_standard_key(secrets[0]), b"wev-v1")
    answer = base64.b64encode(sign(derived_key, utf8(challenge)))
    return Handshake(headers={"webhook-challenge-response": f"v1,{answer.decode()}"})
