"""The exceptions that decide how an attempt ends. `kind` is the error kind that is recorded."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import timedelta


UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
"""The seconds in each unit of a duration."""


def seconds(
    span: float | timedelta | str | None, name: str, may_be_past: bool = False
) -> float | None:
    """A span of time from handler code, as seconds. It may be text, as a Retry-After header is."""
    if span is None:
        return None
    value = span.total_seconds() if hasattr(span, "total_seconds") else span
    try:
        if isinstance(value, str):
            text = value.strip().lower()
            number = text.rstrip("dhimnsw")
            value = float(number) * UNITS[text[len(number) :]]
        value = float(value)
    except (KeyError, TypeError, ValueError):
        raise TypeError(
            f'{name} takes seconds or a timedelta, or text such as "3d", not {span!r}'
        ) from None
    if may_be_past and value < 0 and not isinstance(span, str):
        return 0.0
    if not 0 <= value < float("inf"):
        raise ValueError(f"{name} must be zero or more seconds, not {span!r}")
    return value


class Ending(Exception):
    """An exception that, if it is not caught, ends the attempt with its own kind of error."""

    kind = "runtime"


class Fail(Ending):
    """End the run as failed, with no further attempt.

    In a hook it refuses the change, and `field` names the iparam at which the form says why.
    """

    kind = "fail"

    def __init__(self, *message: object, field: str | None = None) -> None:
        super().__init__(*message)
        self.field = field


class Retry(Ending):
    """Ask for another attempt, `after` seconds from now or by the app's backoff."""

    kind = "retry"

    def __init__(self, message: str = "", *, after: float | timedelta | None = None) -> None:
        super().__init__(message or "The handler asked for another attempt.")
        self.after = seconds(after, "after")


class SecurityError(Ending):
    """The sandbox refused something."""

    kind = "security"


class RefusedImport(SecurityError, ImportError):
    """A module is not allowed. It is an ImportError too, so an optional import falls back."""


class PolicyError(Ending):
    """The operator's rules or quotas refused something."""

    kind = "policy"


class BudgetError(Ending):
    """A budget has too little left."""

    kind = "budget"


class ToolError(Exception):
    """A tool refused its arguments, or failed."""


class HostError(Ending):
    """The host could not carry out a call. The run is retried."""

    kind = "internal"


class OutputError(Ending):
    """The handler handed over a value that JSON cannot hold."""

    kind = "output"


class EventError(Ending):
    """The event's body cannot be read."""

    kind = "event"


class ThreadLimit(PolicyError, RuntimeError):
    """One thread too many. It is a RuntimeError too, as Python's own error would be."""


class RefusedSocket(SecurityError, PermissionError):
    """A SecurityError for where callers, such as asyncio, expect only an OSError."""


class SocketLimit(PolicyError, PermissionError):
    """A PolicyError for where callers expect only an OSError."""


BY_KIND: dict[str, type[Exception]] = {
    "security": SecurityError,
    "policy": PolicyError,
    "budget": BudgetError,
    "internal": HostError,
    "tool": ToolError,
    "value": ValueError,
}
"""What a handler sees for each kind of refusal from the host. `links.py` adds the network's."""
