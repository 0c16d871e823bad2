"""Upgrades a cluster of the first release to this checkout, one process at a time, under load."""

import asyncio
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from random import Random

from benchmarks.faults.load import Load
from benchmarks.faults.processes import services, start, wire_to
from benchmarks.faults.report import Report
from benchmarks.faults.senders import by_webhook
from benchmarks.faults.waiting import HEAL_SECONDS, within
from benchmarks.faults.workload import TENANTS, set_up, step_apps
from tests.harness import ROOT, Server
from tests.store.direct import Cluster

FIRST_RELEASE = "18ca837"
_PAUSED = TENANTS[0]
_TRACED = 40


def _unpack_first_release(folder: Path) -> Path:
    folder.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "runner"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    command = [sys.executable, "-P", "-c", "import runner; print(runner.__file__)"]
    imported = subprocess.check_output(command, env={"PYTHONPATH": str(folder)}, text=True)
    if not Path(imported.strip()).is_relative_to(folder):
        raise RuntimeError(f"PYTHONPATH does not choose the release: Python found {imported}")
    return folder


def _plan(servers: list[Server], old: Path, chance: Random) -> list[tuple[Server, Path]]:
    """Each process goes to this checkout. One goes back and on again, while an old one is left."""
    order = chance.sample(servers, len(servers))
    steps = [(server, ROOT) for server in order]
    back = chance.randrange(1, len(order))
    unlucky = chance.choice(order[:back])
    steps.insert(back, (unlucky, old))
    steps.insert(chance.randint(back + 1, len(steps)), (unlucky, ROOT))
    return steps


def _release_of(server: Server) -> str:
    return "new" if server.env["PYTHONPATH"] == str(ROOT) else "old"


def _choose_release(server: Server, code: Path) -> None:
    server.env["PYTHONPATH"] = str(code)
    server.log_file = server.folder / f"{_release_of(server)}.log"


def _stop(server: Server) -> list[str]:
    name = f"The {_release_of(server)} {server.folder.name}"
    if server.process.poll() is not None:
        return [f"{name} had exited by itself, with {server.process.returncode}."]
    code = server.stop()
    return [f"{name} exited with {code} on SIGTERM."] if code else []


def _queued(api: Server) -> dict[str, tuple[str, str]]:
    """The app and the event of each run that is listed for the paused tenant."""
    runs = {}
    cursor = None
    while True:
        page = api.client.runs(tenant=_PAUSED, status="queued", limit=200, cursor=cursor)
        runs |= {run.run_id: (run.app, run.event_id) for run in page.items}
        if not (cursor := page.next):
            return runs


def _check_run_ids(listed: dict[str, tuple[str, str]], load: Load) -> Report:
    finals = {x.run_id: (x.app, x.event_id) for x in load.records if x.is_final}
    report = Report({"queued runs that the old release listed": len(listed)})
    if not listed:
        report.problems.append("The old release listed no queued run.")
    for run_id, run in listed.items():
        if finals.get(run_id) != run:
            report.problems.append(f"{run_id} was listed as queued, and has no final record")
    return report


async def _check_traces(apis: list[Server], load: Load) -> Report:
    """Of runs from the first to the last, so of both releases, in each API process's own index."""
    finals = [record for record in load.records if record.is_final]
    sample = [*finals[:: max(1, len(finals) // _TRACED)], finals[-1]]
    missing = {(api, record.correlation_id, record.run_id) for api in apis for record in sample}

    def are_all_found() -> bool:
        for api, correlation_id, run_id in list(missing):
            statuses = {run.run_id: run.status for run in api.runs_of(correlation_id)}
            if statuses.get(run_id) == "completed":
                missing.remove((api, correlation_id, run_id))
        return not missing

    await within(HEAL_SECONDS, are_all_found)
    problems = [f"{api.folder.name} does not trace {id} as completed" for api, _, id in missing]
    return Report({"runs traced": len(sample)}, problems)


def _check_logs(servers: list[Server]) -> Report:
    logs = [log for server in servers for log in server.folder.glob("*.log")]
    bad = [log for log in logs if "Traceback" in log.read_text()]
    return Report(problems=[f"{x.parent.name}/{x.name} has a traceback." for x in bad])


async def upgrade_run(folder: Path, events: int = 10_000, seed: int = 1) -> Report:
    old = _unpack_first_release(folder / "release")
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(Cluster(folder / "nats"))
        apis = services(folder, "api", 2, cluster.url)
        workers = services(folder, "worker", 3, cluster.url)
        servers = [*apis, *workers]
        for server in servers:
            _choose_release(server, old)
        await start(stack, *servers)
        set_up(apis[0])
        for app in step_apps(_PAUSED):
            apis[0].client.pause(_PAUSED, app)
        steps = _plan(servers, old, Random(seed))
        share = events / (len(steps) + 2)
        wire = await stack.enter_async_context(wire_to(cluster.url))
        webhooks = await stack.enter_async_context(by_webhook(*apis))
        load = Load(wire, webhooks, limit=0, lead=min(200, int(share / 4) + 1))
        load.leave_out(_PAUSED)
        await stack.enter_async_context(load.running())
        report = Report({"seed": seed})
        listed = {}
        order = []
        for number, (server, code) in enumerate(steps, 1):
            load.limit = int(share * (number + 1))
            await load.reach(share * number)
            for api in apis:
                if _release_of(api) == "old":
                    listed |= await asyncio.to_thread(_queued, api)
            report.problems += await asyncio.to_thread(_stop, server)
            _choose_release(server, code)
            await asyncio.to_thread(server.start)
            order.append(f"{server.folder.name} {_release_of(server)}")
        report.figures["order"] = ", ".join(order)
        for app in step_apps(_PAUSED):
            apis[0].client.resume(_PAUSED, app)
        load.leave_out(None)
        load.limit = events
        await load.reach(events)
        report += await _check_traces(apis, load)
        for server in servers:
            report.problems += await asyncio.to_thread(_stop, server)
        return report + _check_run_ids(listed, load) + _check_logs(servers) + await load.check()
