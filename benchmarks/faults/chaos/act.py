"""Plays faults one after another under load, and sees that work resumes after each."""

import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from random import Random
from typing import NamedTuple

from benchmarks.faults.load import Load
from benchmarks.faults.processes import Supervisor
from benchmarks.faults.report import Report
from benchmarks.faults.senders import Sender
from benchmarks.faults.waiting import HEAL_SECONDS, PATIENCE, meanwhile

BUSY_KEYS = 2
"""State calls and failures double the cost of a run, so the other keys go without."""
_LONGEST_LEAD = 500
_TRICKLE_SECONDS = 60
"""While nothing finishes, a fault's share of the events would last this long."""


class Ended(NamedTuple):
    what: str
    at: float
    """By the monotonic clock. A restart comes after it, and so counts as time to heal."""


def ended(what: str) -> Ended:
    return Ended(what, time.monotonic())


class Fault(NamedTuple):
    strike: Callable[[], Awaitable[Ended]]
    weight: float = 1
    """How many shares of the events are sent around it."""


class Act:
    def __init__(self, load: Load, webhooks: Sender, supervisor: Supervisor, chance: Random):
        self._load = load
        self._webhooks = webhooks
        self._supervisor = supervisor
        self._chance = chance
        self._report = Report()

    async def play(self, faults: list[Fault], events: int) -> Report:
        load = self._load
        share = events / sum(fault.weight for fault in faults)
        load.lead = min(_LONGEST_LEAD, int(share / 4) + 1)
        load.trickle = share / _TRICKLE_SECONDS
        began = time.monotonic()
        self._chance.shuffle(faults)
        async with load.running(), meanwhile(self._supervisor.watch()):
            for number, fault in enumerate(faults, 1):
                moment = load.limit + share * self._chance.uniform(0.1, 0.4)
                load.limit = min(events, round(load.limit + share * fault.weight))
                await self._reach(moment)
                await self._heal(number, await fault.strike())
            load.limit = events
            await self._reach(events)
        self._report.figures["exits that nobody caused"] = self._supervisor.exits
        self._report.figures["seconds"] = round(time.monotonic() - began)
        return self._report

    async def _reach(self, count: float) -> None:
        """Runs that stand still are reported and left, so that the later faults are still tried."""
        load = self._load
        while True:
            with suppress(TimeoutError):
                return await load.reach(count, patience=HEAL_SECONDS / 2)
            if left := await load.catch_up():
                self._fail(f"{left} events stood still, between faults, at event {load.sent}")
            else:
                return await load.reach(count)

    async def _heal(self, number: int, fault: Ended) -> None:
        name = f"fault {number}, {fault.what}"
        seconds_left = fault.at + HEAL_SECONDS - time.monotonic()
        if await self._load.probe(self._webhooks, seconds_left):
            outcome = f"resumed in {time.monotonic() - fault.at:.1f}s"
            self._report.figures[name] = outcome
            print(f"{name}: {outcome}", file=sys.stderr, flush=True)
        else:
            self._fail(f"{name}: work did not resume within {HEAL_SECONDS}s")
            await self._supervisor.restart_all()
            if not await self._load.probe(self._webhooks, PATIENCE):
                raise TimeoutError(f"After {name}, not even a restart helped.")
        # The next fault could hide a run that this one left stuck.
        if left := await self._load.catch_up():
            self._fail(f"{name}: {left} events stood still for {HEAL_SECONDS}s")

    def _fail(self, problem: str) -> None:
        self._report.problems.append(problem)
        print(problem, file=sys.stderr, flush=True)
