"""Reads what has happened: events, runs and traces."""

import asyncio
import re
from collections import defaultdict
from itertools import chain
from typing import Any

from runner.errors import NotFound
from runner.model.base import Page
from runner.model.events import LIFECYCLE_SOURCE, Event, event_seq_of
from runner.model.runs import FINAL, Logs, Result
from runner.model.source_lines import logs_without_source, result_without_source
from runner.model.text import loads
from runner.model.views import EventView, Trace
from runner.operations.access import Actor
from runner.operations.paging import number_in
from runner.operations.parts import Operation
from runner.store.index.search import Row, result_seqs
from runner.store.results import StoredAttempt

MAX_TRACE_EVENTS = 200
MAX_TRACE_RUNS = 500
MAX_RECORDS = 200
"""How many of a run's last records are read. A long job has one for each of its pages."""
_MAX_ID_MATCHES = 20
"""How many events with one event ID or trace ID a trace starts from."""
_RUN_ID = re.compile(r"run_[0-9a-f]{20}")
_NOTES = {
    "waiting": "No worker has read this event yet.",
    "unsubscribed": "No installation subscribes to this event, so nothing ran.",
    "hook": "This hook has no result. It is still running, or its worker stopped.",
    "repeat": "This is a duplicate of an event that retention has removed, so nothing runs.",
}


def result_for(actor: Actor, result: Result) -> Result:
    return result if actor.may("read code") else result_without_source(result)


def logs_for(actor: Actor, logs: Logs) -> Logs:
    return logs if actor.may("read code") else logs_without_source(logs)


class History(Operation):
    """Finds events and runs in the index, and reads their records from the store."""

    async def attempts_of(self, run: Row) -> list[StoredAttempt]:
        read = self._store.results.read
        found = await asyncio.gather(
            *(read(seq, run["id"]) for seq in result_seqs(run)[-MAX_RECORDS:])
        )
        return [attempt for attempt in found if attempt is not None]

    async def _latest(self, run: Row) -> Result | None:
        """The run's last record, or one made up for an unfinished attempt. None once expired."""
        if run["status"] not in ("queued", "running"):
            for seq in reversed(result_seqs(run)[-MAX_RECORDS:]):
                attempt = await self._store.results.read(seq, run["id"])
                if attempt is not None and attempt.result.status == run["status"]:
                    return attempt.result
        if run["status"] in FINAL:
            return None
        event = await self._store.events.of_run(run["id"], run["app"])
        if event is None:
            return None
        installation = self._catalog.installations.get(run["tenant"], run["app"])
        version = self._catalog.version_for(installation) if installation else None
        return Result.of(
            event,
            run["id"],
            run["app"],
            run["status"],
            version=version.number if version else None,
            attempt=run["attempt"],
            waiting_for=loads(run["waiting_for"]) if run["waiting_for"] else None,
        )

    async def _results(self, actor: Actor, runs: list[Row]) -> list[Result]:
        found = await asyncio.gather(*map(self._latest, runs))
        return [result_for(actor, result) for result in found if result is not None]

    async def runs(
        self, actor: Actor, limit: int = 50, cursor: str | None = None, **filters: Any
    ) -> Page[Result]:
        """A page of runs. `filters` are those of `Search.runs`."""
        actor.require("read", tenant=filters.get("tenant"), app=filters.get("app"))
        await self._search.index.catch_up()
        rows = await self._search.runs(actor.scope, limit, before=cursor or None, **filters)
        next_cursor = rows[-1]["id"] if len(rows) == limit else None
        return Page(items=await self._results(actor, rows), next=next_cursor)

    async def find_run(self, actor: Actor, run_id: str) -> Row:
        await self._search.index.catch_up()
        if rows := await self._search.runs(actor.scope, 1, run_id=run_id):
            return rows[0]
        raise NotFound(f"There is no run {run_id[:80]!r}. It may be past retention.")

    async def run(self, actor: Actor, run_id: str) -> Result:
        run = await self.find_run(actor, run_id)
        result = await self._latest(run)
        if result is None:
            raise NotFound(f"The run {run_id!r} is past retention.")
        return result_for(actor, result)

    async def _event_views(
        self, actor: Actor, rows: list[Row]
    ) -> tuple[list[EventView], list[Row]]:
        """A view of each event, and the runs of them all."""
        runs = await self._search.runs_of(actor.scope, [row["seq"] for row in rows])
        run_ids_by_seq = defaultdict(list)
        for run in runs:
            run_ids_by_seq[event_seq_of(run["id"])].append(run["id"])
        without_runs = [row for row in rows if not run_ids_by_seq[row["seq"]]]
        repeats = await self._store.events.seen.repeats_among(
            [(row["seq"], row["seen_key"], row["time"]) for row in without_runs]
        )
        views = [
            self._event_view(row, run_ids_by_seq[row["seq"]], row["seq"] in repeats) for row in rows
        ]
        return views, runs

    def _event_view(self, row: Row, run_ids: list[str], is_repeat: bool) -> EventView:
        read_up_to = self._search.index.cursor(row["part"])
        if run_ids:
            status = "dispatched"
        elif row["seq"] <= read_up_to:
            status = "unsubscribed"
        else:
            status = "waiting"
        note = _NOTES.get("repeat" if is_repeat else status)
        if row["source"] == LIFECYCLE_SOURCE and not run_ids:
            status = "waiting"
            note = _NOTES["hook"]
        fields = {
            "number": row["seq"],
            "event_id": row["id"],
            "stored_at": row["time"],
            "status": status,
            "note": note,
            "run_ids": run_ids,
        }
        return EventView.model_validate(dict(row) | fields)

    async def events(
        self, actor: Actor, tenant: str | None = None, limit: int = 50, cursor: str | None = None
    ) -> Page[EventView]:
        actor.require("read", tenant=tenant)
        await self._search.index.catch_up()
        rows = await self._search.events(
            actor.scope, limit, tenant=tenant, before=number_in(cursor)
        )
        views, _ = await self._event_views(actor, rows)
        return Page(items=views, next=str(rows[-1]["seq"]) if len(rows) == limit else None)

    async def event(self, actor: Actor, number: int) -> Event:
        """The stored event with this number, with its body."""
        await self._search.index.catch_up()
        visible = await self._search.events_by(actor.scope, "seq", number, 1)
        event = await self._store.events.read(number) if visible else None
        if event is None:
            raise NotFound(f"There is no event number {number}. It may be past retention.")
        return await self._store.events.fetch_body(event)

    async def _trace_events(self, actor: Actor, id: str) -> list[Row]:
        """The events that `id` names, and those that share a correlation ID with them.

        It may give one more than MAX_TRACE_EVENTS, which shows that the trace is truncated.
        """

        async def by(column: str, value: object, limit: int = MAX_TRACE_EVENTS + 1) -> list[Row]:
            return await self._search.events_by(actor.scope, column, value, limit)

        if rows := await by("correlation_id", id):
            return rows
        if _RUN_ID.fullmatch(id):
            runs = await self._search.runs_of(actor.scope, [event_seq_of(id)])
            if any(run["id"] == id for run in runs):
                rows = await by("seq", event_seq_of(id))
        if not rows:
            rows = await by("id", id, _MAX_ID_MATCHES)
        if not rows:
            rows = await by("trace_id", id.lower(), _MAX_ID_MATCHES)
        found = {row["seq"]: row for row in rows}
        for correlation_id in {row["correlation_id"] for row in rows}:
            for row in await by("correlation_id", correlation_id):
                if len(found) <= MAX_TRACE_EVENTS:
                    found[row["seq"]] = row
        return [found[seq] for seq in sorted(found)]

    async def trace(self, actor: Actor, id: str) -> Trace:
        """The events, runs and logs that go with a correlation, event, run or trace ID."""
        await self._search.index.catch_up()
        rows = await self._trace_events(actor, id)
        if not rows:
            still = " The index is still being rebuilt." if self._search.index.rebuilding else ""
            raise NotFound(
                f"No event has the correlation, event, run or trace ID {id[:200]!r}.{still}"
            )
        views, runs = await self._event_views(actor, rows[:MAX_TRACE_EVENTS])
        shown = runs[:MAX_TRACE_RUNS]
        attempts_by_run = await asyncio.gather(*map(self.attempts_of, shown))
        attempts = list(chain.from_iterable(attempts_by_run))
        attempts.sort(key=lambda each: each.seq)
        has_long_run = any(len(result_seqs(run)) > MAX_RECORDS for run in shown)
        return Trace(
            correlation_id=rows[0]["correlation_id"],
            events=list(await asyncio.gather(*map(self._with_origin, views))),
            runs=await self._results(actor, shown),
            attempts=[result_for(actor, each.result) for each in attempts],
            logs=await self.logs_of(actor, attempts),
            truncated=len(rows) > MAX_TRACE_EVENTS or len(runs) > MAX_TRACE_RUNS or has_long_run,
        )

    async def _with_origin(self, view: EventView) -> EventView:
        """Adds the run that emitted the event, if an app did."""
        if view.source.startswith("app:"):
            event = await self._store.events.read(view.number)
            if event is not None and event.lineage:
                return view.model_copy(update={"emitted_by": event.lineage["run"]})
        return view

    async def logs_of(self, actor: Actor, attempts: list[StoredAttempt]) -> list[Logs]:
        found = await asyncio.gather(*map(self._store.results.logs_of, attempts))
        return [logs_for(actor, logs) for logs in found if logs is not None]
