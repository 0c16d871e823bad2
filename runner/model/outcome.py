"""How one attempt ended."""

from dataclasses import dataclass, field
from typing import Any

from runner.model.base import Record
from runner.model.times import Time
from runner.model.waits import Wait

RETRIED_KINDS = frozenset({"runtime", "retry", "timeout", "internal"})


class Fault(Record):
    """Why some code failed."""

    kind: str
    message: str
    traceback: str | None = None

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class LogEntry(Record):
    time: Time
    level: str
    message: str
    fields: dict[str, Any]


@dataclass(slots=True)
class Outcome:
    """What came of running some code."""

    result: Any = None
    error: Fault | None = None
    logs: list[LogEntry] = field(default_factory=list)
    dropped: int = 0
    """How many log entries were past the limits."""
    stdout: str = ""
    stderr: str = ""
    exit_code: int = 0
    files: dict[str, bytes] = field(default_factory=dict)
    """What was written to the output folder, by relative path."""
    duration_ms: float = 0.0
    cpu_ms: float = 0.0
    retry_after: float | None = None
    correlation_id: str = ""
    wait: Wait | None = field(default=None, repr=False)
    """What the code was suspended for, if it was."""
    failed_field: str | None = field(default=None, repr=False)
    """The iparam that a `Fail` named."""
    is_reply: bool = field(default=False, repr=False)
    """Whether the result was a `Reply`."""
    was_rewound: bool = field(default=False, repr=False)
    """Whether its process had made an attempt before."""

    @property
    def success(self) -> bool:
        return self.error is None

    @classmethod
    def failure(cls, kind: str, message: str) -> "Outcome":
        return cls(error=Fault(kind=kind, message=message), exit_code=1)
