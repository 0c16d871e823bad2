"""A request from a sender, and what may come of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from runner.errors import Unauthorized
from runner.guest import body as bodies
from runner.guest.exceptions import EventError
from runner.model.events import value_at


@dataclass
class Delivery:
    """A request as it came. Header names are in lower case."""

    method: str
    url: str
    """As the sender wrote it, which behind a proxy is not what we see."""
    headers: Mapping[str, str]
    body: bytes
    """Inflated."""
    sent: bytes
    """As it was on the wire."""

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")

    @cached_property
    def parsed(self) -> Any:
        """None if it is unreadable: the sender is genuine, so its runs record that."""
        try:
            return bodies.parse(self.body, self.content_type)
        except EventError:
            return None

    def header(self, *names: str) -> str:
        for name in names:
            if value := self.headers.get(name):
                return value
        raise Unauthorized(f"The header {names[0]} is missing. Is the source's scheme right?")

    def find(self, place: str | None) -> str | None:
        """The text at "header:Name", or at a dotted path in the body."""
        if place is None:
            return None
        if place.lower().startswith("header:"):
            return self.headers.get(place[7:].strip().lower()) or None
        value = value_at(self.parsed, place)
        return str(value) if type(value) in (str, int) and value != "" else None


@dataclass
class Item:
    """One event in a delivery."""

    type: str | None
    id: str | None
    body: bytes | None = None
    duplicate_key: str | None = None


@dataclass
class Handshake:
    """An answer that a sender wants before it sends events."""

    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
