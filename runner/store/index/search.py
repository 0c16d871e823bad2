"""Questions put to the index. Each runs in a thread, on a connection of its own."""

import asyncio
import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from runner.errors import Unavailable
from runner.model.events import event_seq_of, run_id_of, run_id_prefix
from runner.model.runs import FINAL, UNFINISHED
from runner.model.text import printable
from runner.model.usage import Counted, Used
from runner.store.index.follower import Index
from runner.store.nats.streams import BODIES, EVENT_OVERHEAD, EVENTS

Row = sqlite3.Row
_LABELS = "coalesce(labels, CAST(events.id || char(10) || correlation_id AS BLOB))"
# The range finds the runs quickly. The ID leaves out those of a lost event with the same number.
_RUNS_OF_EVENT = (
    "runs.id > printf('run_%010x', seq) AND runs.id < printf('run_%010x', seq + 1) "
    f"AND +runs.id = run_id_of(seq, events.tenant, runs.app, {_LABELS})"
)
_IS_FINISHED = (
    "NOT EXISTS (SELECT 1 FROM runs WHERE runs.id > printf('run_%010x', seq) "
    f"AND runs.id < printf('run_%010x', seq + 1) AND +status NOT IN {FINAL})"
)
_MAY_GO = (
    "NOT EXISTS (SELECT 1 FROM runs WHERE runs.id > printf('run_%010x', seq) "
    f"AND runs.id < printf('run_%010x', seq + 1) AND (+status NOT IN {FINAL} OR +waited_until > ?))"
)
_BY_STATUS = "runs INDEXED BY runs_status WHERE status != 'completed'"
_NOT_REPLAYED = (
    "NOT EXISTS (SELECT 1 FROM events WHERE replay_of = runs.id) "
    "AND NOT EXISTS (SELECT 1 FROM events AS own JOIN events AS later USING (first_seq) "
    "WHERE own.seq = event_seq_of(runs.id) AND later.replayed_app = runs.app "
    "AND later.seq > own.seq)"
)
"""Of an event's run in an app and all its replays, only the latest is still to be replayed."""
_ROOM_TAKEN = {
    EVENTS: "size * (blob IS NULL) + 400",
    BODIES: "size * (blob IS NOT NULL)",
    "quota": f"size + {EVENT_OVERHEAD}",
}


@dataclass(frozen=True)
class Scope:
    """What a caller may see. None is no restriction."""

    tenant: str | None = None
    apps: tuple[str, ...] | None = None
    test_tenant: str | None = None
    """A developer's, all of whose events they see."""

    def covers(self, tenant: str | None, app: str | None) -> bool:
        return self.tenant in (None, tenant) and (self.apps is None or app in self.apps)


class _Where:
    """Conditions to put after a WHERE clause's first, with their values."""

    def __init__(self) -> None:
        self.sql = ""
        self.values: list[Any] = []

    def add(self, clause: str, *values: Any) -> "_Where":
        """Skipped if a value is None."""
        if None not in values:
            self.sql += f" AND {clause}"
            self.values += [printable(each) if isinstance(each, str) else each for each in values]
        return self

    def among(self, column: str, values: Sequence[Any] | None) -> "_Where":
        if values is None:
            return self
        return self.add(f"{column} IN ({', '.join('?' * len(values)) or 'NULL'})", *values)

    def runs_in(self, scope: Scope) -> "_Where":
        return self.add("tenant = ?", scope.tenant).among("app", scope.apps)

    def events_in(self, scope: Scope) -> "_Where":
        if scope.apps is not None:  # a developer sees the events that their apps were given
            inner = _Where().among("app", scope.apps)
            given = f"EXISTS (SELECT 1 FROM runs WHERE {_RUNS_OF_EVENT}{inner.sql})"
            self.add(f"({given} OR +events.tenant IS ?)", *inner.values, scope.test_tenant or "")
        return self.add("events.tenant = ?", scope.tenant)


class Search:
    def __init__(self, index: Index) -> None:
        self.index = index

    async def _rows(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        def query() -> list[Row]:
            uri = self.index.path.resolve().as_uri() + "?mode=ro"
            with closing(sqlite3.connect(uri, uri=True)) as db:
                db.row_factory = Row
                db.create_function("run_id_of", 4, run_id_of, deterministic=True)
                db.create_function("event_seq_of", 1, event_seq_of, deterministic=True)
                return db.execute(sql, values).fetchall()

        try:
            with self.index.guarded():
                return await asyncio.to_thread(query)
        except Unavailable:
            await self.index.catch_up()  # which rebuilds it, if need be
        with self.index.guarded():
            return await asyncio.to_thread(query)

    async def seq_at(self, time: float) -> int:
        """The first event stored at or after `time`. Times rise with places, so halve the range."""
        db = self.index.tables.db
        sql = "SELECT time FROM events WHERE seq >= ? ORDER BY seq LIMIT 1"
        with self.index.guarded():
            low = 0
            high = db.execute("SELECT max(seq) + 1 FROM events").fetchone()[0] or 0
            while low < high:
                middle = (low + high) // 2
                if db.execute(sql, [middle]).fetchone()[0] >= time:
                    high = middle
                else:
                    low = middle + 1
        return low

    async def runs(self, scope: Scope, limit: int, **filters: Any) -> list[Row]:
        """Newest first. `filters` are those of `_runs_that_fit`."""
        source, values = await self._runs_that_fit(scope, **filters)
        sql = f"SELECT * FROM {source} ORDER BY id DESC LIMIT ?"
        return await self._rows(sql, [*values, limit])

    async def tally(self, scope: Scope, **filters: Any) -> Row:
        """The `count` of the runs that fit, and the time of their `latest` result."""
        source, values = await self._runs_that_fit(scope, **filters)
        sql = f"SELECT count(*) AS count, max(ended_at) AS latest FROM {source}"
        return (await self._rows(sql, values))[0]

    async def causes(self, scope: Scope, limit: int, **filters: Any) -> list[Row]:
        """The runs that fit, by app and cause. Each row also says how many `causes` there are."""
        source, values = await self._runs_that_fit(scope, **filters)
        sql = (
            "SELECT app, cause, count(*) AS count, count(DISTINCT tenant) AS tenants, "
            "max(id) AS example, max(ended_at) AS latest, count(*) OVER () AS causes "
            f"FROM {source} AND cause IS NOT NULL "
            "GROUP BY app, cause ORDER BY count DESC, app, cause LIMIT ?"
        )
        return await self._rows(sql, [*values, limit])

    async def _runs_that_fit(
        self,
        scope: Scope,
        *,
        tenant: str | None = None,
        app: str | None = None,
        status: str | None = None,
        cause: str | None = None,
        version: int | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        ended_since: datetime | None = None,
        ended_until: datetime | None = None,
        before: str | None = None,
        run_id: str | None = None,
        not_replayed: bool = False,
        attempted: bool = False,
        waiting: bool = False,
    ) -> tuple[str, list[Any]]:
        """What follows FROM, and its values.

        `since` and `until` are the times of the events, and the other two of the latest results.
        """
        where = _Where().runs_in(scope).add("tenant = ?", tenant).add("app = ?", app)
        where.add("status = ?", status).add("version = ?", version)
        where.add("(cause = ? OR narrow_cause = ?)", cause, cause)
        where.add("id < ?", before).add("id = ?", run_id)
        for clause, time in (("id > ?", since), ("id < ?", until)):
            if time is not None:
                where.add(clause, run_id_prefix(await self.seq_at(time.timestamp())))
        for clause, time in (("ended_at >= ?", ended_since), ("ended_at < ?", ended_until)):
            if time is not None:
                where.add(clause, time.timestamp())
        if attempted:
            where.add("results != '' AND +status != 'terminated'")
        if not_replayed:
            where.add(_NOT_REPLAYED)
        table = "runs WHERE 1" if status in (None, "completed") else _BY_STATUS
        if waiting:
            table = "runs INDEXED BY runs_waiting WHERE waiting_for IS NOT NULL"
        return table + where.sql, where.values

    async def replays_of(self, run_ids: Sequence[str]) -> dict[str, list[str]]:
        """The IDs of each run's replays, oldest first, even before a worker has read them."""
        sql = (
            f"SELECT runs.id, run_id_of(seq, events.tenant, runs.app, {_LABELS}) "
            "FROM json_each(?) AS wanted CROSS JOIN events ON replay_of = wanted.value "
            "CROSS JOIN runs ON runs.id = wanted.value ORDER BY seq"
        )
        replays: dict[str, list[str]] = {id: [] for id in run_ids}
        for id, replay in await self._rows(sql, [json.dumps(list(replays))]):
            replays[id].append(replay)
        return replays

    async def runs_of(self, scope: Scope, seqs: Sequence[int]) -> list[Row]:
        where = _Where().add("+runs.tenant = ?", scope.tenant).among("+app", scope.apps)
        sql = (
            "SELECT runs.* FROM json_each(?) AS wanted CROSS JOIN events ON seq = wanted.value "
            f"CROSS JOIN runs ON {_RUNS_OF_EVENT}{where.sql} ORDER BY runs.id"
        )
        return await self._rows(sql, [str(list(seqs)), *where.values])

    async def events(
        self, scope: Scope, limit: int, *, tenant: str | None = None, before: int | None = None
    ) -> list[Row]:
        """Newest first, without the copies that replay makes."""
        where = _Where().events_in(scope).add("tenant = ?", tenant).add("seq < ?", before)
        sql = f"SELECT * FROM events WHERE replay_of IS NULL{where.sql} ORDER BY seq DESC LIMIT ?"
        return await self._rows(sql, [*where.values, limit])

    async def events_by(
        self, scope: Scope, limit: int, after: int | None = None, **columns: object
    ) -> list[Row]:
        """Those that have these values in these columns, oldest first."""
        where = _Where().add("seq > ?", after).events_in(scope)
        for column, value in columns.items():
            where.add(f"{column} = ?", value)
        sql = f"SELECT * FROM events WHERE 1{where.sql} ORDER BY seq LIMIT ?"
        # The plus keeps SQLite off the tenant's index, since the column's own is far narrower.
        sql = sql.replace("events.tenant =", "+events.tenant =")
        return await self._rows(sql, [*where.values, limit])

    async def minutes(self, scope: Scope, first: int, step: int) -> list[Row]:
        names = [f"tenant:{scope.tenant}" if scope.tenant else ""]
        if scope.apps is not None:
            names = [f"app:{app}" for app in scope.apps]
        where = _Where().among("scope", names).add("minute >= ?", first)
        sums = ", ".join(
            f"sum({name}) AS {name}"
            for name in ("completed", "failed", "attempts", "duration", "wait")
        )
        sql = (
            f"SELECT (minute - {first}) / {step} AS step, {sums}, max(slowest) AS slowest, "
            f"max(backlog) AS backlog FROM (SELECT minute, {sums}, max(slowest) AS slowest, "
            f"sum(backlog) AS backlog FROM minutes WHERE 1{where.sql} GROUP BY minute) GROUP BY 1"
        )
        return await self._rows(sql, where.values)

    async def used_after(self, counted: Counted | None, limit: int = -1) -> list[Used]:
        """What each result adds, for those that the ledger may not have yet."""
        place = [counted["seq"], counted["time"]] if counted else [0, 0]
        sql = "SELECT * FROM used WHERE seq > ? OR time > ? ORDER BY seq LIMIT ?"
        return [Used(*row) for row in await self._rows(sql, [*place, limit])]

    async def trials(self, app: str, canary: int) -> list[Row]:
        """Each tenant's attempts on each version, for as long as this canary has run."""
        return await self._rows("SELECT * FROM trials WHERE app = ? AND canary = ?", [app, canary])

    async def unfinished(self, scope: Scope, by: str) -> list[Row]:
        where = _Where().among("status", UNFINISHED).runs_in(scope)
        sql = (
            f"SELECT {by}, count(*) AS count, min(id) AS oldest FROM {_BY_STATUS}{where.sql} "
            f"GROUP BY {by}"
        )
        return await self._rows(sql, where.values)

    async def unread(self, partitions: int) -> tuple[int, int | None]:
        """How many events no worker has read, and the first of them."""
        cursors = [self.index.cursor(partition) for partition in range(partitions)]
        sql = (
            "SELECT count(*), min(seq) FROM json_each(?) AS cursors "
            "CROSS JOIN events ON part = cursors.key AND seq > cursors.value"
        )
        count, first = (await self._rows(sql, [str(cursors)]))[0]
        return count, first

    async def time_of(self, seq: int) -> float | None:
        rows = await self._rows("SELECT time FROM events WHERE seq = ?", [seq])
        return rows[0]["time"] if rows else None

    async def has_events_before(self, seq: int, tenant: str | None = None) -> bool:
        where = _Where().add("seq < ?", seq).add("tenant = ?", tenant)
        return bool(
            await self._rows(f"SELECT 1 FROM events WHERE 1{where.sql} LIMIT 1", where.values)
        )

    async def has_events_from(self, seq: int, tenant: str) -> bool:
        sql = "SELECT 1 FROM events WHERE tenant = ? AND seq >= ? LIMIT 1"
        return bool(await self._rows(sql, [tenant, seq]))

    async def leftovers(
        self, tenant: str | None, after: int, before: int, young_since: float, limit: int
    ) -> list[Row]:
        """The events between two places that have a large body, or an ID to be remembered."""
        where = _Where().add("seq > ?", after).add("seq < ?", before).add("tenant = ?", tenant)
        where.add("(blob IS NOT NULL OR (seen_key IS NOT NULL AND time > ?))", young_since)
        sql = f"SELECT * FROM events WHERE 1{where.sql} ORDER BY seq LIMIT ?"
        return await self._rows(sql, [*where.values, limit])

    async def finished_events(
        self, tenant: str, after: int, before: int, limit: int, waited_since: float
    ) -> list[Row]:
        """Those with no unfinished run, as far as the index knows, and none that waited lately."""
        sql = (
            f"SELECT * FROM events WHERE tenant = ? AND seq > ? AND seq < ? AND {_MAY_GO} "
            "ORDER BY seq LIMIT ?"
        )
        return await self._rows(sql, [tenant, after, before, waited_since, limit])

    async def first_events_that_waited(self, since: float) -> dict[str, int]:
        """Each tenant's first event with a run that has waited, and had not ended by `since`."""
        sql = (
            "SELECT tenant, min(id) FROM runs INDEXED BY runs_waited "
            "WHERE waited_until IS NOT NULL AND waited_until > ? GROUP BY tenant"
        )
        return {row[0]: event_seq_of(row[1]) for row in await self._rows(sql, [since])}

    async def finished_bytes(self, stream: str) -> dict[str, int]:
        """What each tenant's finished events take of a stream."""
        sql = f"SELECT tenant, sum({_ROOM_TAKEN[stream]}) FROM events WHERE {_IS_FINISHED}"
        return {row[0]: row[1] for row in await self._rows(f"{sql} GROUP BY +tenant")}

    async def waiting_bytes(self, tenant: str, cursor: int) -> int:
        """What a tenant's unread events, and those of its unfinished runs, take of its quota."""
        where = _Where().among("status", UNFINISHED).add("tenant = ?", tenant)
        sql = (
            f"SELECT total({_ROOM_TAKEN['quota']}) FROM events WHERE seq IN ("
            f"SELECT event_seq_of(id) FROM {_BY_STATUS}{where.sql} "
            "UNION SELECT seq FROM events WHERE tenant = ? AND seq > ?)"
        )
        return int((await self._rows(sql, [*where.values, tenant, cursor]))[0][0])

    async def first_event_after(self, partition: int, seq: int) -> int | None:
        sql = "SELECT min(seq) FROM events WHERE part = ? AND seq > ?"
        first: int | None = (await self._rows(sql, [partition, seq]))[0][0]
        return first

    async def tenants_to_trim(self, start: int, end: int, waited_since: float) -> list[str]:
        """Those with events that may go between two places, the one with the oldest first."""
        sql = (
            f"SELECT tenant FROM events WHERE seq >= ? AND seq < ? AND {_MAY_GO} "
            "GROUP BY +tenant ORDER BY min(seq)"
        )
        return [row[0] for row in await self._rows(sql, [start, end, waited_since])]

    async def seq_freeing(self, size: float, where: str, tenant: str | None = None) -> int:
        """The place before which the finished events take `size` of a stream or of a quota."""
        whose = _Where().add("tenant = ?", tenant).add(_IS_FINISHED)
        sql = (
            f"SELECT seq + 1 FROM (SELECT seq, sum({_ROOM_TAKEN[where]}) OVER (ORDER BY seq) "
            f"AS total FROM events WHERE 1{whose.sql}) WHERE total >= ? LIMIT 1"
        )
        rows = await self._rows(sql, [*whose.values, size])
        return int(rows[0][0]) if rows else 1 << 62


def result_seqs(run: Row) -> list[int]:
    return [int(seq) for seq in run["results"].split()]
