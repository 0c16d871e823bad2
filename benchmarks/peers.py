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
from dataclasses import dataclass, field
from pathlib import Path

from redis import asyncio as redis

from benchmarks import billing
from benchmarks.jobs import PLAIN, TYPICAL, WITH_AN_SDK, Job
from benchmarks.queues import REDIS_URL
from benchmarks.report import Plan, Report, ratios
from benchmarks.service import indexed, lone_nats, scratch, server_in
from benchmarks.timing import require, require_same, steady_rate
from benchmarks.traffic import Traffic, connect, invoices
from benchmarks.usage import KINDS, Usage
from benchmarks.vendor import calls_to, vendor
from tests.harness import ROOT, Server

_US = "Hookrunner"


@dataclass(frozen=True)
class Peer:
    name: str
    module: str
    workers: list[str]
    """Arguments to `python -m`, for each process to start."""
    targets: dict[Job, float] = field(default_factory=dict)
    share: float = 1
    """Of a job's events, for a peer that would take too long over them all."""
    counter: tuple[str, ...] = ("DBSIZE",)
    """A Redis command that counts the stored results, in constant time."""
    database: int = 1


_CELERY = "benchmarks.queues.on_celery"
_DRAMATIQ = "benchmarks.queues.on_dramatiq"
_RQ = "benchmarks.queues.on_rq"
_LEAN = "--without-gossip --without-mingle --without-heartbeat"
CELERY = Peer(
    "Celery",
    _CELERY,
    [f"celery -A {_CELERY} worker -P prefork -c 2 {_LEAN}"],
    targets={PLAIN: 1, TYPICAL: 1},
    share=1 / 2,
)
DRAMATIQ = Peer(
    "Dramatiq",
    _DRAMATIQ,
    [f"dramatiq {_DRAMATIQ} --processes 2 --threads 4"],
    targets={PLAIN: 1, TYPICAL: 0.8},
)
RQ = Peer(
    "RQ",
    _RQ,
    [_RQ, _RQ],
    targets={PLAIN: 7},
    share=1 / 16,
    counter=("ZCARD", "rq:finished:default"),
    database=0,
)
# Hookrunner (None) is between the two peers that come closest to it.
_TURNS = {
    PLAIN: [RQ, CELERY, None, DRAMATIQ],
    TYPICAL: [CELERY, None, DRAMATIQ],
    WITH_AN_SDK: [CELERY, None, DRAMATIQ],
}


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


async def drain_peer(peer: Peer, module: str, count: int) -> float:
    with scratch() as folder:
        (folder / "job.py").write_text(module)
        async with _redis(folder) as url, redis.from_url(f"{url}/{peer.database}") as client:
            env = os.environ | {REDIS_URL: url, "PYTHONPATH": str(folder)}
            _call(peer, f"fill({count})", env)
            with ExitStack() as workers:
                for arguments in peer.workers:
                    command = [sys.executable, "-m", *arguments.split()]
                    workers.enter_context(_process(command, folder / "workers.log", env))
                rate = await steady_rate(lambda: client.execute_command(*peer.counter), count)
            results = json.loads(_call(peer, "results()", env))
    require_same(results, billing.answers(count), peer.name)
    return rate


async def fill_backlog(
    api: Server, traffic: Traffic, count: int, module: str = billing.HANDLER, manifest: str = ""
) -> None:
    """`api` is a service with no worker, which runs meanwhile and indexes the events."""
    with api:
        api.setup("billing", module, manifest)
        await traffic.fill(invoices(["billing"], count))
        require(not await indexed(api), "Runs were dispatched before the clock started.")


async def drain_hookrunner(
    module: str, manifest: str, count: int
) -> tuple[float, dict[str, float]]:
    """The rate, and for one event the milliseconds of CPU in each kind of process."""
    marks: list[tuple[int, dict[str, float]]] = []
    with scratch() as folder:
        async with lone_nats(folder) as url, connect(url) as traffic:
            api = server_in(folder, nats_url=url, role="api")
            await fill_backlog(api, traffic, count, module, manifest)
            with server_in(folder, nats_url=url) as server:
                usage = Usage(server.process.pid)
                rate = await steady_rate(
                    traffic.last_seq, count, lambda done: marks.append((done, usage.cpu_seconds()))
                )
            await traffic.verify(0, billing.answers(count))
    (first, before), (last, after) = marks
    return rate, {kind: 1000 * (after[kind] - before[kind]) / (last - first) for kind in after}


async def _compare(job: Job, turns: list[Peer | None], plan: Plan, report: Report) -> None:
    peers = [peer for peer in turns if peer is not None]
    rates = {name: [] for name in (_US, *(peer.name for peer in peers))}
    costs = []
    has_target = any(job in peer.targets for peer in peers)
    rounds = 2 * plan.rounds - 1 if has_target else plan.rounds  # a ratio has both sides' noise
    for number in range(1, rounds + 1):
        # The order flips, so that a machine that is speeding up or slowing down favours nobody.
        for peer in turns if number % 2 else reversed(turns):
            count = plan.size(round(job.events * (peer.share if peer else 1)), 300)
            with vendor() as url:
                if peer is None:
                    rate, cost = await drain_hookrunner(job.module(url), job.manifest, count)
                    costs.append(cost)
                else:
                    rate = await drain_peer(peer, job.module(url), count)
                require(calls_to(url) == count * job.calls_vendor, "Not each event made its call.")
            rates[peer.name if peer else _US].append(rate)
        so_far = ", ".join(f"{name} {each[-1]:,.0f}/s" for name, each in rates.items())
        print(f"{job.name}, round {number}: {so_far}", file=sys.stderr)
    for name, each in rates.items():
        report.figure(f"{job.name}: {name}", each, "events/s")
    for peer in peers:
        times = ratios(rates[_US], rates[peer.name])
        target = peer.targets.get(job)
        report.figure(f"{job.name}: against {peer.name}", times, "times", at_least=target)
    for kind in KINDS:
        report.figure(f"{job.name}: CPU an event, {kind}", [cost[kind] for cost in costs], "ms")
    in_all = [sum(cost.values()) for cost in costs]
    report.figure(f"{job.name}: CPU an event, in all", in_all, "ms")


async def measure(plan: Plan, report: Report) -> None:
    has_redis = shutil.which("redis-server")
    if not has_redis:
        report.note("The peers", "skipped: redis-server is not installed")
    for job, turns in _TURNS.items():
        await _compare(job, turns if has_redis else [None], plan, report)
