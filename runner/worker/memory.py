"""Keeps a worker's runs within `memory_budget`, by what they really use.

A run counts for what its sandbox holds, or for what its installation's recent runs came to hold,
if that is more. Only while an app has never been measured does its limit stand in for that.
"""

import asyncio
from collections import Counter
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
_KEPT_FREE_SECONDS = 0.5
"""Longer than the scheduler takes to ask again."""
_FADING = 0.9
"""Each run that ends lowers a high estimate to this share of it."""
_FURTHER_RUNS_SHARE = 3 / 4
"""Of the budget, for any tenant's further runs."""
_FAIR_SHARE = 7 / 8
"""Of the budget, for a tenant's further runs while it has less than an even part of that."""
_LENT_SHARE = 1 / 4
_FIRST_GUESS_SHARE = 1 / 16
_FURTHER_GUESS_SHARE = 1 / 2


@dataclass(slots=True)
class _Use:
    lane: Lane
    counted: int
    last_busy: float
    peak: int = 0


class MemoryBudget:
    """`limit_of` gives the most that one of a lane's runs may use.

    `lend` is told how much the processes that are kept between attempts may hold. Runs come first.
    """

    def __init__(
        self,
        budget: int,
        clock: Clock,
        limit_of: Callable[[Lane], int],
        lend: Callable[[int], object] = int,
    ) -> None:
        self._lend = lend
        self._most_lent = int(budget * _LENT_SHARE)
        self.used = 0
        self._budget = budget
        self._clock = clock
        self._limit_of = limit_of
        self._runs: dict[Slot, _Use] = {}
        self._kept_free = 0
        self._kept_until = 0.0
        self._by_tenant = Counter[str]()
        self._by_installation: dict[tuple[str, str], int] = {}
        self._by_app: dict[str, int] = {}
        """These two hold estimates of one run."""
        self._next_look: asyncio.TimerHandle | None = None

    def has_room(self, lane: Lane, is_first: bool) -> bool:
        """`is_first` says that the tenant has no run. One run is let in however large it is."""
        if not self._runs:
            return True
        expected = self._expected(lane, is_first)
        if is_first:
            return self._has_room_for_first(expected)
        kept_free = self._kept_free if self._clock.monotonic() < self._kept_until else 0
        if self.used + expected + kept_free > self._budget:
            return False
        even_part = self._budget * _FURTHER_RUNS_SHARE / len(self._by_tenant)
        if self._by_tenant[lane.tenant] + expected <= even_part:
            share = _FAIR_SHARE
        else:
            share = _FURTHER_RUNS_SHARE
        return self.used + expected <= self._budget * share

    def _has_room_for_first(self, expected: int) -> bool:
        """A large run would never find room if others' further runs took all that comes free."""
        if self.used + expected <= self._budget:
            return True
        self._kept_free = expected
        self._kept_until = self._clock.monotonic() + _KEPT_FREE_SECONDS
        return False

    def _count(self, use: _Use, size: int) -> None:
        tenant = use.lane.tenant
        self.used += size - use.counted
        self._by_tenant[tenant] += size - use.counted
        use.counted = size
        self._lend(min(self._most_lent, self._budget - self.used))
        if not self._by_tenant[tenant]:
            del self._by_tenant[tenant]

    def _estimate(self, lane: Lane) -> int | None:
        return self._by_installation.get((lane.tenant, lane.app)) or self._by_app.get(lane.app)

    def _expected(self, lane: Lane, is_first: bool) -> int:
        if estimate := self._estimate(lane):
            return min(estimate, int(self._budget * _FURTHER_RUNS_SHARE))
        share = _FIRST_GUESS_SHARE if is_first else _FURTHER_GUESS_SHARE
        return max(FORK_BYTES, min(self._limit_of(lane), int(self._budget * share)))

    def admit(self, slot: Slot, lane: Lane, is_first: bool) -> None:
        use = self._runs[slot] = _Use(lane, 0, slot.began)
        self._count(use, self._expected(lane, is_first))
        self._look_soon()

    def release(self, slot: Slot) -> None:
        use = self._runs.pop(slot)
        self._count(use, 0)
        if slot.has_sandbox:
            lane = use.lane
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
            self._count(use, max(sizes[slot], self._estimate(use.lane) or use.counted))
        self._look_soon()

    def _measure(self, slot: Slot, use: _Use, now: float) -> int:
        # Most runs end within a moment, in which they cannot have taken much.
        taken = slot.memory() if now - slot.began > _LOOK_SECONDS / 2 else None
        if taken is None:
            use.last_busy = now
            return 0
        size = FORK_BYTES + taken
        use.peak = max(use.peak, size)
        estimate = self._estimate(use.lane)
        if (estimate or self._has_settled(slot, use, now)) and use.peak > (estimate or 0):
            self._learn(use.lane, use.peak)
        return size

    def _has_settled(self, slot: Slot, use: _Use, now: float) -> bool:
        if slot.wants_cpu():
            use.last_busy = now
        return now - use.last_busy > _SETTLED_SECONDS or now - slot.began > _LONGEST_UNKNOWN_SECONDS

    def close(self) -> None:
        if self._next_look is not None:
            self._next_look.cancel()
