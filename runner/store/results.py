"""Publishes each attempt's result, logs and recording, and reads them back."""

import zlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from runner.model.runs import FINAL, Logs, Result
from runner.model.text import dumps, loads
from runner.store.nats.streams import LOGS, RECORDINGS, RESULTS, prefix
from runner.store.nats.wire import Message, Wire

EVERY_RESULT = "hooks.results.>"
NOTES = "Hookrunner-Attempt"


@dataclass(slots=True)
class StoredAttempt:
    result: Result
    notes: dict[str, Any]
    """What the public record leaves out: where its `logs` and `recording` are, and its `seed`."""
    seq: int


def decode(message: Message) -> StoredAttempt:
    notes = loads(message.headers.get(NOTES, "{}"))
    return StoredAttempt(Result.model_validate(loads(message.data)), notes, message.seq)


def message_id(result: Result) -> str:
    """All final records of a run share one ID, so that the stream keeps only the first."""
    if result.status in FINAL:
        return f"{result.run_id}/final"
    return f"{result.run_id}/{result.attempt}/{result.approval_id or result.status}"


def _subject(result: Result) -> str:
    return f"hooks.results.{result.tenant}.{result.app}.{result.status}"


class Results:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    async def publish(self, result: Result, notes: dict[str, Any], traceparent: str = "") -> int:
        headers = {"Nats-Msg-Id": message_id(result), NOTES: dumps(notes).decode()}
        if result.correlation_id.isprintable():
            headers["correlation_id"] = result.correlation_id
        if traceparent:
            headers["traceparent"] = traceparent
        return (await self._wire.append(_subject(result), dumps(result), headers))[0]

    async def find(self, result: Result, after: int) -> int | None:
        """Whether a publish whose answer was lost did land."""
        async for message in self._wire.scan(RESULTS, _subject(result), after + 1):
            if message.headers.get("Nats-Msg-Id") == message_id(result):
                return message.seq
        return None

    async def publish_logs(self, logs: Logs, seed: str) -> int:
        headers = {"Nats-Msg-Id": f"{logs.run_id}/{seed}"}
        subject = f"hooks.logs.{logs.tenant}.{logs.app}"
        return (await self._wire.append(subject, dumps(logs), headers))[0]

    async def publish_recording(self, tenant: str, recording: object) -> int:
        data = zlib.compress(dumps(recording), 1)
        return (await self._wire.append(f"{prefix(RECORDINGS)}.{tenant}", data))[0]

    async def read(self, seq: int) -> StoredAttempt | None:
        message = await self._wire.read(RESULTS, seq)
        return decode(message) if message else None

    async def logs_of(self, attempt: StoredAttempt) -> Logs | None:
        message = "logs" in attempt.notes and await self._wire.read(LOGS, attempt.notes["logs"])
        return Logs.model_validate(loads(message.data)) if message else None

    async def recording_of(self, attempt: StoredAttempt) -> Any:
        seq = attempt.notes.get("recording")
        message = seq and await self._wire.read(RECORDINGS, seq)
        return loads(zlib.decompress(message.data)) if message else None

    def since(self, seq: int) -> AsyncIterator[Message]:
        return self._wire.scan(RESULTS, EVERY_RESULT, seq + 1)

    async def last_seq(self) -> int:
        return int((await self._wire.state(RESULTS))["last_seq"])
