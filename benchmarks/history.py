"""Writes a history of finished runs straight into the streams, with the store's own encoders.

Bodies are short, as the index holds none. One run in 50 has failed, and one in 20 has a log. The
journal is moved past it all, so that no worker runs these events.
"""

import asyncio
from datetime import UTC, datetime
from hashlib import blake2b
from typing import cast

from benchmarks import billing
from benchmarks.traffic import Traffic
from runner.model.events import PLATFORM, Event
from runner.model.outcome import Fault, LogEntry
from runner.model.runs import Logs, Result
from runner.store.journal import Checkpoint, Journal, Marks
from runner.store.nats.streams import EVENTS, LOGS, RESULTS
from runner.store.nats.wire import Wire
from runner.store.results import Results
from runner.store.room import Room

TENANTS, APPS = 200, 20
_FAULT = Fault(kind="fail", message="The customer is unknown.")


class _EndlessRoom:
    async def for_history(self, stream: str, size: int) -> None:
        pass


def installation(number: int) -> tuple[str, str]:
    """The tenant and the app of a run."""
    return f"tenant-{number % TENANTS}", f"app-{number % APPS}"


def correlation_id(number: int) -> str:
    """Scattered, as real ones are, which is the hard case for an index."""
    return blake2b(str(number).encode(), digest_size=16).hexdigest()


def _result(event: Event, app: str, failed: bool, now: datetime) -> Result:
    status = "failed" if failed else "completed"
    outcome = {"error": _FAULT} if failed else {"result": {"total": event.seq}}
    timing = {"started_at": now, "duration_ms": 1.0, "cpu_ms": 1.0}
    return Result.of(
        event, event.run_id(app), app, status, version=1, attempt=1, **outcome, **timing
    )


def _logs(result: Result, now: datetime) -> Logs:
    entry = LogEntry(time=now, level="info", message="Summed an invoice.", fields={})
    about = result.model_dump(include={"run_id", "correlation_id", "tenant", "app", "attempt"})
    return Logs(**about, entries=[entry], dropped=0)


async def write(traffic: Traffic, count: int) -> None:
    now = datetime.now(UTC)
    async with (
        traffic.pipeline(EVENTS) as events,
        traffic.pipeline(RESULTS) as records,
        traffic.pipeline(LOGS) as lines,
    ):
        room = cast(Room, _EndlessRoom())
        results = Results(cast(Wire, records), room)
        logs = Results(cast(Wire, lines), room)
        for number in range(count):
            (tenant, app), id = installation(number), correlation_id(number)
            event = Event(tenant, billing.TYPE, PLATFORM, f"evt_{id[:24]}", id, trace_id=id)
            headers = {"event_id": event.id, "correlation_id": id}
            event.seq, _ = await events.append(
                f"hooks.events.{tenant}.{event.type}", b"{}", headers
            )
            luck = int(id[:8], 16)
            result, notes = _result(event, app, luck % 50 == 0, now), {"wait_ms": 1}
            if luck % 20 == 0:
                await logs.publish_logs(_logs(result, now), notes)
            await results.publish(result, notes)

    async def mark_read(partition: int) -> None:
        journal = Journal(traffic.wire, partition)
        _, last = await journal.last()
        await journal.write(Checkpoint(marks=Marks(events.seq, records.seq)), last)

    await asyncio.gather(*map(mark_read, range((await traffic.layout()).partitions)))
