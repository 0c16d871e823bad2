"""Time that a test controls."""

import asyncio
import selectors
import time

from runner.clock import Clock

DAY = 86400


class MovableClock(Clock):
    """Goes with the event loop's time, and jumps ahead when it is told to."""

    def __init__(self, loop=None):
        self._loop = loop or asyncio.get_running_loop()
        self._offset = time.time() - self._loop.time()
        self._alarms = {}

    def now(self):
        return self._loop.time() + self._offset

    def monotonic(self):
        return self._loop.time()

    def set_alarm(self, when, ring):
        def ring_once():
            del self._alarms[ring_once]
            alarm.cancel()
            ring()

        alarm = super().set_alarm(when, ring_once)
        self._alarms[ring_once] = alarm
        return alarm

    def jump(self, seconds):
        """Every alarm rings, as it would within a minute."""
        self._offset += seconds
        for ring_once, alarm in list(self._alarms.items()):
            if not alarm.cancelled():
                ring_once()


class _SkippingSelector(selectors.SelectSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another, and no timer is set"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """An event loop that skips to its next timer where another would sleep. It does no I/O."""

    def __init__(self):
        self._skipper = _SkippingSelector()
        super().__init__(self._skipper)

    def time(self):
        return self._skipper.now
