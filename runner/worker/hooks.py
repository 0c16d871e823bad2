"""Runs a hook for an API process, and makes the change that it guards.

A hook does not stand in line behind events, and runs for a paused installation too. Any worker may
take it, and holds the installation's lock from before the hook until the change is made.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from runner.errors import Conflict, HookrunnerError, NotFound, Unavailable
from runner.model.catalog import HookOrder, Installation, Version
from runner.model.events import Event
from runner.model.hooks import MAX_HOOK_SECONDS, hook_body, hook_event, refusal_of
from runner.model.iparams import secret_names, unreadable_names
from runner.model.masking import MASK, Masker, texts_in
from runner.model.outcome import Fault, Outcome
from runner.model.runs import TERMINATED, PendingRun
from runner.model.waits import SECRET, Wait
from runner.runtime.accounts.supplies import suspension_for
from runner.runtime.attempt import Attempt, AttemptParts, prepare
from runner.runtime.host import LiveHost
from runner.runtime.recording import Recorder
from runner.runtime.staging import Staging, as_a_hooks
from runner.store import erasure
from runner.store.calls import Offer
from runner.store.locks import Lock
from runner.tasks import cancel
from runner.telemetry.spans import span
from runner.worker.lifecycle import TurnParts, consume_span, outcome_of_error, recorder_for
from runner.worker.reporter import Ended, until_answered

log = logging.getLogger(__name__)

_AT_ONCE = 16
_AT_ONCE_FOR_A_TENANT = 4
_PULSE_SECONDS = 2


class _Overtaken(Conflict):
    """The installation is no longer what the change was worked out from."""


class Hooks:
    def __init__(self, parts: TurnParts) -> None:
        self._parts = parts
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._tenants_room: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._answering: set[asyncio.Task[Any]] = set()
        self._offer: Offer | None = None

    async def start(self) -> None:
        self._offer = await self._parts.store.calls.offer("hook", self._answer)

    async def stop(self) -> None:
        if self._offer is not None:
            await self._offer.withdraw()
        if self._answering:
            await asyncio.wait(self._answering, timeout=self._parts.settings.drain_timeout)
            await cancel(self._answering)

    async def _answer(
        self, request: dict[str, Any], send_item: Callable[[Any], Awaitable[None]]
    ) -> Installation | None:
        """The installation as it has become. None means: work the change out again."""

        async def keep_pulsing() -> None:
            while True:
                await asyncio.sleep(_PULSE_SECONDS)
                with suppress(HookrunnerError):
                    await send_item(None)

        task = asyncio.current_task()
        assert task is not None
        self._answering.add(task)
        pulsing = asyncio.create_task(keep_pulsing())
        try:
            return await self._in_turn(HookOrder.model_validate(request))
        except _Overtaken:
            return None
        finally:
            await cancel([pulsing])
            self._answering.discard(task)

    async def _in_turn(self, order: HookOrder) -> Installation:
        store = self._parts.store
        tenant = order.after.tenant
        patience = order.deadline - store.clock.now() - MAX_HOOK_SECONDS
        room = self._tenants_room.setdefault(tenant, asyncio.Semaphore(_AT_ONCE_FOR_A_TENANT))
        name = f"{order.after.app} for {tenant}"
        async with store.locks.held(name, patience) as lock, room, self._room:
            await store.catalog.sync()
            version = store.catalog.versions.get(order.after.app, order.version)
            if version is None:
                raise NotFound(f"The app {order.after.app!r} has been deleted.")
            return await _HookRun(self._parts, order, version, lock).run()


class _HookRun:
    """One hook, and its change."""

    def __init__(self, parts: TurnParts, order: HookOrder, version: Version, lock: Lock) -> None:
        self._parts = parts
        self._store = parts.store
        self._order = order
        self._version = version
        self._lock = lock
        self._staging = Staging(parts.services, self._check_room)
        self._iparams = parts.accounts.iparams.open(order.after, version)
        self._recorder: Recorder | None = None
        self._executed: Attempt | None = None

    async def run(self) -> Installation:
        store = self._store
        order = self._order
        installation = order.after
        self._check_unchanged(
            store.catalog.installations.get(installation.tenant, installation.app)
        )
        self._check_in_time()
        if order.hook == "install":  # in case this process dies with some of it stored
            await erasure.note_removal(store, installation.lane, order.deadline)
        body, shown_body = self._bodies()
        event, _ = await store.events.append(
            hook_event(installation.tenant, order.hook, shown_body)
        )
        run = PendingRun(event.run_id(installation.app), *installation.lane)
        started = store.clock.now()
        with consume_span(run, event) as consuming:
            outcome = as_a_hooks(await self._attempt(run, replace(event, body=body)))
            try:
                if outcome.error is not None and order.hook != "uninstall":
                    raise refusal_of(installation.app, order.hook, outcome, event.correlation_id)
                return await self._commit(outcome)
            except HookrunnerError as error:
                if outcome.error is None:
                    message = f"The hook passed, but its change was not completed. {error}"
                    outcome.error = Fault(kind=TERMINATED, message=message)
                await erasure.erase_if_removed(store, installation.lane)
                raise
            finally:
                if outcome.error is not None:
                    consuming.fail(outcome.error.kind, outcome.error.message)
                executed = self._executed
                ended = Ended(run, event, self._version, executed, self._recorder, outcome, started)
                await self._parts.reporter.report_hook(ended)

    def _values_of(self, installation: Installation) -> Any:
        return self._store.keyring.open(installation.sealed, installation.purpose)

    def _check_unchanged(self, current: Installation | None) -> None:
        """A pause, or a rotation of the key, is no change here."""
        before = self._order.before
        if before is None or current is None:
            is_the_same = before is current
        else:
            is_the_same = (before.id, before.pinned) == (current.id, current.pinned)
            is_the_same = is_the_same and self._values_of(before) == self._values_of(current)
        if not is_the_same:
            raise _Overtaken("The installation was changed meanwhile.")

    def _check_in_time(self) -> None:
        if self._store.clock.now() > self._order.deadline:
            raise Unavailable("The worker took too long, so nothing has changed. Try again.")

    async def _check_room(self, event: Event) -> None:
        await self._store.room.for_event(event.tenant, len(event.body))

    def _bodies(self) -> tuple[bytes, bytes]:
        """The event's body as the hook gets it, and as it is stored, which is with no secret."""
        order = self._order
        manifest = self._version.manifest
        sources = {
            name: source.url_under(order.base_url)
            for name, source in self._store.catalog.sources.within(order.after.tenant).items()
            if manifest.names_source(name)
        }
        if order.before is None:
            return hook_body(None, sources), hook_body(None, sources)
        old_version = self._store.catalog.version_for(order.before) or self._version
        old = self._parts.accounts.iparams.open(order.before, old_version)
        unreadable = unreadable_names(manifest.iparams)
        previous = {name: value for name, value in old.values.items() if name not in unreadable}
        private = {*order.before.secret, *order.before.hidden, *secret_names(old_version.declared)}
        private |= secret_names(manifest.iparams)
        self._iparams = replace(
            self._iparams,
            secrets=[*self._iparams.secrets, *old.secrets],
            hidden=[*self._iparams.hidden, *old.hidden],
            once_withheld=list(texts_in([old.withheld, [old.values.get(x) for x in unreadable]])),
        )
        mask = Masker(self._iparams.secrets).value
        shown = {name: MASK if name in private else mask(previous[name]) for name in previous}
        return hook_body(previous, sources), hook_body(shown, sources)

    async def _attempt(self, run: PendingRun, event: Event) -> Outcome:
        try:
            with span("load"):
                attempt = await prepare(await self._attempt_parts(run, event))
            await attempt.check()
            self._executed = attempt
            with span("execute"):
                return await attempt.execute(self._parts.programs.executor.run)
        except Exception as error:
            return outcome_of_error(error, run, self._executed)

    async def _attempt_parts(self, run: PendingRun, event: Event) -> AttemptParts:
        parts = self._parts
        if missing := parts.accounts.missing_secrets(self._version.manifest):
            raise suspension_for(Wait(SECRET, name=missing[0]))
        self._recorder = recorder_for(self._store, run.tenant, self._version, self._iparams)
        return AttemptParts(
            code=parts.programs.code_of(self._version),
            event=event,
            iparams=self._iparams,
            services=self._staging.services,
            run_id=run.id,
            installation=run.installation,
            supplies=await parts.accounts.supplies(
                self._order.after, self._version, in_a_hook=True
            ),
            make_host=partial(LiveHost, recorder=self._recorder),
            max_timeout=min(parts.settings.max_timeout, MAX_HOOK_SECONDS),
            max_memory=parts.settings.max_memory,
        )

    async def _commit(self, outcome: Outcome) -> Installation:
        installation = self._order.after
        if self._order.hook == "uninstall":
            await self._parts.accounts.remove(installation)
            if outcome.error is not None and self._executed is None:
                raise Conflict(outcome.error.message)  # for the audit log, since it never started
        else:
            installation = await self._save()
        if outcome.error is None:
            await self._send_events()
        return installation

    async def _save(self) -> Installation:
        """The state goes first, so that the first run to see the change sees that too."""
        store = self._store
        after = self._order.after
        installations = store.catalog.installations
        await self._lock.renew()
        await store.catalog.sync()
        self._check_in_time()
        self._check_unchanged(installations.get(after.tenant, after.app))
        version = store.catalog.version_for(after)
        if version is None or version.number != self._order.version:
            raise _Overtaken("The app was deployed or deleted meanwhile.")
        if self._order.hook == "install" and not await erasure.is_noted(store, after.lane):
            raise Conflict(f"{after.tenant} was erased meanwhile.")
        await self._staging.commit_state()
        end = await store.events.end()

        def change(current: Installation | None) -> Installation:
            self._check_unchanged(current)
            base = current or after.model_copy(update={"after": end.seq, "after_time": end.time})
            before = dict(self._order.before or after)
            changes = {name: value for name, value in after if value != before[name]}
            changes["sealed"] = store.keyring.reseal(after.sealed, after.purpose)
            return base.model_copy(update=changes | {"updated_at": store.clock.utc()})

        return await installations.update(after.tenant, after.app, change)

    async def _send_events(self) -> None:
        """After the change, so that a new installation gets those that it subscribes to."""
        send = self._parts.services.send_event
        installation = self._order.after
        try:
            for event, delay in self._staging.events:
                await until_answered(partial(send, event, delay, installation.id))
        except HookrunnerError as error:
            message = f"The change is made, but not all of the hook's events were sent. {error}"
            log.error("%s", message, extra={"tenant": installation.tenant, "app": installation.app})
            raise Unavailable(message) from None
