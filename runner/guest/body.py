"""Turns an event's bytes into `payload.event`. The host uses the same code for `match`."""

from __future__ import annotations

import _json

from runner.guest.exceptions import EventError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORM = "application/x-www-form-urlencoded"
_JSON = "application/json"
MAX_FORM_FIELDS = 100_000
_BYTE_ORDER_MARKS = (
    (b"\xef\xbb\xbf", "utf-8-sig"),
    (b"\xff\xfe", "utf-16"),
    (b"\xfe\xff", "utf-16"),
)


def no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


class _Grammar:
    """The settings that the C scanner reads, in place of a `json.JSONDecoder`."""

    strict = True
    object_hook = object_pairs_hook = None
    parse_float = float
    parse_int = int
    parse_constant = staticmethod(no_constant)


_make_scanner: Any = _json.make_scanner
_scan = _make_scanner(_Grammar)


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower() or _JSON


def is_json(content_type: str) -> bool:
    return media_type(content_type).endswith(("/json", "+json"))


def _charset(content_type: str) -> str:
    """The charset that `content_type` states, if Python knows it, else UTF-8."""
    for parameter in content_type.lower().split(";")[1:]:
        name, _, value = parameter.partition("=")
        # Punycode and IDNA are not charsets, and take quadratic time.
        if name.strip() == "charset" and "puny" not in value and "idna" not in value:
            charset = value.strip(" \t\"'")
            try:
                "".encode(charset)
            except (LookupError, ValueError):
                break
            return charset
    return "utf-8"


def decode(body: bytes, content_type: str = "") -> str:
    """The body as text: by its byte order mark, else its stated charset, else UTF-8."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if body.startswith(mark):
            return body.decode(encoding)
    return body.decode(_charset(content_type))


def parse_json(text: str) -> Any:
    text = text.strip(" \t\r\n")
    try:
        value, end = _scan(text, 0)
        if end == len(text):
            return value
    except (ValueError, StopIteration, SystemError):
        pass
    import json  # only its error message is wanted

    return json.loads(text, parse_constant=no_constant)


def form_fields(body: bytes, content_type: str) -> list[tuple[str, str]]:
    from urllib.parse import parse_qsl

    return parse_qsl(
        decode(body, content_type),
        keep_blank_values=True,
        encoding=_charset(content_type),
        max_num_fields=MAX_FORM_FIELDS,
    )


def _parse_form(body: bytes, content_type: str) -> Any:
    values: dict[str, list[str]] = {}
    for name, value in form_fields(body, content_type):
        values.setdefault(name, []).append(value)
    if list(values) == ["payload"]:  # some senders wrap their JSON in a form with this one field
        payload = values["payload"][0]
        if payload.lstrip().startswith(("{", "[")):
            return parse_json(payload)
    return {name: found[0] if len(found) == 1 else found for name, found in values.items()}


def parse(body: bytes, content_type: str) -> Any:
    """JSON values, a dict for a form, else text or bytes. An empty JSON body is None."""
    is_json_object = content_type in ("", _JSON) and body[:2] == b'{"'
    kind = _JSON if is_json_object else media_type(content_type)
    try:
        if is_json_object:  # a short cut: the general way has a fork copy a dozen more pages
            return parse_json(body.decode())
        if is_json(kind):
            text = decode(body, content_type)
            return parse_json(text) if text and not text.isspace() else None
        if kind == FORM:
            return _parse_form(body, content_type)
    except (ValueError, LookupError, RecursionError) as error:
        raise EventError(
            f"The event's body cannot be read as {kind}: {error}. "
            "Send a valid body, or the Content-Type that it really has."
        ) from None
    if kind.startswith("text/") or kind.endswith("xml") or "charset" in content_type.lower():
        try:
            return decode(body, content_type)
        except ValueError:
            pass
    return body
