"""Turns an event's bytes into `payload.event`. The host uses the same code for `match`."""

from __future__ import annotations

import _json

from runner.guest.exceptions import EventError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
_JSON = "application/json"
JSON_LINES = "application/json; as=lines"
"""Lines of JSON that make a list even when there is only one."""
MAX_FORM_FIELDS = 100_000
_UNESCAPED_AT_ONCE = 64 << 10
_JSON_SPACE = " \t\r\n"
_CHARSET_FIELD = rb"(?:^|&)(?:charset|_charset_)=([\w.-]{1,40})(?:&|$)"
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


def is_charset(name: str) -> bool:
    # Python has codecs that are not charsets, and Punycode and IDNA take quadratic time.
    if any(word in name.lower() for word in ("puny", "idna", "escape")):
        return False
    try:
        "".encode(name)
    except (LookupError, ValueError):
        return False
    return True


def stated_charset(content_type: str) -> str | None:
    """The charset that `content_type` states, if Python knows it."""
    for parameter in content_type.lower().split(";")[1:]:
        name, _, value = parameter.partition("=")
        if name.strip() == "charset":
            charset = value.strip(" \t\"'")
            return charset if is_charset(charset) else None
    return None


def is_form_charset(name: str) -> bool:
    """A form that names its charset in ASCII cannot be in one such as UTF-16."""
    return is_charset(name) and "a=+".encode(name) == b"a=+"


def decode(body: bytes, content_type: str = "") -> str:
    """The body as text: by its byte order mark, else its stated charset, else UTF-8."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if body.startswith(mark):
            return body.decode(encoding)
    return body.decode(stated_charset(content_type) or "utf-8")


def parse_json(text: str) -> Any:
    text = text.strip(_JSON_SPACE)
    try:
        value, end = _scan(text, 0)
        if end == len(text):
            return value
    except (ValueError, StopIteration, SystemError):
        pass
    import json  # only its error message is wanted

    return json.loads(text, parse_constant=no_constant)


def _parse_lines(text: str) -> list[Any]:
    values = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip(_JSON_SPACE):
            try:
                values.append(parse_json(line))
            except ValueError as error:
                raise ValueError(f"line {number}: {getattr(error, 'msg', error)}") from None
    return values


def _parse_json_body(text: str) -> Any:
    """One value, or a list of those that stand on a line each."""
    try:
        return parse_json(text)
    except ValueError as error:
        if getattr(error, "msg", "") != "Extra data" or "\n" not in text.strip(_JSON_SPACE):
            raise
    return _parse_lines(text)


def _form_charsets(body: bytes, content_type: str) -> list[str]:
    """What the header states, then what the form's own field does, and last UTF-8.

    A field called `charset` may be mere data, so it must not cost a form that is valid UTF-8.
    """
    charsets = [charset] if (charset := stated_charset(content_type)) else []
    if b"charset" in body:
        import re

        field = re.search(_CHARSET_FIELD, body)
        if field and is_form_charset(field[1].decode()):
            charsets.append(field[1].decode())
    return list(dict.fromkeys([*charsets, "utf-8"]))


def _unescaped(text: bytes) -> bytes:
    """A piece at a time, since the library takes eighty times the memory of what it is given."""
    from urllib.parse import unquote_to_bytes

    pieces = []
    start = 0
    while start < len(text):
        end = text.find(b"%", start + _UNESCAPED_AT_ONCE)
        end = len(text) if end == -1 else end
        pieces.append(unquote_to_bytes(text[start:end].replace(b"+", b" ")))
        start = end
    return b"".join(pieces)


def form_fields(body: bytes, content_type: str) -> list[tuple[str, str]]:
    has_a_mark = any(body.startswith(mark) for mark, _ in _BYTE_ORDER_MARKS)
    if has_a_mark or not is_form_charset(stated_charset(content_type) or "utf-8"):
        body = decode(body, content_type).encode()
        content_type = FORM
    if body.count(b"&") >= MAX_FORM_FIELDS:
        raise ValueError(f"it has over {MAX_FORM_FIELDS:,} fields")
    halves = (field.partition(b"=") for field in body.split(b"&") if field)
    fields = [(_unescaped(name), _unescaped(value)) for name, _, value in halves]
    charsets = _form_charsets(body, content_type)
    for charset in charsets:
        try:
            return [(name.decode(charset), value.decode(charset)) for name, value in fields]
        except UnicodeError:
            continue
    raise ValueError(
        f"it is not valid {' or '.join(charsets)}, and names no other charset that is known here, "
        "in its Content-Type or in a `charset` field"
    )


def grouped(fields: list[tuple[str, str]]) -> dict[str, Any]:
    """The fields by name, with a list for a name that is repeated."""
    values: dict[str, list[str]] = {}
    for name, value in fields:
        values.setdefault(name, []).append(value)
    return {name: found[0] if len(found) == 1 else found for name, found in values.items()}


def _parse_form(body: bytes, content_type: str) -> Any:
    fields = form_fields(body, content_type)
    form = grouped(fields)
    if list(form) == ["payload"]:  # some senders wrap their JSON in a form with this one field
        _, payload = fields[0]
        if payload.lstrip().startswith(("{", "[")):
            return parse_json(payload)
    return form


def unreadable(kind: str, error: Exception) -> EventError:
    return EventError(
        f"The event's body cannot be read as {kind}: {error}. "
        "Send a valid body, or the Content-Type that it really has."
    )


def parse(body: bytes, content_type: str) -> Any:
    """JSON values, a dict for a form, else text or bytes. An empty JSON body is None."""
    is_json_object = content_type in ("", _JSON) and body[:2] == b'{"'
    kind = _JSON if is_json_object else media_type(content_type)
    try:
        if is_json_object:  # a short cut: the general way has a fork copy a dozen more pages
            return _parse_json_body(body.decode())
        if is_json(kind):
            text = decode(body, content_type)
            if content_type == JSON_LINES:
                return _parse_lines(text)
            return _parse_json_body(text) if text and not text.isspace() else None
        if kind == FORM:
            return _parse_form(body, content_type)
    except (ValueError, LookupError, RecursionError) as error:
        raise unreadable(kind, error) from None
    if kind.startswith("text/") or kind.endswith("xml") or "charset" in content_type.lower():
        try:
            return decode(body, content_type)
        except ValueError:
            pass
    return body
