"""Keeps the runs of an installation that is on hold, and now and then lets one try as a probe."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from runner.clock import Alarm, Clock
from runner.errors import Unavailable
from runner.model.runs import Lane, PendingRun
from runner.model.waits import HOLD
from runner.store.backlog import Backlog

FIRST_PROBE_SECONDS = 5
LONGEST_BETWEEN_PROBES = 300
_LOOK_SECONDS = 1


@dataclass
class _Hold:
    next_probe: float
    delay: float = FIRST_PROBE_SECONDS
    probing: str | None = None
    rounds: set[int] = field(default_factory=set)
    """Runs stand in lines by how often they were tried, so that no bad one blocks the rest."""
    alarm: Alarm | None = None


def _line(lane: Lane, round: int) -> str:
    return f"{lane.installation}/{round}"


class Probes:
    """Those of one partition."""

    def __init__(self, backlog: Backlog, clock: Clock) -> None:
        self._backlog = backlog
        self._clock = clock
        self._holds: dict[Lane, _Hold] = {}

    def admit(self, run: PendingRun) -> bool:
        """Whether this run is the probe. If not, it has been held."""
        now = self._clock.now()
        hold = self._holds.setdefault(run.lane, _Hold(now + FIRST_PROBE_SECONDS))
        if hold.probing is None and hold.next_probe <= now:
            hold.probing = run.id
            return True
        round = run.waits if run.wait is not None and run.wait.kind == HOLD else 0
        hold.rounds.add(round)
        self._backlog.hold(run.id, _line(run.lane, round))
        if hold.alarm is None:
            self._look_later(run.lane, hold)
        return False

    def note_end(self, run: PendingRun) -> None:
        hold = self._holds.get(run.lane)
        if hold is not None and hold.probing == run.id:
            hold.probing = None
            hold.delay = min(2 * hold.delay, LONGEST_BETWEEN_PROBES)
            hold.next_probe = self._clock.now() + hold.delay

    def _look_later(self, lane: Lane, hold: _Hold) -> None:
        when = max(hold.next_probe, self._clock.now() + _LOOK_SECONDS)
        hold.alarm = self._clock.set_alarm(when, partial(self._let_one_try, lane, hold))

    def _let_one_try(self, lane: Lane, hold: _Hold) -> None:
        hold.alarm = None
        with suppress(Unavailable):  # the backlog has failed, and the worker has been told
            hold.rounds = {
                each for each in hold.rounds if self._backlog.first_held(_line(lane, each))
            }
            if not hold.rounds:
                return
            if hold.probing is None and hold.next_probe <= self._clock.now():
                self._backlog.release_held(_line(lane, min(hold.rounds)), lane, 1)
            self._look_later(lane, hold)

    def release(self, is_affected: Callable[[Lane], bool]) -> None:
        """The hold is over, or something has changed that makes it worth trying again soon."""
        for lane in list(filter(is_affected, self._holds)):
            hold = self._holds.pop(lane)
            if hold.alarm is not None:
                hold.alarm.cancel()
            for round in hold.rounds:
                self._backlog.release_held(_line(lane, round), lane, None)

    def close(self) -> None:
        for hold in self._holds.values():
            if hold.alarm is not None:
                hold.alarm.cancel()
        self._holds.clear()
