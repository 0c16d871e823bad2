"""Amazon SNS and PayPal, which sign with RSA and name their certificate by a URL.

Any of their customers can get a valid signature. So the source's secret is the topic's ARN, or the
webhook's ID, which the signature covers.
"""

import base64
import re
import zlib
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15

from runner.errors import InvalidInput, Unauthorized
from runner.ingress.delivery import Delivery, Handshake
from runner.ingress.senders.signing import any_equal, fresh_time, utf8
from runner.model.catalog import SourceOptions

_MAX_SNS_BYTES = 8 << 20
_TOPIC = re.compile(
    r"arn:aws(?P<china>-cn)?(-us-gov)?:sns:(?P<region>[a-z]{2}(-gov)?-[a-z]+-\d):\d{12}:[\w.-]+",
    re.ASCII,
)
_SNS_HASHES = {"1": hashes.SHA1, "2": hashes.SHA256}
_NOTIFICATION_FIELDS = ("Message", "MessageId", "Subject", "Timestamp", "TopicArn", "Type")
_CONFIRMATION_FIELDS = (
    "Message",
    "MessageId",
    "SubscribeURL",
    "Timestamp",
    "Token",
    "TopicArn",
    "Type",
)
_PAYPAL_CERTIFICATE = re.compile(
    r"https://api(-m)?(\.sandbox)?\.paypal\.com/v1/notifications/certs/[\w-]{1,100}", re.ASCII
)


def _is_signed(
    delivery: Delivery, signature: str, text: str, algorithm: hashes.HashAlgorithm
) -> bool:
    assert delivery.public_key is not None
    try:
        delivery.public_key.verify(base64.b64decode(signature), utf8(text), PKCS1v15(), algorithm)
    except (InvalidSignature, ValueError):
        return False
    return True


def check_topic(secret: str) -> None:
    if not _TOPIC.fullmatch(secret):
        raise InvalidInput(
            "The secret for SNS is the topic's ARN, as arn:aws:sns:eu-west-1:123456789012:orders."
        )


def _sns_message(delivery: Delivery) -> dict[str, Any]:
    message = delivery.as_json if len(delivery.body) <= _MAX_SNS_BYTES else None
    if not isinstance(message, dict) or "Signature" not in message:
        raise Unauthorized(
            "This is not a signed SNS message. Turn the subscription's raw message delivery off."
        )
    return {name: value for name, value in message.items() if isinstance(value, str)}


def _own_sns_url(message: dict[str, Any], field: str, path: str) -> str:
    """Only the topic's own region will do: a name such as sns.s3.amazonaws.com is anyone's."""
    topic = _TOPIC.fullmatch(message["TopicArn"])
    assert topic is not None
    host = f"sns.{topic['region']}.amazonaws.com" + (".cn" if topic["china"] else "")
    url: str = message.get(field, "")
    if not re.fullmatch(re.escape(f"https://{host}/") + path, url, re.ASCII):
        raise Unauthorized(f"The message's {field} is not one of {host}.")
    return url


def sns_certificate_url(delivery: Delivery, secrets: list[str]) -> str:
    message = _sns_message(delivery)
    if message.get("TopicArn") not in secrets:
        raise Unauthorized("The message is from another topic. The source's secret is the ARN.")
    return _own_sns_url(message, "SigningCertURL", r"[\w-]{1,100}\.pem")


def verify_sns(delivery: Delivery, _: bytes, secret: str, options: SourceOptions) -> bool:
    message = _sns_message(delivery)
    algorithm = _SNS_HASHES.get(message.get("SignatureVersion", ""))
    if algorithm is None:
        raise Unauthorized("The message's SignatureVersion is neither 1 nor 2.")
    fresh_time(message.get("Timestamp", ""), options)
    fields = _NOTIFICATION_FIELDS if message.get("Type") == "Notification" else _CONFIRMATION_FIELDS
    text = "".join(f"{name}\n{message[name]}\n" for name in fields if name in message)
    is_ours = any_equal(utf8(secret), [message["TopicArn"]])
    return is_ours and _is_signed(delivery, message.get("Signature", ""), text, algorithm())


def answer_sns(delivery: Delivery, _: str) -> Handshake | None:
    message = _sns_message(delivery)
    if message.get("Type") == "SubscriptionConfirmation":
        return Handshake(confirm_at=_own_sns_url(message, "SubscribeURL", r"\?[!-~]{1,4000}"))
    if message.get("Type") == "UnsubscribeConfirmation":
        return Handshake()  # to visit its URL would subscribe again
    return None


def paypal_certificate_url(delivery: Delivery, _: list[str]) -> str:
    url = delivery.header("paypal-cert-url")
    if not _PAYPAL_CERTIFICATE.fullmatch(url):
        raise Unauthorized("The header paypal-cert-url does not name a certificate of PayPal's.")
    return url


def verify_paypal(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    if delivery.headers.get("paypal-auth-algo", "SHA256withRSA").lower() != "sha256withrsa":
        raise Unauthorized("The header paypal-auth-algo is not SHA256withRSA.")
    sent_at = delivery.header("paypal-transmission-time")
    fresh_time(sent_at, options)
    text = f"{delivery.header('paypal-transmission-id')}|{sent_at}|{secret}|{zlib.crc32(body)}"
    return _is_signed(delivery, delivery.header("paypal-transmission-sig"), text, hashes.SHA256())
