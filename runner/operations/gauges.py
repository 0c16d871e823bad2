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


class Gauges(Operation):
    def __init__(self, parts: Parts, metrics: Metrics) -> None:
        super().__init__(parts)
        self._metrics = metrics
        self._measured = 0.0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._clock.until_pulse(_SAMPLE_SECONDS))
            try:
                await self.measure()
            except HookrunnerError as error:
                log.debug("The backlog was not sampled: %s", error)

    async def measure(self) -> None:
        if self._clock.monotonic() - self._measured < _FRESH_SECONDS:
            return
        self._measured = self._clock.monotonic()
        await self._search.index.catch_up(0.5)
        rows = await self._search.unfinished(Scope(), "status, tenant, app")
        unread, first = await self._search.unread(self._store.layout.partitions)
        for status in UNFINISHED:
            self._metrics.record(
                "backlog", sum(x["count"] for x in rows if x["status"] == status), status
            )
        self._metrics.record("backlog", unread, "unread")
        waiting = [
            event_seq_of(x["oldest"])
            for x in rows
            if x["status"] == "queued" and not self._paused(x)
        ]
        oldest = min(filter(None, [first, *waiting]), default=None)
        stored = oldest and await self._search.time_of(oldest)
        self._metrics.record(
            "oldest_waiting_age_seconds", max(0, self._clock.now() - stored) if stored else 0
        )
        self._search.index.note_backlog(
            [(x["tenant"], x["app"], x["count"]) for x in rows], self._settings.retention
        )

    def _paused(self, row: Row) -> bool:
        installation = self._catalog.installations.get(row["tenant"], row["app"])
        return installation is not None and installation.paused
