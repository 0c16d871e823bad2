"""Decides which run starts next, so that no tenant holds up another.

Tenants take turns, and so do the installations of one tenant. Quiet tenants have a queue of their
own, which is served first. `admission.py` and `memory.py` say whether there is room. A run that
gets its turn is given a slot, whose task runs `take_turn` in `lifecycle.py`.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from runner.clock import Clock
from runner.errors import Unavailable
from runner.model.runs import Lane, PendingRun
from runner.sandbox.job import Interruption
from runner.store.backlog import Backlog
from runner.worker.admission import Admission
from runner.worker.memory import MemoryBudget
from runner.worker.result_batch import ResultBatch
from runner.worker.slot import Slot, Work

QUIET_RUNS = 4
"""A tenant with at most this many runs ready or running is quiet."""
_BATCH_SECONDS = 0.025
_LOOKS_FOR_A_LULL = 20


@dataclass(slots=True, eq=False)
class _Lane:
    lane: Lane
    tenant: "_Tenant"
    ready: int = 0
    running: int = 0
    made_way: set[Slot] = field(default_factory=set)
    """Running, but only to store their results. Other handlers may run in their place."""
    in_line: bool = False


@dataclass(slots=True, eq=False)
class _Tenant:
    name: str
    lanes: dict[Lane, _Lane] = field(default_factory=dict)
    line: deque[_Lane] = field(default_factory=deque)
    """The lanes that wait for a turn."""
    ready: int = 0
    running: int = 0
    in_line: bool = False

    @property
    def quiet(self) -> bool:
        return self.ready + self.running <= QUIET_RUNS


class Scheduler:
    """Takes ready runs from the backlog, and gives each a slot in which `work` is done on it."""

    def __init__(
        self,
        backlog: Backlog,
        admission: Admission,
        memory: MemoryBudget,
        clock: Clock,
        concurrency_of: Callable[[Lane], int],
        work: Work,
    ) -> None:
        self._backlog = backlog
        self._admission = admission
        self._memory = memory
        self._clock = clock
        self._concurrency_of = concurrency_of
        self._work = work
        self._slots: dict[str, Slot] = {}
        self._tenants: dict[str, _Tenant] = {}
        self._tenants_with_runs = 0
        self._quiet_queue: deque[_Tenant] = deque()
        self._busy_queue: deque[_Tenant] = deque()
        self._hurried: dict[str, Lane] = {}
        """The runs that someone waits for. They go before all the queues."""
        self._batch = ResultBatch(_BATCH_SECONDS, self._make_way)
        self._may_make_way: set[Slot] = set()
        self._loop = asyncio.get_running_loop()
        self._pass_is_due = False
        self._next_look: asyncio.TimerHandle | None = None
        self._closed = False
        backlog.watch(self._on_ready)

    @property
    def slots(self) -> list[Slot]:
        return list(self._slots.values())

    def reconsider(self, tenant: str | None = None) -> None:
        """The concurrency of a tenant's installations may have changed, or that of any."""
        for name in self._tenants if tenant is None else self._tenants.keys() & {tenant}:
            for lane in self._tenants[name].lanes.values():
                self._line_up(lane)

    async def terminate(self, run_id: str) -> bool:
        """Returns once the run has ended. False if there is no such unfinished run."""
        found = False
        while slot := self._slots.get(run_id) or self._start_out_of_turn(run_id):
            found = True
            slot.terminate()
            await asyncio.wait([slot.task])
            # If the request came too late, the run may now wait for a retry. So look again.
            await asyncio.sleep(0.01)
        return found

    def is_running(self, run_id: str) -> bool:
        return run_id in self._slots

    def end_unstarted(self, run_id: str, why: Interruption) -> None:
        """For a run that is not running."""
        if slot := self._start_out_of_turn(run_id):
            slot.terminate(why)

    def hurry(self, run: PendingRun) -> None:
        if run.id not in self._hurried:
            self._hurried[run.id] = run.lane
            self._pass_soon()

    def stop_hurrying(self, run_id: str) -> None:
        self._hurried.pop(run_id, None)

    async def let_others_go_first(self) -> None:
        """For work that can wait a little, so that it never puts a crowd before a new event."""
        for _ in range(_LOOKS_FOR_A_LULL):
            if len(self._quiet_queue) <= QUIET_RUNS:
                return
            await asyncio.sleep(_BATCH_SECONDS)

    def forget_ready(self) -> None:
        """The backlog has lost its runs."""
        for tenant in self._tenants.values():
            tenant.ready = 0
            for lane in tenant.lanes.values():
                lane.ready = 0

    def close(self) -> None:
        self._closed = True
        self._memory.close()
        if self._next_look is not None:
            self._next_look.cancel()

    # Whose turn it is.

    def _lane(self, lane: Lane) -> _Lane:
        if lane.tenant not in self._tenants:
            self._tenants[lane.tenant] = _Tenant(lane.tenant)
        tenant = self._tenants[lane.tenant]
        if lane not in tenant.lanes:
            tenant.lanes[lane] = _Lane(lane, tenant)
        return tenant.lanes[lane]

    def _queue(self, quiet: bool) -> deque[_Tenant]:
        return self._quiet_queue if quiet else self._busy_queue

    def _on_ready(self, name: Lane, change: int) -> None:
        lane = self._lane(name)
        lane.ready += change
        lane.tenant.ready += change
        if change > 0 or not lane.in_line:  # an emptied lane is forgotten when its turn comes
            self._line_up(lane)

    def _line_up(self, lane: _Lane) -> None:
        tenant = lane.tenant
        if not lane.in_line:
            lane.in_line = True
            tenant.line.append(lane)
        if not tenant.in_line:
            tenant.in_line = True
            self._queue(tenant.quiet).append(tenant)
        self._pass_soon()

    def _pass_soon(self) -> None:
        if not self._pass_is_due:
            self._pass_is_due = True
            self._loop.call_soon(self._pass)

    def _pass(self) -> None:
        """Start every run that may start now."""
        self._pass_is_due = False
        if self._closed:
            return
        with suppress(Unavailable):  # the backlog has failed, and the worker has been told
            if self._hurried:
                self._serve_hurried()
            self._serve(quiet=True)
            self._serve(quiet=False)
        if self._next_look is None and (self._quiet_queue or self._busy_queue):
            delay = self._admission.seconds_between_looks
            self._next_look = self._loop.call_later(delay, self._look_for_room)

    def _look_for_room(self) -> None:
        self._next_look = None
        self._admission.look_at_cpu(ended=self._batch.members)
        self._pass()

    def _serve_hurried(self) -> None:
        """A tenant's first few count as a quiet tenant's runs, whatever else it has running."""
        started = Counter(lane.tenant for id, lane in self._hurried.items() if id in self._slots)
        for id, name in self._hurried.items():
            tenant = self._tenants.get(name.tenant)
            lane = tenant.lanes.get(name) if tenant else None
            if id in self._slots or lane is None or not self._may_start_one(lane):
                continue
            quiet = started[name.tenant] < QUIET_RUNS
            if not self._admission.has_room(quiet):
                continue
            if quiet:
                has_room = self._memory.has_room(name, is_first=True)
            else:
                has_room = self._has_room_for(lane, quiet)
            if has_room and (run := self._backlog.take_if_ready(id)):
                started[name.tenant] += 1
                self._start(run, quiet)

    def _serve(self, quiet: bool) -> None:
        queue = self._queue(quiet)
        passed_over: list[_Tenant] = []
        try:
            while queue and self._admission.has_room(quiet):
                tenant = queue.popleft()
                if quiet and not tenant.quiet:
                    self._busy_queue.append(tenant)
                elif (lane := self._next_lane(tenant)) is None:
                    continue
                elif not self._has_room_for(lane, quiet):
                    passed_over.append(tenant)
                else:
                    tenant.line.rotate(-1)
                    queue.append(tenant)
                    self._start(self._backlog.take_next(lane.lane), quiet)
        finally:
            queue.extendleft(reversed(passed_over))

    def _has_room_for(self, lane: _Lane, quiet: bool) -> bool:
        running = lane.tenant.running
        if running and not self._admission.has_room_for_extra(
            quiet, running, self._tenants_with_runs
        ):
            return False
        return self._memory.has_room(lane.lane, is_first=not running)

    def _may_start_one(self, lane: _Lane) -> bool:
        handlers = lane.running - len(lane.made_way)
        return lane.ready > 0 and handlers < self._concurrency_of(lane.lane)

    def _next_lane(self, tenant: _Tenant) -> _Lane | None:
        """A lane that cannot start a run leaves the line, until something lines it up again."""
        while tenant.line:
            lane = tenant.line[0]
            if self._may_start_one(lane):
                return lane
            tenant.line.popleft()
            lane.in_line = False
            if not lane.ready and not lane.running:
                del tenant.lanes[lane.lane]
        tenant.in_line = False
        if not tenant.ready and not tenant.running:
            del self._tenants[tenant.name]
        return None

    # Slots.

    def _start_out_of_turn(self, run_id: str) -> Slot | None:
        run = self._backlog.take(run_id)
        return None if run is None else self._start(run, quiet=True)

    def _start(self, run: PendingRun, quiet: bool) -> Slot:
        lane = self._lane(run.lane)
        is_first = not lane.tenant.running
        self._tenants_with_runs += is_first
        lane.running += 1
        lane.tenant.running += 1
        slot = self._slots[run.id] = Slot(run, quiet, self._clock.monotonic(), self._work)
        self._admission.admit(slot)
        self._memory.admit(slot, lane.lane, is_first)
        slot.task.add_done_callback(lambda _: self._free(slot, lane))
        return slot

    def _free(self, slot: Slot, lane: _Lane) -> None:
        """Runs however the task ended, so that no failure leaks a slot."""
        if self._slots.get(slot.run.id) is slot:
            del self._slots[slot.run.id]
        self._admission.release(slot)
        self._memory.release(slot)
        self._may_make_way.discard(slot)
        lane.made_way.discard(slot)
        lane.running -= 1
        lane.tenant.running -= 1
        if not lane.tenant.running:
            self._tenants_with_runs -= 1
        self._line_up(lane)

    # Finishing runs together.

    async def finish_together(self, slot: Slot, make_way: bool = True) -> None:
        """Hold back a run whose handler has ended, while the CPU has other sandboxes to run.

        Finishing runs together lets us publish their results in one write, and fork their
        successors with one order. With `make_way`, a successor may start before the result is
        stored. A quiet tenant is held back only if many others like it are in line.
        """
        max_starting = self._admission.max_starting
        if not self._admission.is_starting(slot):
            return  # it ran long, so it is not one of a stream of short runs
        is_in_a_crowd = len(self._quiet_queue) > 2 * max_starting
        if slot.quiet and not is_in_a_crowd:
            return
        if make_way:
            self._may_make_way.add(slot)
        released = self._batch.join(slot)
        still_executing = self._admission.count_starting(slot.quiet, without=self._batch.members)
        if still_executing <= max_starting // 3:  # any fewer, and the cores would fall idle
            self._batch.release()
        await released
        # Let the successors start and order their forks first, so that the other cores have work.
        await asyncio.sleep(0)
        await asyncio.sleep(0)

    def _make_way(self, batch: list[Slot]) -> None:
        """A lane with only a few runs still waits for their results before it starts more."""
        for slot in batch:
            self._admission.stop_counting(slot)
            lane = self._lane(slot.run.lane)
            has_room = len(lane.made_way) < self._concurrency_of(lane.lane)
            if slot in self._may_make_way and lane.running > QUIET_RUNS and has_room:
                lane.made_way.add(slot)
                self._line_up(lane)
        self._pass_soon()
