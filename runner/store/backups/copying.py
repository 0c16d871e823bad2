"""Copies the streams into an archive while they are being written to, and back out of it.

The streams cannot be copied at one moment. So each is copied before those that it refers to, and a
restored store looks like one whose workers have stopped: what the journal and the results do not
show as finished is run.
"""

import asyncio
import base64
import secrets
import zipfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from runner.clock import SYSTEM_CLOCK
from runner.errors import Conflict, HookrunnerError, NotFound, SetupError, Unavailable
from runner.model.runs import PendingRun
from runner.model.text import dumps, loads
from runner.settings import Settings
from runner.store import seen
from runner.store.backups.archive import Contents, StreamCopy
from runner.store.collections import BACKUPS, PULSES
from runner.store.events import decode
from runner.store.journal import Journal
from runner.store.nats import snapshots, streams
from runner.store.nats.dialling import dial
from runner.store.nats.replies import Message
from runner.store.nats.wire import Wire
from runner.store.stream_table import StreamTable
from runner.tasks import cancel

_WHILE_RETENTION_WAITS = (
    streams.TRIMS,
    streams.JOURNAL,
    streams.RESULTS,
    streams.STEPS,  # from here on: all that a finished run has written
    streams.STATE,
    streams.LATER,
    streams.EVENTS,
    streams.BODIES,
)
_AFTERWARDS = (
    streams.SEEN,
    streams.CATALOG,
    streams.RECORDS,
    streams.FILES,
    streams.LOGS,
    streams.RECORDINGS,
    streams.AUDIT,
    streams.FEEDS,
    streams.NOTICES,
)
_REPLACING = (
    streams.TRIMS,
    streams.STEPS,
    streams.STATE,
    streams.LATER,
    streams.SEEN,
    streams.CATALOG,
    streams.RECORDS,
)
COPIED = (*_WHILE_RETENTION_WAITS, *_AFTERWARDS)
_IDS_AT_ONCE = 1000
_HOLD_SECONDS = 30
_READY_SECONDS = 60
_CHANGE_SECONDS = 30
_HEADERS_OF_NATS_KEPT = ("Nats-TTL", "Nats-Schedule", "Nats-Schedule-Target")


@asynccontextmanager
async def _connected(settings: Settings, url: str) -> AsyncIterator[tuple[Wire, set[str]]]:
    """With the names of our streams that are there. A new cluster may still be electing."""
    _, wire = await dial(settings, url)
    try:
        deadline = SYSTEM_CLOCK.monotonic() + _READY_SECONDS
        while (existing := await _existing(wire)) is None:
            if SYSTEM_CLOCK.monotonic() > deadline:
                raise Unavailable("JetStream does not answer. Check that the cluster is whole.")
            await asyncio.sleep(0.3)
        yield wire, existing
    finally:
        await wire.close()


async def _existing(wire: Wire) -> set[str] | None:
    names = (*COPIED, streams.PULSES, streams.RESTORING)
    try:
        return {name for name in names if await streams.config_of(wire, name) is not None}
    except Unavailable:
        return None


# Backing up.


async def copy_out(settings: Settings, url: str, archive: zipfile.ZipFile) -> Contents:
    began_at = datetime.now(UTC)
    async with _connected(settings, url) as (wire, existing):
        # The first release had no SEEN and no NOTICES.
        needed = {*COPIED} - {streams.SEEN, streams.NOTICES}
        if streams.RESTORING in existing or not existing >= needed:
            raise SetupError("This NATS server does not hold a whole store. Check `nats_url`.")
        async with _holding_retention(wire, is_heeded=streams.PULSES in existing):
            copies = [await _copy(wire, name, archive) for name in _WHILE_RETENTION_WAITS]
        copies += [await _copy(wire, name, archive) for name in _AFTERWARDS if name in existing]
        version = ".".join(map(str, wire.server_version))
    return Contents(began_at=began_at, nats_version=version, streams=copies)


@asynccontextmanager
async def _holding_retention(wire: Wire, is_heeded: bool) -> AsyncIterator[None]:
    """Otherwise an event could finish after the results are copied, and go before it is."""
    if not is_heeded:
        yield
        return
    table = StreamTable(wire, BACKUPS)
    key = secrets.token_hex(8)
    held_until = SYSTEM_CLOCK.monotonic() + _HOLD_SECONDS

    async def renew() -> None:
        nonlocal held_until
        while True:
            await asyncio.sleep(_HOLD_SECONDS / 10)
            sent = SYSTEM_CLOCK.monotonic()
            with suppress(HookrunnerError):
                await table.put(key, 1, _HOLD_SECONDS)
                if SYSTEM_CLOCK.monotonic() > held_until:
                    return
                held_until = sent + _HOLD_SECONDS

    await table.put(key, 1, _HOLD_SECONDS)
    renewing = asyncio.create_task(renew())
    try:
        yield
        if SYSTEM_CLOCK.monotonic() > held_until:
            raise Unavailable("The backup stalled, and events may have gone meanwhile. Try again.")
    finally:
        await cancel([renewing])
        with suppress(HookrunnerError):  # it also lapses by itself
            await table.remove(key)


async def _copy(wire: Wire, name: str, archive: zipfile.ZipFile) -> StreamCopy:
    with archive.open(f"{name}.snapshot", "w", force_zip64=True) as file:
        config, state = await snapshots.take(wire, name, file)
    with archive.open(f"{name}.later", "w", force_zip64=True) as file:
        # Where a write replaces a message, a snapshot may have neither the old one nor the new.
        if name in _REPLACING:
            async for message in _until_caught_up(wire, name, state["last_seq"] + 1):
                file.write(_line_of(message))
    return StreamCopy(name=name, config=config, state=state)


async def _until_caught_up(wire: Wire, stream: str, start: int) -> AsyncIterator[Message]:
    """Ends at a moment when nothing is newer than what has been read."""
    while following := await wire.first(stream, ">", start):
        page = [] if stream == streams.LATER else await wire.page(stream, ">", start, 1000)
        for message in page or [following]:
            yield message
            start = message.seq + 1
        if page and page[-1].headers["Nats-Num-Pending"] == "0" and start > following.seq:
            return


def _line_of(message: Message) -> bytes:
    headers = {
        name: value
        for name, value in message.headers.items()
        if name in _HEADERS_OF_NATS_KEPT or not name.startswith("Nats-")
    }
    return dumps([message.subject, headers, base64.b64encode(message.data).decode()]) + b"\n"


# Restoring.


async def copy_in(
    settings: Settings,
    url: str,
    archive: zipfile.ZipFile,
    contents: Contents,
    overwrite: bool,
    restore_keys: Callable[[], None],
) -> None:
    """No service starts on the store until this has ended well, with its keys in place."""
    async with _connected(settings, url) as (wire, existing):
        _check_may_restore(wire, existing, contents, overwrite)
        if settings.nats_url is not None and streams.PULSES in existing:
            await _check_unused(wire)  # a data folder has its lock for that
        replicas = streams.replicas_for(wire, settings)
        if streams.RESTORING not in existing:
            mark = {"name": streams.RESTORING, "storage": "file", "num_replicas": replicas}
            await wire.api(f"STREAM.CREATE.{streams.RESTORING}", mark, _CHANGE_SECONDS)
        for name in existing - {streams.RESTORING}:
            with suppress(NotFound):
                await wire.api(f"STREAM.DELETE.{name}", timeout=_CHANGE_SECONDS)
        for copy in contents.streams:
            await _restore(wire, copy, archive, replicas)
        [events] = [copy for copy in contents.streams if copy.name == streams.EVENTS]
        for partition in range(int(events.config["metadata"]["partitions"])):
            await _hand_back(Journal(wire, partition))
        if settings.nats_url is not None:  # a data folder's server is about to restart
            await _remember_ids(wire, settings)
        restore_keys()
        await wire.api(f"STREAM.DELETE.{streams.RESTORING}", timeout=_CHANGE_SECONDS)


def _check_may_restore(wire: Wire, existing: set[str], contents: Contents, overwrite: bool) -> None:
    made_by = tuple(map(int, contents.nats_version.split(".")))
    if wire.server_version[:2] < made_by[:2]:
        raise SetupError(
            f"The backup was made by NATS {contents.nats_version}, and an older server may not "
            "read it. Restore it into one that is at least as new."
        )
    if existing and streams.RESTORING not in existing and not overwrite:
        raise Conflict(
            "There is a store here already. Restore into a new folder or cluster, or give --force "
            "to replace all that this one holds."
        )


async def _check_unused(wire: Wire) -> None:
    if pulses := await StreamTable(wire, PULSES).all():
        raise Conflict(
            f"The {pulses[0].name} has used this store in the last seconds. Stop every Hookrunner "
            "process first."
        )


async def _restore(wire: Wire, copy: StreamCopy, archive: zipfile.ZipFile, replicas: int) -> None:
    config = copy.config | {"num_replicas": replicas}
    with archive.open(f"{copy.name}.snapshot") as file:
        await snapshots.restore(wire, config, copy.state, file)
    await _wait_for_copies(wire, copy.name)
    with archive.open(f"{copy.name}.later") as file:
        for line in file:
            subject, headers, data = loads(line)
            await wire.append(subject, base64.b64decode(data), headers or None, _CHANGE_SECONDS)


async def _hand_back(journal: Journal) -> None:
    """As a stopping worker does, so that no lease is waited for, and no run loses an attempt."""
    last, last_seq = await journal.last()
    if not last.owner:
        return
    unfinished: dict[str, PendingRun] = {}
    async for checkpoint, _ in journal.read(last.first):
        unfinished |= {run.id: run for run in checkpoint.runs}
        for id in checkpoint.done:
            unfinished.pop(id, None)
    running = [run for run in unfinished.values() if run.status == "running"]
    queued = [run._replace(status="queued") for run in running]
    await journal.write(last._replace(owner="", runs=queued, done=()), last_seq)


async def _remember_ids(wire: Wire, settings: Settings) -> None:
    """A server drops no duplicate of a restored event until it has been restarted."""
    since = SYSTEM_CLOCK.now() - streams.DUPLICATE_WINDOW
    first = await wire.first_since(streams.EVENTS, ">", since)
    if first is None:
        return
    await streams.ensure(wire, settings, streams.SEEN)  # the first release's backup lacks it
    memory = seen.Seen(wire, SYSTEM_CLOCK)
    records = []
    async for message in wire.scan(streams.EVENTS, ">", first.seq):
        event = decode(message)
        if key := seen.key_of(event):
            records.append((key, seen.record_of(event.id, event.correlation_id, event.stored_at)))
        if len(records) == _IDS_AT_ONCE:
            await memory.remember(records)
            records = []
    await memory.remember(records)


async def _wait_for_copies(wire: Wire, stream: str) -> None:
    """A cluster takes a snapshot on one server, and the others then catch up."""
    deadline = SYSTEM_CLOCK.monotonic() + _READY_SECONDS
    least_lag = None
    while SYSTEM_CLOCK.monotonic() < deadline:
        with suppress(Unavailable, NotFound):
            group = (await wire.api(f"STREAM.INFO.{stream}")).get("cluster", {})
            replicas = group.get("replicas", ())
            if all(each["current"] for each in replicas):
                return await wire.probe(stream)
            lag = sum(each.get("lag", 0) for each in replicas)
            if least_lag is None or lag < least_lag:
                least_lag = lag
                deadline = SYSTEM_CLOCK.monotonic() + _READY_SECONDS
        await asyncio.sleep(0.1)
    raise Unavailable(f"The cluster did not finish copying {stream}. Check it, and restore again.")
