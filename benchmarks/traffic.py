"""Publishes events straight to JetStream, as a platform does, and watches for their results."""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

import nats
from nats.aio.msg import Msg

from benchmarks import billing
from benchmarks.timing import require, require_same, steady_rate
from runner.model.text import loads
from runner.store.nats.streams import EVENTS, RESULTS, Layout
from runner.store.nats.wire import Wire

Delivery = tuple[str, str, bytes]
"""A tenant, a type and a body."""
Send = Callable[[str, str], Awaitable[object]]
"""Sends billing event 0 to a tenant, under a correlation ID."""
_WINDOW = 250
_PAUSE_SECONDS = 0.01


def invoices(tenants: list[str], count: int, items: int = 10) -> Iterable[Delivery]:
    """Billing events, dealt out to the tenants in turn."""
    return ((tenants[n % len(tenants)], billing.TYPE, billing.body(n, items)) for n in range(count))


class Pipeline:
    """Appends to one stream, and waits for an answer only once a window. It stands in for Wire."""

    def __init__(self, wire: Wire, last_seq: int) -> None:
        self._wire, self.seq = wire, last_seq

    async def append(
        self, subject: str, data: bytes, headers: dict[str, str] | None = None
    ) -> tuple[int, bool]:
        self.seq += 1
        if self.seq % _WINDOW:
            await self._wire.client.publish(subject, data, headers=headers)
        else:
            await self._wire.append(subject, data, headers, timeout=60)
        return self.seq, False


class Traffic:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self._ids = (f"evt_{number}" for number in itertools.count())

    async def last_seq(self, stream: str = RESULTS) -> int:
        return int((await self.wire.api(f"STREAM.INFO.{stream}", timeout=60))["state"]["last_seq"])

    async def count(self, tenant: str = "*", status: str = "completed") -> int:
        return await self.wire.count(RESULTS, f"hooks.results.{tenant}.*.{status}")

    async def layout(self) -> Layout:
        facts = (await self.wire.api(f"STREAM.INFO.{EVENTS}"))["config"]["metadata"]
        return Layout(facts["id"], int(facts["partitions"]), int(facts["hash_seed"]))

    @asynccontextmanager
    async def pipeline(self, stream: str) -> AsyncIterator[Pipeline]:
        """On leaving, all that was appended is known to be stored."""
        pipeline = Pipeline(self.wire, await self.last_seq(stream))
        yield pipeline
        async with asyncio.timeout(60):
            while await self.last_seq(stream) < pipeline.seq:
                await asyncio.sleep(0.005)

    def _headers(self, tenant: str) -> dict[str, str]:
        id = next(self._ids)
        return {"Nats-Msg-Id": f"{tenant}/{id}", "event_id": id}

    async def fill(self, deliveries: Iterable[Delivery]) -> None:
        async with self.pipeline(EVENTS) as events:
            for tenant, type, body in deliveries:
                await events.append(f"hooks.events.{tenant}.{type}", body, self._headers(tenant))

    async def verify(self, after: int, answers: list[Any]) -> None:
        """The results past a place in their stream are exactly these."""
        found = []
        async for message in self.wire.scan(RESULTS, ">", after + 1):
            record = loads(message.data)
            found.append(record["result"] if record["success"] else record["error"])
        require_same(found, answers, "Hookrunner")

    async def burst(self, deliveries: Iterable[Delivery], answers: list[Any]) -> float:
        """The steady rate at which a running service works off events that come all at once."""
        before = await self.last_seq()

        async def done() -> int:
            return await self.last_seq() - before

        async with asyncio.TaskGroup() as group:
            group.create_task(self.fill(deliveries))
            rate = group.create_task(steady_rate(done, len(answers)))
        await self.verify(before, answers)
        return rate.result()

    async def _publish(self, tenant: str, correlation_id: str) -> None:
        headers = self._headers(tenant) | {"correlation_id": correlation_id}
        await self.wire.append(f"hooks.events.{tenant}.{billing.TYPE}", billing.body(0), headers)

    async def lone_events(
        self, tenant: str, count: int, send: Send | None = None, pause: float = _PAUSE_SECONDS
    ) -> list[float]:
        """Milliseconds from each send until a subscriber has the result, one event at a time."""
        arrivals: asyncio.Queue[tuple[float, Msg]] = asyncio.Queue()

        async def arrive(message: Msg) -> None:
            arrivals.put_nowait((time.perf_counter(), message))

        subscription = await self.wire.client.subscribe(f"hooks.results.{tenant}.>", cb=arrive)
        await self.wire.client.flush()
        samples, answer = [], billing.total(billing.event(0))
        for _ in range(count):
            id, began = secrets.token_hex(16), time.perf_counter()
            async with asyncio.timeout(300):
                await (send or self._publish)(tenant, id)
                at, message = await arrivals.get()
            record = loads(message.data)
            right = (record["correlation_id"], record["result"]) == (id, answer)
            require(right, f"A lone event gave {record}.")
            samples.append((at - began) * 1000)
            await asyncio.sleep(pause)
        await subscription.unsubscribe()
        return samples


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Traffic]:
    client = await nats.connect(url, allow_reconnect=False)
    try:
        wire = Wire(client)
        await wire.open()
        yield Traffic(wire)
    finally:
        await client.close()
