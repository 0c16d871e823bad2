"""Samples the backlog, for /metrics and the charts."""

import asyncio
import logging

from runner.errors import HookrunnerError
from runner.model.events import event_seq_of
from runner.model.names import is_tenant
from runner.model.runs import UNFINISHED
from runner.operations.herald import Herald
from runner.operations.parts import Operation, Parts
from runner.store.index.search import Row, Scope
from runner.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_SAMPLE_SECONDS = 15
_FRESH_SECONDS = 1
_CATCH_UP_SECONDS = 0.5
_QUOTA_WARNING = 0.5
"""The share of a quota that a tenant's waiting events may take before the log says so."""


class Gauges(Operation):
    """Measures how much work is waiting, and for how long."""

    def __init__(self, parts: Parts, metrics: Metrics, herald: Herald) -> None:
        super().__init__(parts)
        self._herald = herald
        self._metrics = metrics
        self._measured_at = 0.0
        self._warned_of: set[str] = set()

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
        await self._measure_quotas()

    async def _measure_quotas(self) -> None:
        """Finished events make way for new ones, so only waiting ones can fill a quota."""
        quota = self._settings.tenant_quota
        index = self._search.index
        shares: dict[str, float] = {}
        for tenant, used in index.usage.most_common():
            if used < quota * _QUOTA_WARNING:
                break  # counting takes time, and these cannot be near
            cursor = index.cursor(self._store.layout.partition_of(tenant))
            shares[tenant] = await self._search.waiting_bytes(tenant, cursor) / quota
        self._metrics.record("quota_waiting_ratio", max(shares.values(), default=0))
        filling = {tenant for tenant, share in shares.items() if share > _QUOTA_WARNING}
        for tenant in filling - self._warned_of:
            log.warning(
                "Waiting events take %d%% of a tenant's quota, and at 100%% it gets 429. See "
                "`hookrunner runs --tenant`, or raise `tenant_quota`.",
                100 * shares[tenant],
                extra={"tenant": tenant},
            )
        self._warned_of = filling
        await self._herald.note_quotas(
            {tenant: shares[tenant] for tenant in filling if is_tenant(tenant)}
        )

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
        return installation is not None and self._catalog.is_stopped(installation)
