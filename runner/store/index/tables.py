"""The index's tables, and how each stream's messages become their rows."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

from runner.model.causes import cause_of, narrow_cause_of
from runner.model.events import event_seq_of, run_id_prefix
from runner.model.runs import FINAL, PendingRun, stage_of
from runner.model.text import dumps, loads, printable
from runner.model.usage import Counted, Used
from runner.model.waits import SUSPENDED
from runner.store import collections, events, journal, results, seen
from runner.store.index.holdings import Holdings
from runner.store.nats.replies import Message
from runner.store.nats.streams import EVENT_OVERHEAD, LOGS, RECORDINGS, RESULTS

SCHEMA_VERSION = 5
_SCHEMA = """
CREATE TABLE marks (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE events (
    seq INTEGER PRIMARY KEY, time REAL, part INTEGER, tenant TEXT, type TEXT, source TEXT, id TEXT,
    correlation_id TEXT, trace_id TEXT, size INTEGER, blob TEXT, replay_of TEXT,
    first_seq INTEGER, replayed_app TEXT, seen_key TEXT, labels BLOB);
CREATE INDEX events_correlation ON events (correlation_id);
CREATE INDEX events_id ON events (id);
CREATE INDEX events_trace ON events (trace_id);
CREATE INDEX events_tenant ON events (tenant);
CREATE INDEX events_part ON events (part);
CREATE INDEX events_replay ON events (replay_of) WHERE replay_of IS NOT NULL;
CREATE INDEX events_first ON events (first_seq, replayed_app) WHERE first_seq IS NOT NULL;
CREATE INDEX events_blob ON events (blob) WHERE blob IS NOT NULL;
CREATE TABLE runs (
    id TEXT PRIMARY KEY, tenant TEXT, app TEXT, status TEXT, attempt INTEGER, rank INTEGER,
    results TEXT NOT NULL DEFAULT '', cause TEXT, waiting_for BLOB,
    waited_until REAL, version INTEGER, ended_at REAL, narrow_cause TEXT) WITHOUT ROWID;
CREATE INDEX runs_waiting ON runs (id) WHERE waiting_for IS NOT NULL;
CREATE INDEX runs_waited ON runs (tenant, id, waited_until) WHERE waited_until IS NOT NULL;
CREATE INDEX runs_tenant ON runs (tenant, id);
CREATE INDEX runs_app ON runs (app, id);
CREATE INDEX runs_installation ON runs (tenant, app, id);
CREATE INDEX runs_status ON runs (status, id, tenant, app, cause, ended_at)
    WHERE status != 'completed';
CREATE TABLE minutes (
    scope TEXT, minute INTEGER, completed INTEGER, failed INTEGER, attempts INTEGER,
    duration REAL, wait REAL, slowest REAL, backlog INTEGER,
    PRIMARY KEY (scope, minute)) WITHOUT ROWID;
CREATE TABLE usage (tenant TEXT PRIMARY KEY, bytes INTEGER) WITHOUT ROWID;
CREATE TABLE used (
    seq INTEGER PRIMARY KEY, time REAL, tenant TEXT, app TEXT,
    runs INTEGER, attempts INTEGER, cpu_microseconds INTEGER, http_calls INTEGER);
CREATE TABLE trials (
    app TEXT, canary INTEGER, version INTEGER, tenant TEXT, attempts INTEGER, failing INTEGER,
    PRIMARY KEY (app, canary, version, tenant)) WITHOUT ROWID;
CREATE TABLE holdings (
    stream TEXT, tenant TEXT, first INTEGER, last INTEGER, bytes INTEGER, last_event INTEGER,
    PRIMARY KEY (stream, tenant, first)) WITHOUT ROWID;
"""
# Results and checkpoints arrive in either order, so a run's status only ever moves up in rank,
# which is its stage. A run that has waited has `waited_until`: endless, and then when it ended.
# Its causes and `ended_at` are those of its latest result.
_IS_LATEST_RESULT = f"excluded.results != '' AND (excluded.rank >= rank OR status NOT IN {FINAL})"
_UPSERT_RUN = f"""
INSERT INTO runs VALUES (
    ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, iif(?4 = 'waiting', 9e999, NULL), ?11, ?12, ?13)
ON CONFLICT DO UPDATE SET
    waiting_for = iif(excluded.rank >= rank, excluded.waiting_for, waiting_for),
    waited_until = iif(
        excluded.rank < rank, waited_until,
        coalesce(excluded.waited_until, min(waited_until, coalesce(?10, 9e999)))),
    results = results || excluded.results,
    status = iif(excluded.rank >= rank, excluded.status, status),
    attempt = iif(excluded.rank >= rank, excluded.attempt, attempt),
    cause = iif({_IS_LATEST_RESULT}, excluded.cause, cause),
    narrow_cause = iif({_IS_LATEST_RESULT}, excluded.narrow_cause, narrow_cause),
    ended_at = iif({_IS_LATEST_RESULT}, excluded.ended_at, ended_at),
    version = coalesce(excluded.version, version),
    rank = max(rank, excluded.rank)
"""
_ADD_MINUTE = """
INSERT INTO minutes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    completed = completed + excluded.completed, failed = failed + excluded.failed,
    attempts = attempts + excluded.attempts, duration = duration + excluded.duration,
    wait = wait + excluded.wait, slowest = max(slowest, excluded.slowest),
    backlog = max(backlog, excluded.backlog)
"""
_ADD_TRIAL = """
INSERT INTO trials VALUES (?, ?, ?, ?, 1, ?) ON CONFLICT DO UPDATE SET
    attempts = attempts + 1, failing = failing + excluded.failing
"""
_ADD_USAGE = (
    "INSERT INTO usage VALUES (?, ?) ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes"
)


def _scopes(tenant: str, app: str) -> tuple[str, ...]:
    return ("", f"tenant:{tenant}", f"app:{app}")


@dataclass(slots=True)
class _Minute:
    """The sums of one minute, in the order of the table's columns."""

    completed: int = 0
    failed: int = 0
    attempts: int = 0
    duration: float = 0
    wait: float = 0
    slowest: float = 0
    backlog: int = 0

    def add(self, status: str, duration: float, wait: float) -> None:
        if status == "completed":
            self.completed += 1
        elif status == "failed":
            self.failed += 1
        self.attempts += 1
        self.duration += duration
        self.wait += wait
        self.slowest = max(self.slowest, duration)


def _used_by(message: Message, record: dict[str, Any], notes: results.Notes) -> Used:
    """An attempt counts when it ends, and a run with its first. A wait adds only what it spent."""
    status = record["status"]
    attempts = int(status not in SUSPENDED and not results.was_called_off(status, notes))
    runs = attempts if record["attempt"] == 1 else 0
    cpu_microseconds = round((record["cpu_ms"] or 0) * 1000)
    amounts = (runs, attempts, cpu_microseconds, notes.get("http_calls", 0))
    return Used(message.seq, message.time, record["tenant"], record["app"], *amounts)


def _row_of(run: PendingRun) -> tuple[Any, ...]:
    waiting_for = run.waiting_for()
    state = (run.status, run.shown_attempt, run.stage)
    waiting = waiting_for and dumps(waiting_for)
    return run.id, run.tenant, run.app, *state, "", None, waiting, None, None, None, None


def _causes_of(record: dict[str, Any]) -> tuple[str | None, str | None]:
    if record["status"] not in ("failed", "retrying"):
        return None, None
    fault = (record["error"]["kind"], record["error"]["message"])
    return cause_of(*fault), narrow_cause_of(*fault)


class Tables:
    """Writes to the index, and leaves the commit to its caller.

    `marks` says how far each stream has been read. It and `usage` are copies of their tables.
    """

    def __init__(self, db: sqlite3.Connection, identity: str, store_size: int) -> None:
        self.db = db
        self.holdings = Holdings(db, store_size)
        self._read_cursors: dict[str, int] = {}
        """Not yet among the marks, since the results that go with them may be unread."""
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;")
        db.execute("PRAGMA cache_size = -4000")
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            db.executescript(f"{_SCHEMA} INSERT INTO marks VALUES ('id', '{identity}');")
        self.load()

    def load(self) -> None:
        self.marks: dict[str, Any] = dict(self.db.execute("SELECT * FROM marks"))
        self.usage = Counter[str](dict(self.db.execute("SELECT * FROM usage")))

    def mark(self, marks: Mapping[str, float]) -> None:
        self.db.executemany("REPLACE INTO marks VALUES (?, ?)", marks.items())
        self.marks |= marks

    def mark_cursors(self) -> None:
        """Once every feed has been read to its end."""
        self.mark(self._read_cursors)
        self._read_cursors = {}

    def add_checkpoints(self, page: list[Message]) -> None:
        for message in page:
            checkpoint = journal.decode(message)
            name = "cursor." + message.subject.rpartition(".")[2]
            cursor = checkpoint.marks.cursor
            if cursor != self._read_cursors.get(name, self.marks.get(name, 0)):
                self._read_cursors[name] = cursor
            self.db.executemany(_UPSERT_RUN, map(_row_of, checkpoint.runs))

    def add_results(self, page: list[Message]) -> None:
        rows = []
        used = []
        minutes: dict[tuple[str, int], _Minute] = defaultdict(_Minute)
        for message in page:
            if results.NOTES not in message.headers:
                continue
            record = collections.RESULTS.fields(message.data)
            notes = loads(message.headers[results.NOTES])
            status = record["status"]
            attempt = record["attempt"]
            stage = stage_of(status, attempt, results.waits_in(status, notes))
            cause, narrow_cause = _causes_of(record)
            run = (record["run_id"], record["tenant"], record["app"])
            waiting_for = dumps(record["waiting_for"]) if "waiting_for" in record else None
            ended = message.time if status in FINAL else None
            state = (status, attempt, stage, f" {message.seq}", cause, waiting_for, ended)
            rows.append((*run, *state, record["version"], message.time, narrow_cause))
            used.append(_used_by(message, record, notes))
            if "canary" in notes:
                trial = (record["app"], notes["canary"], record["version"], record["tenant"])
                self.db.execute(_ADD_TRIAL, (*trial, notes["failing"]))
            self._add_holdings(message, record, notes)
            if results.was_called_off(status, notes):
                continue
            for scope in _scopes(record["tenant"], record["app"]):
                minute = minutes[scope, int(message.time // 60)]
                minute.add(status, record["duration_ms"] or 0, notes.get("wait_ms", 0))
        self.db.executemany(_UPSERT_RUN, rows)
        self.db.executemany("REPLACE INTO used VALUES (?, ?, ?, ?, ?, ?, ?, ?)", used)
        self.db.executemany(_ADD_MINUTE, [(*key, *astuple(sums)) for key, sums in minutes.items()])
        self.holdings.write()

    def _add_holdings(self, result: Message, record: dict[str, Any], notes: results.Notes) -> None:
        whose = (record["tenant"], event_seq_of(record["run_id"]))
        self.holdings.add(RESULTS, *whose, result.seq, len(result.data))
        if "logs" in notes:
            self.holdings.add(LOGS, *whose, notes["logs"], notes.get("logs_bytes", 0))
        if "recording" in notes:
            size = notes.get("recording_bytes", 0)
            self.holdings.add(RECORDINGS, *whose, notes["recording"], size)

    def add_events(self, page: list[Message]) -> None:
        rows = []
        added = Counter[str]()
        for message in page:
            event = events.decode(message)
            if event.tenant == events.NOBODY:
                continue
            place = (event.seq, event.stored_at, events.partition_in(message.subject))
            texts = (event.tenant, event.type, event.source, event.id, event.correlation_id)
            replay: tuple[str | int | None, ...] = (None, None, None)
            if event.replay:
                replay = (event.replay["of"], event.first_seq, event.replay["app"])
            rest = (event.trace_id, event.size, event.blob or None, *replay, seen.key_of(event))
            # The labels are kept apart only if their columns do not hold them as they are.
            is_plain = event.id.isprintable() and event.correlation_id.isprintable()
            rows.append((*place, *map(printable, texts), *rest, None if is_plain else event.labels))
            added[printable(event.tenant)] += event.size + EVENT_OVERHEAD
        self.db.executemany(f"REPLACE INTO events VALUES ({', '.join('?' * 16)})", rows)
        self._add_usage(added)

    def _add_usage(self, change: dict[str, int]) -> None:
        self.db.executemany(_ADD_USAGE, change.items())
        self.usage.update(change)

    def apply_trims(self, page: list[Message]) -> None:
        for message in page:
            trim = collections.TRIMS.load(message.data)
            self._forget_before(trim["tenant"], trim["before"], message.time)
            for seq in trim.get("seqs", ()):
                self._forget_one(seq, message.time)
            if trim.get("erased"):
                self.db.execute("DELETE FROM minutes WHERE scope = ?", [f"tenant:{trim['tenant']}"])
                self.db.execute("DELETE FROM usage WHERE bytes <= 0")
                for table in ("holdings", "trials"):
                    self.db.execute(f"DELETE FROM {table} WHERE tenant = ?", [trim["tenant"]])
                sql = "DELETE FROM used WHERE tenant = ? AND time <= ?"
                self.db.execute(sql, [trim["tenant"], message.time])

    def _forget_one(self, seq: int, time: float) -> None:
        found = self.db.execute("SELECT time, tenant, size FROM events WHERE seq = ?", [seq])
        for stored_at, tenant, size in found.fetchall():
            if stored_at > time:
                return
            self._add_usage({tenant: -size - EVENT_OVERHEAD})
        self.db.execute("DELETE FROM events WHERE seq = ?", [seq])
        ids = [run_id_prefix(seq), run_id_prefix(seq + 1)]
        self.db.execute("DELETE FROM runs WHERE id > ? AND id < ?", ids)

    def _forget_before(self, tenant: str | None, before: int, time: float) -> None:
        """Drop events that the store had dropped by `time`, and their runs.

        An event that came later was given the number of one that a power loss took, and stays.
        """
        whose = "AND tenant = ?" if tenant else ""
        values = [tenant] if tenant else []
        sql = f"SELECT min(seq) FROM events WHERE seq < ? AND time > ? {whose}"
        before = self.db.execute(sql, [before, time, *values]).fetchone()[0] or before
        sizes = self.db.execute(
            f"SELECT tenant, -sum(size + {EVENT_OVERHEAD}) FROM events "
            f"WHERE seq < ? {whose} GROUP BY +tenant",
            [before, *values],
        )
        self._add_usage(dict(sizes))
        self.db.execute(f"DELETE FROM events WHERE seq < ? {whose}", [before, *values])
        self.db.execute(f"DELETE FROM runs WHERE id < ? {whose}", [run_id_prefix(before), *values])

    def forget_used(self, counted: Counted) -> None:
        """Once it is in the ledger."""
        sql = "DELETE FROM used WHERE seq <= ? AND time <= ?"
        self.db.execute(sql, [counted["seq"], counted["time"]])

    def add_backlog(
        self, waiting: list[tuple[str, str, int]], now: float, keep_seconds: float
    ) -> None:
        """The chart's backlog is sampled, so it is the one thing that a rebuild starts afresh."""
        minute = int(now // 60)
        sums = Counter[str]()
        for tenant, app, count in waiting:
            sums.update(dict.fromkeys(_scopes(tenant, app), count))
        rows = [(scope, minute, *astuple(_Minute(backlog=count))) for scope, count in sums.items()]
        self.db.executemany(_ADD_MINUTE, rows)
        if minute // 60 != self.marks.get("hour"):
            self.db.execute("DELETE FROM minutes WHERE minute < ?", [minute - keep_seconds / 60])
            self.mark({"hour": minute // 60})
