"""What the streams hold: the stored events and the published records."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from benchmarks.faults.waiting import answer_of
from benchmarks.faults.workload import Sent
from runner.model.runs import FINAL
from runner.store.events import decode
from runner.store.nats.replies import Message
from runner.store.nats.streams import EVENTS, RESULTS
from runner.store.nats.wire import Wire

EVERY_EVENT = "events.>"
EVERY_RECORD = "hooks.results.>"


class Stored(NamedTuple):
    """One storing of an event. One that is cut off and sent again is stored twice."""

    sent: Sent
    seq: int
    correlation_id: str
    """No sender gives one, so the service makes a new one for each storing."""
    run_ids: tuple[str, ...]

    @classmethod
    def of(cls, message: Message) -> "Stored":
        event = decode(message)
        sent = Sent(event.tenant, event.type, event.id)
        return cls(sent, message.seq, event.correlation_id, tuple(map(event.run_id, sent.apps)))


@dataclass(frozen=True, slots=True)
class Record:
    seq: int
    time: float
    run_id: str
    correlation_id: str
    tenant: str
    app: str
    event_type: str
    event_id: str
    attempt: int
    status: str
    started_at: str | None
    result: Any
    error_kind: str | None
    error_message: str | None

    @classmethod
    def of(cls, message: Message) -> "Record":
        fields = json.loads(message.data)
        error = fields["error"] or {}
        return cls(
            seq=message.seq,
            time=message.time,
            run_id=fields["run_id"],
            correlation_id=fields["correlation_id"],
            tenant=fields["tenant"],
            app=fields["app"],
            event_type=fields["event_type"],
            event_id=fields["event_id"],
            attempt=fields["attempt"],
            status=fields["status"],
            started_at=fields["started_at"],
            result=fields["result"],
            error_kind=error.get("kind"),
            error_message=error.get("message"),
        )

    @property
    def sent(self) -> Sent:
        return Sent(self.tenant, self.event_type, self.event_id)

    @property
    def is_final(self) -> bool:
        return self.status in FINAL

    @property
    def started(self) -> float:
        """When its attempt began, or for a run that ended with none, when it did."""
        return datetime.fromisoformat(self.started_at).timestamp() if self.started_at else self.time

    def __str__(self) -> str:
        return f"{self.tenant} {self.app} {self.event_id} ({self.run_id}, record {self.seq})"


async def _messages(wire: Wire, stream: str, subject: str) -> list[Message]:
    messages: list[Message] = []

    async def read_on() -> None:
        start = messages[-1].seq + 1 if messages else 1
        async for message in wire.scan(stream, subject, start):
            messages.append(message)

    await answer_of(read_on)
    return messages


async def stored_events(wire: Wire) -> list[Stored]:
    return [Stored.of(message) for message in await _messages(wire, EVENTS, EVERY_EVENT)]


async def records(wire: Wire) -> list[Record]:
    return [Record.of(message) for message in await _messages(wire, RESULTS, EVERY_RECORD)]
