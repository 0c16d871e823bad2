"""The unfinished runs of one worker's partitions, and which of them may start.

They are kept in a scratch SQLite file, so that memory stays bounded however long the backlog.
The journal is the durable copy. Run IDs sort in stored order.

The file has no journal of its own, so any error may have damaged it. It is then thrown away, and
the worker recovers its partitions again once there is room.
"""

import json
import marshal
import sqlite3
from collections.abc import Callable, Collection, Iterable
from contextlib import closing, suppress
from typing import Any

from runner.errors import Unavailable
from runner.model.events import Event, event_seq_of, run_id_prefix
from runner.model.names import digest
from runner.model.runs import Lane, PendingRun
from runner.model.waits import Wait, fingerprint_at

BLOCKED = 0
"""Behind an earlier run with its key."""
READY = 1
"""Free to start."""
TIMED = 2
"""Put back until a time."""
TAKEN = 3
"""In the worker's hands."""
HELD = 4
"""At a gate, which lets the oldest through as it has room."""

_RELEASED_AT_ONCE = 500
_ROOM_TO_TRY_AGAIN = 2 << 20
_LISTED = "(SELECT value FROM json_each(?))"
_WAIT = PendingRun._fields.index("wait")
_SCHEMA = f"""
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -4000;
CREATE TABLE runs (
    id TEXT PRIMARY KEY, part INTEGER, lane TEXT, key TEXT, state INTEGER, due REAL,
    written INTEGER, awaits BLOB, run BLOB, gate TEXT, debounce TEXT) WITHOUT ROWID;
CREATE INDEX ready ON runs (lane, id) WHERE state = {READY};
CREATE INDEX keyed ON runs (lane, key, id) WHERE key IS NOT NULL;
CREATE INDEX timed ON runs (due) WHERE state = {TIMED};
CREATE INDEX timed_lane ON runs (lane) WHERE state = {TIMED};
CREATE INDEX awaiting ON runs (awaits) WHERE awaits IS NOT NULL;
CREATE INDEX held ON runs (gate, id) WHERE state = {HELD};
CREATE INDEX debounced ON runs (lane, debounce, id) WHERE debounce IS NOT NULL;
CREATE INDEX written ON runs (part, written) WHERE written IS NOT NULL;
BEGIN;
"""


def _name(lane: Lane) -> str:
    return "/".join(lane)


def _lane(name: str) -> Lane:
    return Lane(*name.split("/"))


def _pack(run: PendingRun) -> bytes:
    """Marshal is quick, but takes only plain tuples."""
    fields: list[Any] = list(run)
    if run.wait is not None:
        fields[_WAIT] = tuple(run.wait)
    return marshal.dumps(fields)


def _unpack(data: bytes) -> PendingRun:
    run = PendingRun(*marshal.loads(data))
    return run if run.wait is None else run._replace(wait=Wait(*run.wait))


def _topic(tenant: str, event_type: str) -> bytes:
    """What `awaits` starts with. Then come the paths of a match, a line break, and its values."""
    return f"{tenant} {digest(event_type)} ".encode()


def _open(name: str) -> sqlite3.Connection:
    """With no name, SQLite makes a file in the temporary folder once its cache is full."""
    db = sqlite3.connect(name, isolation_level=None)
    db.executescript(_SCHEMA)
    return db


class Backlog:
    """Every change to a run's place in line goes through here."""

    def __init__(self) -> None:
        self._on_ready: Callable[[Lane, int], None] = lambda lane, change: None
        self._on_failure: Callable[[], None] = lambda: None
        self._db = _open("")
        self.failure: str | None = None
        """Why the runs were lost. It is empty from then until `try_again` succeeds."""
        self._taken: dict[str, PendingRun] = {}
        """Their rows are brought up to date only when they are put back."""
        self._woken_while_taken: set[str] = set()
        self._has_had_event_waits = False
        """Until it has, no event need be looked up among the waits."""

    def watch(self, on_ready: Callable[[Lane, int], None]) -> None:
        """`on_ready(lane, change)` is told whenever a lane's number of ready runs changes."""
        self._on_ready = on_ready

    # The file.

    def watch_for_failure(self, on_failure: Callable[[], None]) -> None:
        self._on_failure = on_failure

    def _sql(self, sql: str, values: tuple[Any, ...] = ()) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except sqlite3.IntegrityError:
            raise
        except sqlite3.DatabaseError as error:
            raise self._fail(error) from None

    def _one(self, sql: str, values: tuple[Any, ...] = ()) -> Any:
        rows = self._sql(sql, values)
        return rows[0] if rows else None

    def _fail(self, error: sqlite3.Error) -> Unavailable:
        self.failure = (
            f"The worker cannot keep its backlog in the temporary folder ({error}). Make room "
            "there, or set TMPDIR to a larger one."
        )
        self._start_afresh(":memory:")  # for whatever still asks before it is stopped
        self._on_failure()
        return Unavailable(self.failure)

    def _start_afresh(self, name: str) -> None:
        self._db.close()
        self._db = _open(name)
        self._taken.clear()
        self._woken_while_taken.clear()

    def check(self) -> None:
        """Raises Unavailable if the runs were lost."""
        if self.failure is not None:
            raise Unavailable(self.failure)

    def try_again(self) -> None:
        """After a failure, and with no partition held: start empty if the folder has room."""
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect("")) as trial:
            trial.execute("PRAGMA cache_size = 1")
            trial.execute(f"CREATE TABLE trial AS SELECT zeroblob({_ROOM_TO_TRY_AGAIN})")
            self._start_afresh("")
            self.failure = None

    # Runs in line.

    def get(self, id: str) -> PendingRun | None:
        if id in self._taken:
            return self._taken[id]
        found = self._one("SELECT run FROM runs WHERE id = ?", (id,))
        return _unpack(found[0]) if found else None

    def add(self, partition: int, run: PendingRun) -> None:
        lane = run.lane
        state = READY if run.due is None else TIMED
        if self._is_behind_another(run):
            state = BLOCKED
        values = (run.id, partition, _name(lane), run.key, state, run.due, _pack(run), run.group)
        self._sql("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, NULL, NULL, ?, NULL, ?)", values)
        if state == READY:
            self._on_ready(lane, 1)

    def _is_behind_another(self, run: PendingRun) -> bool:
        if run.key is None:
            return False
        sql = "SELECT 1 FROM runs WHERE lane = ? AND key = ? AND id < ? LIMIT 1"
        return self._one(sql, (_name(run.lane), run.key, run.id)) is not None

    def first_with_key(self, lane: Lane, key: str) -> str | None:
        sql = "SELECT min(id) FROM runs WHERE lane = ? AND key = ?"
        id: str | None = self._one(sql, (_name(lane), key))[0]
        return id

    def last_of_group(self, run: PendingRun) -> PendingRun | None:
        """The run before this one in its debounce group."""
        sql = "SELECT max(id) FROM runs WHERE lane = ? AND debounce = ? AND id < ?"
        (id,) = self._one(sql, (_name(run.lane), run.group, run.id))
        return None if id is None else self.get(id)

    def take_next(self, lane: Lane) -> PendingRun:
        """The oldest of the lane's ready runs."""
        sql = f"SELECT run FROM runs WHERE lane = ? AND state = {READY} ORDER BY id LIMIT 1"
        (data,) = self._one(sql, (_name(lane),))
        return self._take(_unpack(data), READY)

    def take(self, id: str) -> PendingRun | None:
        """Take a run out of its turn, to end it."""
        found = self._one("SELECT state, run FROM runs WHERE id = ?", (id,))
        if found is None:
            return None
        state, data = found
        return self._take(self._taken.get(id) or _unpack(data), state)

    def take_if_ready(self, id: str) -> PendingRun | None:
        found = self._one(f"SELECT run FROM runs WHERE id = ? AND state = {READY}", (id,))
        return None if found is None else self._take(_unpack(found[0]), READY)

    def _take(self, run: PendingRun, state: int) -> PendingRun:
        self._sql(f"UPDATE runs SET state = {TAKEN} WHERE id = ?", (run.id,))
        self._taken[run.id] = run
        if state == READY:
            self._on_ready(run.lane, -1)
        return run

    def update(self, run: PendingRun) -> None:
        """Change what is known of a run, but not its place in line."""
        if run.id in self._taken:
            self._taken[run.id] = run
        else:
            self._sql("UPDATE runs SET run = ? WHERE id = ?", (_pack(run), run.id))

    def put_back(self, id: str, until: float) -> float:
        """The run keeps its key. Gives when it is due, which is at once if it was woken."""
        run = self._taken.pop(id, None)
        if id in self._woken_while_taken:
            self._woken_while_taken.remove(id)
            until = 0
        if run is not None:
            state = BLOCKED if self._is_behind_another(run) else TIMED
            sql = "UPDATE runs SET state = ?, due = ?, awaits = ?, run = ? WHERE id = ?"
            self._sql(sql, (state, until, self._awaited_topic(run), _pack(run), id))
        return until

    def _awaited_topic(self, run: PendingRun) -> bytes | None:
        if run.wait is None or run.wait.event_type is None:
            return None
        self._has_had_event_waits = True
        match = f"{json.dumps(run.wait.paths)}\n{run.wait.values}"
        return _topic(run.tenant, run.wait.event_type) + match.encode()

    def remove(self, run: PendingRun) -> bool:
        """Free its key for the next in line. Says whether the journal knows the run."""
        found = self._one("SELECT written FROM runs WHERE id = ?", (run.id,))
        self._sql("DELETE FROM runs WHERE id = ?", (run.id,))
        self._forget_taken(run.id)
        if run.key is not None:
            sql = "SELECT id, state FROM runs WHERE lane = ? AND key = ? ORDER BY id LIMIT 1"
            first = self._one(sql, (_name(run.lane), run.key))
            if first is not None and first[1] == BLOCKED:
                self._make_ready(first[0], run.lane)
        return found is not None and found[0] is not None

    def _forget_taken(self, id: str) -> None:
        self._taken.pop(id, None)
        self._woken_while_taken.discard(id)

    def _make_ready(self, id: str, lane: Lane) -> None:
        self._sql(f"UPDATE runs SET state = {READY} WHERE id = ?", (id,))
        self._on_ready(lane, 1)

    # Runs that wait for a time.

    def release_due(self, now: float) -> float | None:
        """Make ready some of what is due, and give the next time that something is."""
        sql = f"SELECT id, lane FROM runs WHERE state = {TIMED} AND due <= ? ORDER BY due LIMIT ?"
        for id, lane in self._sql(sql, (now, _RELEASED_AT_ONCE)):
            self._make_ready(id, _lane(lane))
        sql = f"SELECT min(due) FROM runs WHERE state = {TIMED}"
        due: float | None = self._one(sql)[0]
        return due

    def wake(self, id: str) -> None:
        """Make a run due now. One that is taken is due as soon as it is put back."""
        if id in self._taken:
            self._woken_while_taken.add(id)
        else:
            self._sql(f"UPDATE runs SET due = 0 WHERE id = ? AND state = {TIMED}", (id,))

    def was_woken(self, id: str) -> bool:
        """For a run that is taken."""
        return id in self._woken_while_taken

    def awaited_paths(self, event: Event) -> list[bytes]:
        """Each set of paths by which runs match events of this one's type."""
        if not self._has_had_event_waits:
            return []
        topic = _topic(event.tenant, event.type)
        sql = "SELECT min(awaits) FROM runs WHERE awaits > ? AND awaits < ?"
        found = []
        after = topic
        while (first := self._one(sql, (after, topic + b"\xff"))[0]) is not None:
            paths = first.removeprefix(topic).partition(b"\n")[0]
            found.append(paths)
            after = topic + paths + b"\n\xff"
        return found

    def awaiting(self, event: Event) -> list[PendingRun]:
        """The runs whose waits this event matches. Its cost does not grow with the other runs."""
        ids = []
        for paths in self.awaited_paths(event):
            if (values := fingerprint_at(event, json.loads(paths))) is not None:
                awaits = _topic(event.tenant, event.type) + paths + f"\n{values}".encode()
                ids += self._sql("SELECT id FROM runs WHERE awaits = ?", (awaits,))
        event.forget_parsed()
        return [run for (id,) in ids if (run := self.get(id)) is not None]

    def wake_all_but(self, kept: Lane) -> None:
        """Wake the runs of the same tenant and app that belong to any other installation."""
        app = f"{kept.tenant}/{kept.app}"
        self._sql(
            f"UPDATE runs SET due = 0 WHERE state = {TIMED} AND lane > ? AND lane < ? "
            "AND lane != ?",
            (f"{app}/", f"{app}0", _name(kept)),  # "0" is the character after "/"
        )
        for run in self._taken.values():
            if (run.tenant, run.app) == (kept.tenant, kept.app) and run.lane != kept:
                self.wake(run.id)

    # Runs at a gate.

    def hold(self, id: str, gate: str) -> None:
        """For a run that is taken. It keeps its key."""
        if (run := self._taken.get(id)) is not None:
            self._forget_taken(id)
            sql = f"UPDATE runs SET state = {HELD}, gate = ?, run = ? WHERE id = ?"
            self._sql(sql, (gate, _pack(run), id))

    def first_held(self, gate: str) -> str | None:
        sql = f"SELECT min(id) FROM runs WHERE gate = ? AND state = {HELD}"
        id: str | None = self._one(sql, (gate,))[0]
        return id

    def release_held(
        self, gate: str, lane: Lane, count: int | None, first: Collection[str] = ()
    ) -> None:
        """Make the oldest ready, or all. Any of `first` that are there count as older still."""
        held = f"SELECT id FROM runs WHERE gate = ? AND state = {HELD}"
        released = 0
        if first:
            chosen = f"{held} AND id IN {_LISTED}"
            released = self._make_all_ready(chosen, (gate, json.dumps(list(first))), count)
        released += self._make_all_ready(held, (gate,), count and count - released)
        if released:
            self._on_ready(lane, released)

    def _make_all_ready(self, chosen: str, values: tuple[Any, ...], count: int | None) -> int:
        sql = f"UPDATE runs SET state = {READY} WHERE id IN ({chosen} ORDER BY id LIMIT ?)"
        self._sql(sql, (*values, -1 if count is None else count))
        return int(self._one("SELECT changes()")[0])

    # Recovery. A restored run stays blocked until `release`.

    def restore(self, partition: int, runs: Iterable[PendingRun], written: int | None) -> None:
        """`written` is the place of the checkpoint that holds them, if one does."""
        sql = f"""
            INSERT INTO runs VALUES (?, ?, ?, ?, {BLOCKED}, ?, ?, ?, ?, NULL, ?)
            ON CONFLICT DO UPDATE SET
            due = excluded.due, written = coalesce(excluded.written, written),
            awaits = excluded.awaits, run = excluded.run
        """
        for run in runs:
            place = (run.id, partition, _name(run.lane), run.key)
            waiting = (run.due, written, self._awaited_topic(run))
            self._sql(sql, (*place, *waiting, _pack(run), run.group))

    def discard(self, ids: Iterable[str]) -> None:
        self._sql(f"DELETE FROM runs WHERE id IN {_LISTED}", (json.dumps(list(ids)),))

    def after_event(self, partition: int, seq: int) -> list[PendingRun]:
        sql = "SELECT run FROM runs WHERE id > ? AND part = ?"
        return [_unpack(data) for (data,) in self._sql(sql, (run_id_prefix(seq + 1), partition))]

    def release(self, partition: int, is_removed: Callable[[Lane], bool]) -> None:
        """Let the first restored run of each key go on. Those of a removed lane do not wait."""
        lanes = self._sql("SELECT DISTINCT lane FROM runs WHERE part = ?", (partition,))
        if removed := [name for (name,) in lanes if is_removed(_lane(name))]:
            sql = f"UPDATE runs SET due = NULL WHERE lane IN {_LISTED}"
            self._sql(sql, (json.dumps(removed),))
        self._sql(
            f"UPDATE runs SET state = iif(due IS NULL, {READY}, {TIMED}) WHERE part = ? AND "
            "(key IS NULL OR id = (SELECT min(id) FROM runs AS first "
            "WHERE first.lane = runs.lane AND first.key = runs.key))",
            (partition,),
        )
        for lane, ready in self._count_ready("part = ?", (partition,)):
            self._on_ready(lane, ready)

    def _count_ready(self, where: str, values: tuple[Any, ...]) -> list[tuple[Lane, int]]:
        sql = f"SELECT lane, count(*) FROM runs WHERE {where} AND state = {READY} GROUP BY lane"
        return [(_lane(name), count) for name, count in self._sql(sql, values)]

    # What the journal holds.

    def mark_written(self, ids: Iterable[str], seq: int) -> None:
        sql = f"UPDATE runs SET written = ? WHERE id IN {_LISTED}"
        self._sql(sql, (seq, json.dumps(list(ids))))

    def written_first(self, partition: int, count: int | None) -> list[tuple[str, int]]:
        """The runs whose last checkpoints are the oldest, with those checkpoints' places."""
        sql = (
            "SELECT id, written FROM runs WHERE part = ? AND written IS NOT NULL "
            "ORDER BY written LIMIT coalesce(?, -1)"
        )
        return self._sql(sql, (partition, count))

    def count_written(self, partition: int) -> int:
        sql = "SELECT count(*) FROM runs WHERE part = ? AND written IS NOT NULL"
        return int(self._one(sql, (partition,))[0])

    def oldest_events(self, partition: int) -> dict[str, int]:
        """For each tenant, the first event that a run still needs."""
        # Newest first, so that each tenant's oldest is the one that stays in the dict.
        sql = "SELECT lane, min(id) AS id FROM runs WHERE part = ? GROUP BY lane ORDER BY id DESC"
        return {_lane(name).tenant: event_seq_of(id) for name, id in self._sql(sql, (partition,))}

    def needs_event(self, seq: int) -> bool:
        sql = "SELECT 1 FROM runs WHERE id > ? AND id < ? LIMIT 1"
        return self._one(sql, (run_id_prefix(seq), run_id_prefix(seq + 1))) is not None

    def drop(self, partition: int, tenant: str | None = None) -> bool:
        """Forget a partition's runs, or one tenant's. Says whether there were any."""
        where = "part = ? AND lane GLOB ?"
        values = (partition, f"{tenant or '*'}/*")
        for lane, ready in self._count_ready(where, values):
            self._on_ready(lane, -ready)
        for (id,) in self._sql(f"SELECT id FROM runs WHERE {where} AND state = {TAKEN}", values):
            self._forget_taken(id)
        self._sql(f"DELETE FROM runs WHERE {where}", values)
        return bool(self._one("SELECT changes()")[0])

    def close(self) -> None:
        self._db.close()
