"""Turns an attempt's outcome into its logs, recording, cost, result and metrics."""

import asyncio
import logging
import time
from datetime import UTC, datetime
from typing import Any

from runner.errors import Unavailable
from runner.model.governance import parse_amount
from runner.model.manifest import RetryPlan
from runner.model.outcome import Outcome
from runner.model.runs import AWAITING, Logs, Result, outcome_fields, status_after
from runner.runtime.capabilities import http
from runner.runtime.governance.governor import Governor
from runner.settings import Settings
from runner.store.connection import Store
from runner.telemetry.export import Export
from runner.telemetry.metrics import Metrics
from runner.worker.attempt import Attempt

log = logging.getLogger(__name__)


class Outcomes:
    def __init__(
        self, store: Store, governor: Governor, settings: Settings, metrics: Metrics, export: Export
    ) -> None:
        self._store, self._governor, self._settings = store, governor, settings
        self._metrics, self._export = metrics, export

    async def record(
        self, attempt: Attempt, outcome: Outcome, waited: float, traceparent: str
    ) -> None:
        run, version = attempt.slot.run, attempt.version
        plan = version.manifest.retry if version else RetryPlan()
        status = status_after(outcome, attempts_left=run.attempt < plan.attempts)
        fields = outcome_fields(outcome, attempt.started)
        if status == "retrying":
            due = time.time() + plan.delay(run.attempt, outcome.retry_after)
            fields["next_attempt_at"] = datetime.fromtimestamp(due, UTC)
        elif status == AWAITING and attempt.host is not None:
            fields["approval_id"] = attempt.host.context.approval
        number = version.number if version else None
        result = Result.of(
            attempt.event, run.id, run.app, status, version=number, attempt=run.attempt, **fields
        )
        notes: dict[str, Any] = {"wait_ms": round(waited * 1000, 1)}
        while True:
            await attempt.partition.ledger.hold()
            try:
                await self._store_details(attempt, outcome, notes)
                break
            except Unavailable:
                await asyncio.sleep(0.25)
        await attempt.partition.settle(run, result, notes, traceparent)
        self._report(result, outcome, waited)

    async def _store_details(
        self, attempt: Attempt, outcome: Outcome, notes: dict[str, Any]
    ) -> None:
        """Before the result, so that whoever sees the result finds these. Safe to repeat."""
        run, job, host, results = attempt.slot.run, attempt.job, attempt.host, self._store.results
        if job is None or host is None:
            return
        notes |= {"seed": job.seed, "calls": host.calls}
        if (outcome.logs or outcome.dropped) and "logs" not in notes:
            logs = Logs.model_construct(
                run_id=run.id,
                correlation_id=attempt.event.correlation_id,
                tenant=run.tenant,
                app=run.app,
                attempt=run.attempt,
                entries=outcome.logs,
                dropped=outcome.dropped,
            )
            notes["logs"] = await results.publish_logs(logs, job.seed[:8])
        if host.calls and host.recorder is not None and "recording" not in notes:
            error = outcome.error and outcome.error.model_dump()
            recording = host.recorder.finish(host.context.transcript.masker, error)
            notes["recording"] = await results.publish_recording(run.tenant, recording)
        if attempt.budgets:
            prices = self._settings
            cost = (
                prices.price_per_run
                + prices.price_per_cpu_second * parse_amount(outcome.cpu_ms) / 1000
                + prices.price_per_http_call * host.context.counts.get(http.CALLS, 0)
            )
            if cost:
                await self._governor.budgets.charge(attempt.budgets, parse_amount(cost), job.seed)

    def _report(self, result: Result, outcome: Outcome, waited: float) -> None:
        kind = result.error.kind if result.error else ""
        self._metrics.record("attempts", 1, result.status, kind)
        self._metrics.record("attempt_duration_seconds", outcome.duration_ms / 1000)
        self._metrics.record("queue_wait_seconds", waited)
        level = logging.DEBUG if result.success else logging.INFO
        if outcome.logs or log.isEnabledFor(level):
            about = result.model_dump(
                include={"run_id", "correlation_id", "tenant", "app", "attempt"}
            )
            self._export.handler_logs(outcome.logs, about)
            log.log(level, "Run %s%s.", result.status, f" ({kind})" if kind else "", extra=about)
