"""What a hook writes and emits is held apart, so that a refusal leaves none of it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from runner.errors import LimitReached, Outdated
from runner.model.events import Event
from runner.model.outcome import Fault, Outcome
from runner.model.text import dumps
from runner.model.units import show_size
from runner.model.waits import CONNECTION
from runner.runtime.context import Services
from runner.sandbox.supervisor import CRASHED
from runner.store.collections import STATE, STEPS, StateRecord
from runner.store.table import MemoryTable, Table

MAX_STAGED = 16 << 20


class _Write(NamedTuple):
    data: bytes
    revision: int
    ttl: float | None


class _StagedState(Table[StateRecord]):
    """Reads through to the real state, all of which belongs to one installation."""

    def __init__(self, real: Table[StateRecord], count_size: Callable[[int], None]) -> None:
        super().__init__(STATE)
        self._real = real
        self._count_size = count_size
        self._writes: dict[str, _Write] = {}
        self._new_keys = 0

    async def _read(self, key: str) -> tuple[bytes, int]:
        if write := self._writes.get(key):
            return write.data, write.revision
        entry = await self._real.read(key)
        return (b"" if entry.fields is None else dumps(entry.fields)), entry.revision

    async def _write(self, key: str, data: bytes, expect: int | None, ttl: float | None) -> None:
        last = self._writes.get(key)
        if last is not None and expect not in (None, last.revision):
            raise Outdated(key)
        self._count_size(len(data) - len(last.data if last else b""))
        self._new_keys += expect == 0
        self._writes[key] = _Write(data, (expect or 0) + 1, ttl)

    async def _scan(self, pattern: str) -> AsyncIterator[tuple[str, bytes, int]]:
        async for entry in self._real.entries(pattern):
            if entry.key not in self._writes:
                yield entry.key, dumps(entry.fields), entry.revision
        for key, write in list(self._writes.items()):
            yield key, write.data, write.revision

    async def count(self, pattern: str) -> int:
        return await self._real.count(pattern) + self._new_keys

    async def remove(self, pattern: str) -> None:
        async for entry in self.entries(pattern):
            await self.replace(entry, None, ttl=1)

    async def commit(self) -> None:
        for key, write in self._writes.items():
            await self._real.put(key, STATE.load(write.data) if write.data else None, write.ttl)


class Staging:
    """`services` are for the hook's attempt. `check_room` raises if an event could not be sent."""

    def __init__(
        self, real: Services, check_room: Callable[[Event], Awaitable[None]] | None = None
    ) -> None:
        self._check_room = check_room
        self._size = 0
        self._state = _StagedState(real.state, self._count_size)
        self.events: list[tuple[Event, float]] = []
        """Each with its delay."""
        # A hook is never tried again, so nothing would read its steps.
        self.services = replace(
            real, state=self._state, steps=MemoryTable(STEPS), send_event=self._hold_event
        )

    def _count_size(self, change: int) -> None:
        if self._size + change > MAX_STAGED:
            raise LimitReached(f"A hook may write and emit {show_size(MAX_STAGED)} in all.")
        self._size += change

    async def _hold_event(self, event: Event, delay: float, _: str) -> None:
        if self._check_room is not None:
            await self._check_room(event)
        self._count_size(len(event.body))
        self.events.append((event, delay))

    async def commit_state(self) -> None:
        await self._state.commit()


def as_a_hooks(outcome: Outcome) -> Outcome:
    """Someone waits for a hook's answer, so a wait is a failure. A crash is the app's own."""
    if outcome.error is None:
        return outcome
    if outcome.error.message == CRASHED:
        return replace(outcome, error=Fault(kind="runtime", message=CRASHED))
    if outcome.wait is None:
        return outcome
    message = f"A hook cannot wait. {outcome.error.message}"
    if outcome.wait.kind == CONNECTION:
        message += " Look for the connection in `payload.connections` first."
    return replace(outcome, error=Fault(kind="policy", message=message), wait=None)
