"""An app from disk, run one attempt at a time in the real sandbox."""

import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from runner.devtools.backtest.fixtures import event_of
from runner.devtools.backtest.playback import play_back
from runner.devtools.local import files
from runner.devtools.local.debug import run_unconfined
from runner.errors import InvalidInput
from runner.guest.body import FORM
from runner.model.bundles import Bundle
from runner.model.documents import suggestion
from runner.model.events import LIFECYCLE_SOURCE, PLATFORM, SCHEDULE_SOURCE, Event, value_at
from runner.model.fixtures import Fixture
from runner.model.hooks import MAX_HOOK_SECONDS, hook_body
from runner.model.iparams import checked, from_texts, tidied
from runner.model.manifest import Manifest, matches_any
from runner.model.names import new_id
from runner.model.outcome import LogEntry, Outcome
from runner.model.queries import Query
from runner.model.runs import Result, outcome_fields, status_after
from runner.model.ticks import tick_body
from runner.model.waits import CONNECTION, SECRET, Wait
from runner.runtime.accounts.supplies import NO_SUPPLIES, GivenTokens, Supplies, suspension_for
from runner.runtime.attempt import AttemptParts, Code, make_attempt, outcome_of
from runner.runtime.building import compile_app
from runner.runtime.context import LOCAL, Services
from runner.runtime.iparams import fit_iparams
from runner.runtime.packages import PackageFolders, check_requirements, resolve
from runner.runtime.staging import Staging, as_a_hooks
from runner.sandbox.allowlist import allowed_modules
from runner.sandbox.executor import Executor
from runner.sandbox.job import Host, Job, Packages, Program
from runner.sandbox.transcript import Transcript
from runner.settings import Settings, cache_folder, load_settings


class LocalResult(Result):
    """A result record, with its log entries."""

    logs: list[LogEntry]
    dropped: int
    fields: dict[str, str] = Field({}, exclude_if=lambda value: not value)
    """For a hook that refused with a `field`: its message, by that field's name."""
    _wait: Wait | None = None


def wait_of(result: LocalResult) -> Wait | None:
    """What suspended the attempt, in full. It is no part of what a test sees."""
    return result._wait


def local_executor(settings: Settings) -> Executor:
    allowed = allowed_modules(settings.allow_modules, settings.deny_modules)
    return Executor(allowed, denied=settings.deny_modules)


def _why_not_taken(manifest: Manifest, event: Event) -> str:
    """Which part of the app's subscriptions turns the event away: type, `match` or `sources`."""
    if not manifest.subscriptions:
        return "It has only schedules. Fire one with --schedule."
    of_type = [each for each in manifest.subscriptions if matches_any(event.type, each.events)]
    if not of_type:
        patterns = ", ".join(pattern for each in manifest.on for pattern in each.events)
        return f"Give its type with --type. It takes: {patterns}."
    for subscription in of_type:
        without_match = subscription.model_copy(update={"match": {}})
        if not without_match.takes(event):
            continue
        for path, allowed in subscription.match.items():
            with_one_match = subscription.model_copy(update={"match": {path: allowed}})
            if not with_one_match.takes(event):
                found = repr(value_at(event.parsed(), path))[:80]
                return f"`match` wants {path} to be one of {allowed}, and it is {found}."
    return f"Its source, {event.source}, is not among `sources`."


@dataclass
class LocalApp:
    """An app that was read from disk, and is compiled when it is first needed."""

    path: Path
    bundle: Bundle
    executor: Executor
    debug: bool = False
    """Run outside the sandbox, and open pdb at a failure."""
    _program: Program | None = None

    @classmethod
    def read(cls, path: Path, executor: Executor, debug: bool = False) -> "LocalApp":
        return cls(files.app_root(path), Bundle.of(files.read_app(path)), executor, debug)

    async def _packages(self) -> Packages | None:
        wanted = self.bundle.manifest.dependencies
        if not wanted:
            return None
        allowed = load_settings().allow_packages or None  # a developer need not have the list
        bounds = check_requirements(wanted, allowed)
        folders = PackageFolders(cache_folder() / "packages")
        return await folders.get((wanted, bounds), lambda: resolve(wanted, allowed))

    async def program(self) -> Program:
        """The compiled app. Raises CodeRefused."""
        if self._program is None:
            self._program = await compile_app(self.executor, self.bundle, await self._packages())
        return self._program

    def event(
        self,
        type: str,
        body: bytes,
        content_type: str = "",
        source: str | None = None,
        query: str = "",
    ) -> Event:
        """A new event. With no `source`, it comes from one that the app takes."""
        manifest = self.bundle.manifest
        if source:
            sources = [source]
        else:
            patterns = [pattern for each in manifest.on for pattern in each.sources or ()]
            sources = [PLATFORM, *(pattern.replace("*", "local") for pattern in patterns)]
        events = [
            Event(
                tenant="local",
                type=type,
                source=each,
                id=new_id("evt"),
                correlation_id=secrets.token_hex(16),
                body=body,
                content_type=content_type,
                query=Query(query.removeprefix("?")).without().as_dict(),
                trace_id=secrets.token_hex(16),
            )
            for each in sources
        ]
        for event in events:
            if manifest.subscription_for(event) is not None:
                return event
        return events[0]

    def tick(self, name: str, iparams: dict[str, Any], now: float) -> Event:
        """The event of the schedule's latest time up to `now`, which names the time before it."""
        schedule = self.bundle.manifest.schedule_named(name)
        if schedule is None:
            names = [each.name for each in self.bundle.manifest.schedule]
            raise InvalidInput(f"The app has no schedule {name[:80]!r}. {suggestion(name, names)}")
        timetable = schedule.timetable(iparams, LOCAL, now)
        at = timetable.last_between(0, now) or now
        body = tick_body(at, timetable.last_between(0, at - 1))
        return self.event(name, body, "application/json", SCHEDULE_SOURCE)

    def type_of(self, file: Path, body: bytes, content_type: str) -> str:
        """Guesses the type of the event in a file.

        It tries the file's name, then what the body calls itself, then the app's only type.
        """
        manifest = self.bundle.manifest
        guesses = [file.stem]
        patterns = [pattern for each in manifest.subscriptions for pattern in each.events]
        event = self.event("", body, content_type)
        if content_type in ("application/json", FORM) and manifest.on and not event.unreadable():
            guesses += [
                value_at(event.parsed(), name) for name in ("event_type", "type", "command")
            ]
        if len(patterns) == 1 and file.parent.name != "events":
            guesses += patterns
        for guess in guesses:
            if isinstance(guess, str) and matches_any(guess, patterns):
                return guess
        return file.stem

    def iparams(
        self,
        given: dict[str, Any] | None,
        texts: dict[str, str] | None = None,
        secret: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The checked iparams: those `given`, over the `secret` ones, and the `texts` on top.

        With none given, the app's own iparams.json is used if there is one.
        """
        if given is None:
            file = files.named(self.path, "iparams.json")
            given = files.read_iparams(file) if file else {}
        specs = self.bundle.declared
        given = (secret or {}) | given | from_texts(specs, texts or {})
        given = tidied(specs, given, stored={})
        heading = "The iparams do not fit the app (give them with --iparams):"
        return checked(heading, specs, given, given)

    def hook(self, name: str, previous: dict[str, Any], sources: dict[str, str]) -> Event:
        """The event of a hook. `previous` is the iparams before the change."""
        calls = self.bundle.manifest.hooks.calls
        if name not in calls:
            raise InvalidInput(
                f"The app has no hook {name[:80]!r}. {suggestion(name, list(calls))}"
            )
        readable = fit_iparams(previous, self.bundle.declared).values
        body = hook_body(None if name == "install" else readable, sources)
        return self.event(name, body, "application/json", LIFECYCLE_SOURCE)

    async def run(
        self,
        event: Event,
        iparams: dict[str, Any],
        services: Services,
        run_id: str | None = None,
        attempt: int = 1,
        *,
        waits: int = 0,
        clock: float | None = None,
        supplies: Supplies = NO_SUPPLIES,
    ) -> LocalResult:
        manifest = self.bundle.manifest
        run_id = run_id or new_id("run")
        started = services.clock.now()
        if manifest.subscription_for(event) is None:
            raise InvalidInput(
                f"{manifest.name} does not subscribe to this {event.type!r} event. "
                + _why_not_taken(manifest, event)
            )
        parts = AttemptParts(
            code=Code(manifest, self.program),
            event=event,
            iparams=fit_iparams(iparams, self.bundle.declared),
            services=services,
            run_id=run_id,
            attempt=attempt,
            author_is_host=True,
            waits=waits,
            clock=clock,
            supplies=supplies,
        )
        is_hook = event.source == LIFECYCLE_SOURCE
        outcome = await (self._hook_attempt(parts) if is_hook else self._attempt(parts))
        return self._result(event, run_id, attempt, outcome, started)

    async def _attempt(self, parts: AttemptParts, needs_connections: bool = True) -> Outcome:
        """As on a server, the handler does not start while something is lacking."""
        manifest = self.bundle.manifest
        supplies = parts.supplies
        lacking = [
            Wait(SECRET, name=name) for name in manifest.secrets if name not in supplies.secrets
        ]
        if needs_connections:
            names = [name for name in manifest.connections if name not in supplies.accounts]
            lacking += [Wait(CONNECTION, name=name) for name in names]
        if lacking:
            return outcome_of(suspension_for(lacking[0]))
        return await make_attempt(parts, self._execute)

    async def _hook_attempt(self, parts: AttemptParts) -> Outcome:
        supplies = parts.supplies
        if parts.event.type == "install":  # the tenant can connect only afterwards
            connections = self.bundle.manifest.connections
            names = [name for name in supplies.accounts if not connections[name].needs_the_tenant]
            tokens = GivenTokens({name: await supplies.tokens.access_token(name) for name in names})
            accounts = {name: supplies.accounts[name] for name in names}
            supplies = Supplies(supplies.secrets, accounts, tokens)
        previous = parts.event.parsed()["previous_iparams"] or {}
        masked = [*parts.iparams.secrets, *fit_iparams(previous, self.bundle.declared).secrets]
        staging = Staging(parts.services)
        staged = replace(
            parts,
            services=staging.services,
            supplies=supplies,
            iparams=replace(parts.iparams, secrets=masked),
            max_timeout=MAX_HOOK_SECONDS,
        )
        outcome = as_a_hooks(await self._attempt(staged, needs_connections=False))
        if outcome.error is None:
            await staging.commit_state()
            for event, delay in staging.events:
                await parts.services.send_event(event, delay, LOCAL)
        return outcome

    async def play(self, fixture: Fixture) -> LocalResult:
        """Run against a recording: no network, and the recorded clock and seeds."""
        outcome, _ = await play_back(fixture, self.bundle, self.program, self._execute)
        attempt = fixture.meta.get("attempt", 1)
        started = fixture.started_at.timestamp()
        return self._result(event_of(fixture), fixture.run_id, attempt, outcome, started)

    async def _execute(self, job: Job, host: Host, transcript: Transcript) -> Outcome:
        if self.debug:
            return await run_unconfined(job, host, transcript, self.path, self.bundle)
        return await self.executor.run(job, host, transcript)

    def _result(
        self, event: Event, run_id: str, attempt: int, outcome: Outcome, started: float
    ) -> LocalResult:
        status = status_after(outcome, attempts_left=False)
        fields = {}
        if outcome.error is not None and outcome.failed_field:
            fields[outcome.failed_field] = outcome.error.message
        result = LocalResult.of(
            event,
            run_id,
            self.bundle.manifest.name,
            status,
            version=None,
            attempt=attempt,
            logs=outcome.logs,
            dropped=outcome.dropped,
            fields=fields,
            **outcome_fields(outcome, started),
        )
        result._wait = outcome.wait
        return result
