"""An HMAC that a source's options describe: what is signed, and where the signature stands."""

import base64
import binascii
import re
from collections.abc import Callable
from typing import Any

from runner.errors import InvalidInput, Unauthorized
from runner.ingress.delivery import Delivery
from runner.ingress.senders.signing import any_equal, fresh_time, sign, utf8
from runner.model.catalog import SourceOptions

Verify = Callable[[Delivery, bytes, str, SourceOptions], bool]
"""Checks a signature, given the delivery, the body to check, one secret and the options."""

_BLANK = re.compile(r"\{([^{}]*)\}")
_PARTS = ("timestamp", "id", "method", "url", "body")
_KEYED = re.compile(r"([\w-]++)=([^\s,;]++)")
_KEYED_FORMAT = re.compile(r"(?:[\w-]+=\{\w+\}(?:[\s,;]+|$))+")
_MAX_HEADER = 4 << 10
_LONGEST_VALUE = 200


def header_of(options: SourceOptions) -> str:
    return (options.header or "x-signature").lower()


def _values_in(header: str, header_format: str) -> dict[str, list[str]]:
    """What stands at each blank of the format. Items such as `v1=…` may come in any order."""
    found: dict[str, list[str]] = {"signature": [], "timestamp": []}
    if len(header) > _MAX_HEADER:
        raise Unauthorized(f"The signature's header is over {_MAX_HEADER:,} characters.")
    if _KEYED_FORMAT.fullmatch(header_format):
        blanks = {key: blank.strip("{}") for key, blank in _KEYED.findall(header_format)}
        for item in re.split(r"[\s,;]+", header):
            key, _, value = item.partition("=")
            if key in blanks:
                found[blanks[key]].append(value)
        return found
    pieces = _BLANK.split(header_format)  # text and blanks, by turns
    pattern = f"(.{{1,{_LONGEST_VALUE}}}?)".join(map(re.escape, pieces[::2]))
    if match := re.fullmatch(pattern, header):
        for blank, value in zip(pieces[1::2], match.groups(), strict=True):
            found[blank].append(value)
    return found


def _part(name: str, delivery: Delivery, body: bytes, options: SourceOptions) -> bytes:
    match name:
        case "body":
            return body
        case "method":
            return utf8(delivery.method)
        case "url":
            return utf8(delivery.url)
        case "id":
            return utf8(delivery.find(options.id_from) or "")
    return utf8(delivery.find(name) or "")


def key_of(secret: str, options: SourceOptions) -> bytes:
    try:
        if options.secret_encoding == "hex":
            return bytes.fromhex(secret)
        if options.secret_encoding == "base64":
            return base64.b64decode(secret, validate=True)
    except (binascii.Error, ValueError):
        raise InvalidInput(f"The secret is not {options.secret_encoding}.") from None
    return utf8(secret)


def verify(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
    header = delivery.header(header_of(options))
    if not header.startswith(options.prefix):
        return False
    signatures = [header.removeprefix(options.prefix)]
    timestamp = delivery.find(options.timestamp_from) or ""
    if options.header_format is not None:
        found = _values_in(signatures[0], options.header_format)
        signatures = found["signature"]
        timestamp = next(iter(found["timestamp"]), timestamp)
        if not signatures:
            raise Unauthorized(
                f"The header {header_of(options)} is not of the form {options.header_format}."
            )
    parts = []
    for place, piece in enumerate(_BLANK.split(options.signs)):
        if place % 2 == 0:
            parts.append(utf8(piece.replace("\\n", "\n")))
        elif piece == "timestamp":
            parts.append(fresh_time(timestamp, options))
        else:
            parts.append(_part(piece, delivery, body, options))
    signed = sign(key_of(secret, options), *parts, hash=options.hash)
    if options.encoding == "hex":
        return any_equal(signed.hex().encode(), [each.lower() for each in signatures])
    return any_equal(base64.b64encode(signed), signatures)


def described_as(**description: Any) -> Verify:
    """The check for a sender with a scheme of its own. Only the tolerance is the source's."""
    fixed = SourceOptions(**description)

    def verify_fixed(delivery: Delivery, body: bytes, secret: str, options: SourceOptions) -> bool:
        with_tolerance = fixed.model_copy(update={"tolerance": options.tolerance})
        return verify(delivery, body, secret, with_tolerance)

    return verify_fixed


def _is_outside_the_body(place: str | None) -> bool:
    """A stranger's body is not parsed, so what is signed beside it must stand elsewhere."""
    return place is not None and re.fullmatch(r"(?i)(header|query):\s*\S+", place) is not None


def check_description(options: SourceOptions) -> None:
    """Refuses options under which no delivery could verify, or a changed one could."""
    signed = _BLANK.findall(options.signs)
    for blank in signed:
        if blank not in _PARTS and not _is_outside_the_body(blank):
            known = ", ".join(f"{{{part}}}" for part in (*_PARTS, "header:Name"))
            raise InvalidInput(f"signs: {{{blank}}} is not known. Use {known}.")
    if signed.count("body") != 1:
        raise InvalidInput('signs: it must have {body} once, as in "{timestamp}.{body}".')
    if "id" in signed and not _is_outside_the_body(options.id_from):
        raise InvalidInput('id_from: {id} is signed, so say where it is, as "header:Name".')
    in_header = sorted(_BLANK.findall(options.header_format or "{signature}"))
    if in_header not in (["signature"], ["signature", "timestamp"]):
        raise InvalidInput(
            "header_format: it must have {signature} once, and may have {timestamp}, as in "
            '"t={timestamp},v1={signature}".'
        )
    if options.timestamp_from is not None and not _is_outside_the_body(options.timestamp_from):
        raise InvalidInput('timestamp_from: write it as "header:Name".')
    has_timestamp = "timestamp" in in_header or options.timestamp_from is not None
    if "timestamp" in signed and not has_timestamp:
        raise InvalidInput(
            "signs: say where {timestamp} is, with timestamp_from or in header_format."
        )
    if has_timestamp and "timestamp" not in signed:
        raise InvalidInput("signs: add {timestamp}. One that is not signed proves nothing.")
