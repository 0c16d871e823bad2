"""Gets a handler's answer to an event: for `invoke`, and for a source with `reply_from`."""

import asyncio
from dataclasses import replace
from typing import NamedTuple

from runner.errors import Conflict, InvalidInput, LimitReached, NotFound, Unavailable
from runner.ingress.intake import Intake, Taken
from runner.ingress.schemes import SCHEMES
from runner.model.catalog import Installation, Source, Version
from runner.model.events import Event
from runner.model.manifest import matches_any
from runner.model.names import digest
from runner.model.runs import BUSY, NOT_STARTED, PAUSED, Result
from runner.model.units import parse_duration, show_duration
from runner.model.waits import SUSPENDED
from runner.operations.access import Actor
from runner.operations.history import result_for
from runner.operations.installations import Installations
from runner.operations.parts import Operation, Parts
from runner.store.index.search import Scope, result_seqs
from runner.store.partitions import ELSEWHERE, Heard, Wanted

MAX_INVOKE_SECONDS = 900
_STARTING_SECONDS = 10
"""What the default timeout allows beyond the app's own, for a worker to load the app."""
_REPORTING_SECONDS = 1
"""How long a run that is stopped at the caller's timeout has to store its record."""
_ONE_ASK_SECONDS = 2
"""A worker that dies never answers, so a long wait is made of short ones."""
_HANDOVER_SECONDS = 2
_ASK_AGAIN_SECONDS = 0.1
_MAX_REFUSALS_OF_A_KEY = 100
_NO_RUN = "no_run"
FALLBACKS = {
    "failed": "its handler failed",
    "timeout": "its handler had not answered by the source's reply_timeout",
    "waiting": "its run is waiting",
    PAUSED: "it is paused, suspended or on hold",
    BUSY: "its run could not start at once",
    "not_installed": "it is not installed",
    _NO_RUN: "it does not take that event",
    "unavailable": "no worker answered",
}
"""Why a sender did not get its app's answer: in a word, and for the source's warning."""


class Answer(NamedTuple):
    """For a sender: a completed result, or else one of FALLBACKS."""

    result: Result | None = None
    fallback: str | None = None


def _seconds_in(timeout: str) -> float:
    try:
        seconds = parse_duration(timeout)
    except ValueError as error:
        raise InvalidInput(f"timeout: {error}.") from None
    if not 0 < seconds <= MAX_INVOKE_SECONDS:
        raise InvalidInput(f"timeout: over 0, and at most {show_duration(MAX_INVOKE_SECONDS)}.")
    return seconds


def _check_takes(version: Version, type: str) -> None:
    version.check_understood()
    patterns = [pattern for each in version.manifest.subscriptions for pattern in each.events]
    if not matches_any(type, patterns):
        raise InvalidInput(
            f"{version.app} does not take {type[:80]!r}. It takes: {', '.join(patterns) or 'none'}."
        )


def _refusal_in(result: Result) -> Conflict | LimitReached | None:
    if result.error is None or result.error.kind not in NOT_STARTED:
        return None
    message = f"{result.error.message} The handler did not run, and will not."
    ids = {"run_id": result.run_id, "correlation_id": result.correlation_id}
    if result.error.kind == PAUSED:
        return Conflict(message, **ids)
    return LimitReached(message, retry_after=1, **ids)


def _fallback_for(heard: Heard) -> str:
    if heard.result is not None:
        return "waiting" if heard.status in SUSPENDED else "failed"
    return heard.status if heard.status in FALLBACKS else "timeout"


class Answers(Operation):
    def __init__(self, parts: Parts, intake: Intake, installations: Installations) -> None:
        super().__init__(parts)
        self._intake = intake
        self._installations = installations

    async def invoke(self, actor: Actor, app: str, event: Event, timeout: str | None) -> Result:
        """Stores the event for this installation alone, and gives its first attempt's record."""
        installation = self._installations.find(actor, "send", event.tenant, app)
        version = self._catalog.version_for(installation)
        if version is None:
            raise Conflict(f"{app} has no version that this installation can run.")
        _check_takes(version, event.type)
        if timeout is None:
            own = min(version.manifest.limits.timeout, self._settings.max_timeout)
            seconds = min(own + _STARTING_SECONDS, MAX_INVOKE_SECONDS)
        else:
            seconds = _seconds_in(timeout)
        result = await self._invoke(installation, version, event, self._clock.now() + seconds)
        return result_for(actor, result)

    async def _invoke(
        self, installation: Installation, version: Version, event: Event, deadline: float
    ) -> Result:
        invocation = {"installation": installation.id, "deadline": deadline}
        key = digest("invoke", installation.id)
        for _ in range(_MAX_REFUSALS_OF_A_KEY):
            taken = await self._intake.accept(replace(event, invocation=invocation), key)
            result = await self._record_of(taken, version, deadline)
            refusal = _refusal_in(result)
            if refusal is None:
                return result
            if not taken.is_duplicate:
                raise refusal
            # A refusal does not use the ID up. Repeats that come together find the same next key.
            key = digest(key, result.run_id)
        raise Conflict(
            f"This Idempotency-Key has been refused {_MAX_REFUSALS_OF_A_KEY} times, and its "
            "handler has never run. Use a new key."
        )

    async def _record_of(self, taken: Taken, version: Version, deadline: float) -> Result:
        event = taken.event
        app = version.app
        try:
            heard = await self._first_result(event, app, deadline + _REPORTING_SECONDS, True)
        except Unavailable as error:
            raise Unavailable(
                f"{error.message} The event is stored, and its handler may have run or may yet. To "
                "learn which, follow its correlation ID, or repeat its Idempotency-Key.",
                correlation_id=event.correlation_id,
            ) from None
        if heard.status == _NO_RUN:
            raise NotFound(
                "This event has no run: its record is past retention, or the app was uninstalled.",
                correlation_id=event.correlation_id,
            )
        return heard.result or Result.of(
            event, event.run_id(app), app, heard.status, version=version.number, attempt=1
        )

    async def for_sender(self, source: Source, event: Event, arrived: float) -> Answer:
        """The answer of the source's `reply_from` app, to an event that is stored."""
        app = source.options.reply_from
        assert app is not None
        deadline = arrived + (source.options.reply_timeout or SCHEMES[source.scheme].reply_timeout)
        heard = Heard("not_installed")
        if self._catalog.installations.get(source.tenant, app) is not None:
            try:
                async with asyncio.timeout(max(0, deadline - self._clock.now())):
                    heard = await self._first_result(event, app, deadline, False)
            except TimeoutError:
                heard = Heard("timeout")
            except Unavailable:
                heard = Heard("unavailable")
        if heard.result is not None and heard.result.success:
            return Answer(heard.result)
        fallback = _fallback_for(heard)
        reason = f"A sender got the fallback in place of {app}'s answer: {FALLBACKS[fallback]}."
        await self._intake.troubles.warn(source, reason, event.correlation_id)
        return Answer(fallback=fallback)

    async def _first_result(self, event: Event, app: str, deadline: float, or_never: bool) -> Heard:
        if not event.seq:  # a duplicate of an event that retention has removed
            return Heard(_NO_RUN)
        run_id = event.run_id(app)
        give_up_at = None
        while True:
            seconds = min(max(0, deadline - self._clock.now()), _ONE_ASK_SECONDS)
            try:
                wanted = Wanted(event.tenant, app, run_id, seconds, or_never)
                heard = await self._store.partitions.first_result(wanted)
                if heard.status == ELSEWHERE:
                    return await self._from_history(run_id)
                if heard.status not in ("queued", "running") or seconds < _ONE_ASK_SECONDS:
                    return heard
                give_up_at = None
            except Unavailable:  # the tenant may be moving to another worker
                now = self._clock.now()
                give_up_at = give_up_at or min(deadline, now + _HANDOVER_SECONDS)
                if now + _ASK_AGAIN_SECONDS >= give_up_at:
                    raise
                await asyncio.sleep(_ASK_AGAIN_SECONDS)

    async def _from_history(self, run_id: str) -> Heard:
        await self._search.index.catch_up()
        for run in await self._search.runs(Scope(None), 1, run_id=run_id):
            for seq in result_seqs(run)[:1]:
                if first := await self._store.results.read(seq, run_id):
                    return Heard(first.result.status, first.result)
        return Heard(_NO_RUN)
