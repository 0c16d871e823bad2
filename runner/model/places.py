"""Names for stored messages that stay true after a power loss.

A stream that has lost its last writes gives their sequence numbers out again. So a number alone
does not name a message. Whatever refers to another stream also keeps the message's time, or its ID.
"""

from typing import NamedTuple


class Place(NamedTuple):
    """A message, by its sequence number and the time at which it was stored."""

    seq: int = 0
    time: float | None = None
    """None where the first release kept only the number."""


class Receipt(NamedTuple):
    """A message that we published, by its sequence number and its ID."""

    seq: int = 0
    id: str = ""
