"""Turns an attempt's outcome into its logs, recording, cost, result and metrics.

The result goes to `commit` in `runs.py`, which publishes it and acts on it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

from runner.errors import HookrunnerError, Unavailable
from runner.model.catalog import Version
from runner.model.events import LIFECYCLE_SOURCE, Event
from runner.model.governance import parse_amount
from runner.model.manifest import RetryPlan
from runner.model.outcome import Outcome
from runner.model.runs import (
    SUPERSEDED,
    TERMINATED,
    Logs,
    PendingRun,
    Result,
    outcome_fields,
    status_after,
)
from runner.model.waits import TIME, WAITING
from runner.runtime import host
from runner.runtime.attempt import Attempt
from runner.runtime.capabilities import http
from runner.runtime.governance.budgets import Budgets
from runner.runtime.recording import Recorder
from runner.settings import Settings
from runner.store.connection import Store
from runner.store.results import Notes
from runner.telemetry.export import Export
from runner.telemetry.metrics import Metrics
from runner.telemetry.spans import messaging, span
from runner.worker.runs import PartitionRuns

log = logging.getLogger(__name__)

_TRIES_FOR_A_HOOK = 10
_PUBLISH = messaging("send", "hooks.results.{tenant}.{app}.{status}")


@dataclass(slots=True)
class Ended:
    """A turn whose outcome is known."""

    run: PendingRun
    event: Event
    version: Version | None
    executed: Attempt | None
    """None if the handler never started."""
    recorder: Recorder | None
    outcome: Outcome
    started: float
    queued_for: float = 0
    canary: int | None = None
    """The one that this turn is evidence on."""


def result_of(ended: Ended, now: float) -> Result:
    run = ended.run
    outcome = ended.outcome
    plan = ended.version.manifest.retry if ended.version else RetryPlan()
    event = ended.event
    has_one_attempt = event.source == LIFECYCLE_SOURCE or event.invocation is not None
    attempts_left = run.attempt < plan.attempts and not has_one_attempt
    status = status_after(outcome, attempts_left)
    due = None
    if status == "retrying":
        due = now + plan.delay(run.attempt, outcome.retry_after)
    elif outcome.wait is not None and outcome.wait.kind == TIME:
        due = outcome.wait.until
    is_superseded = outcome.error is not None and outcome.error.kind == SUPERSEDED
    is_called_off = status == TERMINATED and ended.executed is None
    return Result.of(
        ended.event,
        run.id,
        run.app,
        status,
        version=ended.version.number if ended.version else None,
        attempt=run.shown_attempt if is_called_off else run.attempt,
        next_attempt_at=None if due is None else datetime.fromtimestamp(due, UTC),
        approval_id=outcome.wait.approval_id if outcome.wait else None,
        replaced_by=run.yields_to if is_superseded else None,
        **outcome_fields(outcome, ended.started),
    )


async def until_answered(write: Callable[[], Awaitable[object]]) -> None:
    """Repeat a write through a short outage, for a hook, which has no journal to fall back on."""
    for _ in range(_TRIES_FOR_A_HOOK):
        with suppress(Unavailable):
            await write()
            return
        await asyncio.sleep(1)
    await write()


async def _finish(writes: list[Callable[[], Awaitable[None]]], together: bool) -> None:
    """Together they end sooner, which a quiet tenant notices. In turn they take less CPU."""
    if not together or len(writes) < 2:
        for write in writes:
            await write()
        return
    for error in await asyncio.gather(*(write() for write in writes), return_exceptions=True):
        if error is not None:
            raise error


class Reporter:
    def __init__(
        self, store: Store, budgets: Budgets, settings: Settings, metrics: Metrics, export: Export
    ) -> None:
        self._store = store
        self._budgets = budgets
        self._settings = settings
        self._metrics = metrics
        self._export = export

    async def report(self, ended: Ended, runs: PartitionRuns) -> None:
        with span("publish hooks.results", "producer") as publishing:
            publishing.set(_PUBLISH)
            result = result_of(ended, self._store.clock.now())
            notes = Notes(wait_ms=round(ended.queued_for * 1000, 1))
            if ended.canary is not None:
                notes["canary"] = ended.canary
                notes["failing"] = not result.success
            if (wait := ended.outcome.wait) is not None:
                notes["wait"] = wait._asdict()
                notes["waits"] = ended.run.waits + 1
            if (attempt := ended.executed) is not None:
                await runs.until_stored(lambda: self._store_details(ended, attempt, notes))
            await runs.commit(ended.run, result, notes, publishing.traceparent)
            self._measure(result, ended)

    async def report_hook(self, ended: Ended) -> None:
        """A hook's run is in no backlog, so its result only has to be published."""
        results = self._store.results
        with span("publish hooks.results", "producer") as publishing:
            publishing.set(_PUBLISH)
            result = result_of(ended, self._store.clock.now())
            notes = Notes(wait_ms=0)

            async def publish() -> None:
                if ended.executed is not None:
                    await self._store_details(ended, ended.executed, notes)
                record = await results.prepare(result)
                await results.publish(result, notes, publishing.traceparent, record)

            try:
                await until_answered(publish)
            except HookrunnerError as error:
                log.error("The result of the hook %s was not stored. %s", result.run_id, error)
            self._measure(result, ended)

    async def _store_details(self, ended: Ended, attempt: Attempt, notes: Notes) -> None:
        """Before the result, so that whoever sees the result finds these. Safe to repeat."""
        run = ended.run
        outcome = ended.outcome
        context = attempt.context
        seed = notes["seed"] = attempt.job.seed
        notes["calls"] = context.counted(host.CALLS)
        if http_calls := context.counted(http.CALLS):
            notes["http_calls"] = http_calls
        if attempt.job.connections:
            notes["connected"] = list(attempt.job.connections)
        writes: list[Callable[[], Awaitable[None]]] = []
        if (outcome.logs or outcome.dropped) and "logs" not in notes:
            logs = Logs.model_construct(
                run_id=run.id,
                correlation_id=ended.event.correlation_id,
                tenant=run.tenant,
                app=run.app,
                attempt=run.attempt,
                entries=outcome.logs,
                dropped=outcome.dropped,
            )
            writes.append(partial(self._store.results.publish_logs, logs, notes))
        has_calls = notes["calls"] or context.has_inherited_calls
        if has_calls and ended.recorder is not None and "recording" not in notes:
            error = outcome.error.model_dump() if outcome.error else None
            recording = ended.recorder.finish(context.transcript.masker, error)
            writes.append(partial(self._store.results.publish_recording, run, recording, notes))
        await _finish(writes, together=not attempt.job.background)
        if context.budgets and (cost := self._cost(outcome, http_calls)):
            await self._budgets.charge(context.budgets, cost, key=seed)

    def _cost(self, outcome: Outcome, http_calls: int) -> Decimal:
        prices = self._settings
        for_cpu = prices.price_per_cpu_second * parse_amount(outcome.cpu_ms) / 1000
        return parse_amount(
            prices.price_per_run + for_cpu + prices.price_per_http_call * http_calls
        )

    def _measure(self, result: Result, ended: Ended) -> None:
        outcome = ended.outcome
        kind = result.error.kind if result.error else ""
        self._metrics.record("attempts", 1, result.status, kind)
        if outcome.was_rewound:
            self._metrics.record("rewound_attempts", 1)
        self._metrics.record("attempt_duration_seconds", outcome.duration_ms / 1000)
        self._metrics.record("queue_wait_seconds", ended.queued_for)
        level = logging.DEBUG if result.success or result.status == WAITING else logging.INFO
        if outcome.logs or log.isEnabledFor(level):
            about = result.model_dump(
                include={"run_id", "correlation_id", "tenant", "app", "attempt"}
            )
            self._export.handler_logs(outcome.logs, about)
            log.log(level, "Run %s%s.", result.status, f" ({kind})" if kind else "", extra=about)
