"""Publishes each attempt's result, logs and recording, and reads them back."""

import zlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, TypedDict

from runner.model.recordings import Recording
from runner.model.runs import FINAL, Logs, PendingRun, Result, stage_of
from runner.model.text import dumps, loads
from runner.model.waits import DECISION, SUSPENDED, Wait
from runner.store.collections import LOGS, RECORDINGS, RESULTS
from runner.store.nats.streams import RESULT_WINDOW
from runner.store.nats.wire import Message, Wire

EVERY_RESULT = RESULTS.prefix + ">"
NOTES = "Hookrunner-Attempt"
"""The header that holds the notes. A result without it is not a worker's."""
SAFE_TO_REPEAT_SECONDS = RESULT_WINDOW / 4
"""For this long after a first try, the stream is sure to drop a second copy of a result."""


class Notes(TypedDict, total=False):
    """What the service keeps about an attempt beside its public record."""

    wait_ms: float
    """How long the run stood in line."""
    seed: str
    calls: int
    logs: int
    """The place of its logs."""
    recording: int
    """The place of its recording."""
    wait: dict[str, Any]
    """What the run was suspended for."""
    waits: int
    """Which of the attempt's waits that is, from 1."""


def waits_in(status: str, notes: Notes) -> int:
    """The first release did not count waits."""
    return notes.get("waits", 1 if status in SUSPENDED else 0)


@dataclass(slots=True)
class StoredAttempt:
    """A published result, with its notes and its place."""

    result: Result
    notes: Notes
    seq: int

    @property
    def wait(self) -> Wait | None:
        if "wait" in self.notes:
            return Wait.read(self.notes["wait"])
        approval_id = self.result.approval_id
        return Wait(DECISION, approval_id) if approval_id else None

    @property
    def waits(self) -> int:
        return waits_in(self.result.status, self.notes)

    @property
    def stage(self) -> float:
        return stage_of(self.result.status, self.result.attempt, self.waits)

    def applied_to(self, run: PendingRun) -> PendingRun:
        return run.after(self.result, self.wait, self.waits)


def decode(message: Message) -> StoredAttempt:
    result = Result.model_validate(RESULTS.fields(message.data))
    return StoredAttempt(result, loads(message.headers.get(NOTES, "{}")), message.seq)


def message_id(result: Result, notes: Notes) -> str:
    """The stream keeps only the first result with an ID.

    So all final records of a run share one, and each wait of an attempt has its own.
    """
    if result.status in FINAL:
        return f"{result.run_id}/final"
    ending = f"{result.run_id}/{result.attempt}/{result.approval_id or result.status}"
    return f"{ending}/{notes['waits']}" if "waits" in notes else ending


def _subject(result: Result) -> str:
    return f"{RESULTS.prefix}{result.tenant}.{result.app}.{result.status}"


class Results:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    async def publish(self, result: Result, notes: Notes, traceparent: str = "") -> int:
        headers = {"Nats-Msg-Id": message_id(result, notes), NOTES: dumps(notes).decode()}
        if result.correlation_id.isprintable():
            headers["correlation_id"] = result.correlation_id
        if traceparent:
            headers["traceparent"] = traceparent
        seq, _ = await self._wire.append(_subject(result), dumps(result), headers)
        return seq

    async def find(self, result: Result, notes: Notes, after: int) -> int | None:
        """The place of a result whose publish went unanswered, if it did land."""
        async for message in self._wire.scan(RESULTS.stream, _subject(result), after + 1):
            if message.headers.get("Nats-Msg-Id") == message_id(result, notes):
                return message.seq
        return None

    async def publish_logs(self, logs: Logs, seed: str) -> int:
        headers = {"Nats-Msg-Id": f"{logs.run_id}/{seed}"}
        subject = f"{LOGS.prefix}{logs.tenant}.{logs.app}"
        seq, _ = await self._wire.append(subject, dumps(logs), headers)
        return seq

    async def publish_recording(self, tenant: str, recording: Recording) -> int:
        data = zlib.compress(dumps(recording), 1)
        seq, _ = await self._wire.append(RECORDINGS.prefix + tenant, data)
        return seq

    async def read(self, seq: int) -> StoredAttempt | None:
        message = await self._wire.read(RESULTS.stream, seq)
        return decode(message) if message else None

    async def logs_of(self, attempt: StoredAttempt) -> Logs | None:
        seq = attempt.notes.get("logs")
        message = await self._wire.read(LOGS.stream, seq) if seq else None
        return Logs.model_validate(LOGS.fields(message.data)) if message else None

    async def recording_of(self, attempt: StoredAttempt) -> Recording | None:
        seq = attempt.notes.get("recording")
        message = await self._wire.read(RECORDINGS.stream, seq) if seq else None
        return RECORDINGS.fields(zlib.decompress(message.data)) if message else None

    async def since(self, seq: int, wanted: Callable[[str], bool]) -> AsyncIterator[StoredAttempt]:
        """The workers' results after `seq`, of the tenants that are `wanted`."""
        async for message in self._wire.scan(RESULTS.stream, EVERY_RESULT, seq + 1):
            tenant = message.subject.removeprefix(RESULTS.prefix).partition(".")[0]
            if wanted(tenant) and NOTES in message.headers:
                yield decode(message)

    async def last_seq(self) -> int:
        return await self._wire.last_seq(RESULTS.stream)
