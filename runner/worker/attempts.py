"""The path of one attempt: load, check, execute, record."""

import asyncio
import logging
import time

from runner.errors import BudgetExceeded, CodeRefused, HookrunnerError, NotFound, Unavailable
from runner.model.catalog import ALL
from runner.model.events import event_seq_of
from runner.model.outcome import Outcome
from runner.model.runs import AWAITING, TERMINATED
from runner.runtime.capabilities import policy
from runner.runtime.context import Context, Services
from runner.runtime.host import RunHost
from runner.runtime.iparams import open_iparams
from runner.runtime.programs import Programs
from runner.runtime.recording import Recorder
from runner.sandbox.job import Interruption, Job, Refusal
from runner.sandbox.transcript import Transcript
from runner.settings import Settings
from runner.store.connection import Store
from runner.telemetry.context import current_correlation
from runner.telemetry.spans import Span, messaging, span, wanted_trace_id
from runner.worker.attempt import Attempt
from runner.worker.outcomes import Outcomes
from runner.worker.partition import Partition
from runner.worker.slot import Slot

log = logging.getLogger(__name__)

_APPROVAL_POLL_SECONDS = 30
_CONSUME = messaging("process", "hooks.events.{tenant}.{type}")
_PUBLISH = messaging("send", "hooks.results.{tenant}.{app}.{status}")


class Attempts:
    def __init__(
        self,
        store: Store,
        programs: Programs,
        services: Services,
        settings: Settings,
        outcomes: Outcomes,
    ) -> None:
        self._store, self._programs, self._services = store, programs, services
        self._settings, self._outcomes = settings, outcomes

    async def make(self, slot: Slot, partition: Partition) -> None:
        """Ends with the run settled or postponed, whatever goes wrong."""
        run = slot.run
        partition.slots.add(slot)
        try:
            await partition.ledger.hold()  # in an outage, wait here rather than try every run
            event = partition.spool.take(run.id) or await self._store.events.read(
                event_seq_of(run.id)
            )
            if event is None:
                log.error("The event of %s has been deleted from the store.", run.id)
                partition.finish(run)
                return
            current_correlation.set(event.correlation_id)
            wanted_trace_id.set(event.trace_id)
            await self._consume(Attempt(slot, partition, event))
        except Exception as error:
            if not isinstance(error, Unavailable):
                log.exception("An attempt of %s could not be made.", run.id)
            # If the handler ran, the run is still `running`, and that is counted as a crash.
            partition.postpone(run, time.time() + (1 if isinstance(error, Unavailable) else 10))
        finally:
            partition.slots.discard(slot)

    async def _consume(self, attempt: Attempt) -> None:
        run, event = attempt.slot.run, attempt.event
        if run.status == AWAITING and await self._still_waits(attempt):
            return
        with span("consume hooks.events", "consumer", parent=event.traceparent) as consuming:
            _describe(consuming, attempt)
            waited = max(0.0, attempt.started - (run.due or event.stored_at))
            outcome = await self._outcome(attempt)
            attempt.slot.may_make_way = not attempt.budgets
            await attempt.partition.bunch(attempt.slot)
            if outcome.error is not None and outcome.error.kind != AWAITING:
                consuming.fail(outcome.error.kind, outcome.error.message)
            with span("publish hooks.results", "producer") as publishing:
                publishing.set(_PUBLISH)
                await self._outcomes.record(attempt, outcome, waited, publishing.traceparent)

    async def _still_waits(self, attempt: Attempt) -> bool:
        """A decision wakes the run. This look is for expiry, and for a wake-up that was lost."""
        run = attempt.slot.run
        approval = await self._services.governor.approvals.get(run.approval or "")
        installation = self._store.catalog.installations.get(run.tenant, run.app)
        wanted = installation is not None and installation.id == run.installation
        if approval is None or approval.status != "pending" or not wanted or attempt.slot.terminate:
            return False
        run.due = min(time.time() + _APPROVAL_POLL_SECONDS, approval.expires_at.timestamp())
        attempt.partition.postpone(run, run.due)
        return True

    async def _outcome(self, attempt: Attempt) -> Outcome:
        slot = attempt.slot
        slot.executing = True
        try:
            with span("load"):
                job = await self._load(attempt)
            await self._check(attempt)
            with span("execute"):
                return await self._execute(attempt, job)
        except Interruption as stop:
            return Outcome(error=stop.fault)
        except Refusal as refusal:
            return Outcome.failure(refusal.kind, refusal.message)
        except CodeRefused as refused:
            return Outcome.failure(refused.details["kind"], refused.message)
        except Unavailable:
            raise
        except HookrunnerError as error:
            return Outcome.failure("internal", error.message)
        except Exception:  # it uses up an attempt, or the run could never end
            log.exception("An attempt of %s failed in the worker.", slot.run.id)
            return Outcome.failure("internal", "The worker failed. See the service's log.")
        except asyncio.CancelledError:
            if not slot.terminate or slot.task is None or slot.task.uncancel():
                raise
            outcome = Outcome.failure(TERMINATED, "The run was terminated.")
            if attempt.host is not None:
                attempt.host.context.transcript.finish(outcome, 0)
            return outcome
        finally:
            slot.executing = False

    async def _load(self, attempt: Attempt) -> Job:
        run, catalog, settings = attempt.slot.run, self._store.catalog, self._settings
        installation = catalog.installations.get(run.tenant, run.app)
        version = attempt.version = installation and catalog.version_for(installation)
        if attempt.slot.terminate:
            raise Interruption(TERMINATED, "The run was terminated.")
        if installation is None or version is None or installation.id != run.installation:
            raise Interruption(TERMINATED, "The installation was removed.")
        if run.status == "running":
            raise Interruption("internal", "The worker stopped during this attempt.")
        await self._check_approval(attempt)
        try:
            event = await self._store.events.fetch_body(attempt.event)
        except NotFound:
            raise Interruption("event", "The event's body is no longer in the store.") from None
        manifest, subscription = version.manifest, version.manifest.subscription_for(event)
        event.forget_parsed()
        if subscription is None:
            raise Interruption(TERMINATED, f"Version {version.number} does not take this event.")
        if problem := event.too_deep():
            raise Interruption("event", problem)
        iparams = open_iparams(self._store.keyring, installation, version.declared)
        if iparams.faults:
            raise Interruption("iparams", " ".join([*iparams.faults, "Update the installation."]))
        context = Context(
            self._services,
            event,
            run.app,
            installation.id,
            run.id,
            iparams.values,
            manifest.network,
            manifest.tools,
            Transcript(iparams.masker()),
            hold=attempt.partition.ledger.hold,
        )
        options = catalog.tenants.get(ALL, run.tenant)
        recorded = manifest.record and (options is None or options.record)
        recorder = Recorder(iparams.hidden) if recorded else None
        attempt.host = RunHost(context, recorder, attempt.before_call)
        program, meta = await self._programs.get(version), event.meta(run.id, run.attempt)
        job = Job.for_event(
            program, subscription.call, manifest.limits, event, iparams.values, meta
        )
        job.timeout = min(job.timeout, settings.max_timeout)
        job.memory = min(job.memory, settings.max_memory)
        job.background = not attempt.slot.quiet
        return job

    async def _check_approval(self, attempt: Attempt) -> None:
        if attempt.slot.run.status == AWAITING:
            approval = await self._services.governor.approvals.get(attempt.slot.run.approval or "")
            if approval is None or approval.status != "approved":
                status = approval.status if approval else "expired"
                note = f" {approval.note}" if approval and approval.note else ""
                raise Interruption("policy", f"The approval that it waited for was {status}.{note}")

    async def _check(self, attempt: Attempt) -> None:
        """With no rule and no budget, this asks the store nothing."""
        assert attempt.host is not None and attempt.version is not None
        event, governor = attempt.event, self._services.governor
        if governor.rules_text:
            about = {
                "event_type": event.type,
                "source": event.source,
                "version": attempt.version.number,
            }
            await policy.enforce(attempt.host.context, "execute_code", about)
        attempt.budgets = governor.attached(event.tenant, attempt.slot.run.app)
        try:
            await governor.check_budgets(attempt.budgets, self._settings.price_per_run)
        except BudgetExceeded as error:
            raise Interruption("budget", error.message) from None

    async def _execute(self, attempt: Attempt, job: Job) -> Outcome:
        assert attempt.host is not None
        slot, partition = attempt.slot, attempt.partition
        slot.run.status, slot.run.due = "running", None
        partition.ledger.note(slot.run)
        careful = partition.careful_starts > 0
        partition.careful_starts -= careful
        await attempt.before_call(careful)
        attempt.job, attempt.started = job, time.time()
        transcript = attempt.host.context.transcript
        return await self._programs.executor.run(
            job, attempt.host, transcript, lambda started: setattr(slot, "supervisor", started)
        )


def _describe(consuming: Span, attempt: Attempt) -> None:
    if consuming.traceparent:
        run, event = attempt.slot.run, attempt.event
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
