"""Rebuilds a partition's unfinished runs: from its journal, then from what happened after it."""

from dataclasses import dataclass, field

from runner.model.events import event_seq_of
from runner.model.runs import FINAL, PendingRun
from runner.store.backlog import Backlog
from runner.store.connection import Store
from runner.store.journal import Checkpoint
from runner.store.results import StoredAttempt
from runner.worker.dispatcher import runs_for


@dataclass(slots=True)
class Recovered:
    """What the journal does not know yet."""

    cursor: int
    changed: dict[str, PendingRun] = field(default_factory=dict)
    ended: list[str] = field(default_factory=list)


class Recovery:
    """Puts the runs into the backlog, where none can start until it is released."""

    def __init__(self, store: Store, backlog: Backlog, partition: int, last: Checkpoint) -> None:
        self._store = store
        self._backlog = backlog
        self._partition = partition
        self._last = last
        self._recovered = Recovered(last.cursor)
        self._horizon = last.cursor
        """The newest event that the last holder is seen to have read."""

    async def run(self) -> Recovered:
        await self._read_journal()
        results = await self._read_later_results()
        await self._store.catalog.sync()
        await self._read_later_events()
        for attempt in results:
            self._apply(attempt)
        return self._recovered

    async def _read_journal(self) -> None:
        async for checkpoint, seq in self._store.journal(self._partition).read():
            self._backlog.restore(self._partition, checkpoint.runs, written=seq)
            self._backlog.discard(checkpoint.done)
            for run in checkpoint.runs:
                self._has_read(run.id)

    def _has_read(self, run_id: str) -> None:
        self._horizon = max(self._horizon, event_seq_of(run_id))

    async def _read_later_results(self) -> list[StoredAttempt]:
        """The furthest result of each run that has one past the last checkpoint's mark."""

        def is_ours(tenant: str) -> bool:
            return self._store.layout.partition_of(tenant) == self._partition

        furthest: dict[str, StoredAttempt] = {}
        async for attempt in self._store.results.since(self._last.results, is_ours):
            run_id = attempt.result.run_id
            if run_id not in furthest or attempt.stage >= furthest[run_id].stage:
                # The handler's value may be large, and recovery does not need it.
                without_value = attempt.result.model_copy(update={"result": None})
                furthest[run_id] = StoredAttempt(without_value, attempt.notes, attempt.seq)
            self._has_read(run_id)
        return list(furthest.values())

    async def _read_later_events(self) -> None:
        """Those that the last holder made runs of, but whose checkpoint it never wrote."""
        if self._horizon <= self._last.cursor:
            return
        async for event in self._store.events.of_partition(self._partition, self._last.cursor):
            if event.seq > self._horizon:
                break
            for run in await runs_for(self._store, event):
                if self._backlog.get(run.id) is None:
                    self._restore(run)
            self._recovered.cursor = event.seq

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
        elif event_seq_of(result.run_id) > self._last.cursor:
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
