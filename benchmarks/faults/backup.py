"""Backs up under load, from one machine and from a cluster, and restores each into both."""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.faults import history
from benchmarks.faults.guarantees import Cut
from benchmarks.faults.history import Record, Stored
from benchmarks.faults.load import Load
from benchmarks.faults.processes import service, start, wire_to
from benchmarks.faults.report import Report
from benchmarks.faults.senders import by_nats, by_webhook
from benchmarks.faults.waiting import HEAL_SECONDS
from benchmarks.faults.workload import KEYS, ROUND, TENANTS, UNSET, Sent, set_up
from runner.store.nats.streams import STATE
from tests.harness import Server, hookrunner
from tests.store.direct import Cluster

_KINDS = ("embedded", "cluster")
_NEW_EVENTS = 2 * ROUND


class CommandFailed(Exception):
    pass


@dataclass(frozen=True)
class Backup:
    file: Path
    began: float
    seconds: float
    acknowledged: set[Sent]
    """Before it began."""
    state_subjects: set[str]
    """Before it began."""
    events: list[Stored]
    """All that the service had stored, some time after it ended."""
    next_number: int


def _service(stack: AsyncExitStack, folder: Path, kind: str) -> Server:
    """Not yet started."""
    if kind == "embedded":
        return service(folder)
    cluster = stack.enter_context(Cluster(folder / "nats"))
    return service(folder, nats_url=cluster.url)


async def _command(server: Server, name: str, file: Path) -> float:
    """Run it with the service's settings, and give its seconds."""
    began = time.monotonic()
    done = await asyncio.to_thread(hookrunner, name, file, env=server.env, cwd=server.folder)
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).split())[-300:]
        raise CommandFailed(f"`hookrunner {name}` exited with {done.returncode}: {said}")
    return round(time.monotonic() - began, 1)


async def _back_up(folder: Path, kind: str, events: int) -> Backup:
    async with AsyncExitStack() as stack:
        server = _service(stack, folder, kind)
        await start(stack, server)
        set_up(server)
        wire = await stack.enter_async_context(wire_to(server.nats_url))
        load = Load(wire, by_nats(wire.client), limit=ROUND, lead=2 * ROUND)
        async with load.running():
            await load.reach(ROUND)  # now each state key exists
            load.limit = 1 << 30  # the load lasts as long as the backup does
            await load.reach(events)
            subjects = set(await wire.subject_counts(STATE, ">"))
            acknowledged = set(load.acknowledged)
            file = folder / "backup"
            began = time.time()
            seconds = await _command(server, "backup", file)
        stored = await history.stored_events(wire)
        next_number = load.sent + len(TENANTS) * load.lead  # beyond the foremost sender
        return Backup(file, began, seconds, acknowledged, subjects, stored, next_number)


def _check_state(backup: Backup, subjects: set[str], records: list[Record]) -> Report:
    """A handler would write a lost key anew, so what the handlers found counts too."""
    problems = [f"The state key {x} is gone" for x in sorted(backup.state_subjects - subjects)]
    for record in records:
        is_later = record.status == "completed" and record.started > backup.began
        if is_later and record.result.get("before") == UNSET:
            problems.append(f"{record} found its state key gone")
    return Report({"state keys": len(backup.state_subjects)}, problems)


async def _restore(folder: Path, kind: str, backup: Backup) -> Report:
    async with AsyncExitStack() as stack:
        server = _service(stack, folder, kind)
        report = Report({"seconds to restore": await _command(server, "restore", backup.file)})
        restored_at = time.time()
        await start(stack, server)
        wire = await stack.enter_async_context(wire_to(server.nats_url))
        webhooks = await stack.enter_async_context(by_webhook(server))
        restored = set(await history.stored_events(wire))
        first = backup.next_number
        load = Load(wire, by_nats(wire.client), first + _NEW_EVENTS, ROUND, first)
        load.expect(event.sent for event in restored)
        async with load.running():
            if left := await load.catch_up():
                report.problems.append(f"{left} restored events stood still.")
            await load.reach(load.limit)
            if not await load.probe(webhooks, HEAL_SECONDS):
                report.problems.append("New webhooks did not run.")
        # The streams are copied one after another, so each lacks its own tail, as after a power
        # loss. That excuses no event which had been acknowledged.
        left_out = [event for event in backup.events if event not in restored]
        every_key = {(tenant, str(key)) for tenant in TENANTS for key in range(KEYS)}
        load.cuts.append(Cut(restored_at, events=left_out, state=every_key))
        load.expect(backup.acknowledged)
        report.figures["runs that ended after the restore"] = sum(
            record.is_final and record.time > restored_at for record in load.records
        )
        subjects = set(await wire.subject_counts(STATE, ">"))
        return report + _check_state(backup, subjects, load.records) + await load.check()


async def backup_run(folder: Path, events: int = 3000) -> Report:
    """`events` is how many have finished when each backup begins."""
    report = Report()
    for source in _KINDS:
        try:
            backup = await _back_up(folder / source, source, events)
        except CommandFailed as error:
            report.problems.append(f"{source}: {error}")
            continue
        report.figures[f"{source}: seconds to back up"] = backup.seconds
        report.figures[f"{source}: MB"] = round(backup.file.stat().st_size / 1e6, 1)
        for target in _KINDS:
            try:
                restored = await _restore(folder / f"{source}-to-{target}", target, backup)
            except CommandFailed as error:
                restored = Report(problems=[str(error)])
            report.include(f"{source} to {target}", restored)
    return report
