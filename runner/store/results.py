"""Publishes each attempt's result, logs and recording, and reads them back."""

import logging
import zlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, TypedDict

from runner.model.places import Receipt
from runner.model.recordings import Recording
from runner.model.runs import FINAL, TERMINATED, Logs, PendingRun, Result, stage_of
from runner.model.text import dumps, loads
from runner.model.waits import DECISION, SUSPENDED, Wait
from runner.store.collections import LOGS, RECORDINGS, RESULTS
from runner.store.nats.replies import Message
from runner.store.nats.streams import RESULT_WINDOW
from runner.store.nats.wire import Wire
from runner.store.room import Room

log = logging.getLogger(__name__)

EVERY_RESULT = RESULTS.prefix + ">"
NOTES = "Hookrunner-Attempt"
"""The header that holds the notes. A result without it is not a worker's."""
SAFE_TO_REPEAT_SECONDS = RESULT_WINDOW / 4
"""For this long after a first try, the stream is sure to drop a second copy of a result."""
_SMALL_WINDOW_BITS = 11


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
    logs_bytes: int
    recording_bytes: int
    http_calls: int
    canary: int
    """The app's canary at the time, if this attempt is evidence on it or on the live version."""
    failing: bool
    """Whether that evidence is bad."""
    connected: list[str]
    """The connections that the attempt had."""
    wait: dict[str, Any]
    """What the run was suspended for."""
    waits: int
    """Which of the attempt's waits that is, from 1."""


def waits_in(status: str, notes: Notes) -> int:
    """The first release did not count waits."""
    return notes.get("waits", 1 if status in SUSPENDED else 0)


def was_called_off(status: str, notes: Notes) -> bool:
    """Whether a result only ends its run, with no attempt behind it."""
    return status == TERMINATED and "seed" not in notes


@dataclass(slots=True)
class StoredAttempt:
    """A published result, with its notes and its place."""

    result: Result
    notes: Notes
    receipt: Receipt

    @property
    def seq(self) -> int:
        return self.receipt.seq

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

    @property
    def shown(self) -> Result:
        """The result as the API gives it, which adds what only the notes tell."""
        if was_called_off(self.result.status, self.notes):
            return self.result.model_copy(update={"called_off": True})
        return self.result

    def applied_to(self, run: PendingRun) -> PendingRun:
        return run.after(self.result, self.wait, self.waits)


def decode(message: Message) -> StoredAttempt:
    result = Result.model_validate(RESULTS.fields(message.data))
    receipt = Receipt(message.seq, message.headers.get("Nats-Msg-Id", ""))
    return StoredAttempt(result, loads(message.headers.get(NOTES, "{}")), receipt)


def message_id(result: Result, notes: Notes) -> str:
    """The stream keeps only the first result with an ID.

    So all final records of a run share one, and each wait of an attempt has its own.
    """
    if result.status in FINAL:
        return f"{result.run_id}/final"
    ending = f"{result.run_id}/{result.attempt}/{result.approval_id or result.status}"
    return f"{ending}/{notes['waits']}" if "waits" in notes else ending


def _details_id(run_id: str, notes: Notes) -> str:
    """The ID of an attempt's logs, and of its recording."""
    return f"{run_id}/{notes.get('seed', '')[:8]}"


def _compressed(data: bytes) -> bytes:
    """For a small recording, clearing zlib's usual tables takes longer than using them."""
    if len(data) > 1 << _SMALL_WINDOW_BITS:
        return zlib.compress(data, 1)
    compressor = zlib.compressobj(1, wbits=_SMALL_WINDOW_BITS, memLevel=4)
    return compressor.compress(data) + compressor.flush()


def _subject(result: Result) -> str:
    return f"{RESULTS.prefix}{result.tenant}.{result.app}.{result.status}"


class Results:
    def __init__(self, wire: Wire, room: Room) -> None:
        self._wire = wire
        self._room = room

    async def prepare(self, result: Result) -> bytes:
        """The record to publish, once room has been made for it."""
        record = dumps(result)
        await self._room.for_history(RESULTS.stream, len(record))
        return record

    async def publish(
        self, result: Result, notes: Notes, traceparent: str = "", record: bytes = b""
    ) -> int:
        headers = {"Nats-Msg-Id": message_id(result, notes), NOTES: dumps(notes).decode()}
        if result.correlation_id.isprintable():
            headers["correlation_id"] = result.correlation_id
        if traceparent:
            headers["traceparent"] = traceparent
        seq, _ = await self._wire.append(_subject(result), record or dumps(result), headers)
        return seq

    async def find(self, result: Result, notes: Notes, after: int) -> int | None:
        """The place of a result whose publish went unanswered, if it did land."""
        async for message in self._wire.scan(RESULTS.stream, _subject(result), after + 1):
            if message.headers.get("Nats-Msg-Id") == message_id(result, notes):
                return message.seq
        return None

    async def publish_logs(self, logs: Logs, notes: Notes) -> None:
        """Adds their place and their size to the notes."""
        data = dumps(logs)
        await self._room.for_history(LOGS.stream, len(data))
        headers = {"Nats-Msg-Id": _details_id(logs.run_id, notes)}
        subject = f"{LOGS.prefix}{logs.tenant}.{logs.app}"
        notes["logs"], _ = await self._wire.append(subject, data, headers)
        notes["logs_bytes"] = len(data)

    async def publish_recording(self, run: PendingRun, recording: Recording, notes: Notes) -> None:
        """Adds its place and its size to the notes."""
        data = _compressed(dumps(recording))
        await self._room.for_history(RECORDINGS.stream, len(data))
        headers = {"Nats-Msg-Id": _details_id(run.id, notes)}
        subject = RECORDINGS.prefix + run.tenant
        notes["recording"], _ = await self._wire.append(subject, data, headers)
        notes["recording_bytes"] = len(data)

    async def read(self, seq: int, run_id: str) -> StoredAttempt | None:
        message = await self._wire.read(RESULTS.stream, seq)
        attempt = decode(message) if message else None
        return attempt if attempt is not None and attempt.result.run_id == run_id else None

    async def logs_of(self, attempt: StoredAttempt) -> Logs | None:
        data = await self._detail(attempt, LOGS.stream, attempt.notes.get("logs"))
        return Logs.model_validate(LOGS.fields(data)) if data else None

    async def recording_of(self, attempt: StoredAttempt) -> Recording | None:
        data = await self._detail(attempt, RECORDINGS.stream, attempt.notes.get("recording"))
        return RECORDINGS.fields(zlib.decompress(data)) if data else None

    async def _detail(self, attempt: StoredAttempt, stream: str, seq: int | None) -> bytes | None:
        """After a power loss, another attempt's may be at that place, and another tenant's."""
        message = await self._wire.read(stream, seq) if seq else None
        if message is None:
            return None
        result = attempt.result
        id = _details_id(result.run_id, attempt.notes)
        is_its_tenants = message.subject.split(".")[2] == result.tenant
        # The first release gave recordings no ID.
        if is_its_tenants and message.headers.get("Nats-Msg-Id", id) == id:
            return message.data
        log.warning("%s lost what it had of %s, as in a power loss.", stream, result.run_id)
        return None

    async def since(self, seq: int, wanted: Callable[[str], bool]) -> AsyncIterator[StoredAttempt]:
        """The workers' results after `seq`, of the tenants that are `wanted`."""
        async for message in self._wire.scan(RESULTS.stream, EVERY_RESULT, seq + 1):
            tenant = message.subject.removeprefix(RESULTS.prefix).partition(".")[0]
            if wanted(tenant) and NOTES in message.headers:
                yield decode(message)

    async def last_seq(self) -> int:
        return await self._wire.last_seq(RESULTS.stream)
