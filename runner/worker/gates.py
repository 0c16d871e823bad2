"""Keeps runs out of the sandbox while their `throttle` has no room, or their vendor's `rate`.

A run that may not pass is held in the backlog, where it costs nothing. As a gate gets room, its
oldest runs are made ready, and ask again. Runs that lack a secret or a connection are held too.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from runner.clock import Alarm, Clock
from runner.errors import Unavailable
from runner.model.manifest import Manifest, Subscription
from runner.model.names import digest
from runner.model.network import NetworkRule
from runner.model.rates import rate_of, until_next_look
from runner.model.runs import Lane, PendingRun
from runner.runtime.pacing import Paces
from runner.store.backlog import Backlog
from runner.store.collections import Starts
from runner.store.table import Table
from runner.worker.gate_kinds import Gate, Throttle, VendorGate
from runner.worker.probes import Probes

_RELEASED_AT_ONCE = 200
_AFTER_A_RELEASE_SECONDS = 0.05
_SWEEP_FROM = 1000


class Passage:
    """One turn's way through its gates."""

    def __init__(
        self,
        run_id: str,
        call: str,
        throttle: Throttle | None,
        vendors: list[VendorGate],
        clock: Clock,
    ) -> None:
        self._run_id = run_id
        self._call = call
        self._throttle = throttle
        self._vendors = vendors
        self._clock = clock
        self._permit = throttle.take() if throttle else None
        for gate in vendors:
            if gate.is_for(call):
                gate.note_start(run_id, clock.now())

    async def begin(self) -> None:
        """Just before the handler starts."""
        if self._throttle is not None and self._permit is not None:
            await self._throttle.store_start(self._clock.now())
            self._permit.begin(self._clock.now())

    def end(self, called: set[str] | None) -> None:
        if self._permit is not None:
            self._permit.end(self._clock.now())
        for gate in self._vendors:
            gate.note_end(self._run_id, self._call, called)


class Gates:
    """Those of one partition, for as long as this worker holds it."""

    def __init__(
        self,
        backlog: Backlog,
        table: Table[Starts],
        paces: Paces | None,
        clock: Clock,
        wanted: Collection[str],
    ) -> None:
        self._wanted = wanted
        """The runs that a caller waits for. They pass before older ones."""
        self._backlog = backlog
        self._table = table
        self._paces = paces
        self._clock = clock
        self._throttles: dict[str, Throttle] = {}
        self._vendors: dict[str, VendorGate] = {}
        self._holding: dict[str, tuple[Gate, Alarm]] = {}
        self._lacking: set[Lane] = set()
        self.probes = Probes(backlog, clock)
        self._sweep_at = _SWEEP_FROM

    async def enter(
        self, run: PendingRun, manifest: Manifest, subscription: Subscription
    ) -> Passage | None:
        """None if the run has been held instead."""
        self._sweep()
        throttle = await self._throttle_for(run.lane, subscription)
        vendors = [self._vendor_for(run.lane, each) for each in manifest.network if each.rate]
        gates: list[Gate] = [gate for gate in vendors if gate.is_for(subscription.call)]
        now = self._clock.now()
        for gate in [*gates, throttle] if throttle else gates:
            first = self._backlog.first_held(gate.name)
            is_behind = first is not None and first < run.id and run.id not in self._wanted
            if gate.opens_at(now) > now or is_behind:
                self._backlog.hold(run.id, gate.name)
                if gate.name not in self._holding:
                    self._look_at(gate, now)
                return None
        return Passage(run.id, subscription.call, throttle, vendors, self._clock)

    async def _throttle_for(self, lane: Lane, subscription: Subscription) -> Throttle | None:
        if subscription.throttle is None:
            return None
        rate = rate_of(subscription.throttle)
        name = f"{lane.tenant}.{lane.installation}.{subscription.identity}"
        if name not in self._throttles:
            self._throttles[name] = Throttle(name, lane, rate, self._table)
        throttle = self._throttles[name]
        await throttle.follow(rate)
        return throttle

    def _vendor_for(self, lane: Lane, entry: NetworkRule) -> VendorGate:
        assert self._paces is not None
        name = f"{lane.tenant}.{lane.installation}.{digest(entry.describe())}"
        if name not in self._vendors:
            self._vendors[name] = VendorGate(name, lane, self._paces, entry)
        self._vendors[name].follow(entry)
        return self._vendors[name]

    def _look_at(self, gate: Gate, when: float) -> None:
        alarm = self._clock.set_alarm(when, partial(self._let_through, gate))
        self._holding[gate.name] = (gate, alarm)

    def _let_through(self, gate: Gate) -> None:
        del self._holding[gate.name]
        now = self._clock.now()
        room = 0
        while room < _RELEASED_AT_ONCE and gate.opens_at(now, room) <= now:
            room += 1
        with suppress(Unavailable):  # the backlog has failed, and the worker has been told
            self._backlog.release_held(gate.name, gate.lane, room, first=self._wanted)
            if self._backlog.first_held(gate.name) is not None:
                delay = until_next_look(gate.opens_at(now) - now)
                self._look_at(gate, now + (_AFTER_A_RELEASE_SECONDS if room else delay))

    def release(self, app: str, tenant: str | None = None) -> None:
        """After a deploy or an uninstall, the app's runs must ask again."""
        for gate, alarm in list(self._holding.values()):
            if gate.lane.app == app and tenant in (None, gate.lane.tenant):
                alarm.cancel()  # it was set by the old rate
                del self._holding[gate.name]
                self._backlog.release_held(gate.name, gate.lane, None)
        self.release_lacking(lambda lane: lane.app == app and tenant in (None, lane.tenant))

    def hold_for_setup(self, run: PendingRun) -> None:
        self._lacking.add(run.lane)
        self._backlog.hold(run.id, run.installation)

    def release_lacking(self, is_affected: Callable[[Lane], bool]) -> None:
        """After a change of secrets or connections, the runs that lack one must ask again."""
        for lane in list(filter(is_affected, self._lacking)):
            self._lacking.remove(lane)
            self._backlog.release_held(lane.installation, lane, None)
        self.probes.release(is_affected)

    def _sweep(self) -> None:
        if len(self._throttles) + len(self._vendors) < self._sweep_at:
            return
        now = self._clock.now()
        for gates in (self._throttles, self._vendors):
            for name in [name for name in gates if gates[name].is_unused(now)]:
                if name not in self._holding:
                    del gates[name]
        self._sweep_at = max(_SWEEP_FROM, 2 * (len(self._throttles) + len(self._vendors)))

    def close(self) -> None:
        for _, alarm in self._holding.values():
            alarm.cancel()
        self._holding.clear()
        self._lacking.clear()
        self.probes.close()
