"""What every record shares: names, units, time and JSON."""

import hashlib
import json
import re
import secrets
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeVar

import pydantic_core
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
)

from runner.errors import InvalidInput

FORMAT = 1
"""The version of everything that is stored. A change to a stored shape needs a migration."""

TENANT = r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}"
NAME = r"[a-z0-9][a-z0-9_-]{0,62}"
_TENANT = re.compile(TENANT)

TenantName = Annotated[str, Field(pattern=f"^{TENANT}$")]
Name = Annotated[str, Field(pattern=f"^{NAME}$")]

T = TypeVar("T")


class _Model(BaseModel):
    if TYPE_CHECKING:  # so that `record and record.field` is known never to give the record

        def __bool__(self) -> Literal[True]: ...


class Record(_Model):
    """Something stored or replied. Unknown fields are ignored, since later releases add some."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Input(_Model):
    """Something that a person wrote, where an unknown field is a mistake."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")


class Page(Record, Generic[T]):
    items: list[T]
    next: str | None = None


def is_tenant(text: str) -> bool:
    return _TENANT.fullmatch(text) is not None


def check_tenant(text: str) -> str:
    if not is_tenant(text):
        raise InvalidInput(
            f"{text[:140]!r} is not a tenant name. Use 1 to 128 letters, digits, '_' and '-', "
            "starting with a letter or a digit."
        )
    return text


def check_name(text: str, what: str) -> str:
    if not re.fullmatch(NAME, text):
        raise InvalidInput(
            f"{text[:80]!r} is not a valid {what} name. Use 1 to 63 lower-case letters, digits, "
            "'_' and '-', starting with a letter or a digit."
        )
    return text


_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}


def _quantity(value: object, units: dict[str, Any], example: str) -> float:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?)\s*([a-z]*)", str(value).strip().lower())
    if not found or found[2] not in units:
        raise ValueError(f"write it like {example}")
    return float(float(found[1]) * units[found[2]])


def parse_duration(value: object) -> float:
    return _quantity(value, _SECONDS, '"500ms", "20s", "5m", "6h" or "14d"')


def parse_size(value: object) -> int:
    return int(_quantity(value, _BYTES, '"512KiB", "256MiB" or "10GB"'))


def show_duration(seconds: float) -> str:
    for unit in ("d", "h", "m"):
        if seconds >= _SECONDS[unit] and seconds % _SECONDS[unit] == 0:
            return f"{seconds / _SECONDS[unit]:g}{unit}"
    return f"{seconds:g}s"


def show_size(size: int) -> str:
    for unit in ("GiB", "GB", "MiB", "MB", "KiB"):
        if size and size % _BYTES[unit.lower()] == 0:
            return f"{size // _BYTES[unit.lower()]}{unit}"
    return f"{size:,} bytes"


_NUMBER_OR_TEXT = WithJsonSchema({"anyOf": [{"type": "number"}, {"type": "string"}]})
Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0), _NUMBER_OR_TEXT]
Size = Annotated[int, BeforeValidator(parse_size), Field(gt=0), _NUMBER_OR_TEXT]
Lowered = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def stamp(seconds: float) -> str:
    """A time as every record writes it."""
    whole, milliseconds = divmod(round(seconds * 1_000_000) // 1000, 1000)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(whole)) + f".{milliseconds:03}Z"


def now() -> datetime:
    return datetime.now(UTC)


Time = Annotated[
    datetime,
    AfterValidator(lambda value: value if value.tzinfo else value.replace(tzinfo=UTC)),
    PlainSerializer(lambda value: stamp(value.timestamp())),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]


def new_id(prefix: str) -> str:
    """Unique, and in order of time."""
    return f"{prefix}_{time.time_ns() // 1_000_000:011x}{secrets.token_hex(7)}"


def digest(*parts: object) -> str:
    """A name for outside text that is safe in a subject or a path."""
    return hashlib.blake2b(dumps(parts), digest_size=16).hexdigest()


def _simpler(value: object) -> Any:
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
            value, default=_simpler, ensure_ascii=False, indent=indent, separators=separators
        )
        return text.encode("utf-8", "backslashreplace")


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def loads(data: bytes | str) -> Any:
    try:
        return pydantic_core.from_json(data, allow_inf_nan=False)
    except (ValueError, TypeError):
        try:
            return json.loads(data, parse_constant=_no_constant)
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
