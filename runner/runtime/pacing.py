"""Holds an installation's calls to the `rate` of their [[network]] entry."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime

from runner.clock import Clock
from runner.model.network import NetworkRule
from runner.model.rates import Permit, Rate, Window, rate_of, until_next_look

LONGEST_PAUSE = 3600
WORTH_LEAVING_FOR = 3
"""A run leaves its sandbox, if it can, rather than wait this many seconds for its turn."""
_SLOWER = 0.8
_SLOWEST = 0.1
_FASTER_EACH_PERIOD = 0.005
_EVEN_GAP = 0.9
"""Of a rate by the second, calls keep this much of an even gap, for vendors that take no burst."""
_SWEEP_FROM = 1000


def retry_after(text: str | None, now: float) -> float:
    """The seconds that a 429 asks for, by a number or a date. One second if it does not say."""
    try:
        seconds = float(text or "")
    except ValueError:
        try:
            seconds = parsedate_to_datetime(text or "").timestamp() - now
        except (ValueError, OverflowError):
            seconds = 1
    return min(seconds, LONGEST_PAUSE) if seconds >= 0 else 0


class Pace:
    """The calls of one installation to one entry. They go in the order that they came."""

    def __init__(self, clock: Clock, rate: Rate) -> None:
        self.declared = rate
        self.queued = 0
        self._clock = clock
        self._window = Window()
        self._line = asyncio.Lock()
        self._not_before = 0.0
        self._slowed_at = 0.0
        self._slowed_to = 1.0

    def follow(self, rate: Rate) -> None:
        """A deploy may change it."""
        self.declared = rate

    def _share(self, now: float) -> float:
        """Of the declared rate. It falls at a 429, and creeps back."""
        periods = (now - self._slowed_at) / self.declared.seconds
        return min(1.0, self._slowed_to + periods * _FASTER_EACH_PERIOD)

    def _rate(self, now: float) -> Rate:
        return Rate(self.declared.most, self.declared.seconds / self._share(now))

    def _gap(self, rate: Rate) -> float:
        return _EVEN_GAP * rate.seconds / rate.most if self.declared.seconds <= 1 else 0

    def free_at(self, now: float, ahead: int = 0) -> float:
        """When a call could go, if `ahead` others are to go first."""
        rate = self._rate(now)
        start = max(now, self._not_before)
        return max(self._window.free_at(rate, start, ahead), start + ahead * self._gap(rate))

    def pause_left(self, now: float) -> float:
        """Of the time that a 429 has asked for."""
        return self._not_before - now

    def try_turn(self) -> Permit | None:
        """Leave to call now, if that takes no wait."""
        now = self._clock.now()
        return None if self.queued or self.free_at(now) > now else self._take(now)

    async def turn(self) -> Permit:
        self.queued += 1
        try:
            async with self._line:
                while (delay := self.free_at(now := self._clock.now()) - now) > 0:
                    await asyncio.sleep(until_next_look(delay))
                return self._take(now)
        finally:
            self.queued -= 1

    def _take(self, now: float) -> Permit:
        rate = self._rate(now)
        self._not_before = now + self._gap(rate)
        return self._window.take(rate)

    def slow_down(self, sent: float, pause: float) -> None:
        """For a 429. Calls that were already on their way say nothing new about the rate."""
        now = self._clock.now()
        self._not_before = max(self._not_before, now + pause)
        if sent >= self._slowed_at:
            self._slowed_to = max(_SLOWEST, self._share(now) * _SLOWER)
            self._slowed_at = now

    def is_unused(self, now: float) -> bool:
        is_calm = not self.queued and self._not_before < now and self._share(now) == 1
        return is_calm and self._window.is_unused(self.declared, now)


class Paces:
    """Those of one process. One worker has all of an installation's runs."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._paces: dict[tuple[str, str], Pace] = {}
        self._sweep_at = _SWEEP_FROM

    def of(self, installation: str, entry: NetworkRule) -> Pace:
        assert entry.rate is not None
        key = (installation, entry.describe())
        if key not in self._paces:
            self._sweep()
            self._paces[key] = Pace(self._clock, rate_of(entry.rate))
        pace = self._paces[key]
        pace.follow(rate_of(entry.rate))
        return pace

    def _sweep(self) -> None:
        if len(self._paces) >= self._sweep_at:
            now = self._clock.now()
            self._paces = {
                key: each for key, each in self._paces.items() if not each.is_unused(now)
            }
            self._sweep_at = max(_SWEEP_FROM, 2 * len(self._paces))


class HeldUp:
    """The time that one attempt has spent waiting for its rates, which its timeout leaves out."""

    def __init__(self) -> None:
        self.entries: set[str] = set()
        """The paced entries that it has called, by their descriptions."""
        self._waiting = 0
        self._since = 0.0
        self._before = 0.0

    def note_call(self, entry: NetworkRule) -> None:
        self.entries.add(entry.describe())

    def seconds(self) -> float:
        return self._before + (time.monotonic() - self._since if self._waiting else 0)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._before = self.seconds()
        self._since = time.monotonic()
        self._waiting += change
