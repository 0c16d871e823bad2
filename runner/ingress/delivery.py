"""A request from a sender, and what may come of it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from runner.errors import Unauthorized
from runner.guest import body as bodies
from runner.guest.exceptions import EventError
from runner.model.events import value_at, values_in
from runner.model.nesting import check_nesting
from runner.model.queries import Query

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

_JSON_START = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*+[\[{]")
_LINE_TYPES = ("ndjson", "jsonl", "jsonlines", "json-lines")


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
    content_type: str = ""
    """How the body is to be read. It is the header's value, unless the source knows better."""
    public_key: "RSAPublicKey | None" = None
    """For a sender that names its certificate, once that has been fetched."""

    @cached_property
    def query(self) -> Query:
        return Query(self.url.partition("?")[2])

    @property
    def json_type(self) -> str | None:
        """The content type under which a body that looks like JSON is parsed, else None."""
        kind = bodies.media_type(self.content_type)
        if kind.endswith(_LINE_TYPES):
            return bodies.JSON_LINES
        if bodies.is_json(kind):
            return self.content_type
        if kind == bodies.MULTIPART or not _JSON_START.match(self.body):
            return None
        charset = bodies.stated_charset(self.content_type)
        return f"application/json; charset={charset}" if charset else "application/json"

    @cached_property
    def as_json(self) -> Any:
        """The body as JSON, whatever it is labelled, or None. Safe before it is verified."""
        if (json_type := self.json_type) is None:
            return None
        try:
            check_nesting(self.body, json_type)
            return bodies.parse(self.body, json_type)
        except EventError:
            return None

    @cached_property
    def _any_values(self) -> Any:
        if self.as_json is not None:
            return self.as_json
        try:
            check_nesting(self.body, self.content_type)
            return values_in(self.body, self.content_type)
        except EventError:
            return None

    def forget_parsed(self) -> None:
        """A parsed body can be many times the size of its text."""
        for name in ("parsed", "as_json", "_any_values"):
            vars(self).pop(name, None)

    @cached_property
    def parsed(self) -> Any:
        """The parsed body, or None if it is unreadable.

        A genuine sender's unreadable body is not refused: the event's runs record the fault.
        """
        if bodies.is_json(self.content_type):
            return self.as_json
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
        """The text at "header:Name", at "query:name", or at a dotted path in `payload.event`."""
        return self._find(place, lambda: self.parsed)

    def find_in_any_body(self, place: str) -> str | None:
        """The same, but a path also looks into a multipart body, and into mislabelled JSON."""
        found = self._find(place, lambda: self._any_values)
        if found is None and self.json_type == bodies.JSON_LINES and len(self.as_json or ()) == 1:
            return self._find(place, lambda: self.as_json[0])  # a lone line is plain JSON too
        return found

    def _find(self, place: str | None, values: Callable[[], Any]) -> str | None:
        if place is None:
            return None
        kind, has_kind, name = place.partition(":")
        if has_kind and kind.lower() == "header":
            return self.headers.get(name.strip().lower()) or None
        if has_kind and kind.lower() == "query":
            return self.query.get(name.strip()) or None
        value = value_at(values(), place)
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
    confirm_at: str | None = None
    """A URL of the sender's own, which must be visited first."""
    warning: str | None = None

    @classmethod
    def of_text(cls, text: str) -> Self:
        return cls(text.encode(errors="replace"), {"content-type": "text/plain; charset=utf-8"})
