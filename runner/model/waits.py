"""What a suspended run waits for: a time, a decision or an event."""

from typing import Any, NamedTuple, Self

TIME = "time"
DECISION = "decision"
EVENT = "event"

AWAITING_APPROVAL = "awaiting_approval"
WAITING = "waiting"
SUSPENDED = (AWAITING_APPROVAL, WAITING)
"""The statuses of a run that waits. Each is also the kind of the fault that stops its handler."""


class Wait(NamedTuple):
    """A wait holds no process and uses no attempt. Once it is over, the handler starts again."""

    kind: str
    subject: str = ""
    """The ID of the approval, or the type of the event."""
    until: float | None = None
    """When the wait is over in any case. An approval has an expiry of its own."""
    after: int = 0
    """Only an event that was stored after this one ends the wait."""

    @classmethod
    def read(cls, fields: dict[str, Any]) -> Self:
        """From a stored record, to which a later release may have added keys."""
        known = {name: value for name, value in fields.items() if name in cls._fields}
        return cls(**known)

    @property
    def status(self) -> str:
        return AWAITING_APPROVAL if self.kind == DECISION else WAITING

    @property
    def approval_id(self) -> str | None:
        return self.subject if self.kind == DECISION else None

    @property
    def event_type(self) -> str | None:
        return self.subject if self.kind == EVENT else None
