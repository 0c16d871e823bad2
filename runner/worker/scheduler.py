"""Decides which run starts next, so that no tenant holds up another.

Tenants take turns, and so do the installations of one tenant. A *quiet* tenant, with only a few
runs in hand, has a queue, slots and CPU priority of its own. A *busy* one always gets one run,
and more only while the CPU has room: hundreds of spinning handlers would all just time out.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

from runner.model.runs import AWAITING, PendingRun
from runner.worker.backlog import Backlog, lane_of
from runner.worker.bunch import Bunch
from runner.worker.slot import Slot

QUIET_RUNS = 4
_BUSY_SHARE, _EXTRA_SHARE = 7 / 8, 5 / 8  # of the slots: for busy tenants, and past their first run
_STARTING_PER_CORE = 8
_STARTING_SECONDS = 0.25
_LOOK_SECONDS = 0.01
_BUNCH_SECONDS = 0.025


@dataclass(slots=True, eq=False)
class _Lane:
    name: str
    tenant: "_Tenant"
    app: str
    ready: int = 0
    running: int = 0
    made_way: int = 0
    listed: bool = False


@dataclass(slots=True, eq=False)
class _Tenant:
    name: str
    turns: deque[_Lane] = field(default_factory=deque)
    ready: int = 0
    running: int = 0
    listed: bool = False

    @property
    def quiet(self) -> bool:
        return self.ready + self.running <= QUIET_RUNS


class Scheduler:
    """`room(tenant, app)` is how many runs that installation may have now; `work` does one."""

    def __init__(
        self,
        slots: int,
        cores: int,
        room: Callable[[str, str], int],
        work: Callable[[Slot], Coroutine[Any, Any, None]],
    ) -> None:
        self.backlog = Backlog(self._on_ready)
        self.active: dict[str, Slot] = {}
        self._slots, self._gate = slots, _STARTING_PER_CORE * cores
        self._room, self._work = room, work
        self._lanes: dict[str, _Lane] = {}
        self._tenants: dict[str, _Tenant] = {}
        # Each of these has an entry for the quiet tenants (True) and one for the busy.
        self._queues: dict[bool, deque[_Tenant]] = {True: deque(), False: deque()}
        self._starting: dict[bool, set[Slot]] = {True: set(), False: set()}
        self._freed = {True: 0, False: 0}
        self._spinning: set[Slot] = set()
        self._loop = asyncio.get_running_loop()
        self._bunch = Bunch(_BUNCH_SECONDS, self._make_way)
        self._pump_due = False
        self._look: asyncio.TimerHandle | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = float("inf")

    def current(self, run_id: str) -> PendingRun | None:
        return self.active[run_id].run if run_id in self.active else self.backlog.get(run_id)

    def _lane(self, name: str) -> _Lane:
        if name not in self._lanes:
            tenant, _, app = name.partition("/")
            if tenant not in self._tenants:
                self._tenants[tenant] = _Tenant(tenant)
            self._lanes[name] = _Lane(name, self._tenants[tenant], app)
        return self._lanes[name]

    def _on_ready(self, name: str, change: int) -> None:
        lane = self._lane(name)
        lane.ready += change
        lane.tenant.ready += change
        if change > 0 or not lane.listed:  # an emptied lane is forgotten when its turn comes
            self._list(lane)

    def reconsider(self, name: str | None = None) -> None:
        """A lane's room may have changed; with no name, any lane's."""
        for lane in self._lanes.values() if name is None else filter(None, [self._lanes.get(name)]):
            self._list(lane)

    def _list(self, lane: _Lane) -> None:
        tenant = lane.tenant
        if not lane.listed:
            lane.listed = True
            tenant.turns.append(lane)
        if not tenant.listed:
            tenant.listed = True
            self._queues[tenant.quiet].append(tenant)
        self._pump_soon()

    def _pump_soon(self) -> None:
        if not self._pump_due:
            self._pump_due = True
            self._loop.call_soon(self._pump)

    def _pump(self) -> None:
        self._pump_due = False
        for quiet in (True, False):
            passed: list[_Tenant] = []
            try:
                self._take_turns(quiet, passed)
            finally:
                self._queues[quiet].extendleft(reversed(passed))
        if self._look is None and (self._queues[True] or self._queues[False]):
            self._look = self._loop.call_later(
                _LOOK_SECONDS * (1 + len(self.active) / 16), self._look_at_cpu
            )

    def _take_turns(self, quiet: bool, passed: list[_Tenant]) -> None:
        queue = self._queues[quiet]
        limit = self._slots if quiet else max(1, int(self._slots * _BUSY_SHARE))
        while queue and len(self.active) < limit and len(self._starting[quiet]) < self._gate:
            tenant = queue.popleft()
            if quiet and not tenant.quiet:
                self._queues[False].append(tenant)
            elif not quiet and tenant.running and not self._has_room_for_extra():
                passed.append(tenant)
            elif lane := self._next_lane(tenant):
                queue.append(tenant)
                self._start(self.backlog.take_next(lane.name), quiet)

    def _has_room_for_extra(self) -> bool:
        hot = len(self._starting[False]) + len(self._spinning)
        return hot < self._gate and len(self.active) < self._slots * _EXTRA_SHARE

    def _next_lane(self, tenant: _Tenant) -> _Lane | None:
        """A lane that cannot start a run leaves the turns, until something lists it again."""
        while tenant.turns:
            lane = tenant.turns.popleft()
            if lane.ready and lane.running - lane.made_way < self._room(tenant.name, lane.app):
                tenant.turns.append(lane)
                return lane
            lane.listed = False
            if not lane.ready and not lane.running:
                del self._lanes[lane.name]
        tenant.listed = False
        if not tenant.ready and not tenant.running:
            del self._tenants[tenant.name]
        return None

    def _look_at_cpu(self) -> None:
        """While runs wait: stop counting those that sleep, or wait for a call, as CPU load."""
        self._look, now = None, time.monotonic()
        self._spinning.clear()
        # Each look is a read of /proc. While runs end briskly, the young are only in line for CPU.
        brisk = {quiet: count >= self._gate // 4 for quiet, count in self._freed.items()}
        self._freed = {True: 0, False: 0}
        for slot in self.active.values():
            age = now - slot.began
            young = _STARTING_SECONDS / 2 if brisk[slot.quiet] else 2 * _LOOK_SECONDS
            if age < young or slot in self._bunch.members:
                continue
            hot = slot.wants_cpu()
            if not hot or age > _STARTING_SECONDS:
                self._starting[slot.quiet].discard(slot)
                if hot and slot.supervisor is not None:
                    self._spinning.add(slot)
        self._pump()

    def _start(self, run: PendingRun, quiet: bool, terminate: bool = False) -> Slot:
        lane = self._lane(lane_of(run.tenant, run.app))
        lane.running += 1
        lane.tenant.running += 1
        slot = self.active[run.id] = Slot(run, quiet, time.monotonic(), terminate=terminate)
        self._starting[quiet].add(slot)
        # Whatever led to this start may be inside another run's span.
        slot.task = self._loop.create_task(self._work(slot), context=Context())
        slot.task.add_done_callback(lambda _: self._free(slot, lane))
        return slot

    async def bunch(self, slot: Slot) -> None:
        """While the CPU has other sandboxes to get on with, finish runs together.

        Their results then share one write, their successors one order to fork, and the worker's
        code is still in the CPU's caches. A quiet tenant waits only if many like it are in line.
        """
        starting = self._starting[slot.quiet]
        if slot not in starting or (slot.quiet and len(self._queues[True]) <= 2 * self._gate):
            return
        ended = self._bunch.join(slot)
        if len(starting.difference(self._bunch.members)) <= self._gate // 3:
            self._bunch.release()
        await ended
        for _ in range(2):  # the successors start and send their order first, for the other cores
            await asyncio.sleep(0)

    def _make_way(self, slots: list[Slot]) -> None:
        """Start the successors of a bunch. A lane with a few runs still waits for their results."""
        for slot in slots:
            self._starting[slot.quiet].discard(slot)
            lane = self._lanes[lane_of(slot.run.tenant, slot.run.app)]
            room = self._room(lane.tenant.name, lane.app)
            if slot.may_make_way and lane.running > QUIET_RUNS and lane.made_way < room:
                slot.made_way = True
                lane.made_way += 1
                self._list(lane)
        self._pump_soon()

    def _free(self, slot: Slot, lane: _Lane) -> None:
        """However the task ended, so that no failure leaks a slot."""
        if self.active.get(slot.run.id) is slot:
            del self.active[slot.run.id]
        self._starting[slot.quiet].discard(slot)
        self._spinning.discard(slot)
        self._freed[slot.quiet] += 1
        lane.made_way -= slot.made_way
        lane.running -= 1
        lane.tenant.running -= 1
        self._list(lane)

    def wake_at(self, due: float | None) -> None:
        if due is not None and due < self._alarm_at:
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm_at = due
            # At least once a minute, in case the clock is set.
            self._alarm = self._loop.call_later(min(max(due - time.time(), 0.001), 60), self._wake)

    def _wake(self) -> None:
        self._alarm, self._alarm_at = None, float("inf")
        self.wake_at(self.backlog.wake_due())

    async def wake(self, run_id: str) -> None:
        """Have a run that awaits approval look again now."""
        slot = self.active.get(run_id)
        if slot is not None and slot.task is not None:
            await asyncio.wait([slot.task], timeout=2)
        if (run := self.backlog.get(run_id)) and run.status == AWAITING:
            self.backlog.hasten(run_id)
            self.wake_at(0)

    async def terminate(self, run_id: str) -> bool:
        """False if there is no such unfinished run."""
        found = False
        while True:
            slot = self.active.get(run_id)
            if slot is None:
                if (run := self.backlog.take(run_id)) is None:
                    return found
                slot = self._start(run, quiet=True, terminate=True)
            assert slot.task is not None
            found = True
            if slot.executing and not slot.terminate:
                slot.task.cancel()
            slot.terminate = True
            await asyncio.wait([slot.task])
            await asyncio.sleep(0.01)

    def close(self) -> None:
        for timer in (self._look, self._alarm):
            if timer is not None:
                timer.cancel()
        self._slots = 0
        self._queues = {True: deque(), False: deque()}
        self.backlog.close()
