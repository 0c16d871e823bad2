"""What signatures have in common: an HMAC, a comparison in constant time, and a timestamp."""

import hmac
import time
from collections.abc import Iterable
from datetime import datetime

from runner.errors import Unauthorized
from runner.model.catalog import SourceOptions

_MAX_TIMESTAMP_DIGITS = 15
_FIRST_MILLISECONDS = 10**11
"""As seconds this is in the year 5138, and as milliseconds in 1973."""


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def any_equal(expected: bytes, given: Iterable[str]) -> bool:
    return any(hmac.compare_digest(expected, utf8(candidate.strip())) for candidate in given)


def sign(key: bytes, *parts: bytes, hash: str = "sha256") -> bytes:
    mac = hmac.new(key, digestmod=hash)
    for part in parts:
        mac.update(part)
    return mac.digest()


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= _MAX_TIMESTAMP_DIGITS


def _check_age(seconds: float, options: SourceOptions) -> None:
    skew = abs(time.time() - seconds)
    if skew > options.tolerance:
        raise Unauthorized(
            f"The signature's timestamp is {skew:.0f}s off, past the tolerance of "
            f"{options.tolerance:g}s. Check both clocks."
        )


def fresh_timestamp(timestamp: str, options: SourceOptions) -> bytes:
    """The timestamp as it is signed. One that is outside the source's tolerance is refused."""
    if not _is_number(timestamp):
        raise Unauthorized("The signature's timestamp is not a number of seconds.")
    _check_age(int(timestamp), options)
    return timestamp.encode()


def fresh_time(text: str, options: SourceOptions) -> bytes:
    """The same, for seconds, milliseconds or an RFC 3339 time."""
    if _is_number(text):
        number = int(text)
        _check_age(number if number < _FIRST_MILLISECONDS else number / 1000, options)
        return text.encode()
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise Unauthorized(
            "The signature's timestamp is missing, or is not seconds, milliseconds or a time "
            "such as 2030-01-31T12:00:00Z."
        )
    _check_age(moment.timestamp(), options)
    return utf8(text)
