"""A run: its record for each attempt, and what is kept of it while it is unfinished."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self

from runner.model.base import FORMAT, Record
from runner.model.events import Event
from runner.model.outcome import RETRIED_KINDS, Fault, LogEntry, Outcome
from runner.model.times import Time

Status = Literal[
    "queued", "running", "retrying", "awaiting_approval", "completed", "failed", "terminated"
]
FINAL = ("completed", "failed", "terminated")
# Statuses that are also the kind of the fault that stops an attempt for them.
AWAITING, TERMINATED = "awaiting_approval", "terminated"


class Result(Record):
    """One attempt, as published. The API shows a run as its latest one."""

    format: int = FORMAT
    run_id: str
    correlation_id: str
    trace_id: str
    tenant: str
    app: str
    version: int | None
    event_id: str
    event_type: str
    source: str
    attempt: int
    status: str
    success: bool
    result: Any = None
    error: Fault | None = None
    started_at: Time | None = None
    duration_ms: float | None = None
    cpu_ms: float | None = None
    next_attempt_at: Time | None = None
    replay_of: str | None = None
    approval_id: str | None = None

    @classmethod
    def of(cls, event: Event, run_id: str, app: str, status: str, **fields: Any) -> Self:
        return cls(
            run_id=run_id,
            correlation_id=event.correlation_id,
            trace_id=event.trace_id,
            tenant=event.tenant,
            app=app,
            event_id=event.id,
            event_type=event.type,
            source=event.source,
            status=status,
            success=status == "completed",
            replay_of=event.replay["of"] if event.replay else None,
            **fields,
        )


def status_after(outcome: Outcome, attempts_left: bool) -> str:
    if outcome.error is None:
        return "completed"
    if outcome.error.kind in (AWAITING, TERMINATED):
        return outcome.error.kind
    return "retrying" if attempts_left and outcome.error.kind in RETRIED_KINDS else "failed"


def outcome_fields(outcome: Outcome, started: float) -> dict[str, Any]:
    waits = outcome.error is not None and outcome.error.kind == AWAITING
    return {
        "result": outcome.result,
        "error": None if waits else outcome.error,
        "started_at": datetime.fromtimestamp(started, UTC),
        "duration_ms": outcome.duration_ms,
        "cpu_ms": outcome.cpu_ms,
    }


class Logs(Record):
    """What one attempt logged."""

    format: int = FORMAT
    run_id: str
    correlation_id: str
    tenant: str
    app: str
    attempt: int
    entries: list[LogEntry]
    dropped: int


@dataclass(slots=True)
class PendingRun:
    """Small, since there may be millions: all else is read from the event when it is needed."""

    id: str
    tenant: str
    app: str
    installation: str
    key: str | None = None
    status: str = "queued"
    attempt: int = 1
    """The attempt that is running, or the next."""
    due: float | None = None
    approval: str | None = None

    def row(self) -> tuple[Any, ...]:
        return (
            *(self.id, self.tenant, self.app, self.installation, self.key),
            *(self.status, self.attempt, self.due, self.approval),
        )

    def follow(self, result: Result) -> None:
        """Take up what a published attempt says comes next."""
        self.status, self.approval = result.status, result.approval_id
        self.attempt = result.attempt + (result.status == "retrying")
        self.due = result.next_attempt_at.timestamp() if result.next_attempt_at else None
