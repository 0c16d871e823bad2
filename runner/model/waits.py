"""What a suspended run waits for: a time, a decision, an event, a secret or a connection."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from runner.guest.exceptions import EventError
from runner.model.base import Record
from runner.model.events import Event, value_at
from runner.model.names import digest
from runner.model.times import Time, stamp

TIME = "time"
DECISION = "decision"
EVENT = "event"
SECRET = "secret"
CONNECTION = "connection"
HOLD = "hold"
FOR_SETUP = (SECRET, CONNECTION, HOLD)
"""The kinds that last until something about the installation is mended."""
DEBOUNCE = "debounce"
"""Only shown: such a run is queued, and has not begun."""

AWAITING_APPROVAL = "awaiting_approval"
WAITING = "waiting"
SUSPENDED = (AWAITING_APPROVAL, WAITING)
"""The statuses of a run that waits. Each is also the kind of the fault that stops its handler."""


def fingerprint(values: Iterable[Any]) -> str:
    """The same for values that are equal as JSON. They may be secret, and so are not kept."""
    plain = [int(each) if type(each) is float and each.is_integer() else each for each in values]
    return digest(*plain) if plain else ""


def fingerprint_at(event: Event, paths: Sequence[str]) -> str | None:
    """None for an event that cannot be read."""
    try:
        parsed = event.parsed()
    except EventError:
        return None
    values = [value_at(parsed, path) for path in paths]
    if any(isinstance(each, dict | list | bytes) for each in values):
        return None
    return fingerprint(values)


class WaitingFor(Record):
    """What a run waits for, as people are shown it."""

    kind: str
    """`time`, `event`, `debounce`, `secret`, `connection` or `hold`."""
    name: str = ""
    """The name of the wait, the secret or the connection. For a hold, its cause."""
    until: Time | None = None
    """When it is over in any case."""
    event_type: str | None = None
    match: str | None = None

    def __str__(self) -> str:
        if self.kind == SECRET:
            return f"the app's developer to set the secret {self.name}"
        if self.kind == HOLD:
            return f"the end of a hold ({self.name})"
        if self.until is None:
            return f"the tenant to connect {self.name}"
        until = stamp(self.until.timestamp())
        if self.kind == DEBOUNCE:
            return f"newer events, until {until}"
        if self.kind != EVENT:
            return f"{until} ({self.name})"
        where = f" with {self.match}" if self.match else ""
        return f"{self.event_type}{where}, until {until} ({self.name})"


class Wait(NamedTuple):
    """A wait holds no process and uses no attempt. Once it is over, the handler starts again."""

    kind: str
    subject: str = ""
    """The ID of the approval, or the type of the event."""
    until: float | None = None
    """When the wait is over in any case. An approval has an expiry of its own."""
    after: int = 0
    """Only an event that was stored after this one ends the wait."""
    after_time: float | None = None
    """When that was the tenant's last event. A power loss may give its number to a later one."""
    name: str = ""
    paths: tuple[str, ...] = ()
    values: str = ""
    """The fingerprint that an event must have at `paths`."""
    shown_match: str = ""

    @classmethod
    def read(cls, fields: dict[str, Any]) -> Self:
        """From a stored record, to which a later release may have added keys."""
        known = {name: value for name, value in fields.items() if name in cls._fields}
        known["paths"] = tuple(known.get("paths", ()))
        return cls(**known)

    def has_not_seen(self, event: Event) -> bool:
        is_later = self.after_time is not None and event.stored_at > self.after_time
        return event.seq > self.after or is_later

    def shown(self) -> WaitingFor | None:
        if self.kind in FOR_SETUP:
            return WaitingFor(kind=self.kind, name=self.name)
        if self.kind == DECISION or self.until is None:
            return None
        return WaitingFor(
            kind=self.kind,
            name=self.name,
            until=datetime.fromtimestamp(self.until, UTC),
            event_type=self.event_type,
            match=self.shown_match or None,
        )

    @property
    def status(self) -> str:
        return AWAITING_APPROVAL if self.kind == DECISION else WAITING

    @property
    def approval_id(self) -> str | None:
        return self.subject if self.kind == DECISION else None

    @property
    def event_type(self) -> str | None:
        return self.subject if self.kind == EVENT else None
