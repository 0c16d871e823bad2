"""Durations and sizes, as people write them."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from runner.guest.exceptions import UNITS

_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}


def _quantity(value: object, units: Mapping[str, float], example: str) -> float:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?)\s*([a-z]*)", str(value).strip().lower())
    if not found or found[2] not in units:
        raise ValueError(f"write it like {example}")
    number, unit = found.groups()
    return float(number) * units[unit]


def parse_duration(value: object) -> float:
    return _quantity(value, UNITS, '"500ms", "20s", "5m", "6h" or "14d"')


def parse_size(value: object) -> int:
    return int(_quantity(value, _BYTES, '"512KiB", "256MiB" or "10GB"'))


def show_duration(seconds: float) -> str:
    for unit in ("d", "h", "m"):
        if seconds >= UNITS[unit] and seconds % UNITS[unit] == 0:
            return f"{seconds / UNITS[unit]:g}{unit}"
    return f"{seconds:g}s"


def show_size(size: int) -> str:
    for unit in ("GiB", "GB", "MiB", "MB", "KiB"):
        unit_size = _BYTES[unit.lower()]
        if size and size % unit_size == 0:
            return f"{size // unit_size}{unit}"
    return f"{size:,} bytes"


_NUMBER_OR_TEXT = WithJsonSchema({"anyOf": [{"type": "number"}, {"type": "string"}]})
Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0), _NUMBER_OR_TEXT]
Size = Annotated[int, BeforeValidator(parse_size), Field(gt=0), _NUMBER_OR_TEXT]
