"""Removes events that `retention.py` has chosen, with all that must go or stay on their account.

Nothing here is removed because a lookup found nothing: each bound comes from something that is
stored.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Sequence

from runner.errors import Unavailable
from runner.model.events import event_seq_of
from runner.model.names import is_tenant
from runner.settings import Settings
from runner.store import events
from runner.store.collections import BACKUPS, STEPS, SeenEvent
from runner.store.connection import Store
from runner.store.index.search import Row, Search
from runner.store.nats import streams
from runner.store.nats.replies import parse_time
from runner.store.seen import record_of
from runner.store.trims import note_deleted, note_trim

_PAGE = 2000
_DELETES_AT_ONCE = 100
_STEPS_MARGIN = 3600  # a replay's steps are copied just before its event is stored


class Removal:
    def __init__(self, store: Store, search: Search, settings: Settings) -> None:
        self._store = store
        self._wire = store.wire
        self._search = search
        self._retention = settings.retention

    async def all_before(self, tenant: str | None, before: int) -> bool:
        """Remove one tenant's events, or everyone's. Says whether there were any."""
        if not await self._search.has_events_before(before, tenant):
            return False
        await self._check_no_backup()
        generation = self._search.index.generation
        after = 0
        while rows := await self._search.leftovers(tenant, after, before, self._young(), _PAGE):
            await self._let_go_of(rows)
            after = rows[-1]["seq"]
        if (
            generation != self._search.index.generation
            or before > self._search.index.last_event + 1
        ):
            raise Unavailable("The index is being rebuilt.")
        subject = events.tenant_subject(tenant) if tenant else None
        end = await self._wire.end(streams.EVENTS)
        await self._wire.purge(streams.EVENTS, subject, before)
        await note_trim(self._store, tenant, before)
        if tenant and (oldest := await self._wire.first(streams.EVENTS, subject or ">")):
            await self._purge_steps_and_bodies(tenant, oldest.time)
        elif tenant and end.time and not await self._search.has_events_from(before, tenant):
            # It has no event left, and another tenant's run may hold everyone's steps for months.
            await self._purge_steps_and_bodies(tenant, end.time)
        return True

    async def finished_between(
        self, tenant: str, after: int, before: int, waited_since: float = math.inf
    ) -> bool:
        """Remove the finished events among those that a tenant's runs still need, one by one.

        Those before `after` must have been removed.
        """
        removed = False
        scopes = await self._step_scopes(tenant)
        await self._remove_steps(tenant, scopes, [seq for seq in scopes if seq < after])
        while rows := await self._search.finished_events(
            tenant, after, before, _PAGE, waited_since
        ):
            after = rows[-1]["seq"]
            seqs = [row["seq"] for row in rows]
            if is_tenant(tenant):  # the index lags, so the worker has the last word
                seqs = await self._store.partitions.finished_among(tenant, seqs)
            if not seqs:
                break
            await self._check_no_backup()
            await self._note_replays(rows, scopes)
            finished = set(seqs)
            await self._let_go_of([row for row in rows if row["seq"] in finished])
            for start in range(0, len(seqs), _DELETES_AT_ONCE):
                some = seqs[start : start + _DELETES_AT_ONCE]
                await asyncio.gather(*(self._wire.delete(streams.EVENTS, seq) for seq in some))
            await note_deleted(self._store, tenant, seqs, self._retention)
            await self._remove_steps(tenant, scopes, seqs)
            removed = True
        return removed

    async def _step_scopes(self, tenant: str) -> dict[int, set[str]]:
        """What the tenant's steps are filed under, by the event of their run."""
        scopes = defaultdict[int, set[str]](set)
        if is_tenant(tenant):
            subjects = await self._wire.subject_counts(streams.STEPS, f"{STEPS.prefix}{tenant}.>")
            for scope in {subject.split(".")[-2] for subject in subjects}:
                if scope.startswith("run_"):
                    scopes[event_seq_of(scope)].add(scope)
        return scopes

    async def _note_replays(self, rows: Sequence[Row], scopes: dict[int, set[str]]) -> None:
        """Only a replay's event says what its steps are filed under."""
        for row in rows:
            event = await self._store.events.read(row["seq"]) if row["replay_of"] else None
            if event is not None and event.replay is not None:
                scopes.setdefault(event.seq, set()).add(event.replay["steps"])

    async def _remove_steps(
        self, tenant: str, scopes: dict[int, set[str]], seqs: list[int]
    ) -> None:
        for seq in seqs:
            for scope in scopes.pop(seq, ()):
                await self._store.table(STEPS).remove(f"{tenant}.{scope}.*")

    async def _check_no_backup(self) -> None:
        """A backup copies the results before the events, and must find one or the other."""
        if await self._store.table(BACKUPS).all():
            raise Unavailable("A backup is being taken.")

    def _young(self) -> float:
        return self._store.clock.now() - streams.DUPLICATE_WINDOW

    async def _let_go_of(self, rows: Sequence[Row]) -> None:
        """Remember the events' IDs, and remove their large bodies."""
        young = self._young()
        await self._store.events.seen.remember(
            [
                (row["seen_key"], _seen(row))
                for row in rows
                if row["seen_key"] and row["time"] > young
            ]
        )
        for row in rows:
            if row["blob"]:
                await self._store.events.bodies.remove(row["blob"])

    async def of_what_no_event_needs(self) -> None:
        """The steps of removed events, and bodies whose event a crash kept from being stored."""
        end = await self._wire.end(streams.EVENTS)
        state = await self._wire.state(streams.EVENTS)
        oldest = parse_time(state["first_ts"]) if state["messages"] else end.time
        if oldest is not None:
            await self._purge_steps_and_bodies(None, oldest)

    async def _purge_steps_and_bodies(self, tenant: str | None, oldest_event: float) -> None:
        since = oldest_event - _STEPS_MARGIN
        for stream in (streams.STEPS, streams.BODIES):
            state = await self._wire.state(stream)
            if not state["messages"] or parse_time(state["first_ts"]) >= since:
                continue
            if first_kept := await self._wire.first_since(stream, ">", since):
                before = first_kept.seq
            elif 0 < parse_time(state["last_ts"]) < since:
                before = state["last_seq"] + 1
            else:
                continue
            pattern = f"{streams.subject_prefix(stream)}{tenant}.>" if tenant else None
            await self._wire.purge(stream, pattern, before)


def _seen(row: Row) -> SeenEvent:
    return record_of(row["id"], row["correlation_id"], row["time"])
