"""A run's life in the worker's hands: load, check, execute, record.

A *turn* lasts from when the scheduler picks a run until the run ends or is put back. The attempt
itself is made by `runtime/attempt.py`, and its outcome goes to `reporter.py`.
"""

import logging
import math
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from runner.errors import HookrunnerError, NotFound, Unavailable
from runner.model.catalog import ALL, Installation, Version
from runner.model.causes import cause_of
from runner.model.events import Event
from runner.model.outcome import Outcome
from runner.model.runs import BUSY, SKIPPED, SUPERSEDED, PendingRun
from runner.model.waits import FOR_SETUP, HOLD, Wait
from runner.runtime.accounts.accounts import Accounts
from runner.runtime.accounts.supplies import suspension_for
from runner.runtime.attempt import ENDINGS, Attempt, AttemptParts, outcome_of, prepare
from runner.runtime.context import Services
from runner.runtime.host import LiveHost
from runner.runtime.iparams import Iparams
from runner.runtime.programs import Programs
from runner.runtime.recording import Recorder
from runner.sandbox.job import Interruption
from runner.settings import Settings
from runner.store.connection import Store
from runner.telemetry.context import current_correlation
from runner.telemetry.spans import Span, messaging, span, wanted_trace_id
from runner.worker.dispatcher import with_body
from runner.worker.gates import Passage
from runner.worker.guard import RunGuard, crashed, removed
from runner.worker.health import HealthWatch, is_failure
from runner.worker.reporter import Ended, Reporter
from runner.worker.runs import PartitionRuns
from runner.worker.scheduler import Scheduler
from runner.worker.slot import Slot
from runner.worker.waits import Waits

log = logging.getLogger(__name__)

_AFTER_AN_OUTAGE_SECONDS = 1
_AFTER_A_FAULT_SECONDS = 10
_CONSUME = messaging("process", "hooks.events.{tenant}.{type}")


@dataclass(frozen=True, slots=True)
class TurnParts:
    """What every turn works with."""

    store: Store
    programs: Programs
    accounts: Accounts
    services: Services
    settings: Settings
    scheduler: Scheduler
    waits: Waits
    reporter: Reporter
    health: HealthWatch


async def take_turn(parts: TurnParts, slot: Slot, runs: PartitionRuns) -> None:
    """Ends with the run finished or put back, whatever goes wrong."""
    run = slot.run
    try:
        await runs.hold_lease()  # in an outage, wait here rather than try every run
        if not slot.terminating and (next_look := await parts.waits.next_look(run, runs)):
            runs.put_back(run, next_look)
        elif not slot.terminating and _lacks_the_same(parts, run):
            runs.gates.hold_for_setup(run)
        elif not _is_on_hold(parts, slot) or runs.gates.probes.admit(run):
            slot.refresh(runs.current(run))
            event = await runs.event_of(run) or _in_place_of_lost(run, parts.store.clock.now())
            await _pass_gates(parts, slot, runs, event)
    # If the handler has run, the run goes back as `running`, and its next turn counts a crash.
    except Unavailable:
        runs.put_back(run, parts.store.clock.now() + _AFTER_AN_OUTAGE_SECONDS)
    except Exception:
        log.exception("An attempt of %s could not be made.", run.id)
        runs.put_back(run, parts.store.clock.now() + _AFTER_A_FAULT_SECONDS)
    finally:
        runs.gates.probes.note_end(run)


def _only_ends(slot: Slot) -> bool:
    """Whether the turn starts no handler, and so need pass no gate."""
    return slot.terminating or slot.run.yields_to is not None or slot.run.status == "running"


def _is_on_hold(parts: TurnParts, slot: Slot) -> bool:
    lane = slot.run.lane
    if not parts.health.is_on_hold(lane) or _only_ends(slot):
        return False
    return parts.store.catalog.installed(lane) is not None


def _lacks_the_same(parts: TurnParts, run: PendingRun) -> bool:
    """Whether the run waits for a secret or a connection that is still missing."""
    if run.wait is None or run.wait.kind not in FOR_SETUP:
        return False
    installed = parts.store.catalog.installed(run.lane)
    return installed is not None and parts.accounts.lacking(*installed) == run.wait


async def _pass_gates(parts: TurnParts, slot: Slot, runs: PartitionRuns, event: Event) -> None:
    """The run has its turn, unless a throttle or a rate holds it."""
    run = slot.run
    installed = parts.store.catalog.installed(run.lane)
    only_ends = _only_ends(slot) or not event.seq
    passage = None
    is_paced = installed is not None and installed[1].manifest.is_paced and not only_ends
    if installed is not None and is_paced and not parts.accounts.lacking(*installed):
        manifest = installed[1].manifest
        whole = event
        if event.blob and manifest.looks_into_events:
            whole = await with_body(parts.store, event)
        if subscription := manifest.subscription_for(whole):
            passage = await runs.gates.enter(run, manifest, subscription)
            if passage is None:
                return
    await _Turn(parts, slot, runs, event, passage).run()


def _in_place_of_lost(run: PendingRun, now: float) -> Event:
    """An event with no number, which is enough to give the run its final record."""
    log.error("The store has lost the event of %s.", run.id, extra={"tenant": run.tenant})
    return Event(run.tenant, type="", source="", id="", correlation_id="", stored_at=now)


class _Turn:
    """One attempt of a run, or the part of it up to a wait."""

    def __init__(
        self,
        parts: TurnParts,
        slot: Slot,
        runs: PartitionRuns,
        event: Event,
        passage: Passage | None,
    ) -> None:
        self._parts = parts
        self._passage = passage
        self._slot = slot
        self._runs = runs
        self._event = event
        self._guard = RunGuard(parts.store, runs, slot.run)
        self._started = parts.store.clock.now()
        self._queued_for = _seconds_in_line(slot.run, event, self._started)
        self._is_probe = _is_on_hold(parts, slot)
        self._version: Version | None = None
        self._canary: int | None = None
        self._recorder: Recorder | None = None
        self._executed: Attempt | None = None
        self._holding: AsyncExitStack | None = None
        """The event's body, if it is large."""

    async def run(self) -> None:
        with consume_span(self._slot.run, self._event) as consuming:
            try:
                with self._slot.interruptible():
                    attempt = await self._load()
                    await attempt.check()
                    outcome = await self._execute(attempt)
            except Unavailable:
                raise
            except Exception as error:
                outcome = outcome_of_error(error, self._slot.run, self._executed)
            finally:
                if self._passage is not None:
                    executed = self._executed
                    self._passage.end(executed.context.held_up.entries if executed else None)
                if self._holding is not None:
                    await self._holding.aclose()
            await self._record(outcome, consuming)

    async def _load(self) -> Attempt:
        with span("load"):
            return await prepare(await self._attempt_parts())

    async def _attempt_parts(self) -> AttemptParts:
        store = self._parts.store
        run = self._slot.run
        installed = store.catalog.installed(run.lane)
        self._version = installed[1] if installed else None
        if self._slot.terminating:
            raise self._slot.termination
        if not self._event.seq:
            raise Interruption("event", "The store has lost this run's event, as in a power loss.")
        if installed is None:
            raise removed()
        if run.yields_to is not None:
            raise _yielding(run, self._event)
        installation, version = installed
        self._canary = _canary_over(store, installation)
        code = self._parts.programs.code_of(version)
        if run.status == "running":
            raise crashed()
        callers_timeout = _time_left_to_caller(run, self._event, store.clock.now())
        await self._parts.waits.check_ended_well(run)
        accounts = self._parts.accounts
        if (lacking := accounts.lacking(installation, version)) is not None:
            raise suspension_for(lacking)
        event = await self._with_body() if self._event.blob else self._event
        iparams = accounts.iparams.open(installation, version)
        self._recorder = recorder_for(store, run.tenant, version, iparams)
        return AttemptParts(
            code=code,
            event=event,
            iparams=iparams,
            services=self._parts.services,
            run_id=run.id,
            attempt=run.attempt,
            installation=run.installation,
            supplies=await accounts.supplies(installation, version),
            make_host=partial(LiveHost, recorder=self._recorder),
            guard=self._guard,
            max_timeout=self._parts.settings.max_timeout,
            callers_timeout=callers_timeout,
            max_memory=self._parts.settings.max_memory,
            background=not self._slot.quiet,
            waits=run.waits,
            resumed=run.wait,
            owner=run.lane,
        )

    async def _with_body(self) -> Event:
        self._holding = AsyncExitStack()
        body = self._parts.store.events.shared_bodies.held(self._event)
        try:
            return await self._holding.enter_async_context(body)
        except NotFound:
            log.error("The store has lost the body of the event of %s.", self._slot.run.id)
            message = (
                "The event's body is no longer in the store. Send the event again with the same "
                "ID, and then replay this run."
            )
            raise Interruption("event", message) from None

    async def _execute(self, attempt: Attempt) -> Outcome:
        with span("execute") as executing:
            if self._passage is not None:  # a throttle counts from when the handler can start
                await self._parts.programs.ready(attempt.job.program)
            await self._guard.start(self._slot.quiet)
            if self._passage is not None:
                await self._passage.begin()
            self._executed = attempt
            self._started = self._parts.store.clock.now()
            executor = self._parts.programs.executor
            outcome = await attempt.execute(partial(executor.run, on_start=self._slot.watch))
            executing.set({"hookrunner.rewound": outcome.was_rewound})
            return outcome

    async def _record(self, outcome: Outcome, consuming: Span) -> None:
        executed = self._executed
        # The next run's budget check must see what this one cost, so it may not start early.
        has_budgets = executed is not None and bool(executed.context.budgets)
        await self._parts.scheduler.finish_together(self._slot, make_way=not has_budgets)
        if outcome.error is not None and outcome.wait is None:
            consuming.fail(outcome.error.kind, outcome.error.message)
        await self._guard.erase_late_writes()
        has_failed = is_failure(outcome, has_started=executed is not None)
        # A caller's short timeout says nothing of the app's health.
        has_timed_out = outcome.error is not None and outcome.error.kind == "timeout"
        is_cut_short = has_timed_out and executed is not None and executed.job.is_callers_timeout
        is_evidence = (has_failed and not is_cut_short) or outcome.error is None
        if is_evidence:
            self._note_health(outcome)
        ended = Ended(
            run=self._slot.run,
            event=self._event,
            version=self._version,
            executed=executed,
            recorder=self._recorder,
            outcome=outcome,
            started=self._started,
            queued_for=self._queued_for,
            canary=self._canary if is_evidence else None,
        )
        await self._parts.reporter.report(ended, self._runs)

    def _note_health(self, outcome: Outcome) -> None:
        """A probe that fails is made into a wait, so that it uses no attempt."""
        lane = self._slot.run.lane
        error = outcome.error
        if error is None:
            self._parts.health.note_success(lane)
            return
        on_a_canary = self._version is not None and self._version.number == self._canary
        self._parts.health.note_failure(lane, error.kind, error.message, on_a_canary)
        if self._is_probe:
            outcome.wait = Wait(HOLD, name=cause_of(error.kind, error.message))
            outcome.error = suspension_for(outcome.wait).fault


def _time_left_to_caller(run: PendingRun, event: Event, now: float) -> float:
    """An invoked run does not outlast its caller's wait, unless it has told the caller so."""
    if event.invocation is None or run.waits:
        return math.inf
    left: float = round(event.invocation["deadline"] - now, 3)
    if left <= 0:
        raise Interruption(BUSY, "No worker could start the run within the caller's timeout.")
    return left


def _canary_over(store: Store, installation: Installation) -> int | None:
    """The app's canary, if this installation is on either side of its comparison."""
    app = store.catalog.app(installation.app)
    if app is None or app.canary is None:
        return None
    version = app.canary.version
    return version if store.catalog.releases.may_try(app, installation, version) else None


def recorder_for(store: Store, tenant: str, version: Version, iparams: Iparams) -> Recorder | None:
    """None if the app or the tenant has turned recordings off."""
    options = store.catalog.tenants.get(ALL, tenant)
    if version.manifest.record and (options is None or options.record):
        return Recorder(iparams.hidden)
    return None


def outcome_of_error(error: Exception, run: PendingRun, executed: Attempt | None) -> Outcome:
    if isinstance(error, ENDINGS):
        outcome = outcome_of(error)
    elif isinstance(error, HookrunnerError):
        outcome = Outcome.failure("internal", error.message)
    else:  # our own fault, but it must use up an attempt, or the run could never end
        log.exception("An attempt of %s failed in the worker.", run.id)
        outcome = Outcome.failure("internal", "The worker failed. See the service's log.")
    if executed is not None:  # keep what the handler logged before it was stopped
        executed.context.transcript.finish(outcome, 0)
    return outcome


def _yielding(run: PendingRun, event: Event) -> Interruption:
    if event.tick is not None:
        message = f"This tick was skipped, since {run.yields_to} had not finished."
        return Interruption(SKIPPED, message)
    return Interruption(SUPERSEDED, f"A later event replaced this one. Its run is {run.yields_to}.")


def _seconds_in_line(run: PendingRun, event: Event, now: float) -> float:
    if run.wait is not None and run.due is None:
        return 0.0  # it was woken by what it waited for, at a time that is not known here
    return max(0.0, now - (run.due or event.stored_at))


def consume_span(run: PendingRun, event: Event) -> Span:
    """The root of the turn's spans. Its logs get the event's correlation ID too."""
    current_correlation.set(event.correlation_id)
    wanted_trace_id.set(event.trace_id)
    consuming = span("consume hooks.events", "consumer", parent=event.traceparent)
    if consuming.traceparent:
        consuming.set(_CONSUME)
        consuming.set(
            {
                "messaging.message.id": event.id,
                "messaging.message.conversation_id": event.correlation_id,
                "messaging.message.body.size": event.size,
                "hookrunner.event_type": event.type,
                "hookrunner.tenant": run.tenant,
                "hookrunner.app": run.app,
                "hookrunner.run_id": run.id,
                "hookrunner.attempt": run.attempt,
            }
        )
    return consuming
