"""The first act: one service with its own NATS server, on disks that can be filled."""

import asyncio
import shutil
import signal
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random

import psutil

from benchmarks.faults.chaos.act import BUSY_KEYS, Act, Ended, Fault, ended
from benchmarks.faults.chaos.power import lose_writes
from benchmarks.faults.load import Load
from benchmarks.faults.processes import Supervisor, service, start, wire_to
from benchmarks.faults.report import Report
from benchmarks.faults.senders import by_nats, by_webhook
from benchmarks.faults.waiting import PATIENCE, answer_of, changes, within
from benchmarks.faults.workload import set_up, step_installations
from runner.errors import Unavailable
from runner.store.nats.streams import CATALOG, EVENTS, FILES, JOURNAL, RESULTS, STATE
from tests.harness import Server
from tests.store.damage import filled, small_disk

_BUSY_STREAMS = [EVENTS, RESULTS, JOURNAL, STATE]
_SET_UP_STREAMS = {CATALOG, FILES}
_STALL_SECONDS = 10
_BACKLOG_WEIGHT = 11
"""A worker writes its backlog to the temporary folder only from some 40,000 runs on."""


def _has_ended(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


@asynccontextmanager
async def _full(disk: Path) -> AsyncIterator[None]:
    with ExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, filled(disk))
        yield


class MachineFaults:
    def __init__(
        self, server: Server, temporary: Path, load: Load, supervisor: Supervisor, chance: Random
    ) -> None:
        self._server = server
        self._temporary = temporary
        self._load = load
        self._supervisor = supervisor
        self._chance = chance
        self._synced_at = time.time()
        """No cut reaches back past the set-up, or past the cut before it."""

    def plan(self) -> list[Fault]:
        store = self._server.data.glob("nats/jetstream/*/streams/*")
        every_stream = sorted({folder.name for folder in store} - _SET_UP_STREAMS)
        losses = [[stream] for stream in _BUSY_STREAMS]
        losses += [self._chance.sample(_BUSY_STREAMS, count) for count in (2, 2, 3)]
        losses.append(every_stream)
        return [
            Fault(self.kill_service),
            Fault(self.kill_nats),
            Fault(self.freeze_service),
            Fault(self.freeze_nats),
            Fault(self.fill_data_disk),
            Fault(self.fill_temporary_folder, _BACKLOG_WEIGHT),
            *(Fault(partial(self.lose_power, streams)) for streams in losses),
        ]

    def _nats(self) -> psutil.Process:
        children = psutil.Process(self._server.process.pid).children()
        [nats] = [child for child in children if child.name() == "nats-server"]
        return nats

    async def kill_service(self) -> Ended:
        async with self._supervisor.hands_off(self._server):
            self._server.kill()
            return ended("the service killed")

    async def kill_nats(self) -> Ended:
        self._nats().kill()
        return ended("NATS killed")

    async def freeze_service(self) -> Ended:
        return await self._freeze("the service", psutil.Process(self._server.process.pid))

    async def freeze_nats(self) -> Ended:
        return await self._freeze("NATS", self._nats())

    async def _freeze(self, name: str, process: psutil.Process) -> Ended:
        seconds = self._chance.randint(2, 12)
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        with suppress(psutil.NoSuchProcess):  # the service may have replaced a silent NATS
            process.send_signal(signal.SIGCONT)
        return ended(f"{name} frozen for {seconds}s")

    async def fill_data_disk(self) -> Ended:
        seconds = self._chance.randint(2, 6)
        async with _full(self._server.data):
            self._load.burst(self._load.lead)
            await asyncio.sleep(seconds)
        return ended(f"the data disk full for {seconds}s")

    async def fill_temporary_folder(self) -> Ended:
        """All this fault's events come in while the installations are paused."""
        load = self._load
        seconds = self._chance.randint(2, 6)
        for installation in step_installations():
            await asyncio.to_thread(self._server.client.pause, *installation)
        async with _full(self._temporary):
            load.burst(load.limit)
            while load.sent < load.limit and await changes(lambda: load.sent, _STALL_SECONDS):
                pass
            await load.probe(by_nats(load.wire.client), _STALL_SECONDS)  # until they are read
            await asyncio.sleep(seconds)
        end = ended(f"the temporary folder full under a backlog of {load.sent - load.done} events")
        for installation in step_installations():
            await answer_of(partial(self._resume, *installation))
        return end

    async def _resume(self, tenant: str, app: str) -> None:
        async with self._supervisor.steady(self._server):
            if self._server.process.poll() is not None:
                raise Unavailable("The service has exited, and is not back yet.")
            await asyncio.to_thread(self._server.client.resume, tenant, app)

    async def lose_power(self, streams: list[str]) -> Ended:
        spans = {stream: self._chance.uniform(0.3, 2) for stream in streams}
        self._load.burst(self._load.lead)
        await asyncio.sleep(0.3)  # so that even the shortest span holds new events
        async with self._supervisor.hands_off(self._server):
            nats = self._nats()
            nats.kill()
            killed_at = time.time()
            self._server.kill()
            if not await within(PATIENCE, lambda: _has_ended(nats)):
                raise TimeoutError("nats-server outlived SIGKILL.")
            since = {name: max(killed_at - span, self._synced_at) for name, span in spans.items()}
            cut, counts = lose_writes(self._server.data / "nats", since)
            self._load.note_cut(cut)
            self._synced_at = cut.time
            lost = [f"{n} of {name.partition('_')[2]}" for name, n in counts.items() if n]
            return ended(f"power lost with {', '.join(lost) or 'no writes'}")


async def machine_act(folder: Path, events: int, chance: Random) -> Report:
    async with AsyncExitStack() as stack:
        server = service(folder)
        stack.enter_context(small_disk(server.data, "1500m"))
        temporary = stack.enter_context(small_disk(folder / "temporary", "256m"))
        server.env |= {"TMPDIR": str(temporary), "SQLITE_TMPDIR": str(temporary)}
        await start(stack, server)
        stack.callback(shutil.copy, server.data / "nats" / "nats.log", folder)
        set_up(server, BUSY_KEYS)
        wire = await stack.enter_async_context(wire_to(server.nats_url))
        webhooks = await stack.enter_async_context(by_webhook(server))
        load = Load(wire, by_nats(wire.client), limit=0, lead=0)
        supervisor = Supervisor([server])
        faults = MachineFaults(server, temporary, load, supervisor, chance)
        played = await Act(load, webhooks, supervisor, chance).play(faults.plan(), events)
        return played + await load.check()
