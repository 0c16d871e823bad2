"""The time. Parts are given a clock, so that a test can move days ahead without sleeping."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Protocol

# CLOCK_BOOTTIME goes on while the machine is suspended, as the clocks of other machines do.
_STEADY = getattr(time, "CLOCK_BOOTTIME", None)
_SHORTEST_ALARM = 0.001
_LONGEST_ALARM = 60


class Alarm(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The system's clock."""

    def now(self) -> float:
        """Seconds since the epoch. Due times and expiries are in these."""
        return time.time()

    def utc(self) -> datetime:
        return datetime.fromtimestamp(self.now(), UTC)

    def monotonic(self) -> float:
        """Seconds that never jump, for leases and for how long something took."""
        return time.monotonic() if _STEADY is None else time.clock_gettime(_STEADY)

    def correct(self, stored_at: float, sent: float, answered: float) -> None:
        """The store's clock read `stored_at` between these two moments of `monotonic`."""

    def set_alarm(self, when: float, ring: Callable[[], None]) -> Alarm:
        """Call `ring` at `when` or earlier. The caller looks at the time, and sets another.

        An alarm rings within a minute, since the system's time may be changed meanwhile.
        """
        delay = min(max(when - self.now(), _SHORTEST_ALARM), _LONGEST_ALARM)
        return asyncio.get_running_loop().call_later(delay, ring)

    def until_pulse(self, period: float) -> float:
        """Seconds to the next multiple of `period`.

        Routine work is timed to these shared moments, so that an idle process seldom wakes.
        """
        left = period - self.monotonic() % period
        fired_early = left <= period / 10  # this is the pulse that the caller has just served
        return left + period if fired_early else left


class StoreClock(Clock):
    """The time by the store's clock, so that all processes agree on what is due.

    It runs on the machine's steady clock between corrections, so setting the date changes nothing.
    """

    def __init__(self) -> None:
        self._offset = time.time() - self.monotonic()

    def now(self) -> float:
        return self.monotonic() + self._offset

    def correct(self, stored_at: float, sent: float, answered: float) -> None:
        """Move no further than is certain to be right, so that a slow answer does no harm."""
        self._offset = min(max(self._offset, stored_at - answered), stored_at - sent)


SYSTEM_CLOCK = Clock()
