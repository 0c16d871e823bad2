"""Throughput beside Celery, Dramatiq and RQ, which take turns with Hookrunner in each round.

Each starts with a new store and a filled queue. The rate runs from the first stored result to the
last, and every result's value is then checked. Both stores sync to disk once a second.

Hookrunner's queue is filled while only its API runs, which also indexes the events. Then the whole
service starts, so reading, dispatching, running and indexing the results are all timed.
"""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from redis import asyncio as redis

from benchmarks import billing
from benchmarks.queues import REDIS_URL
from benchmarks.report import Plan, Report, ratios
from benchmarks.service import indexed, lone_nats, scratch, server_in
from benchmarks.timing import require, require_same, steady_rate
from benchmarks.traffic import Traffic, connect, invoices
from benchmarks.usage import KINDS, Usage
from tests.harness import ROOT, Server

EVENTS = 8000
_FAULTS = "Page faults in a fork"


@dataclass(frozen=True)
class Peer:
    name: str
    module: str
    workers: list[str]
    """Arguments to `python -m`, for each process to start."""
    events: int = EVENTS
    counter: tuple[str, ...] = ("DBSIZE",)
    """A Redis command that counts the stored results, in constant time."""
    database: int = 1
    target: float | None = None


_CELERY, _DRAMATIQ, _RQ = (f"benchmarks.queues.on_{x}" for x in ("celery", "dramatiq", "rq"))
_LEAN = "--without-gossip --without-mingle --without-heartbeat"
CELERY = Peer("Celery", _CELERY, [f"celery -A {_CELERY} worker -P prefork -c 2 {_LEAN}"], target=1)
DRAMATIQ = Peer("Dramatiq", _DRAMATIQ, [f"dramatiq {_DRAMATIQ} --processes 2"])
RQ = Peer("RQ", _RQ, [_RQ, _RQ], 1000, ("ZCARD", "rq:finished:default"), database=0, target=7)


@contextmanager
def _process(command: list[str], log: Path, env: dict[str, str] | None = None) -> Iterator[None]:
    with log.open("ab") as file:
        process = subprocess.Popen(
            command, cwd=ROOT, env=env, stdout=file, stderr=file, start_new_session=True
        )
    try:
        yield
    except Exception as error:
        error.add_note(log.read_text()[-2000:])
        raise
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@asynccontextmanager
async def _redis(folder: Path) -> AsyncIterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder)]
    command += ["--appendonly", "yes", "--appendfsync", "everysec", "--save", ""]
    log = folder / "redis.log"
    with _process(command, log):
        async with asyncio.timeout(30):
            while "Ready to accept" not in log.read_text():
                await asyncio.sleep(0.02)
        yield f"redis://127.0.0.1:{port}"


def _call(peer: Peer, call: str, env: dict[str, str]) -> str:
    code = f"import json, {peer.module} as peer; print(json.dumps(peer.{call}))"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=env, capture_output=True, text=True, timeout=600
    )
    require(done.returncode == 0, f"{peer.name}'s {call} failed.\n{done.stderr}")
    return done.stdout


async def drain_peer(peer: Peer, count: int) -> float:
    with scratch() as folder:
        async with _redis(folder) as url, redis.from_url(f"{url}/{peer.database}") as client:
            env = os.environ | {REDIS_URL: url}
            _call(peer, f"fill({count})", env)
            with ExitStack() as workers:
                for arguments in peer.workers:
                    command = [sys.executable, "-m", *arguments.split()]
                    workers.enter_context(_process(command, folder / "workers.log", env))
                rate = await steady_rate(lambda: client.execute_command(*peer.counter), count)
            results = json.loads(_call(peer, "results()", env))
    require_same(results, billing.answers(count), peer.name)
    return rate


def _spent(usage: Usage) -> dict[str, float]:
    milliseconds = {kind: seconds * 1000 for kind, seconds in usage.cpu_seconds().items()}
    return milliseconds | {_FAULTS: usage.fork_faults()}


async def fill_backlog(api: Server, traffic: Traffic, count: int) -> None:
    """`api` is a service with no worker, which runs meanwhile and indexes the events."""
    with api:
        api.setup("billing", billing.HANDLER)
        await traffic.fill(invoices(["billing"], count))
        require(not await indexed(api), "Runs were dispatched before the clock started.")


async def drain_hookrunner(count: int) -> tuple[float, dict[str, float]]:
    """The rate, and for one event the milliseconds of CPU in each kind of process, and _FAULTS."""
    marks: list[tuple[int, dict[str, float]]] = []
    with scratch() as folder:
        async with lone_nats(folder) as url, connect(url) as traffic:
            await fill_backlog(server_in(folder, nats_url=url, role="api"), traffic, count)
            with server_in(folder, nats_url=url) as server:
                usage = Usage(server.process.pid)
                rate = await steady_rate(
                    traffic.last_seq, count, lambda done: marks.append((done, _spent(usage)))
                )
            await traffic.verify(0, billing.answers(count))
    (first, before), (last, after) = marks
    return rate, {kind: (after[kind] - before[kind]) / (last - first) for kind in after}


async def measure(plan: Plan, report: Report) -> None:
    peers = (CELERY, DRAMATIQ, RQ) if shutil.which("redis-server") else ()
    if not peers:
        report.note("The peers", "skipped: redis-server is not installed")
    rates, costs = {name: [] for name in ("Hookrunner", *(peer.name for peer in peers))}, []
    # Hookrunner (None) is next to both peers that have a target, and the order flips each round,
    # so that a machine that is speeding up or slowing down favours nobody.
    turns = [RQ, None, CELERY, DRAMATIQ] if peers else [None]
    for number in range(1, 3 * plan.rounds + 1):  # a ratio has the noise of both its sides
        for peer in turns if number % 2 else reversed(turns):
            if peer is None:
                rate, cost = await drain_hookrunner(plan.size(EVENTS, 300))
                costs.append(cost)
            else:
                rate = await drain_peer(peer, plan.size(peer.events, peer.events // 20))
            rates[peer.name if peer else "Hookrunner"].append(rate)
        so_far = ", ".join(f"{name} {each[-1]:,.0f}/s" for name, each in rates.items())
        print(f"round {number}: {so_far}", file=sys.stderr)
    for name, each in rates.items():
        report.figure(name, each, "events/s")
    for peer in peers:
        times = ratios(rates["Hookrunner"], rates[peer.name])
        report.figure(f"Hookrunner against {peer.name}", times, "times", at_least=peer.target)
    for kind in KINDS:
        report.figure(f"CPU an event: {kind}", [cost[kind] for cost in costs], "ms")
    report.figure("CPU an event: in all", [sum(map(cost.get, KINDS)) for cost in costs], "ms")
    report.figure(_FAULTS, [cost[_FAULTS] for cost in costs])
