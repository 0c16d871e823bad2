"""The unfinished runs of this worker's partitions, and which of them may start.

They are kept in a scratch SQLite file, so that memory stays bounded however long the backlog.
The journal is the durable copy. Run IDs sort in stored order.
"""

import marshal
import sqlite3
import time
from collections.abc import Callable, Iterable

from runner.model.events import event_seq_of
from runner.model.runs import PendingRun
from runner.worker.spool import Spool

BLOCKED, READY, TIMED, TAKEN = range(4)
"""Behind an earlier run with its key; free to start; waiting for a time; in the worker's hands."""

_SCHEMA = f"""
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16000;
CREATE TABLE runs (
    id TEXT PRIMARY KEY, part INTEGER, lane TEXT, key TEXT, state INTEGER, due REAL,
    written INTEGER, row BLOB) WITHOUT ROWID;
CREATE INDEX ready ON runs (lane, id) WHERE state = {READY};
CREATE INDEX keyed ON runs (lane, key, id) WHERE key IS NOT NULL;
CREATE INDEX timed ON runs (due) WHERE state = {TIMED};
CREATE INDEX timed_lane ON runs (lane) WHERE state = {TIMED};
CREATE INDEX written ON runs (part, written) WHERE written IS NOT NULL;
BEGIN;
"""


def lane_of(tenant: str, app: str) -> str:
    return f"{tenant}/{app}"


def _run(row: bytes) -> PendingRun:
    return PendingRun(*marshal.loads(row))


class Backlog:
    """`on_ready(lane, change)` is told whenever a lane's number of ready runs changes."""

    def __init__(self, on_ready: Callable[[str, int], None]) -> None:
        self._on_ready = on_ready
        self._db = sqlite3.connect("", isolation_level=None)
        self._db.executescript(_SCHEMA)
        self._sql = self._db.execute
        self.spool = Spool()

    def add(self, partition: int, run: PendingRun) -> None:
        lane, state = lane_of(run.tenant, run.app), READY
        holder = "SELECT 1 FROM runs WHERE lane = ? AND key = ? LIMIT 1"
        if run.key is not None and self._sql(holder, (lane, run.key)).fetchone():
            state = BLOCKED
        values = (run.id, partition, lane, run.key, state, marshal.dumps(run.row()))
        self._sql("INSERT INTO runs VALUES (?, ?, ?, ?, ?, NULL, NULL, ?)", values)
        if state == READY:
            self._on_ready(lane, 1)

    def restore(self, partition: int, runs: Iterable[PendingRun], written: int | None) -> None:
        """Put runs back without letting any start: `release` does that, once all are in."""
        sql = "REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        rows = (
            (
                x.id,
                partition,
                lane_of(x.tenant, x.app),
                x.key,
                BLOCKED,
                x.due,
                written,
                marshal.dumps(x.row()),
            )
            for x in runs
        )
        self._db.executemany(sql, rows)

    def amend(self, run: PendingRun) -> None:
        """Only for a run that is being restored."""
        values = (run.due, marshal.dumps(run.row()), run.id)
        self._sql("UPDATE runs SET due = ?, row = ? WHERE id = ?", values)

    def discard(self, ids: Iterable[str]) -> None:
        """Only for runs that are being restored."""
        self._db.executemany("DELETE FROM runs WHERE id = ?", ((id,) for id in ids))

    def release(self, partition: int) -> list[str]:
        """Let restored runs start. Gives their lanes."""
        self._sql(
            f"UPDATE runs SET state = iif(due IS NULL, {READY}, {TIMED}) WHERE part = ? AND "
            "(key IS NULL OR id = (SELECT min(id) FROM runs AS first "
            "WHERE first.lane = runs.lane AND first.key = runs.key))",
            (partition,),
        )
        sql = f"SELECT lane, sum(state = {READY}) FROM runs WHERE part = ? GROUP BY lane"
        lanes = self._sql(sql, (partition,)).fetchall()
        for lane, ready in lanes:
            if ready:
                self._on_ready(lane, ready)
        return [lane for lane, _ in lanes]

    def get(self, id: str) -> PendingRun | None:
        found = self._sql("SELECT row FROM runs WHERE id = ?", (id,)).fetchone()
        return _run(found[0]) if found else None

    def take_next(self, lane: str) -> PendingRun:
        sql = f"SELECT id, row FROM runs WHERE lane = ? AND state = {READY} ORDER BY id LIMIT 1"
        id, row = self._sql(sql, (lane,)).fetchone()
        self._sql(f"UPDATE runs SET state = {TAKEN} WHERE id = ?", (id,))
        self._on_ready(lane, -1)
        return _run(row)

    def take(self, id: str) -> PendingRun | None:
        """Take a run out of its turn, to end it."""
        found = self._sql("SELECT lane, state, row FROM runs WHERE id = ?", (id,)).fetchone()
        if found is None:
            return None
        self._sql(f"UPDATE runs SET state = {TAKEN} WHERE id = ?", (id,))
        if found[1] == READY:
            self._on_ready(found[0], -1)
        return _run(found[2])

    def put_back(self, run: PendingRun, until: float) -> None:
        """It keeps its key while it waits."""
        sql = f"UPDATE runs SET state = {TIMED}, due = ?, row = ? WHERE id = ?"
        self._sql(sql, (until, marshal.dumps(run.row()), run.id))

    def remove(self, run: PendingRun) -> bool:
        """Free its key for the next in line. Says whether the journal knows the run."""
        found = self._sql("SELECT written FROM runs WHERE id = ?", (run.id,)).fetchone()
        self._sql("DELETE FROM runs WHERE id = ?", (run.id,))
        if run.key is not None:
            lane = lane_of(run.tenant, run.app)
            sql = "SELECT id, state FROM runs WHERE lane = ? AND key = ? ORDER BY id LIMIT 1"
            first = self._sql(sql, (lane, run.key)).fetchone()
            if first is not None and first[1] == BLOCKED:
                self._sql(f"UPDATE runs SET state = {READY} WHERE id = ?", (first[0],))
                self._on_ready(lane, 1)
        return found is not None and found[0] is not None

    def wake_due(self) -> float | None:
        """Make ready what is due, and give the next time that something will be."""
        sql = f"SELECT id, lane FROM runs WHERE state = {TIMED} AND due <= ? ORDER BY due LIMIT 500"
        for id, lane in self._sql(sql, (time.time(),)).fetchall():
            self._sql(f"UPDATE runs SET state = {READY} WHERE id = ?", (id,))
            self._on_ready(lane, 1)
        due: float | None = self._sql(
            f"SELECT min(due) FROM runs WHERE state = {TIMED}"
        ).fetchone()[0]
        return due

    def hasten(self, id: str) -> None:
        self._sql(f"UPDATE runs SET due = 0 WHERE id = ? AND state = {TIMED}", (id,))

    def hasten_lane(self, lane: str, unless_of: str | None) -> None:
        """Bring forward the waiting runs that are not of this installation, so that they end."""
        sql = f"SELECT row FROM runs WHERE state = {TIMED} AND lane = ?"
        for (row,) in self._sql(sql, (lane,)).fetchall():
            if (run := _run(row)).installation != unless_of:
                self.hasten(run.id)

    def mark_written(self, ids: Iterable[str], seq: int) -> None:
        self._db.executemany("UPDATE runs SET written = ? WHERE id = ?", ((seq, id) for id in ids))

    def written_first(self, partition: int, count: int) -> list[tuple[str, int]]:
        sql = (
            "SELECT id, written FROM runs WHERE part = ? AND written IS NOT NULL ORDER BY "
            "written LIMIT ?"
        )
        return self._sql(sql, (partition, count)).fetchall()

    def count_written(self, partition: int) -> int:
        sql = "SELECT count(*) FROM runs WHERE part = ? AND written IS NOT NULL"
        return int(self._sql(sql, (partition,)).fetchone()[0])

    def oldest_events(self, partition: int) -> dict[str, int]:
        """For each tenant, the first event that a run still needs."""
        sql = "SELECT lane, min(id) AS id FROM runs WHERE part = ? GROUP BY lane ORDER BY id DESC"
        rows = self._sql(sql, (partition,))
        return {lane.partition("/")[0]: event_seq_of(id) for lane, id in rows}

    def drop(self, partition: int, tenant: str | None = None) -> None:
        """Forget a partition's runs, or one tenant's."""
        where, values = "part = ? AND lane GLOB ?", (partition, f"{tenant or '*'}/*")
        sql = f"SELECT lane, count(*) FROM runs WHERE {where} AND state = {READY} GROUP BY lane"
        for lane, ready in self._sql(sql, values).fetchall():
            self._on_ready(lane, -ready)
        if self._sql(f"DELETE FROM runs WHERE {where}", values).rowcount:
            self.spool.clear()

    def close(self) -> None:
        self.spool.close()
        self._db.close()
