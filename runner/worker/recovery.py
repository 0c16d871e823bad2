"""Rebuilds a partition's unfinished runs: from its journal, then from what happened after it.

After a power loss the newest checkpoint may count on events or results that are gone. Recovery then
goes back to the last one that does not, and works forward from there in the same way.
"""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

from runner.model.events import LIFECYCLE_SOURCE, event_seq_of
from runner.model.runs import FINAL, PendingRun
from runner.store.backlog import Backlog
from runner.store.connection import Store
from runner.store.journal import Checkpoint, Marks
from runner.store.results import StoredAttempt
from runner.worker.arrivals import debounced, woken_by
from runner.worker.dispatcher import for_matching, runs_for

log = logging.getLogger(__name__)

_MAX_NUMBERS_REUSED = 10_000


@dataclass(slots=True)
class Recovered:
    """What the journal does not know yet."""

    marks: Marks
    changed: dict[str, PendingRun] = field(default_factory=dict)
    ended: list[str] = field(default_factory=list)


class Recovery:
    """Puts the runs into the backlog, where none can start until it is released."""

    def __init__(self, store: Store, backlog: Backlog, partition: int, last: Checkpoint) -> None:
        self._store = store
        self._backlog = backlog
        self._partition = partition
        self._journal = store.journal(partition)
        self._base = last
        """The checkpoint to work forward from."""
        self._base_seq: int | None = None
        """Its place, if later ones cannot be trusted."""
        self._doubted: set[str] = set()
        """The runs that those later ones say have ended."""
        self._recovered = Recovered(last.marks)
        self._may_have_late_results = False
        self._horizon = 0
        """The newest event that the last holder is seen to have read."""

    async def run(self) -> Recovered:
        lost = await self._journal.losses(self._base.marks)
        if lost:
            await self._go_back()
        end_of_results = await self._store.results.last_seq()
        await self._read_journal()
        results = await self._read_later_results()
        await self._store.events.use_up_to(self._horizon)
        await self._store.catalog.sync()
        await self._read_later_events()
        for attempt in results:
            self._apply(attempt)
        self._mark(results=max(end_of_results, self._recovered.marks.newest_result.seq))
        if lost:
            await self._make_good(lost)
        return self._recovered

    def _mark(self, **changes: Any) -> None:
        self._recovered.marks = self._recovered.marks._replace(**changes)

    async def _go_back(self) -> None:
        history = [
            (checkpoint._replace(runs=(), done=()), seq)
            async for checkpoint, seq in self._journal.read()
        ]
        unsound = {self._base.marks}
        for self._base, self._base_seq in reversed(history):
            marks = self._base.marks
            if marks not in unsound and not await self._journal.losses(marks):
                break
            unsound.add(marks)
        else:  # the loss reaches further back than the journal does
            cursor = await self._store.events.last_kept(self._partition, marks.newest_event)
            results = min(marks.results, await self._store.results.last_seq())
            self._base = self._base._replace(marks=Marks(min(marks.cursor, cursor), results))
        self._recovered.marks = self._base.marks
        self._may_have_late_results = True

    async def _read_journal(self) -> None:
        async for checkpoint, seq in self._journal.read(self._base.first):
            self._backlog.restore(self._partition, checkpoint.runs, written=seq)
            if self._base_seq is None or seq <= self._base_seq:
                self._backlog.discard(checkpoint.done)
            else:
                self._doubted.update(checkpoint.done)
            for run in checkpoint.runs:
                self._may_have_late_results |= run.status == "running"
                self._has_read(run.id)
                self._has_read(run.yields_to or run.id)

    def _has_read(self, run_id: str) -> None:
        self._horizon = max(self._horizon, event_seq_of(run_id))

    def _last_known_result(self) -> int:
        """A result that was on its way during a power loss can take a number before the mark."""
        marks = self._base.marks
        if not self._may_have_late_results:
            return marks.results
        surely_kept = max(marks.newest_result.seq, marks.results - _MAX_NUMBERS_REUSED)
        return min(marks.results, surely_kept)

    async def _read_later_results(self) -> list[StoredAttempt]:
        """The furthest result of each run that has one past the checkpoint's mark."""

        def is_ours(tenant: str) -> bool:
            return self._store.layout.partition_of(tenant) == self._partition

        furthest: dict[str, StoredAttempt] = {}
        async for attempt in self._store.results.since(self._last_known_result(), is_ours):
            if attempt.result.source == LIFECYCLE_SOURCE:
                continue  # any worker may run a hook, so this says nothing of what had been read
            run_id = attempt.result.run_id
            if run_id not in furthest or attempt.stage >= furthest[run_id].stage:
                # The handler's value may be large, and recovery does not need it.
                without_value = attempt.result.model_copy(update={"result": None})
                furthest[run_id] = replace(attempt, result=without_value)
            self._has_read(attempt.result.replaced_by or run_id)
            self._mark(newest_result=attempt.receipt)
        return list(furthest.values())

    async def _read_later_events(self) -> None:
        """Those that the last holder made runs of, but whose checkpoint it never wrote."""
        cursor = self._base.marks.cursor
        if self._horizon <= cursor:
            return
        async for event in self._store.events.of_partition(self._partition, cursor):
            if event.seq > self._horizon:
                break
            is_repeat = await self._store.events.repeats_among([event])
            for run in [] if is_repeat else await runs_for(self._store, event):
                run, replaced = debounced(self._backlog, run, event)
                if replaced is not None:
                    self._restore(replaced)
                if self._backlog.get(run.id) is None:
                    self._restore(run)
            for run in woken_by(
                self._backlog, await for_matching(self._store, self._backlog, event)
            ):
                self._restore(run)
            self._mark(cursor=event.seq, newest_event=event.place)

    async def _make_good(self, lost: list[str]) -> None:
        """Bring back the runs whose final results are lost, and hurry those whose events are."""
        undone = [run for id in self._doubted if (run := self._backlog.get(id))]
        for run in undone:
            # The attempt did end, so it is not to count as a crash.
            self._restore(run._replace(status="queued") if run.status == "running" else run)
        without_event = 0
        for run in self._backlog.after_event(self._partition, self._base.marks.cursor):
            if await self._store.events.of_run(run.id, run.app) is None:
                self._restore(run._replace(due=None, wait=None))
                without_event += 1
        log.warning(
            "%s lost the last writes, as in a power loss. Partition %d goes on from event %d, with "
            "%d runs to do or to do again. %d runs have lost their events, and will fail.",
            " and ".join(lost),
            self._partition,
            self._base.marks.cursor,
            len(self._recovered.changed) - without_event,
            without_event,
        )

    def _restore(self, run: PendingRun) -> None:
        self._backlog.restore(self._partition, [run], written=None)
        self._recovered.changed[run.id] = run

    def _apply(self, attempt: StoredAttempt) -> None:
        result = attempt.result
        run = self._backlog.get(result.run_id)
        if result.status in FINAL:
            if run is not None:
                self._backlog.discard([run.id])
                self._recovered.changed.pop(run.id, None)
                self._recovered.ended.append(run.id)
        elif run is not None:
            if attempt.stage >= run.stage:
                self._restore(attempt.applied_to(run))
        elif event_seq_of(result.run_id) > self._base.marks.cursor:
            self._restore(attempt.applied_to(self._run_known_only_by(attempt)))

    def _run_known_only_by(self, attempt: StoredAttempt) -> PendingRun:
        """A run that was never journaled, and that its event no longer calls for.

        Its installation was removed, or has stopped subscribing. It still needs a final result.
        """
        result = attempt.result
        current = self._store.catalog.installations.get(result.tenant, result.app)
        is_its_own = current is not None and event_seq_of(result.run_id) > current.after
        installation = current.id if current is not None and is_its_own else "removed"
        return PendingRun(result.run_id, result.tenant, result.app, installation)
