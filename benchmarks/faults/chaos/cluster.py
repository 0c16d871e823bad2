"""The second act: three NATS nodes, an API process and three workers."""

import asyncio
import signal
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.faults.chaos.act import BUSY_KEYS, Act, Ended, Fault, ended
from benchmarks.faults.load import Load
from benchmarks.faults.processes import Supervisor, services, start, wire_to
from benchmarks.faults.report import Report
from benchmarks.faults.senders import by_nats, by_webhook
from benchmarks.faults.victims import leader_of, wait_for_leases
from benchmarks.faults.workload import set_up
from runner.store.nats.streams import EVENTS, JOURNAL, RESULTS, STATE
from runner.store.nats.wire import Wire
from tests.harness import Server
from tests.store.network import RelayedCluster


class ClusterFaults:
    """The longer ones outlast a lease, and the shorter ones do not."""

    def __init__(
        self,
        cluster: RelayedCluster,
        workers: list[Server],
        wire: Wire,
        supervisor: Supervisor,
        chance: Random,
    ) -> None:
        self._cluster = cluster
        self._workers = workers
        self._wire = wire
        self._supervisor = supervisor
        self._chance = chance

    def plan(self) -> list[Fault]:
        kinds = [self.kill_worker, self.freeze_worker, self.kill_node, self.cut_node_off]
        short = [Fault(partial(kind, self._chance.randint(1, 5))) for kind in kinds]
        long = [Fault(partial(kind, self._chance.randint(10, 15))) for kind in kinds]
        return short + long

    async def _worker_with_work(self) -> Server:
        worker = self._chance.choice(self._workers)
        await wait_for_leases(self._wire, worker, held=True)
        return worker

    async def _leader(self) -> tuple[str, str]:
        """A node that leads a busy stream, and what to call it."""
        stream = self._chance.choice([EVENTS, RESULTS, JOURNAL, STATE])
        node = await leader_of(self._wire, stream)
        return node, f"{node}, the leader of {stream.partition('_')[2]},"

    async def kill_worker(self, seconds: int) -> Ended:
        worker = await self._worker_with_work()
        async with self._supervisor.hands_off(worker):
            worker.kill()
            await asyncio.sleep(seconds)
            return ended(f"{worker.folder.name} killed for {seconds}s")

    async def freeze_worker(self, seconds: int) -> Ended:
        worker = await self._worker_with_work()
        worker.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        worker.process.send_signal(signal.SIGCONT)
        return ended(f"{worker.folder.name} frozen for {seconds}s")

    async def kill_node(self, seconds: int) -> Ended:
        node, name = await self._leader()
        self._cluster.kill(node)
        await asyncio.sleep(seconds)
        end = ended(f"{name} killed for {seconds}s")
        await asyncio.to_thread(self._cluster.start, node)
        return end

    async def cut_node_off(self, seconds: int) -> Ended:
        node, name = await self._leader()
        with self._cluster.cut_off(node):
            listening = asyncio.to_thread(self._cluster.hearers_of, node)
            hearers, _ = await asyncio.gather(listening, asyncio.sleep(seconds))
        if hearers != {node}:
            raise RuntimeError(f"What was sent to {node} during its cut reached {hearers}.")
        return ended(f"{name} cut off for {seconds}s")


async def cluster_act(folder: Path, events: int, chance: Random) -> Report:
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(RelayedCluster(folder / "nats"))
        [api] = services(folder, "api", 1, cluster.url)
        workers = services(folder, "worker", 3, cluster.url)
        await start(stack, api, *workers)
        set_up(api, BUSY_KEYS)
        wire = await stack.enter_async_context(wire_to(cluster.url))
        webhooks = await stack.enter_async_context(by_webhook(api))
        load = Load(wire, by_nats(wire.client), limit=0, lead=0)
        supervisor = Supervisor([api, *workers])
        faults = ClusterFaults(cluster, workers, wire, supervisor, chance)
        played = await Act(load, webhooks, supervisor, chance).play(faults.plan(), events)
        for worker in workers:  # so that whatever one still had in hand is published
            await asyncio.to_thread(worker.stop)
        return played + await load.check()
