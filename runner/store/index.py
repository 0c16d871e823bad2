"""Keeps a SQLite index in step with the streams. It holds nothing that cannot be rebuilt."""

import asyncio
import logging
import re
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.errors import HookrunnerError, Unavailable
from runner.model.events import run_id_prefix
from runner.model.runs import PendingRun
from runner.model.text import loads, printable
from runner.pulse import until_pulse
from runner.store import events, journal, results, streams
from runner.store.connection import Store
from runner.store.streams import EVENT_OVERHEAD
from runner.store.wire import Message

log = logging.getLogger(__name__)

_SCHEMA_VERSION = 1
_SCHEMA = """
CREATE TABLE marks (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE events (
    seq INTEGER PRIMARY KEY, time REAL, part INTEGER, tenant TEXT, type TEXT, source TEXT, id TEXT,
    correlation_id TEXT, trace_id TEXT, size INTEGER, blob TEXT, replay_of TEXT);
CREATE INDEX events_correlation ON events (correlation_id);
CREATE INDEX events_id ON events (id);
CREATE INDEX events_trace ON events (trace_id);
CREATE INDEX events_tenant ON events (tenant);
CREATE INDEX events_part ON events (part);
CREATE INDEX events_replay ON events (replay_of) WHERE replay_of IS NOT NULL;
CREATE INDEX events_blob ON events (blob) WHERE blob IS NOT NULL;
CREATE TABLE runs (
    id TEXT PRIMARY KEY, tenant TEXT, app TEXT, status TEXT, attempt INTEGER, rank INTEGER,
    results TEXT NOT NULL DEFAULT '', cause TEXT) WITHOUT ROWID;
CREATE INDEX runs_tenant ON runs (tenant, id);
CREATE INDEX runs_app ON runs (app, id);
CREATE INDEX runs_installation ON runs (tenant, app, id);
CREATE INDEX runs_status ON runs (status, id, tenant, app, cause) WHERE status != 'completed';
CREATE TABLE minutes (
    scope TEXT, minute INTEGER, completed INTEGER, failed INTEGER, attempts INTEGER,
    duration REAL, wait REAL, slowest REAL, backlog INTEGER,
    PRIMARY KEY (scope, minute)) WITHOUT ROWID;
CREATE TABLE usage (tenant TEXT PRIMARY KEY, bytes INTEGER) WITHOUT ROWID;
"""
# Results and checkpoints arrive in either order, so a run's status only ever moves up in rank.
_UPSERT_RUN = """
INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    results = results || excluded.results,
    status = iif(excluded.rank >= rank, excluded.status, status),
    attempt = iif(excluded.rank >= rank, excluded.attempt, attempt),
    cause = coalesce(excluded.cause, cause),
    rank = max(rank, excluded.rank)
"""
_ADD_MINUTE = """
INSERT INTO minutes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    completed = completed + excluded.completed, failed = failed + excluded.failed,
    attempts = attempts + excluded.attempts, duration = duration + excluded.duration,
    wait = wait + excluded.wait, slowest = max(slowest, excluded.slowest),
    backlog = max(backlog, excluded.backlog)
"""
_ADD_USAGE = (
    "INSERT INTO usage VALUES (?, ?) ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes"
)
_FINAL_RANK = 1 << 30
_PAGE = 128


def scopes(tenant: str, app: str) -> tuple[str, ...]:
    return ("", f"tenant:{tenant}", f"app:{app}")


def _rank(status: str, attempt: int) -> int:
    if status in ("completed", "failed", "terminated"):
        return _FINAL_RANK
    return attempt * 4 + {"queued": 0, "retrying": 2}.get(status, 1)


def cause_of(error: dict[str, str]) -> str:
    """Failures that differ only in their numbers and IDs have one cause."""
    line = error["message"].partition("\n")[0][:200]
    return printable(f"{error['kind']}: " + re.sub(r"\b[\w-]*\d[\w-]{3,}\b|\b\d{4,}\b", "…", line))


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    damage = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_IOERR_SHORT_READ")
    return name.startswith(damage) or "no such table" in str(error)


class Index:
    """Writes happen on the event loop, a small page at a time: a thread would fight for the GIL."""

    def __init__(self, store: Store, path: Path) -> None:
        self.path, self._store = path, store
        self._feeds: list[tuple[str, str, Callable[[list[Message]], None]]] = [
            # The journal first: once it says an event was read, that event's runs are all known.
            (streams.JOURNAL, journal.EVERY_CHECKPOINT, self._add_checkpoints),
            (streams.RESULTS, results.EVERY_RESULT, self._add_results),
            (streams.EVENTS, ">", self._add_events),
            (streams.TRIMS, ">", self._apply_trims),
        ]
        self._turn = asyncio.Lock()
        self._read_cursors: dict[str, int] = {}
        self.marks: dict[str, Any] = {}
        self.rebuilding = False
        self._generation, self._damaged = 0, False
        self._open()

    def _open(self, fresh: bool = False) -> None:
        identity = f"{_SCHEMA_VERSION}/{self._store.layout.id}"
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        if fresh or not self.path.exists():
            for leftover in self.path.parent.glob(self.path.name + "*"):
                leftover.unlink()
        self.db = sqlite3.connect(self.path)
        try:
            self.db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;")
            self.db.execute("PRAGMA cache_size = -16000")
            if not self.db.execute("SELECT 1 FROM sqlite_master").fetchone():
                self.db.executescript(f"{_SCHEMA} INSERT INTO marks VALUES ('id', '{identity}');")
            self._load()
        except sqlite3.DatabaseError:
            if fresh:
                raise
            self.marks = {}
        self._read_cursors = {}
        self._inode, self._damaged = self.path.stat().st_ino, False
        self._generation += 1
        if self.marks.get("id") != identity:
            self.rebuild()

    def rebuild(self) -> None:
        log.warning("The index is missing, damaged or another store's. Rebuilding it.")
        self.db.close()
        self._open(fresh=True)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Damage, unlike a full disk, calls for a rebuild: one, however many readers saw it."""
        generation = self._generation
        try:
            yield
        except sqlite3.DatabaseError as error:
            if generation == self._generation and _is_damage(error):
                self._damaged = True
            raise Unavailable(f"The index cannot be used ({error}). Try again shortly.") from None

    def cursor(self, partition: int) -> int:
        """The last event of this partition that a worker is known to have read."""
        if partition == events.NO_PARTITION:
            return 1 << 62  # no worker ever will, so nothing waits there
        return int(self.marks.get(f"cursor.{partition}", 0))

    async def check_against_store(self) -> None:
        """The store may have been restored from a backup that is older than the index."""
        for stream, _, _ in self._feeds:
            if self.marks.get(stream, 0) > (await self._store.wire.state(stream))["last_seq"]:
                self.rebuild()

    async def follow(self) -> None:
        while True:
            try:
                busy = await self._advance(thorough=False)
            except HookrunnerError:
                busy = False
            await asyncio.sleep(until_pulse(0.5 if busy else 2))

    async def catch_up(self, patience: float = 2) -> None:
        """Take in all that is stored now, unless that takes too long, as in a rebuild."""
        try:
            async with asyncio.timeout(patience):
                await self._advance(thorough=True)
        except TimeoutError:
            self.rebuilding = True

    async def _advance(self, thorough: bool) -> bool:
        async with self._turn:
            while True:
                try:
                    if self._damaged or self.path.stat().st_ino != self._inode:
                        self.rebuild()
                except FileNotFoundError:
                    self.rebuild()
                fresh = len(self.marks) == 1
                try:
                    with self.guarded():
                        return await self._read_feeds(thorough)
                except Unavailable:
                    if fresh or not self._damaged:
                        raise

    async def _read_feeds(self, thorough: bool) -> bool:
        wire, busy = self._store.wire, False
        for stream, subject, add in self._feeds:
            while True:
                start = self.marks.get(stream, 0) + 1
                page = await wire.page(stream, subject, start, _PAGE)
                if not page and thorough and (newer := await wire.first(stream, subject, start)):
                    page = [newer]  # the replica that answered lags
                if page:
                    self._commit(stream, add, page)
                    busy = busy or stream != streams.JOURNAL
                if not page or (len(page) < _PAGE // 8 and not thorough):
                    break
        with self.db:
            self._mark(self._read_cursors)
        self._read_cursors, self.rebuilding = {}, False
        return busy

    def _commit(
        self, stream: str, add: Callable[[list[Message]], None], page: list[Message]
    ) -> None:
        try:
            with self.db:
                add(page)
                self._mark({stream: page[-1].seq})
        except sqlite3.OperationalError:  # rolled back, as on a full disk
            self._load()
            raise

    def _load(self) -> None:
        self.marks = dict(self.db.execute("SELECT * FROM marks"))
        self.usage = Counter[str](dict(self.db.execute("SELECT * FROM usage")))

    def _mark(self, marks: dict[str, int]) -> None:
        self.db.executemany("REPLACE INTO marks VALUES (?, ?)", marks.items())
        self.marks |= marks

    def _add_checkpoints(self, page: list[Message]) -> None:
        for message in page:
            checkpoint = journal.decode(message)
            name = "cursor." + message.subject.rpartition(".")[2]
            if checkpoint.cursor != self.marks.get(name, 0):
                self._read_cursors[name] = checkpoint.cursor
            rows = []
            for run in (PendingRun(*row) for row in checkpoint.runs):
                attempt = run.attempt - (run.status == "retrying")
                rank = _rank(run.status, attempt)
                rows.append((run.id, run.tenant, run.app, run.status, attempt, rank, "", None))
            self.db.executemany(_UPSERT_RUN, rows)

    def _add_results(self, page: list[Message]) -> None:
        rows = []
        minutes: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0] * 7)
        for message in page:
            if results.NOTES not in message.headers:
                continue  # not a worker's
            record, notes = loads(message.data), loads(message.headers[results.NOTES])
            tenant, app, status, attempt = (
                record[x] for x in ("tenant", "app", "status", "attempt")
            )
            cause = cause_of(record["error"]) if status == "failed" else None
            rank, place = _rank(status, attempt), f" {message.seq}"
            rows.append((record["run_id"], tenant, app, status, attempt, rank, place, cause))
            duration = record["duration_ms"] or 0
            for scope in scopes(tenant, app):
                sums = minutes[scope, int(message.time // 60)]
                sums[0] += status == "completed"
                sums[1] += status == "failed"
                sums[2] += 1
                sums[3] += duration
                sums[4] += notes.get("wait_ms", 0)
                sums[5] = max(sums[5], duration)
        self.db.executemany(_UPSERT_RUN, rows)
        self.db.executemany(_ADD_MINUTE, [(*key, *sums) for key, sums in minutes.items()])

    def _add_events(self, page: list[Message]) -> None:
        rows, added = [], Counter[str]()
        for message in page:
            event = events.decode(message)
            texts = (event.tenant, event.type, event.source, event.id, event.correlation_id)
            replay_of = event.replay["of"] if event.replay else None
            rows.append((
                event.seq, event.stored_at, events.partition_in(message.subject),
                *map(printable, texts), event.trace_id, event.size, event.blob or None, replay_of,
            ))  # fmt: skip
            added[printable(event.tenant)] += event.size + EVENT_OVERHEAD
        self.db.executemany("REPLACE INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self._add_usage(added)

    def _add_usage(self, change: dict[str, int]) -> None:
        self.db.executemany(_ADD_USAGE, change.items())
        self.usage.update(change)

    def _apply_trims(self, page: list[Message]) -> None:
        for message in page:
            trim = loads(message.data)
            self._forget(trim["tenant"], trim["before"])
            if trim.get("erased"):
                self.db.execute("DELETE FROM minutes WHERE scope = ?", [f"tenant:{trim['tenant']}"])
                self.db.execute("DELETE FROM usage WHERE bytes <= 0")

    def _forget(self, tenant: str | None, before: int) -> None:
        """Drop events that the store has dropped, and their runs."""
        whose, values = ("AND tenant = ?", [tenant]) if tenant else ("", [])
        sizes = self.db.execute(
            f"SELECT tenant, -sum(size + {EVENT_OVERHEAD}) FROM events "
            f"WHERE seq < ? {whose} GROUP BY +tenant",
            [before, *values],
        )
        self._add_usage(dict(sizes))
        self.db.execute(f"DELETE FROM events WHERE seq < ? {whose}", [before, *values])
        self.db.execute(f"DELETE FROM runs WHERE id < ? {whose}", [run_id_prefix(before), *values])

    def note_backlog(self, waiting: list[tuple[str, str, int]], keep_seconds: float) -> None:
        """The chart's backlog is sampled, so it is the one thing that a rebuild starts afresh."""
        minute, sums = int(time.time() // 60), Counter[str]()
        for tenant, app, count in waiting:
            sums.update(dict.fromkeys(scopes(tenant, app), count))
        with self.guarded(), self.db:
            rows = [(scope, minute, 0, 0, 0, 0, 0, 0, count) for scope, count in sums.items()]
            self.db.executemany(_ADD_MINUTE, rows)
            if minute // 60 != self.marks.get("hour"):
                self.db.execute(
                    "DELETE FROM minutes WHERE minute < ?", [minute - keep_seconds / 60]
                )
                self._mark({"hour": minute // 60})

    def close(self) -> None:
        self.db.close()
