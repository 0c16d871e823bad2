"""A request from a sender, and what may come of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from runner.errors import Unauthorized
from runner.guest import body as bodies
from runner.guest.exceptions import EventError
from runner.model.events import value_at

_HEADER_PLACE = "header:"


@dataclass
class Delivery:
    """A request as it came. Header names are in lower case."""

    method: str
    url: str
    """The URL that the sender used. Behind a proxy, it is not the one that reaches us."""
    headers: Mapping[str, str]
    body: bytes
    """The body, inflated."""
    sent: bytes
    """The body as it was on the wire."""

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")

    @cached_property
    def parsed(self) -> Any:
        """The parsed body, or None if it is unreadable.

        A genuine sender's unreadable body is not refused: the event's runs record the fault.
        """
        try:
            return bodies.parse(self.body, self.content_type)
        except EventError:
            return None

    def header(self, *names: str) -> str:
        """The first of these headers that has a value. With none, the delivery is refused."""
        for name in names:
            if value := self.headers.get(name):
                return value
        raise Unauthorized(f"The header {names[0]} is missing. Is the source's scheme right?")

    def find(self, place: str | None) -> str | None:
        """The text at "header:Name", or at a dotted path in the body."""
        if place is None:
            return None
        if place.lower().startswith(_HEADER_PLACE):
            name = place[len(_HEADER_PLACE) :].strip().lower()
            return self.headers.get(name) or None
        value = value_at(self.parsed, place)
        return str(value) if type(value) in (str, int) and value != "" else None


@dataclass
class Item:
    """One event in a delivery."""

    type: str | None
    id: str | None
    body: bytes | None = None
    """The event's own body, if it is one of a batch."""
    duplicate_key: str | None = None
    """What duplicates are recognised by, if not by the ID."""


@dataclass
class Handshake:
    """An answer that a sender wants before it sends events."""

    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
