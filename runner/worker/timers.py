"""Brings runs back that were put aside: at their time, or earlier when something wakes them."""

import math
from contextlib import suppress

from runner.clock import Alarm, Clock
from runner.errors import Unavailable
from runner.model.runs import Lane
from runner.store.backlog import Backlog


class Timers:
    """The due times are in the backlog. This keeps one alarm, for the earliest of them."""

    def __init__(self, backlog: Backlog, clock: Clock) -> None:
        self._backlog = backlog
        self._clock = clock
        self._alarm: Alarm | None = None
        self._alarm_at = math.inf

    def put_back(self, run_id: str, until: float) -> None:
        self.expect(self._backlog.put_back(run_id, until))

    def wake(self, run_id: str) -> None:
        self._backlog.wake(run_id)
        self.look_now()

    def wake_removed(self, tenant: str, app: str, installation: str | None) -> None:
        """Wake the runs of the app's earlier installations, so that they end."""
        self._backlog.wake_all_but(Lane(tenant, app, installation or ""))
        self.look_now()

    def look_now(self) -> None:
        self.expect(0)

    def expect(self, due: float) -> None:
        if due < self._alarm_at:
            self._cancel()
            self._alarm_at = due
            self._alarm = self._clock.set_alarm(due, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self._alarm_at = math.inf
        with suppress(Unavailable):  # the backlog has failed, and the worker has been told
            if (due := self._backlog.release_due(self._clock.now())) is not None:
                self.expect(due)

    def _cancel(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()

    def close(self) -> None:
        self._cancel()
        self._alarm_at = -math.inf  # so that no other alarm is set
