"""Services with no server behind them, for local runs, tests, playback and snippets."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from runner.clock import SYSTEM_CLOCK, Clock
from runner.model.events import Event
from runner.model.places import Place
from runner.runtime.awaited import AwaitedEvents
from runner.runtime.context import Services
from runner.runtime.governance.governor import Governor
from runner.runtime.network.messages import Transport
from runner.runtime.toolbox import Tool
from runner.store.collections import STATE, STEPS
from runner.store.table import MemoryTable

_APPROVAL_EXPIRY = 3600


class MemoryEvents:
    """The events of a test, for its waits to find."""

    generation = 0

    def __init__(self) -> None:
        self._events: list[Event] = []

    def add(self, event: Event, now: float) -> Event:
        self._events.append(replace(event, seq=len(self._events) + 1, stored_at=now))
        return self._events[-1]

    async def newest_of(self, tenant: str) -> Place:
        return self._events[-1].place if self._events else Place()

    async def of_type(self, tenant: str, type: str, after: int, last: int) -> AsyncIterator[Event]:
        for event in self._events[after:last]:
            if event.type == type:
                yield event

    async def read(self, seq: int) -> Event | None:
        return self._events[seq - 1]

    async def fetch_body(self, event: Event) -> Event:
        return event

    async def repeats_among(self, stored: Sequence[Event]) -> set[int]:
        return set()


def in_memory(
    transport: Transport,
    tools: dict[str, Tool],
    rules: str = "",
    clock: Clock = SYSTEM_CLOCK,
) -> Services:
    async def send_event(*_: object) -> None:
        """An emitted event goes nowhere."""

    return Services(
        transport=transport,
        state=MemoryTable(STATE),
        steps=MemoryTable(STEPS),
        tools=tools,
        governor=Governor(MemoryTable, clock, _APPROVAL_EXPIRY, rules=rules),
        send_event=send_event,
        clock=clock,
        awaited=AwaitedEvents(MemoryEvents()),
    )
