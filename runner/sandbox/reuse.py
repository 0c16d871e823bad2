"""Decides which attempts get a process that rewinds, and how long such processes are kept.

An installation is *busy* once a few of its attempts have come close together. Until then, and
whenever there is no room, its attempts are forks.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from runner.guest.body import parse
from runner.guest.exceptions import Ending
from runner.model.outcome import Outcome
from runner.model.runs import Lane
from runner.sandbox.job import Job
from runner.sandbox.job_message import LARGE_BODY
from runner.sandbox.pool import SnapshotPool
from runner.sandbox.rewinder import Rewinder
from runner.tasks import give_up

log = logging.getLogger(__name__)

BUSY_ATTEMPTS = 3
"""The attempts in a row, each soon after the last, that are forks."""
IDLE_SECONDS = 15.0
MAX_PROCESSES = 64
_MAX_FOR_A_GROUP = 32
_SOON_SECONDS = 1.0
_SWEEP_SECONDS = 1.0
_MEASURE_SECONDS = 0.25
_WAIT_SECONDS = 0.025
"""How long an attempt may wait for one of its group's processes, if their attempts are shorter."""
_WAITS_FOR_AN_OPENING = 20
_WORTHWHILE_ATTEMPTS = 8
"""A process that is discarded before so many has cost more than forks would have."""
_FIRST_SETBACK_SECONDS = 0.25
_LONGEST_SETBACK_SECONDS = 60.0
_ORDINARY_FAILURES = frozenset({"runtime", "fail", "retry", "event"})


class _Key(NamedTuple):
    owner: Lane
    module: str
    background: bool
    """A process that has a low priority cannot get it back."""


@dataclass(slots=True, eq=False)
class _Group:
    """The processes that are alike, and what their attempts have shown."""

    key: _Key
    terms: tuple[object, ...]
    """They serve only jobs that have these."""
    streak: int = 0
    last_active: float = 0.0
    last_seconds: float = 0.0
    size: int = 0
    idle: dict[Rewinder, float] = field(default_factory=dict)
    """Each with the time that it was paused, the oldest first."""
    waiters: deque["asyncio.Future[Rewinder | None]"] = field(default_factory=deque)
    imports_first: bool = True
    has_rewound: bool = False
    setback: float = _FIRST_SETBACK_SECONDS
    not_before: float = 0.0
    is_retired: bool = False


def _key_of(job: Job) -> _Key | None:
    is_plain = job.files is None and job.clock is None and len(job.body) <= LARGE_BODY
    module, _, function = job.call.partition(":")
    if job.owner is None or not is_plain or not function:
        return None
    return _Key(job.owner, module, job.background)


def _terms_of(job: Job) -> tuple[object, ...]:
    return job.program, job.iparams, job.secrets, job.connections, job.memory, job.import_once


def _is_readable(job: Job) -> bool:
    """An unreadable event must fail before the import, and so cannot open a process."""
    try:
        parse(job.body, job.content_type)
    except Ending:
        return False
    return True


def _ended_cleanly(outcome: Outcome) -> bool:
    """A violation that the handler caught shows in the log, unless entries were dropped."""
    if outcome.dropped or any("violation" in entry.fields for entry in outcome.logs):
        return False
    return outcome.error is None or outcome.error.kind in _ORDINARY_FAILURES


def _is_worth_keeping(rewinder: Rewinder, job: Job, outcome: Outcome) -> bool:
    is_too_slow = not job.background and rewinder.is_slower_than_needed(outcome.cpu_ms / 1000)
    return rewinder.is_reusable and _ended_cleanly(outcome) and not is_too_slow


class RewinderPool:
    """`cores` bounds how many are opened at once, and how many an attempt would rather wait for."""

    def __init__(self, snapshots: SnapshotPool, cores: int) -> None:
        self.held = 0
        """The bytes of memory that its processes hold between attempts."""
        self._snapshots = snapshots
        self._cores = cores
        self._limit = 1 << 62
        self._groups: dict[_Key, _Group] = {}
        self._members: dict[Rewinder, _Group] = {}
        self._timer: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self._members)

    async def acquire(self, job: Job) -> Rewinder | None:
        """None if the job is to have a fork. Whichever it has, `release` must follow."""
        key = _key_of(job)
        if key is None:
            return None
        now = time.monotonic()
        group = self._group_for(key, _terms_of(job))
        soon = IDLE_SECONDS if job.import_once else _SOON_SECONDS
        group.streak = group.streak + 1 if now - group.last_active < soon else 1
        group.last_active = now
        # Short attempts would rather wait for one of a few processes than open another.
        enough = 2 * self._cores if job.background else 1
        is_worth_a_wait = group.size >= enough and group.last_seconds < _WAIT_SECONDS
        rewinder = await self._take(group, job, is_worth_a_wait)
        # In a backlog, forks would only slow the processes that are being opened.
        for _ in range(_WAITS_FOR_AN_OPENING if job.background and group.size else 0):
            if rewinder is not None or not self._wants_another(group) or not self._is_crowded():
                break
            rewinder = await self._take(group, job, may_wait=True)
        if rewinder is None and self._may_open(group):
            rewinder = await self._open(group, job)
        return rewinder

    async def _take(self, group: _Group, job: Job, may_wait: bool) -> Rewinder | None:
        if group.idle:
            rewinder, _ = group.idle.popitem()
        elif not may_wait or (freed := await self._next_free(group)) is None:
            return None
        else:
            rewinder = freed
        if rewinder.is_paused and rewinder.has_cpu_for(job):
            return rewinder
        self._end(rewinder)
        return None

    def _group_for(self, key: _Key, terms: tuple[object, ...]) -> _Group:
        group = self._groups.get(key)
        if group is not None and group.terms == terms:
            return group
        if group is not None:
            group.is_retired = True
            self.retire(lambda owner: owner == key.owner)
        group = self._groups[key] = _Group(key, terms)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)
        return group

    async def _next_free(self, group: _Group) -> Rewinder | None:
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[Rewinder | None] = loop.create_future()
        group.waiters.append(waiter)
        timer = loop.call_later(_WAIT_SECONDS, give_up, waiter)
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and (given := waiter.result()) is not None:
                self._end(given)
            raise
        finally:
            timer.cancel()

    def _wants_another(self, group: _Group) -> bool:
        is_busy = group.streak > BUSY_ATTEMPTS and time.monotonic() >= group.not_before
        has_room = group.size < _MAX_FOR_A_GROUP and len(self._members) < MAX_PROCESSES
        return is_busy and has_room and not group.is_retired

    def _is_crowded(self) -> bool:
        """Whether as many are being opened as may be at once."""
        return sum(member.is_opening() for member in self._members) >= self._cores

    def _may_open(self, group: _Group) -> bool:
        return self._wants_another(group) and not self._is_crowded()

    async def _open(self, group: _Group, job: Job) -> Rewinder | None:
        snapshot = await self._snapshots.warm(job.program.recipe)
        if self.held + snapshot.memory > self._limit or not self._may_open(group):
            return None
        if job.parse_first and not _is_readable(job):
            return None
        rewinder = None
        try:
            rewinder = snapshot.rewinder()
            self._members[rewinder] = group
            group.size += 1
            self.held += rewinder.held
            await rewinder.open(job, group.imports_first, is_proven=group.has_rewound)
        except BaseException as error:
            if rewinder is not None:
                self._end(rewinder)
            if not isinstance(error, OSError):
                raise
            self._set_back(group, f"It did not start: {error!r}")
            return None
        rewinder.on_end = lambda: self._end(rewinder)
        return rewinder

    def release(self, job: Job, rewinder: Rewinder | None, outcome: Outcome | None) -> None:
        """The attempt is over. It has no `outcome` if it was cancelled."""
        if rewinder is None:
            if (key := _key_of(job)) and (forked := self._groups.get(key)):
                forked.last_active = time.monotonic()
            return
        group = self._members.get(rewinder)
        if group is None:  # it ended as its attempt did
            return
        group.last_active = time.monotonic()
        if outcome is None or group.is_retired:
            self._end(rewinder)
        elif not _is_worth_keeping(rewinder, job, outcome):
            self._end(rewinder)
            self._learn_from(rewinder, group)
        else:
            group.has_rewound = True
            group.last_seconds = outcome.duration_ms / 1000 if rewinder.attempts > 1 else 0
            self._keep(rewinder, group)

    def _keep(self, rewinder: Rewinder, group: _Group) -> None:
        if rewinder.attempts == _WORTHWHILE_ATTEMPTS:
            group.setback = _FIRST_SETBACK_SECONDS
        if group.last_active - rewinder.measured_at > _MEASURE_SECONDS:
            self.held -= rewinder.held
            rewinder.measure()
            self.held += rewinder.held
        if self.held > self._limit:
            self._end(rewinder)
            self._set_back(group, None)
            return
        while group.waiters:
            if not (waiter := group.waiters.popleft()).done():
                waiter.set_result(rewinder)
                return
        group.idle[rewinder] = group.last_active

    def _learn_from(self, discarded: Rewinder, group: _Group) -> None:
        if discarded.obstacle is not None and discarded.imports_first:
            group.imports_first = False
        elif discarded.attempts < _WORTHWHILE_ATTEMPTS:
            self._set_back(group, discarded.obstacle and f"It says that {discarded.obstacle!r}")

    def _set_back(self, group: _Group, fault: str | None) -> None:
        """Open no process for the group for a while, which doubles each time."""
        if fault and group.setback == _FIRST_SETBACK_SECONDS:
            log.warning("A process could not be made to rewind, so forks take its place. %s", fault)
        group.not_before = time.monotonic() + group.setback
        group.setback = min(2 * group.setback, _LONGEST_SETBACK_SECONDS)

    def _end(self, rewinder: Rewinder) -> None:
        rewinder.end()
        if (group := self._members.pop(rewinder, None)) is not None:
            group.size -= 1
            group.idle.pop(rewinder, None)
            self.held -= rewinder.held

    def _idle_since(self) -> list[tuple[Rewinder, float]]:
        """The oldest first."""
        idle = [pair for group in set(self._members.values()) for pair in group.idle.items()]
        return sorted(idle, key=lambda pair: pair[1])

    def keep_within(self, limit: int) -> None:
        """End idle processes until the rest hold no more than `limit`. Busy ones go as they end."""
        self._limit = limit
        if self.held > limit:
            for rewinder, _ in self._idle_since():
                if self.held > limit:
                    self._end(rewinder)

    def retire(self, is_changed: Callable[[Lane], bool]) -> None:
        """End these installations' processes: the idle ones now, and the others as they finish."""
        for group in set(self._members.values()):
            if not is_changed(group.key.owner):
                continue
            if self._groups.get(group.key) is group:
                del self._groups[group.key]
            group.is_retired = True
            for rewinder in list(group.idle):
                self._end(rewinder)

    def _sweep(self) -> None:
        now = time.monotonic()
        # When the pool is full, a process must be in real use to keep its place.
        patience = 2 * _SOON_SECONDS if len(self._members) >= MAX_PROCESSES else IDLE_SECONDS
        for rewinder, since in self._idle_since():
            if now - since > patience:
                self._end(rewinder)
        self._groups = {
            key: group
            for key, group in self._groups.items()
            if group.size or now - group.last_active < IDLE_SECONDS
        }
        self._timer = None
        if self._groups:
            self._timer = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)

    def close(self) -> None:
        self.retire(lambda _: True)
        self._groups.clear()
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
