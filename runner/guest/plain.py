"""Converts what a handler hands over into JSON values, as pydantic would."""

from __future__ import annotations

import sys

from runner.guest.exceptions import OutputError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_DEPTH = 128
FIELD = "field"
"""The name for a log field. Logging must not use up an iterator, so none is read there."""
_MAX_INTEGER_BITS = 13_000  # just under the 4,300 digits that Python reads back
_STEPS_SHOWN = 11


def plain(value: object, name: str) -> Any:
    """`value` as JSON values, or an OutputError that calls it `name`, such as "result"."""
    return _convert(value, [name], set())


def _refuse(path: list[Any], problem: str) -> OutputError:
    name, *steps = path
    place = "".join(f"[{step!r}]" for step in steps[:_STEPS_SHOWN])
    if len(steps) > _STEPS_SHOWN:
        place += "..."
    return OutputError(f"{name}{place} {problem}")


def _is(value: object, module: str, name: str) -> bool:
    """`isinstance`, without loading a module that the handler never used."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _convert(value: Any, path: list[Any], parents: set[int]) -> Any:
    """`path` is the name and the keys that lead to `value`. `parents` has its containers' IDs."""
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is int:
        if value.bit_length() > _MAX_INTEGER_BITS:
            raise _refuse(path, "is an integer of over 3,900 digits. Use text.")
        return value
    if kind is float:
        if value - value != 0:  # NaN or an infinity
            raise _refuse(path, f"is {value}, which JSON cannot hold. Use None or text.")
        return value
    if id(value) in parents:
        raise _refuse(path, "contains itself. Break the cycle.")
    if len(parents) > MAX_DEPTH:
        raise _refuse(path, f"is nested deeper than the limit of {MAX_DEPTH} levels.")
    parents.add(id(value))
    if kind is dict:
        result: Any = {}
        for key, item in value.items():
            path.append(key)
            name = key if type(key) is str else _key(_convert(key, path, parents))
            result[name] = _convert(item, path, parents)
            path.pop()
    elif kind is list or kind is tuple:
        result = []
        for position, item in enumerate(value):
            path.append(position)
            result.append(_convert(item, path, parents))
            path.pop()
    else:
        result = _convert(_simpler(value, path), path, parents)
    parents.remove(id(value))
    return result


def _key(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_key, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _sorted(items: Any) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


def _simpler(value: Any, path: list[Any]) -> Any:
    """One step from a rich value toward JSON."""
    if _is(value, "enum", "Enum"):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, set | frozenset):
        return _sorted(value)
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except ValueError:
            raise _refuse(path, "is bytes that are not UTF-8. Use base64.") from None
    if _is(value, "datetime", "timedelta"):
        return _duration(value)
    if _is(value, "datetime", "date") or _is(value, "datetime", "time"):
        text = value.isoformat()
        if text.endswith("+00:00"):
            return text.removesuffix("+00:00") + "Z"
        return text
    if _is(value, "decimal", "Decimal") and not value.is_finite():
        return float("nan")
    if _is(value, "pydantic.main", "BaseModel") or _is(value, "pydantic.v1.main", "BaseModel"):
        try:
            if not hasattr(value, "model_dump"):  # version 1
                return sys.modules["json"].loads(value.json())
            return _with_sorted_sets(value.model_dump(mode="json"), value.model_dump())
        except ValueError as error:
            raise _refuse(path, f"cannot be converted: {error}") from None
    if _is(value, "re", "Pattern"):
        return value.pattern
    if any(_is(value, module, name) for module, name in _AS_TEXT):
        return str(value)
    if hasattr(type(value), "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
    if _is(value, "_collections_abc", "Mapping"):
        return dict(value)
    if isinstance(value, list | tuple) or _is(value, "collections", "deque"):
        return list(value)
    if path[0] != FIELD and _is(value, "_collections_abc", "Iterator"):
        return list(value)
    raise _refuse(
        path, f"is a {type(value).__name__}, which JSON cannot hold. Use a dict, a list or text."
    )


_AS_TEXT = (
    ("decimal", "Decimal"),
    ("uuid", "UUID"),
    ("fractions", "Fraction"),
    ("pathlib", "PurePath"),
    ("ipaddress", "_IPAddressBase"),
    ("pydantic.networks", "_BaseUrl"),
    ("pydantic.types", "SecretStr"),
)


def _with_sorted_sets(dumped: Any, native: Any) -> Any:
    """pydantic's JSON form of a model, with the lists that were sets put in order."""
    if dumped is None and isinstance(native, float) and native - native != 0:
        return native  # pydantic made None of a NaN or an infinity, which must be refused
    if isinstance(dumped, list) and isinstance(native, set | frozenset):
        return _sorted(dumped)
    if isinstance(dumped, dict) and isinstance(native, dict) and len(dumped) == len(native):
        values = map(_with_sorted_sets, dumped.values(), native.values())
        return dict(zip(dumped, values, strict=True))
    if isinstance(dumped, list) and isinstance(native, list | tuple) and len(dumped) == len(native):
        return list(map(_with_sorted_sets, dumped, native))
    return dumped


def _duration(span: Any) -> str:
    """A timedelta in the form of ISO 8601, such as "P1DT2H"."""
    size = abs(span)
    years, days = divmod(size.days, 365)
    hours, rest = divmod(size.seconds, 3600)
    minutes, whole = divmod(rest, 60)
    seconds = f"{whole}.{size.microseconds:06}".rstrip("0").rstrip(".")
    date = _part(years, "Y") + _part(days, "D")
    time = _part(hours, "H") + _part(minutes, "M")
    if seconds != "0" or not (date or time):
        time += f"{seconds}S"
    sign = "-" if span.days < 0 else ""
    return f"{sign}P{date}T{time}" if time else f"{sign}P{date}"


def _part(count: int, unit: str) -> str:
    return f"{count}{unit}" if count else ""
