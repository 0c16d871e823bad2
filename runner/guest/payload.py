"""The one argument of a handler."""

from __future__ import annotations

from runner.guest.body import parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Meta(dict):  # type: ignore[type-arg]
    """Facts about the event and the run. Read them as attributes or as keys."""

    __slots__ = ()

    event_id: str
    type: str
    source: str
    tenant: str
    correlation_id: str
    run_id: str
    attempt: int
    headers: dict[str, str]
    """The sender's headers, less credentials, with names in lower case."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            try:
                return self[name]
            except KeyError:
                raise AttributeError(f"payload.meta has no {name!r}") from None


class Payload:
    """An event, with the installation's iparams."""

    __slots__ = ("_content_type", "_event", "body", "connections", "iparams", "meta", "secrets")

    def __init__(
        self, body: bytes, content_type: str, iparams: dict[str, Any], meta: dict[str, Any]
    ) -> None:
        self.body = body
        """The exact bytes that were sent."""
        self.iparams = iparams
        self.meta = Meta(meta)
        self.secrets: dict[str, str] = {}
        """The app's own, by name."""
        self.connections: dict[str, dict[str, Any]] = {}
        """For each connection, the fields that its `account` names. Never a token."""
        self._content_type: str | None = content_type
        """None once the body has been parsed."""

    @property
    def event(self) -> Any:
        """The parsed body: JSON values, a dict for a form, else text or bytes."""
        if self._content_type is not None:
            self._event = parse(self.body, self._content_type)
            self._content_type = None
        return self._event

    def __repr__(self) -> str:
        return f"<Payload {self.meta.get('type')!r}, {len(self.body)} bytes>"
