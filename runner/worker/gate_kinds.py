"""The two things that can keep a run from starting yet: its `throttle`, and a vendor's `rate`."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections import Counter

from runner.model.base import FORMAT
from runner.model.network import NetworkRule
from runner.model.rates import Permit, Rate, Window
from runner.model.runs import Lane
from runner.runtime.pacing import WORTH_LEAVING_FOR, Pace, Paces
from runner.store.collections import Starts
from runner.store.table import Table

_STEPS_OF_A_PERIOD = 20
_WRITE_SECONDS = 0.5
"""A start is stored as if it came this much later, since it does come after the write."""
_LONGEST_QUEUE_SECONDS = 0.5
_TO_ITS_CALL_SECONDS = 1
_BETWEEN_TRIES_SECONDS = 0.1
_WEIGHT_OF_A_TURN = 0.25


class Gate(ABC):
    """It says when runs may pass. `gates.py` holds them until then."""

    def __init__(self, name: str, lane: Lane) -> None:
        self.name = name
        self.lane = lane

    @abstractmethod
    def opens_at(self, now: float, ahead: int = 0) -> float:
        """When a run may pass, if `ahead` others are to pass first."""

    @abstractmethod
    def is_unused(self, now: float) -> bool: ...


class Throttle(Gate):
    """Each start is stored before it is made, so that the next worker counts it too."""

    def __init__(self, name: str, lane: Lane, rate: Rate, table: Table[Starts]) -> None:
        super().__init__(name, lane)
        self._rate = rate
        self._table = table
        self._window = Window()
        self._starts = Counter[float]()
        self._is_loaded = False
        self._is_stored = True
        self._turn = asyncio.Lock()

    async def follow(self, rate: Rate) -> None:
        """A deploy may change the rate. The first call reads the starts of earlier workers."""
        self._rate = rate
        if self._is_loaded:
            return
        async with self._turn:
            stored = None if self._is_loaded else await self._table.get(self.name)
            self._is_loaded = True
            for time, count in sorted(stored["starts"]) if stored else ():
                self._starts[time] = count
                for _ in range(count):
                    self._window.take(rate, time)

    def opens_at(self, now: float, ahead: int = 0) -> float:
        return self._window.free_at(self._rate, now, ahead)

    def is_unused(self, now: float) -> bool:
        return self._is_loaded and self._window.is_unused(self._rate, now)

    def take(self) -> Permit:
        return self._window.take(self._rate)

    async def store_start(self, now: float) -> None:
        """Times are rounded up, so the record stays small. Starts that come together share one."""
        period = self._rate.seconds
        step = period / _STEPS_OF_A_PERIOD
        self._starts[math.ceil((now + _WRITE_SECONDS) / step) * step] += 1
        for time in [time for time in self._starts if time < now - period]:
            del self._starts[time]
        self._is_stored = False
        async with self._turn:
            if self._is_stored:
                return
            self._is_stored = True
            record = Starts(format=FORMAT, starts=list(self._starts.items()))
            try:
                await self._table.put(self.name, record, ttl=2 * period + 60)
            except BaseException:
                self._is_stored = False
                raise


class VendorGate(Gate):
    """Lets a run start only if its call would soon have its turn."""

    def __init__(self, name: str, lane: Lane, paces: Paces, entry: NetworkRule) -> None:
        super().__init__(name, lane)
        self._paces = paces
        self._entry = entry
        self._on_their_way: dict[str, float] = {}
        """The runs that have passed, and may not have made their calls yet, with their times."""
        self._shares: dict[str, float] = {}
        """For each function of the app, how many of its recent turns called this vendor."""

    def follow(self, entry: NetworkRule) -> None:
        self._entry = entry

    @property
    def _pace(self) -> Pace:
        return self._paces.of(self.lane.installation, self._entry)

    def is_for(self, call: str) -> bool:
        return self._shares.get(call, 0) >= 1 / 2

    def opens_at(self, now: float, ahead: int = 0) -> float:
        if self._pace.pause_left(now) > WORTH_LEAVING_FOR:
            # Runs try one at a time. Those that call go on to wait, and the rest are not held up.
            return now + _BETWEEN_TRIES_SECONDS if ahead or self._on_their_way else now
        coming = sum(time > now - _TO_ITS_CALL_SECONDS for time in self._on_their_way.values())
        pace = self._pace
        return pace.free_at(now, max(pace.queued, coming) + ahead) - _LONGEST_QUEUE_SECONDS

    def is_unused(self, now: float) -> bool:
        return not self._on_their_way and self._pace.is_unused(now)

    def note_start(self, run_id: str, now: float) -> None:
        self._on_their_way[run_id] = now

    def note_end(self, run_id: str, call: str, called: set[str] | None) -> None:
        """`called` has the entries that the handler called, or is None if it never started."""
        self._on_their_way.pop(run_id, None)
        if called is not None:
            share = float(self._entry.describe() in called)
            before = self._shares.get(call, share)
            self._shares[call] = before + (share - before) * _WEIGHT_OF_A_TURN
