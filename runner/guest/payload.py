"""The one argument of a handler."""

from __future__ import annotations

from runner.guest.body import parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_UNPARSED = object()


class _Facts(dict):  # type: ignore[type-arg]
    """A dict whose keys can be read as attributes too."""

    __slots__ = ()
    _called = ""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            try:
                return self[name]
            except KeyError:
                raise AttributeError(f"{self._called} has no {name!r}") from None


class Meta(_Facts):
    """Facts about the event and the run. Read them as attributes or as keys."""

    __slots__ = ()
    _called = "payload.meta"

    event_id: str
    type: str
    source: str
    tenant: str
    correlation_id: str
    run_id: str
    attempt: int
    headers: dict[str, str]
    """The sender's headers, less credentials, with names in lower case."""
    query: dict[str, Any]
    """The query of the sender's URL, less credentials, with a list for a repeated name."""


class File(_Facts):
    """A file in a multipart body. Read its parts as attributes or as keys."""

    __slots__ = ()
    _called = "A file"

    field: str
    name: str
    """As the sender gave it, so do not trust it as a path."""
    type: str
    bytes: bytes


class Payload:
    """An event, with the installation's iparams."""

    __slots__ = (
        "_content_type",
        "_event",
        "_form",
        "body",
        "connections",
        "iparams",
        "meta",
        "secrets",
    )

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
        self._content_type = content_type
        self._event: Any = _UNPARSED
        self._form: tuple[dict[str, Any], list[File]] | None = None

    @property
    def event(self) -> Any:
        """The parsed body: JSON values, a dict for a form, else text or bytes."""
        if self._event is _UNPARSED:
            self._event = parse(self.body, self._content_type)
        return self._event

    @property
    def form(self) -> dict[str, Any]:
        """The fields of a form or a multipart body, with a list for a repeated name."""
        return self._parsed_form()[0]

    @property
    def files(self) -> list[File]:
        """The files of a multipart body, in their order."""
        return self._parsed_form()[1]

    def _parsed_form(self) -> tuple[dict[str, Any], list[File]]:
        if self._form is None:
            from runner.guest.forms import parse_form

            fields, files = parse_form(self.body, self._content_type)
            self._form = (fields, [File(each) for each in files])
        return self._form

    def __repr__(self) -> str:
        return f"<Payload {self.meta.get('type')!r}, {len(self.body)} bytes>"
