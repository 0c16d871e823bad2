"""Times, as every record writes them."""

import time
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, PlainSerializer, WithJsonSchema


def stamp(seconds: float) -> str:
    """A time as every record writes it."""
    whole, milliseconds = divmod(round(seconds * 1_000_000) // 1000, 1000)
    return f"{_to_the_second(whole)}.{milliseconds:03}Z"


def just_after(seconds: float) -> datetime:
    """A time that is later than `seconds`, even once it is written to the millisecond."""
    return datetime.fromtimestamp(round(seconds + 0.002, 3), UTC)


@lru_cache(16)  # a busy worker writes the same second a thousand times
def _to_the_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


Time = Annotated[
    datetime,
    AfterValidator(lambda value: value if value.tzinfo else value.replace(tzinfo=UTC)),
    PlainSerializer(lambda value: stamp(value.timestamp())),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
