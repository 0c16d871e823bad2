"""Gathers all that goes with one ID: events, runs, attempts and logs."""

import asyncio
import re
from dataclasses import replace
from itertools import chain

from runner.errors import NotFound
from runner.model.events import event_seq_of
from runner.model.views import EventView, Trace
from runner.operations.access import Actor
from runner.operations.history import MAX_RECORDS, History, result_for
from runner.operations.parts import Operation, Parts
from runner.store.index.search import Row, Scope, result_seqs

MAX_TRACE_EVENTS = 200
MAX_TRACE_RUNS = 500
_MAX_ID_MATCHES = 20
"""How many events with one event ID or trace ID a trace starts from."""
_RUN_ID = re.compile(r"run_[0-9a-f]{20}")


class Traces(Operation):
    def __init__(self, parts: Parts, history: History) -> None:
        super().__init__(parts)
        self._history = history

    async def get(
        self, actor: Actor, id: str, tenant: str | None = None, event_id: str | None = None
    ) -> Trace:
        """`id` is a correlation, event, run or trace ID. What it names is never cut off.

        Nor is the event that `event_id` names, among those of a correlation ID.
        """
        actor.require("read", tenant=tenant)
        scope = replace(actor.scope, tenant=tenant or actor.scope.tenant)
        await self._search.index.catch_up()
        if await self._search.events_by(scope, 1, correlation_id=id):
            correlation_ids = [id]
            found = []
            if event_id is not None:
                found = await self._search.events_by(scope, 1, correlation_id=id, id=event_id)
        else:
            found = await self._named_by(scope, id)
            correlation_ids = list(dict.fromkeys(row["correlation_id"] for row in found))
        rows = await self._events(scope, correlation_ids, found)
        if not rows:
            still = " The index is still being rebuilt." if self._search.index.rebuilding else ""
            raise NotFound(
                f"No event has the correlation, event, run or trace ID {id[:200]!r}.{still}"
            )
        kept = sorted(rows[:MAX_TRACE_EVENTS], key=lambda row: row["seq"])
        views, runs = await self._history.event_views(actor, kept)
        numbers = [row["seq"] for row in found]
        runs.sort(key=lambda run: (run["id"] != id, event_seq_of(run["id"]) not in numbers))
        shown = sorted(runs[:MAX_TRACE_RUNS], key=lambda run: run["id"])
        attempts_by_run = await asyncio.gather(*map(self._history.attempts_of, shown))
        attempts = sorted(chain.from_iterable(attempts_by_run), key=lambda each: each.seq)
        has_long_run = any(len(result_seqs(run)) > MAX_RECORDS for run in shown)
        return Trace(
            correlation_id=correlation_ids[0],
            events=list(await asyncio.gather(*map(self._with_origin, views))),
            runs=await self._history.results(actor, shown),
            attempts=[result_for(actor, each.shown) for each in attempts],
            logs=await self._history.logs_of(actor, attempts),
            truncated=len(rows) > MAX_TRACE_EVENTS or len(runs) > MAX_TRACE_RUNS or has_long_run,
            found=numbers,
        )

    async def _named_by(self, scope: Scope, id: str) -> list[Row]:
        """The event of a run, or those with an event ID, or those with a trace ID."""
        if _RUN_ID.fullmatch(id):
            rows = await self._search.events_by(scope, 1, seq=event_seq_of(id))
            if rows and id in await self._run_ids_of(scope, rows[0]):
                return rows
        rows = await self._search.events_by(scope, _MAX_ID_MATCHES, id=id)
        return rows or await self._search.events_by(scope, _MAX_ID_MATCHES, trace_id=id.lower())

    async def _run_ids_of(self, scope: Scope, event: Row) -> list[str]:
        """A replay's run has its ID before any worker has read the event."""
        ids = [run["id"] for run in await self._search.runs_of(scope, [event["seq"]])]
        if replayed := event["replay_of"]:
            ids += (await self._search.replays_of([replayed]))[replayed]
        return ids

    async def _events(
        self, scope: Scope, correlation_ids: list[str], found: list[Row]
    ) -> list[Row]:
        """The events that matter most come first: those found, then what followed, then the rest.

        More than MAX_TRACE_EVENTS shows that the trace is truncated.
        """
        rows = {row["seq"]: row for row in found}
        starts = [found[0]["seq"], None] if found else [None]
        for after in starts:
            for id in correlation_ids:
                if len(rows) <= MAX_TRACE_EVENTS:
                    limit = MAX_TRACE_EVENTS + 1
                    more = await self._search.events_by(scope, limit, after, correlation_id=id)
                    rows |= {row["seq"]: row for row in more}
        return list(rows.values())

    async def _with_origin(self, view: EventView) -> EventView:
        """Adds the run that emitted the event, if an app did."""
        if view.source.startswith("app:"):
            event = await self._store.events.read(view.number)
            if event is not None and event.lineage:
                return view.model_copy(update={"emitted_by": event.lineage["run"]})
        return view
