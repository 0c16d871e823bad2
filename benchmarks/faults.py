"""Breaks real processes under load, and checks that no event is lost, doubled or reordered.

    python -m benchmarks.faults [cluster] [restart] [outage]

It starts its servers as the tests do, so it needs the `test` extra.
"""

import argparse
import asyncio
import json
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nats.errors

from runner.errors import HookrunnerError
from runner.model.runs import FINAL
from runner.service.folder import worker_id_of
from runner.store.journal import Journal
from runner.store.nats.streams import EVENTS, JOURNAL, RESULTS
from runner.store.nats.wire import Wire
from tests.harness import Server
from tests.store.direct import Cluster, connected

RESUME_SECONDS = 15
_PATIENCE = 180  # seconds with no progress
_PARTITIONS, _KEYS = 16, 10
_TENANTS = [f"tenant{number}" for number in range(16)]
_INSTALLED = {tenant: ["ordered", "plain"][: 1 + (at < 4)] for at, tenant in enumerate(_TENANTS)}
_RETRY = '[retry]\nattempts = 20\nfirst_delay = "100ms"\nmax_delay = "1s"\n'
_MANIFESTS = {"ordered": '[[on]]\norder_by = "key"\n' + _RETRY, "plain": _RETRY}
_HANDLER = """
from runner.sdk import state

def handler(payload):
    event = payload.event
    if event["fails"] and payload.meta["attempt"] == 1:
        raise RuntimeError("not this time")
    before = state.get(event["key"], -1)
    state.set(event["key"], event["place"])
    return before
"""


@dataclass
class Report:
    figures: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


class Load:
    """Publishes numbered events for each key, and reads back all that the workers publish."""

    def __init__(self, wire: Wire, events: int) -> None:
        self.wire, self.events = wire, events
        self.acknowledged: list[tuple[str, str]] = []
        self.records: list[tuple[float, dict[str, Any]]] = []
        self.finished: set[tuple[str, str, str]] = set()
        self.runs = sum(len(_INSTALLED[_TENANTS[n % len(_TENANTS)]]) for n in range(events))
        self.allowed = 0
        """How many events may have been sent by now."""
        self._read_to = 0

    async def send(self) -> None:
        await asyncio.gather(*map(self._send_for, range(len(_TENANTS))))

    async def _send_for(self, first: int) -> None:
        tenant, jetstream = _TENANTS[first], self.wire.client.jetstream(timeout=3)
        for count, number in enumerate(range(first, self.events, len(_TENANTS))):
            while number >= self.allowed:
                await asyncio.sleep(0.05)
            place, key = divmod(count, _KEYS)
            id = f"{key}-{place}"
            body = {"key": str(key), "place": place, "fails": (count + place + first) % 10 == 0}
            while True:
                try:
                    await jetstream.publish(
                        f"hooks.events.{tenant}.step",
                        json.dumps(body).encode(),
                        headers={"Nats-Msg-Id": f"{tenant}/{id}"},
                    )
                    break
                except (TimeoutError, nats.errors.Error):
                    await asyncio.sleep(0.2)
            self.acknowledged.append((tenant, id))

    async def read(self) -> None:
        async for message in self.wire.scan(RESULTS, ">", self._read_to + 1):
            record, self._read_to = json.loads(message.data), message.seq
            self.records.append((message.time, record))
            if record["status"] in FINAL:
                self.finished.add((record["tenant"], record["app"], record["event_id"]))

    async def reach(self, share: float) -> None:
        """Wait until this share of the runs has ended, with events coming in ahead of them."""
        seen, since = -1, time.monotonic()
        while (
            len(self.finished) < share * self.runs or len(self.acknowledged) < share * self.events
        ):
            if len(self.finished) != seen:
                seen, since = len(self.finished), time.monotonic()
            if time.monotonic() - since > _PATIENCE:
                raise TimeoutError(f"Work stopped at {seen} of {self.runs} runs.")
            self.allowed = max(self.allowed, int((seen / self.runs + 0.1) * self.events))
            await asyncio.sleep(0.1)
            await _until(self.read, lambda _: True)

    def resumed(self, since: float) -> float:
        """Seconds until the last tenant with work left had a result again."""
        firsts = {x["tenant"]: at for at, x in reversed(self.records) if at > since}
        return round(max(firsts.values()) - since, 1)

    def report(self) -> Report:
        records = [record for _, record in self.records]
        ends = Counter((x["tenant"], x["app"], x["event_id"]) for x in records if x["success"])
        wanted = {
            (tenant, app, id) for tenant, id in self.acknowledged for app in _INSTALLED[tenant]
        }
        problems = [f"{run} completed {ends[run]} times" for run in wanted if ends[run] != 1]
        problems += [f"{run} was never sent" for run in ends.keys() - wanted]
        latest: dict[tuple[str, str], int] = defaultdict(int)
        for record in records:
            name = f"{record['tenant']} {record['app']} {record['event_id']}"
            if record["status"] in ("failed", "terminated"):
                problems.append(f"{name} ended {record['status']}: {record['error']}")
            if record["app"] == "ordered":
                key, _, place = record["event_id"].partition("-")
                if int(place) < latest[record["tenant"], key]:
                    problems.append(f"{name} has a record after a later event's")
                latest[record["tenant"], key] = int(place)
                # What the handler itself saw: the event before, or its own interrupted attempt.
                if record["success"] and int(place) - record["result"] not in (0, 1):
                    problems.append(f"{name} ran after {key}-{record['result']}")
        kinds = Counter(x["error"]["kind"] for x in records if x["status"] == "retrying")
        figures = {
            "events acknowledged": len(self.acknowledged),
            "runs expected": len(wanted),
            "final outcomes": sum(x["status"] in FINAL for x in records),
            "attempts that the handler failed": kinds.pop("runtime", 0),
            "attempts that a fault cut short": kinds.total(),
        }
        return Report(figures, problems)


async def _until(look: Callable[[], Awaitable[Any]], done: Callable[[Any], Any] = bool) -> Any:
    """Look until it satisfies `done`, through elections and reconnections."""
    async with asyncio.timeout(_PATIENCE):
        while True:
            try:
                if done(value := await look()):
                    return value
            except HookrunnerError:
                pass
            await asyncio.sleep(0.2)


async def _start(stack: AsyncExitStack, server: Server) -> Server:
    await asyncio.to_thread(server.start)
    stack.callback(server.kill)
    return server


@asynccontextmanager
async def _load(server: Server, events: int) -> AsyncIterator[Load]:
    for app, manifest in _MANIFESTS.items():
        server.deploy(app, _HANDLER, manifest)
    for tenant, apps in _INSTALLED.items():
        for app in apps:
            server.client.install(tenant, app)
    async with connected(server.nats_url, max_reconnect_attempts=-1) as client:
        wire = Wire(client)
        await wire.open()
        load = Load(wire, events)
        sending = asyncio.create_task(load.send())
        try:
            yield load
        finally:
            sending.cancel()


class Faults:
    """Each waits until its victim has work, and brings it back afterwards."""

    def __init__(self, cluster: Cluster, wire: Wire) -> None:
        self._cluster, self._wire = cluster, wire

    async def _wait_for_leases(self, worker: Server, held: bool) -> None:
        async def holds_any() -> bool:
            journals = (Journal(self._wire, number).last() for number in range(_PARTITIONS))
            lasts = await asyncio.gather(*journals)
            return any(last.owner and last.worker_id == worker_id for last, _ in lasts)

        worker_id = worker_id_of(worker.data)
        await _until(holds_any, lambda holds: holds == held)

    async def kill(self, worker: Server, until_replaced: bool) -> None:
        await self._wait_for_leases(worker, True)
        worker.kill()
        if until_replaced:
            await self._wait_for_leases(worker, False)
        await asyncio.to_thread(worker.start)

    async def freeze(self, worker: Server) -> None:
        await self._wait_for_leases(worker, True)
        worker.process.send_signal(signal.SIGSTOP)
        await self._wait_for_leases(worker, False)
        await asyncio.sleep(1)  # so that it wakes to find its runs done by another
        worker.process.send_signal(signal.SIGCONT)

    async def kill_leader(self, stream: str) -> None:
        async def group() -> Any:
            return (await self._wire.api(f"STREAM.INFO.{stream}", timeout=1))["cluster"]

        def whole(found: Any) -> bool:
            return "leader" in found and all(each["current"] for each in found["replicas"])

        leader = (await _until(group, whole))["leader"]
        self._cluster.kill(leader)
        await _until(group, lambda found: found.get("leader", leader) != leader)
        await asyncio.to_thread(self._cluster.start, leader)


async def cluster_run(folder: Path, events: int = 10_000, short: bool = False) -> Report:
    """Three NATS nodes, an API process and three workers. `short` has one fault of each kind."""
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(Cluster(folder / "nats"))
        shared = {"nats_url": cluster.url, "secret_keys": "k" * 32, "partitions": _PARTITIONS}
        api = await _start(stack, Server(folder / "api", role="api", **shared))
        workers = [
            await _start(stack, Server(folder / f"worker{number}", role="worker", **shared))
            for number in range(3)
        ]
        load = await stack.enter_async_context(_load(api, events))
        faults = Faults(cluster, load.wire)
        plan: list[Callable[[], Awaitable[None]]] = [
            lambda: faults.kill(workers[0], until_replaced=False),
            lambda: faults.kill_leader(EVENTS),
            lambda: faults.freeze(workers[1]),
            lambda: faults.kill(workers[2], until_replaced=True),
            lambda: faults.kill_leader(JOURNAL),
            lambda: faults.kill_leader(RESULTS),
        ][: 3 if short else None]
        began = time.monotonic()
        for number, fault in enumerate(plan, 1):
            await load.reach(number / (len(plan) + 1))
            load.allowed += events // 10
            await fault()
        await load.reach(1)
        seconds = round(time.monotonic() - began)
        for worker in workers:  # so that whatever one still had in hand is published
            await asyncio.to_thread(worker.stop)
        await _until(load.read, lambda _: True)
        report = load.report()
        report.figures |= {"faults": len(plan), "seconds": seconds}
        return report


async def _backlog(server: Server, load: Load, held_back: int) -> None:
    """Store most events before any runs, then let a tenth of the runs end."""
    installations = [(tenant, app) for tenant, apps in _INSTALLED.items() for app in apps]
    for each in installations:
        server.client.pause(*each)
    load.allowed = load.events - held_back
    while len(load.acknowledged) < load.allowed:
        await asyncio.sleep(0.05)
    await asyncio.gather(*(asyncio.to_thread(server.client.resume, *x) for x in installations))
    await load.reach(0.1)


async def _finish(load: Load, since: float) -> Report:
    load.allowed = load.events
    await load.reach(1)
    report = load.report()
    report.figures["runs left at the fault"] = sum(
        at > since and record["status"] in FINAL for at, record in load.records
    )
    report.figures["seconds until work resumed"] = load.resumed(since)
    return report


async def restart_run(folder: Path, events: int = 10_000) -> Report:
    """SIGKILL of the service and its own NATS server, in mid-backlog."""
    async with AsyncExitStack() as stack:
        server = await _start(stack, Server(folder))
        load = await stack.enter_async_context(_load(server, events))
        await _backlog(server, load, held_back=events // 10)
        server.kill()
        since = time.time()
        await asyncio.to_thread(server.start)
        return await _finish(load, since)


async def outage_run(folder: Path, events: int = 10_000, seconds: float = 60) -> Report:
    """SIGKILL of the only NATS server in mid-backlog, while the service stays up."""
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(Cluster(folder / "nats", size=1))
        server = await _start(stack, Server(folder / "service", nats_url=cluster.url))
        load = await stack.enter_async_context(_load(server, events))
        await _backlog(server, load, held_back=events // 10)
        cluster.kill("node0")
        await asyncio.sleep(seconds)
        since = time.time()
        await asyncio.to_thread(cluster.start, "node0")
        return await _finish(load, since)


def main() -> int:
    runs = {"cluster": cluster_run, "restart": restart_run, "outage": outage_run}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("runs", nargs="*", metavar="|".join(runs), help="by default, all")
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the logs")
    arguments, failed = parser.parse_args(), False
    if unknown := set(arguments.runs) - set(runs):
        parser.error(f"there is no run named {min(unknown)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so as to clean up
    for name in arguments.runs or runs:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.keep or Path(scratch)).resolve() / name
            report = asyncio.run(runs[name](folder, arguments.events))
        if report.figures.get("seconds until work resumed", 0) >= RESUME_SECONDS:
            report.problems.append(f"Work did not resume within {RESUME_SECONDS}s.")
        print(f"{name}: {'FAILED' if report.problems else 'passed'}")
        for line in [*(f"{k}: {v}" for k, v in report.figures.items()), *report.problems[:20]]:
            print(f"  {line}", flush=True)
        failed = failed or bool(report.problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
