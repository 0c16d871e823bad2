"""Turns a form or a multipart body into `payload.form` and `payload.files`.

The host uses the same code for `match`. A sandbox has only the standard library, whose `email`
parser is slow to import, and takes quadratic time on a hostile header.
"""

from __future__ import annotations

import binascii
import re
from urllib.parse import unquote

from runner.guest import body as bodies

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

MAX_PARTS = 10_000
MAX_PART_HEAD = 8 << 10
_MAX_BOUNDARY = 200
_MAX_CHARSETS_FIELD = 8 << 10
_PARAMETER = re.compile(r';\s*+([\w*-]++)\s*+=\s*+(?:"((?:\\.|[^"\\])*+)"|([^;]*+))')
_BLANK_LINE = re.compile(rb"\n\r?\n")
_ESCAPED = re.compile(r'\\(["\\])')
_FOLD = re.compile(r"\r?\n[ \t]")


def _parameters(header: str) -> dict[str, str]:
    """Those after the first `;`. One such as `filename*` takes the place of `filename`."""
    found = {}
    for name, quoted, bare in _PARAMETER.findall(header):
        found[name.lower()] = _ESCAPED.sub(r"\1", quoted) if quoted else bare.strip()
    for name in ("name", "filename"):
        charset, _, rest = found.get(f"{name}*", "").partition("'")
        if rest and bodies.is_charset(charset):
            found[name] = unquote(rest.partition("'")[2], charset, "strict")
    return found


def _split(body: bytes, boundary: str) -> Iterator[bytes]:
    """Each part, from the line break that ends its boundary."""
    if not 0 < len(boundary) <= _MAX_BOUNDARY:
        raise ValueError(f"its Content-Type names no boundary of 1 to {_MAX_BOUNDARY} characters")
    marker = b"--" + re.escape(boundary.encode())
    boundaries = re.finditer(rb"(?m)^(?:\xef\xbb\xbf)?" + marker + rb"(--)?[ \t]*+\r?$", body)
    start = None
    for count, found in enumerate(boundaries):
        if count > MAX_PARTS:
            raise ValueError(f"it has over {MAX_PARTS:,} parts")
        if start is not None:
            # The line break before a boundary belongs to it, and is of the kind that follows one.
            line_break = 2 if body[start - 1 : start] == b"\r" else 1
            yield body[start : found.start() - line_break]
        if found[1]:
            return
        start = found.end()
    raise ValueError("its last boundary is missing, so it may have been cut short")


def _head_and_content(part: bytes) -> tuple[dict[str, str], bytes]:
    blank_line = _BLANK_LINE.search(part, 0, MAX_PART_HEAD)
    if blank_line is not None:
        head = part[: blank_line.start()]
        content = part[blank_line.end() :]
    elif len(part) < MAX_PART_HEAD and part.endswith(b"\n"):
        head = part
        content = b""
    else:
        raise ValueError(f"a part's headers do not end within {MAX_PART_HEAD >> 10}KiB")
    headers = {}
    # A file's name in an old charset must not cost the whole form, so its bytes are spelled out.
    for line in _FOLD.sub(" ", head.decode(errors="backslashreplace")).split("\n"):
        name, _, value = line.partition(":")
        headers[name.strip().lower()] = value.strip()
    encoding = headers.get("content-transfer-encoding", "").lower()
    if encoding == "base64":
        content = binascii.a2b_base64(content)
    elif encoding == "quoted-printable":
        content = binascii.a2b_qp(content)
    return headers, content


def _is_text(content_type: str) -> bool:
    kind = bodies.media_type(content_type)
    return kind.startswith("text/") or kind.endswith(("json", "xml"))


def _named_charsets(values: dict[str, bytes]) -> dict[str, Any]:
    """The charsets that fields give: SendGrid's by each field's name, and a whole form's by ""."""
    charsets: dict[str, Any] = {}
    if len(listed := values.get("charsets", b"")) < _MAX_CHARSETS_FIELD and listed[:1] == b"{":
        try:
            charsets = bodies.parse_json(listed.decode())
        except (ValueError, RecursionError):
            pass  # it is an ordinary field of that name
    charsets[""] = values.get("_charset_", values.get("charset", b""))[:40].decode("latin-1")
    return charsets


def _as_text(
    texts: list[tuple[str, str, bytes]], content_type: str, strict: bool
) -> dict[str, Any]:
    """`texts` has each field's name, content type and bytes."""
    named = _named_charsets({name: content for name, _, content in texts})
    fields = []
    for name, own_type, content in texts:
        choices = (
            bodies.stated_charset(own_type),
            named.get(name),
            named[""],
            bodies.stated_charset(content_type),
            "utf-8",
        )
        charset = next(each for each in choices if type(each) is str and bodies.is_charset(each))
        try:
            fields.append((name, content.decode(charset)))
        except UnicodeError:
            if strict:
                raise ValueError(f"its field {name[:80]!r} is not valid {charset}") from None
    return bodies.grouped(fields)


def _parse_multipart(
    body: bytes, content_type: str, strict: bool
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    texts = []
    files = []
    for part in _split(body, _parameters(content_type).get("boundary", "")):
        headers, content = _head_and_content(part)
        about = _parameters(headers.get("content-disposition", ""))
        if "name" not in about and "filename" not in about:
            raise ValueError("a part has no name in its Content-Disposition")
        field = about.get("name", "")
        kind = headers.get("content-type", "")
        if "filename" not in about and _is_text(kind):
            texts.append((field, kind, content))
        elif about.get("filename") or content:  # a browser sends a file input that was left empty
            kind = kind or "application/octet-stream"
            name = about.get("filename", "")
            files.append({"field": field, "name": name, "type": kind, "bytes": content})
    return _as_text(texts, content_type, strict), files


def parse_form(
    body: bytes, content_type: str, strict: bool = True
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The fields and the files. A body of any other type has neither.

    Unless `strict`, a multipart field that cannot be decoded is left out, and spares the others.
    """
    kind = bodies.media_type(content_type)
    try:
        if kind == bodies.FORM:
            return bodies.grouped(bodies.form_fields(body, content_type)), []
        if kind == bodies.MULTIPART:
            return _parse_multipart(body, content_type, strict)
    except (ValueError, LookupError) as error:
        raise bodies.unreadable(kind, error) from None
    return {}, []
