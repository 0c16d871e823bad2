"""JSON that loses nothing, and text that is safe to show."""

import json
import re
from typing import Any

import pydantic_core
from pydantic import BaseModel

from runner.guest.body import no_constant


def _jsonable(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump()
    return pydantic_core.to_jsonable_python(value)


def dumps(value: object, *, indent: int | None = None) -> bytes:
    """JSON that keeps every digit and every character, a lone surrogate included."""
    try:
        return pydantic_core.to_json(value, indent=indent, inf_nan_mode="null")
    except (pydantic_core.PydanticSerializationError, UnicodeError):
        separators = (",", ": " if indent else ":")
        text = json.dumps(
            value, default=_jsonable, ensure_ascii=False, indent=indent, separators=separators
        )
        return text.encode("utf-8", "backslashreplace")


def loads(data: bytes | str) -> Any:
    try:
        return pydantic_core.from_json(data, allow_inf_nan=False, cache_strings="keys")
    except (ValueError, TypeError):
        try:
            return json.loads(data, parse_constant=no_constant)
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None


def printable(text: str) -> str:
    """Text for a terminal, a database or a span: control characters are spelled out."""
    if text.isprintable():
        return text
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda found: ascii(found[0])[1:-1],
        text,
    )


def header_text(value: str) -> str:
    """Reads a header as UTF-8, which is what senders write, though it was decoded as Latin-1."""
    try:
        return value if value.isascii() else value.encode("latin-1").decode()
    except UnicodeError:
        return value
