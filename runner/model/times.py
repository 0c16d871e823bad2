"""Times, as every record writes them."""

import time
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, PlainSerializer, WithJsonSchema


def stamp(seconds: float) -> str:
    """A time as every record writes it."""
    whole, milliseconds = divmod(round(seconds * 1_000_000) // 1000, 1000)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(whole)) + f".{milliseconds:03}Z"


Time = Annotated[
    datetime,
    AfterValidator(lambda value: value if value.tzinfo else value.replace(tzinfo=UTC)),
    PlainSerializer(lambda value: stamp(value.timestamp())),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
