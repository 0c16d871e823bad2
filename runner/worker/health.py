"""Follows how each installation's attempts end, and stores its standing whenever that changes."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from runner.clock import Alarm
from runner.errors import HookrunnerError
from runner.model.canaries import ATTEMPTS_OF_A_SMALL_SIDE
from runner.model.catalog import Standing
from runner.model.causes import cause_of
from runner.model.outcome import Outcome
from runner.model.runs import NOT_STARTED, SKIPPED, SUPERSEDED, TERMINATED, Lane
from runner.store.connection import Store
from runner.store.erasure import erase_if_removed
from runner.tasks import Tasks, cancel

log = logging.getLogger(__name__)

FAILURES_IN_A_ROW = 3
WITHOUT_A_SUCCESS_SECONDS = 30
"""An installation is failing after that many failures, or this long after one."""
_CAUSES_KEPT = 20
_RETRY_SECONDS = 1


def is_failure(outcome: Outcome, has_started: bool) -> bool:
    """A wait is none, and nor is a run that was called off, or that lost its worker."""
    if outcome.error is None or outcome.wait is not None:
        return False
    if outcome.error.kind == "internal":
        return has_started
    return outcome.error.kind not in (TERMINATED, SUPERSEDED, SKIPPED, *NOT_STARTED)


@dataclass
class _Streak:
    """The failures since the last success."""

    since: datetime
    alarm: Alarm
    began_on_a_canary: bool
    count: int = 0
    towards_a_hold: int = 0
    causes: Counter[str] = field(default_factory=Counter)


class HealthWatch:
    """One worker has all of an installation's runs, so it sees their ends in order."""

    def __init__(
        self, store: Store, hold_after: int | None, is_ours: Callable[[Lane], bool]
    ) -> None:
        self._is_ours = is_ours
        self._store = store
        self._clock = store.clock
        self._standings = store.catalog.standings
        self._hold_after = hold_after
        self._streaks: dict[Lane, _Streak] = {}
        self._unstored: dict[Lane, dict[str, Any]] = {}
        self._tasks = Tasks()

    def _current(self, lane: Lane, name: str) -> Any:
        if name in self._unstored.get(lane, ()):
            return self._unstored[lane][name]
        return getattr(self._standings.get(lane.tenant, lane.installation), name, None)

    def is_on_hold(self, lane: Lane) -> bool:
        return self._hold_after is not None and bool(self._current(lane, "on_hold"))

    def note_success(self, lane: Lane) -> None:
        self._forget(lane)
        if self._current(lane, "failing"):
            self._change(lane, failing=False, since=self._clock.utc(), cause=None, on_hold=False)

    def note_failure(self, lane: Lane, kind: str, message: str, on_a_canary: bool) -> None:
        if lane not in self._streaks:
            when = self._clock.now() + WITHOUT_A_SUCCESS_SECONDS
            alarm = self._clock.set_alarm(when, partial(self._on_alarm, lane))
            self._streaks[lane] = _Streak(self._clock.utc(), alarm, on_a_canary)
        streak = self._streaks[lane]
        streak.count += 1
        cause = cause_of(kind, message)
        if cause in streak.causes or len(streak.causes) < _CAUSES_KEPT:
            streak.causes[cause] += 1
        streak.towards_a_hold += not self.is_on_hold(lane)
        # An early hold would keep a canary from giving the evidence that ends it.
        least = max(self._hold_after or 0, ATTEMPTS_OF_A_SMALL_SIDE if on_a_canary else 0)
        is_to_be_held = self._hold_after is not None and streak.towards_a_hold >= least
        if is_to_be_held or streak.count >= FAILURES_IN_A_ROW:
            self._mark_failing(lane)
        if is_to_be_held:
            streak.towards_a_hold = 0
            self._change(lane, on_hold=True)

    def _forget(self, lane: Lane) -> None:
        if streak := self._streaks.pop(lane, None):
            streak.alarm.cancel()

    def _on_alarm(self, lane: Lane) -> None:
        """Its partition may have moved, and the next worker may have seen a success."""
        if self._is_ours(lane):
            self._mark_failing(lane)
        else:
            self._forget(lane)

    def _mark_failing(self, lane: Lane) -> None:
        streak = self._streaks[lane]
        [(cause, count)] = streak.causes.most_common(1)
        if not self._current(lane, "failing"):
            self._change(
                lane,
                failing=True,
                since=streak.since,
                cause=cause,
                began_on_a_canary=streak.began_on_a_canary,
            )
        elif count > 2 * streak.causes[self._current(lane, "cause")]:  # so two cannot take turns
            self._change(lane, cause=cause)

    def _change(self, lane: Lane, **changes: Any) -> None:
        if lane not in self._unstored:
            self._tasks.start(self._store_changes(lane))
        self._unstored[lane] = self._unstored.get(lane, {}) | changes

    async def _store_changes(self, lane: Lane) -> None:
        """No run waits for this. Only what changed is written, since a resume may come between."""
        stored = None
        while (changes := self._unstored[lane]) is not stored:
            try:
                await self._standings.update(
                    lane.tenant, lane.installation, partial(self._applied, changes)
                )
                if self._store.catalog.installed(lane) is None:
                    await erase_if_removed(self._store, lane)
                stored = changes
            except HookrunnerError as error:
                log.debug("An installation's health is not stored yet: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
        del self._unstored[lane]

    def _applied(self, changes: dict[str, Any], old: Standing | None) -> Standing:
        return (old or Standing(failing=False, since=self._clock.utc())).model_copy(update=changes)

    async def close(self) -> None:
        for lane in list(self._streaks):
            self._forget(lane)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_RETRY_SECONDS)
        await cancel(self._tasks)
