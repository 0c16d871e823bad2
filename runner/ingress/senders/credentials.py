"""Senders that sign nothing, and show the secret itself."""

import base64

from runner.errors import InvalidInput, Unauthorized
from runner.ingress.delivery import Delivery
from runner.ingress.senders.signing import any_equal, utf8
from runner.model.catalog import SourceOptions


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


def verify_basic(delivery: Delivery, _: bytes, secret: str, options: SourceOptions) -> bool:
    return any_equal(base64.b64encode(utf8(secret)), [_credentials(delivery, "basic", options)])


def check_basic_secret(secret: str) -> None:
    if ":" not in secret:
        raise InvalidInput('The secret for HTTP Basic is "user:password".')


def verify_bearer(delivery: Delivery, _: bytes, secret: str, options: SourceOptions) -> bool:
    return any_equal(utf8(secret), [_credentials(delivery, "bearer", options)])


def is_in_query(delivery: Delivery, name: str, secret: str) -> bool:
    # A secret that is pasted into a URL as it is has each "+" read as a space.
    given = delivery.query.get(name) or ""
    return any_equal(utf8(secret), [given, given.replace(" ", "+")])


def verify_token(delivery: Delivery, _: bytes, secret: str, options: SourceOptions) -> bool:
    if delivery.query.get("token") is None:
        raise Unauthorized("The URL has no token. Add ?token= and the source's secret to it.")
    return is_in_query(delivery, "token", secret)
