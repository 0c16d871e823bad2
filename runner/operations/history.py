"""Reads what has happened: events and runs."""

import asyncio
from collections import defaultdict
from datetime import datetime
from typing import Any, NamedTuple

from runner.errors import NotFound
from runner.model.base import Page
from runner.model.events import LIFECYCLE_SOURCE, Event, event_seq_of
from runner.model.outcome import Fault
from runner.model.runs import FINAL, Logs, Result
from runner.model.source_lines import logs_without_source, result_without_source
from runner.model.text import loads
from runner.model.times import just_after
from runner.model.views import EventView
from runner.operations.access import Actor
from runner.operations.paging import number_in
from runner.operations.parts import Operation
from runner.store.index.search import Row, result_seqs
from runner.store.results import StoredAttempt

MAX_RECORDS = 200
"""How many of a run's last records are read. A long job has one for each of its pages."""
_NOTES = {
    "waiting": "No worker has read this event yet.",
    "unsubscribed": "No installation subscribes to this event, so nothing ran.",
    "hook": "This hook has no result. It is still running, or its worker stopped.",
    "repeat": "This is a duplicate of an event that retention has removed, so nothing runs.",
}


class Tally(NamedTuple):
    runs: int
    ended_until: datetime | None
    """Just after the latest result of any of them."""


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
                    return await self._with_last_error(run, attempt.shown)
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

    async def _with_last_error(self, run: Row, result: Result) -> Result:
        """A run that was terminated as it waited for a retry still says why it was retrying."""
        if not result.called_off or result.error is None:
            return result
        seqs = result_seqs(run)
        before = await self._store.results.read(seqs[-2], run["id"]) if len(seqs) > 1 else None
        if before is None or before.result.status != "retrying" or before.result.error is None:
            return result
        last = before.result.error
        message = (
            f"{result.error.message} Attempt {before.result.attempt} had failed: {last.message}"
        )
        error = Fault(kind=result.error.kind, message=message, traceback=last.traceback)
        return result.model_copy(update={"error": error})

    async def results(self, actor: Actor, runs: list[Row]) -> list[Result]:
        """Each run as its latest record, but for those that are past retention."""
        found = await asyncio.gather(*map(self._latest, runs))
        finished = [run["id"] for run in runs if run["status"] in FINAL]
        replays = await self._search.replays_of(finished) if finished else {}
        results = []
        for result in filter(None, found):
            if replayed_as := replays.get(result.run_id):
                result = result.model_copy(update={"replayed_as": replayed_as})
            results.append(result_for(actor, result))
        return results

    async def tally(self, actor: Actor, **filters: Any) -> Tally:
        """Of the runs that `runs` lists with these filters."""
        actor.require("read", tenant=filters.get("tenant"), app=filters.get("app"))
        row = await self._search.tally(actor.scope, **filters)
        return Tally(row["count"], row["latest"] and just_after(row["latest"]))

    async def runs(
        self, actor: Actor, limit: int = 50, cursor: str | None = None, **filters: Any
    ) -> Page[Result]:
        """A page of runs. `filters` are those of `Search.runs`."""
        actor.require("read", tenant=filters.get("tenant"), app=filters.get("app"))
        await self._search.index.catch_up()
        rows = await self._search.runs(actor.scope, limit, before=cursor or None, **filters)
        next_cursor = rows[-1]["id"] if len(rows) == limit else None
        return Page(items=await self.results(actor, rows), next=next_cursor)

    async def find_run(self, actor: Actor, run_id: str) -> Row:
        await self._search.index.catch_up()
        if rows := await self._search.runs(actor.scope, 1, run_id=run_id):
            return rows[0]
        raise NotFound(f"There is no run {run_id[:80]!r}. It may be past retention.")

    async def run(self, actor: Actor, run_id: str) -> Result:
        run = await self.find_run(actor, run_id)
        results = await self.results(actor, [run])
        if not results:
            raise NotFound(f"The run {run_id!r} is past retention.")
        return results[0]

    async def event_views(self, actor: Actor, rows: list[Row]) -> tuple[list[EventView], list[Row]]:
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
        views, _ = await self.event_views(actor, rows)
        return Page(items=views, next=str(rows[-1]["seq"]) if len(rows) == limit else None)

    async def event(self, actor: Actor, number: int) -> Event:
        """The stored event with this number, with its body."""
        await self._search.index.catch_up()
        visible = await self._search.events_by(actor.scope, 1, seq=number)
        event = await self._store.events.read(number) if visible else None
        if event is None:
            raise NotFound(f"There is no event number {number}. It may be past retention.")
        return await self._store.events.fetch_body(event)

    async def logs_of(self, actor: Actor, attempts: list[StoredAttempt]) -> list[Logs]:
        found = await asyncio.gather(*map(self._store.results.logs_of, attempts))
        return [logs_for(actor, logs) for logs in found if logs is not None]
