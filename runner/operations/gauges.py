"""Samples the backlog, for /metrics and the charts."""

import asyncio
import logging

from runner.errors import HookrunnerError
from runner.model.events import event_seq_of
from runner.model.runs import UNFINISHED
from runner.operations.parts import Operation, Parts
from runner.store.index.search import Row, Scope
from runner.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_SAMPLE_SECONDS = 15
_FRESH_SECONDS = 1
_CATCH_UP_SECONDS = 0.5


class Gauges(Operation):
    """Measures how much work is waiting, and for how long."""

    def __init__(self, parts: Parts, metrics: Metrics) -> None:
        super().__init__(parts)
        self._metrics = metrics
        self._measured_at = 0.0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._clock.until_pulse(_SAMPLE_SECONDS))
            try:
                await self.measure()
            except HookrunnerError as error:
                log.debug("The backlog was not sampled: %s", error)

    async def measure(self) -> None:
        if self._clock.monotonic() - self._measured_at < _FRESH_SECONDS:
            return
        self._measured_at = self._clock.monotonic()
        await self._search.index.catch_up(_CATCH_UP_SECONDS)
        rows = await self._search.unfinished(Scope(), "status, tenant, app")
        unread, first_unread = await self._search.unread(self._store.layout.partitions)
        for status in UNFINISHED:
            count = sum(row["count"] for row in rows if row["status"] == status)
            self._metrics.record("backlog", count, status)
        self._metrics.record("backlog", unread, "unread")
        age = await self._oldest_waiting_age(rows, first_unread)
        self._metrics.record("oldest_waiting_age_seconds", age)
        backlog = [(row["tenant"], row["app"], row["count"]) for row in rows]
        self._search.index.note_backlog(backlog, self._settings.retention)

    async def _oldest_waiting_age(self, rows: list[Row], first_unread: int | None) -> float:
        """The age in seconds of the oldest event that is unread, or queued and not paused."""
        seqs = [
            event_seq_of(row["oldest"])
            for row in rows
            if row["status"] == "queued" and not self._paused(row)
        ]
        if first_unread is not None:
            seqs.append(first_unread)
        if not seqs:
            return 0
        stored_at = await self._search.time_of(min(seqs))
        if not stored_at:
            return 0
        return max(0, self._clock.now() - stored_at)

    def _paused(self, row: Row) -> bool:
        installation = self._catalog.installations.get(row["tenant"], row["app"])
        return installation is not None and installation.paused
