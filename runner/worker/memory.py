"""Keeps a worker's runs within `memory_budget`, by what they really use.

A run counts for what its sandbox holds, or for what its installation's recent runs came to hold,
if that is more. Only while an app has never been measured does its limit stand in for that.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from runner.clock import Clock
from runner.model.runs import Lane
from runner.worker.slot import Slot

FORK_BYTES = 2 << 20
"""What any fork costs in page tables and copied pages, which its own figures do not show."""
_LOOK_SECONDS = 0.05
_SETTLED_SECONDS = 0.3
"""A first run shows what its app takes once it has left the CPU alone this long, or has ended."""
_LONGEST_UNKNOWN_SECONDS = 5
_FADING = 0.9
"""Each run that ends lowers a high estimate to this share of it."""
_FURTHER_RUNS_SHARE = 3 / 4
"""Of the budget. The rest is kept for tenants that have no run."""
_FIRST_GUESS_SHARE = 1 / 16
_FURTHER_GUESS_SHARE = 1 / 2


@dataclass(slots=True)
class _Use:
    counted: int
    last_busy: float
    peak: int = 0


class MemoryBudget:
    """`limit_of` gives the most that one of a lane's runs may use."""

    def __init__(self, budget: int, clock: Clock, limit_of: Callable[[Lane], int]) -> None:
        self.used = 0
        self._budget = budget
        self._clock = clock
        self._limit_of = limit_of
        self._runs: dict[Slot, _Use] = {}
        self._by_installation: dict[tuple[str, str], int] = {}
        self._by_app: dict[str, int] = {}
        self._next_look: asyncio.TimerHandle | None = None

    def has_room(self, lane: Lane, is_first: bool) -> bool:
        """`is_first` says that the tenant has no run. One run is let in however large it is."""
        room = self._budget if is_first else self._budget * _FURTHER_RUNS_SHARE
        return not self._runs or self.used + self._expected(lane, is_first) <= room

    def _estimate(self, lane: Lane) -> int | None:
        return self._by_installation.get((lane.tenant, lane.app)) or self._by_app.get(lane.app)

    def _expected(self, lane: Lane, is_first: bool) -> int:
        if estimate := self._estimate(lane):
            return min(estimate, int(self._budget * _FURTHER_RUNS_SHARE))
        share = _FIRST_GUESS_SHARE if is_first else _FURTHER_GUESS_SHARE
        return min(self._limit_of(lane), int(self._budget * share))

    def admit(self, slot: Slot, is_first: bool) -> None:
        use = self._runs[slot] = _Use(self._expected(slot.run.lane, is_first), slot.began)
        self.used += use.counted
        self._look_soon()

    def release(self, slot: Slot) -> None:
        use = self._runs.pop(slot)
        self.used -= use.counted
        if slot.has_sandbox:
            lane = slot.run.lane
            self._learn(lane, max(use.peak, FORK_BYTES, int((self._estimate(lane) or 0) * _FADING)))

    def _learn(self, lane: Lane, size: int) -> None:
        self._by_installation[lane.tenant, lane.app] = size
        self._by_app[lane.app] = size

    def _look_soon(self) -> None:
        if self._next_look is None and self._runs:
            delay = _LOOK_SECONDS * (1 + len(self._runs) / 64)  # more runs take longer to look at
            self._next_look = asyncio.get_running_loop().call_later(delay, self._look)

    def _look(self) -> None:
        self._next_look = None
        now = self._clock.monotonic()
        sizes = {slot: self._measure(slot, use, now) for slot, use in self._runs.items()}
        for slot, use in self._runs.items():
            use.counted = max(sizes[slot], self._estimate(slot.run.lane) or use.counted)
        self.used = sum(use.counted for use in self._runs.values())
        self._look_soon()

    def _measure(self, slot: Slot, use: _Use, now: float) -> int:
        # Most runs end within a moment, in which they cannot have taken much.
        taken = slot.memory() if now - slot.began > _LOOK_SECONDS / 2 else None
        if taken is None:
            use.last_busy = now
            return 0
        size = FORK_BYTES + taken
        use.peak = max(use.peak, size)
        estimate = self._estimate(slot.run.lane)
        if (estimate or self._has_settled(slot, use, now)) and use.peak > (estimate or 0):
            self._learn(slot.run.lane, use.peak)
        return size

    def _has_settled(self, slot: Slot, use: _Use, now: float) -> bool:
        if slot.wants_cpu():
            use.last_busy = now
        return now - use.last_busy > _SETTLED_SECONDS or now - slot.began > _LONGEST_UNKNOWN_SECONDS

    def close(self) -> None:
        if self._next_look is not None:
            self._next_look.cancel()
