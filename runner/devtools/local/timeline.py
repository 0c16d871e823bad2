"""A test's time, its events and its waiting runs. Time passes only as the test says."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from runner.clock import Clock
from runner.devtools.local.app import LocalResult
from runner.model.events import Event
from runner.model.waits import WAITING, Wait

_PAST_IT = 0.001


class MovedClock(Clock):
    """The system's clock, and as much more as the test has added."""

    def __init__(self) -> None:
        self.ahead = 0.0

    def now(self) -> float:
        return super().now() + self.ahead

    def move_to(self, time: float) -> None:
        self.ahead += max(0, time - self.now())


@dataclass(frozen=True)
class LocalRun:
    """A run with its latest result."""

    event: Event
    iparams: dict[str, Any]
    result: LocalResult
    wait: Wait | None
    waits: int
    """How many its attempt has begun."""

    @property
    def until(self) -> float:
        assert self.wait is not None and self.wait.until is not None
        return self.wait.until


class Timeline:
    """`resume` starts a waiting run's handler again, and gives its result."""

    def __init__(self, clock: MovedClock, resume: Callable[[LocalRun], LocalResult]) -> None:
        self._clock = clock
        self._resume = resume
        self._waiting: dict[str, LocalRun] = {}

    def note(self, run: LocalRun) -> None:
        if run.result.status == WAITING and run.wait is not None and run.wait.until is not None:
            self._waiting[run.result.run_id] = replace(run, waits=run.waits + 1)
        else:
            self._waiting.pop(run.result.run_id, None)

    def advance(self, seconds: float) -> list[LocalResult]:
        """Each wait ends at its own time, so one that follows it may end too."""
        left = seconds
        latest = {}
        while first := min(self._waiting.values(), key=lambda run: run.until, default=None):
            to_go = max(0, first.until - self._clock.now())
            if to_go > left:
                break
            left = max(0, left - to_go)
            self._clock.move_to(first.until + _PAST_IT)
            latest[first.result.run_id] = self._resume(first)
        self._clock.move_to(self._clock.now() + left)
        return list(latest.values())

    def wake_for(self, matches: Callable[[LocalRun], bool]) -> list[LocalResult]:
        # One that is woken may emit an event that ends another's wait first.
        current = (self._waiting.get(id) for id in list(self._waiting))
        return [self._resume(run) for run in current if run is not None and matches(run)]
