"""A run: its record for each attempt, and what is kept of it while it is unfinished."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field

from runner.model.base import FORMAT, Record
from runner.model.events import Event
from runner.model.outcome import RETRIED_KINDS, Fault, LogEntry, Outcome
from runner.model.times import Time
from runner.model.waits import DEBOUNCE, SUSPENDED, Wait, WaitingFor

Status = Literal[
    "queued",
    "running",
    "retrying",
    "awaiting_approval",
    "waiting",
    "completed",
    "failed",
    "terminated",
]
TERMINATED = "terminated"
"""A status, and also the kind of the fault that stops an attempt for it."""
SUPERSEDED = "superseded"
SKIPPED = "skipped"
"""With the last, the kinds of fault that terminate a run in favour of another."""
PAUSED = "paused"
BUSY = "busy"
NOT_STARTED = (PAUSED, BUSY)
"""The kinds of fault that terminate an invoked run, which may not start later than at once."""
FINAL = ("completed", "failed", TERMINATED)
UNFINISHED = ("queued", "running", "retrying", *SUSPENDED)

_STAGE_OF_A_WAIT = 2**-20
_FINAL_STAGE = 1 << 30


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
    waiting_for: WaitingFor | None = Field(None, exclude_if=lambda value: value is None)
    replaced_by: str | None = Field(None, exclude_if=lambda value: value is None)
    """The run that a debounce replaced this one by."""
    is_reply: bool = Field(False, exclude_if=lambda value: not value)
    """The handler returned a `Reply`, so `result` has its `status`, `headers` and `body`."""
    called_off: bool = Field(False, exclude_if=lambda value: not value)
    """This record is no attempt: the run was terminated while it waited. Only in the API."""
    replayed_as: list[str] = Field([], exclude_if=lambda value: not value)
    """The runs that replay this one, oldest first. Only in the API."""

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
    if outcome.error.kind in (*SUSPENDED, TERMINATED):
        return outcome.error.kind
    if outcome.error.kind in (SUPERSEDED, SKIPPED, *NOT_STARTED):
        return TERMINATED
    if attempts_left and outcome.error.kind in RETRIED_KINDS:
        return "retrying"
    return "failed"


def outcome_fields(outcome: Outcome, started: float) -> dict[str, Any]:
    """The part of a result that comes from the outcome. A wait is not shown as an error."""
    suspended = outcome.error is not None and outcome.error.kind in SUSPENDED
    return {
        "result": outcome.result,
        "is_reply": outcome.is_reply,
        "error": None if suspended else outcome.error,
        "started_at": datetime.fromtimestamp(started, UTC),
        "duration_ms": outcome.duration_ms,
        "cpu_ms": outcome.cpu_ms,
        "waiting_for": outcome.wait.shown() if outcome.wait else None,
    }


def stage_of(status: str, attempt: int, waits: int) -> float:
    """A number that rises over a run's life, so that of two records the later one is known.

    An attempt goes: queued, running, its first wait, running, its second wait, and so on. `waits`
    is how many it has begun. They count as fractions, since indexes hold the whole numbers.
    """
    if status in FINAL:
        return _FINAL_STAGE
    queued = 4 * attempt
    if status == "queued":
        return queued
    if status == "retrying":
        return queued + 2
    running = queued + 1 + waits * _STAGE_OF_A_WAIT
    return running - _STAGE_OF_A_WAIT / 2 if status in SUSPENDED else running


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


class Lane(NamedTuple):
    """The runs of one installation. They share its order keys and its limit on concurrency."""

    tenant: str
    app: str
    installation: str


class PendingRun(NamedTuple):
    """An unfinished run. There may be millions, so all else is read from its event when needed."""

    id: str
    tenant: str
    app: str
    installation: str
    key: str | None = None
    """Runs of one installation with the same key go one at a time, in stored order."""
    status: str = "queued"
    attempt: int = 1
    """The attempt that is running, or the next."""
    due: float | None = None
    """It does not start before this time.

    A wait for an event has one only while no event is known to match: it is then the timeout.
    """
    wait: Wait | None = None
    waits: int = 0
    """How many waits this attempt has begun."""
    unknown: Mapping[str, Any] | None = None
    """What a later release has stored about the run. It is written back as it came."""
    group: str | None = None
    """Until it starts, a later run of the same debounce group may replace it."""
    deadline: float | None = None
    """The latest that its group's first event may be put off to."""
    yields_to: str | None = None
    """The run that has replaced it, or that this tick is skipped for. It only has to be ended."""

    @property
    def lane(self) -> Lane:
        return Lane(self.tenant, self.app, self.installation)

    @property
    def shown_attempt(self) -> int:
        """The attempt that the status speaks of, as in a result."""
        return self.attempt - 1 if self.status == "retrying" else self.attempt

    @property
    def stage(self) -> float:
        return stage_of(self.status, self.shown_attempt, self.waits)

    def started(self) -> Self:
        return self._replace(status="running", due=None, wait=None, group=None, deadline=None)

    def waiting_for(self) -> WaitingFor | None:
        if self.group is not None and self.due is not None:
            return WaitingFor(kind=DEBOUNCE, until=datetime.fromtimestamp(self.due, UTC))
        return self.wait.shown() if self.wait else None

    def after(self, result: Result, wait: Wait | None, waits: int) -> Self:
        """The run once a result that is not final has been published: a retry, or a wait."""
        due = result.next_attempt_at.timestamp() if result.next_attempt_at else None
        attempt = result.attempt + 1 if result.status == "retrying" else result.attempt
        started = self.started()  # a start may be missing from the journal
        return started._replace(
            status=result.status, attempt=attempt, due=due, wait=wait, waits=waits
        )
