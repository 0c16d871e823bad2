"""An app from disk, run one attempt at a time in the real sandbox."""

import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.devtools.backtest.fixtures import event_of
from runner.devtools.backtest.playback import play_back
from runner.devtools.local import files
from runner.devtools.local.debug import run_unconfined
from runner.errors import InvalidInput
from runner.model import iparams as declared
from runner.model.bundles import Bundle
from runner.model.events import PLATFORM, Event, value_at
from runner.model.fixtures import Fixture
from runner.model.manifest import Manifest, matches_any
from runner.model.names import new_id
from runner.model.outcome import LogEntry, Outcome
from runner.model.runs import Result, outcome_fields, status_after
from runner.runtime.attempt import Code, Parts, make_attempt
from runner.runtime.context import Services
from runner.runtime.iparams import fit_iparams
from runner.runtime.packages import PackageFolders, check_requirements, resolve
from runner.sandbox.allowlist import allowed_modules
from runner.sandbox.executor import Executor
from runner.sandbox.job import Host, Job, Packages, Program
from runner.sandbox.transcript import Transcript
from runner.settings import Settings, cache_folder, load_settings


class LocalResult(Result):
    """A result record, with its log entries."""

    logs: list[LogEntry]
    dropped: int


def local_executor(settings: Settings) -> Executor:
    return Executor(allowed_modules(settings.allow_modules, settings.deny_modules))


def _why_not_taken(manifest: Manifest, event: Event) -> str:
    of_type = [each for each in manifest.subscriptions if matches_any(event.type, each.events)]
    if not of_type:
        patterns = ", ".join(pattern for each in manifest.on for pattern in each.events)
        return f"Give its type with --type. It takes: {patterns}."
    for each in (x for x in of_type if x.model_copy(update={"match": {}}).takes(event)):
        for path, allowed in each.match.items():
            if not each.model_copy(update={"match": {path: allowed}}).takes(event):
                found = repr(value_at(event.parsed(), path))[:80]
                return f"`match` wants {path} to be one of {allowed}, and it is {found}."
    return f"Its source, {event.source}, is not among `sources`."


@dataclass
class LocalApp:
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
        return await PackageFolders(cache_folder() / "packages").get(
            (wanted, bounds), lambda: resolve(wanted, allowed)
        )

    async def program(self) -> Program:
        """Raises CodeRefused."""
        if self._program is None:
            self._program = await self.executor.compile(
                self.bundle.modules, self.bundle.calls, await self._packages()
            )
        return self._program

    def event(
        self, type: str, body: bytes, content_type: str = "", source: str | None = None
    ) -> Event:
        """With no `source`, it comes from one that the app takes."""
        wanted = [
            x.replace("*", "local") for each in self.bundle.manifest.on for x in each.sources or ()
        ]
        events = [
            Event(
                "local",
                type,
                each,
                new_id("evt"),
                secrets.token_hex(16),
                body,
                content_type,
                trace_id=secrets.token_hex(16),
            )
            for each in ([source] if source else [PLATFORM, *wanted])
        ]
        return next(filter(self.bundle.manifest.subscription_for, events), events[0])

    def type_of(self, file: Path, body: bytes, content_type: str) -> str:
        """The file's name, else what the body calls itself, else the only type of the app."""
        manifest, guesses = self.bundle.manifest, [file.stem]
        patterns = [pattern for each in manifest.subscriptions for pattern in each.events]
        event = self.event("", body, content_type)
        if content_type == "application/json" and manifest.on and not event.unreadable():
            guesses += [value_at(event.parsed(), name) for name in ("event_type", "type")]
        if len(patterns) == 1 and file.parent.name != "events":
            guesses += patterns
        taken = (x for x in guesses if isinstance(x, str) and matches_any(x, patterns))
        return next(taken, file.stem)

    def iparams(
        self, given: dict[str, Any] | None, texts: dict[str, str] | None = None
    ) -> dict[str, Any]:
        """With none given, the app's own iparams.json is used if there is one."""
        if given is None:
            file = files.named(self.path, "iparams.json")
            given = files.read_iparams(file) if file else {}
        specs = self.bundle.declared
        given = given | declared.from_texts(specs, texts or {})
        values, faults = declared.resolve(specs, given)
        if faults := declared.unknown_names(specs, given) + faults:
            raise InvalidInput.listing(
                "The iparams do not fit the app (give them with --iparams):", faults
            )
        return values

    async def run(
        self,
        event: Event,
        iparams: dict[str, Any],
        services: Services,
        run_id: str | None = None,
        attempt: int = 1,
    ) -> LocalResult:
        manifest = self.bundle.manifest
        run_id = run_id or new_id("run")
        started = services.clock.now()
        if manifest.subscription_for(event) is None:
            raise InvalidInput(
                f"{manifest.name} does not subscribe to this {event.type!r} event. "
                + _why_not_taken(manifest, event)
            )
        parts = Parts(
            code=Code(manifest, self.program),
            event=event,
            iparams=fit_iparams(iparams, self.bundle.declared),
            services=services,
            run_id=run_id,
            attempt=attempt,
            author_is_host=True,
        )
        outcome = await make_attempt(parts, self._execute)
        return self._result(event, run_id, attempt, outcome, started)

    async def play(self, fixture: Fixture) -> LocalResult:
        """Run against a recording: no network, and the recorded clock and seeds."""
        outcome, _ = await play_back(fixture, self.bundle, self.program, self._execute)
        attempt = fixture.meta.get("attempt", 1)
        return self._result(
            event_of(fixture), fixture.run_id, attempt, outcome, fixture.started_at.timestamp()
        )

    async def _execute(self, job: Job, host: Host, transcript: Transcript) -> Outcome:
        if self.debug:
            return await run_unconfined(job, host, transcript, self.path, self.bundle)
        return await self.executor.run(job, host, transcript)

    def _result(
        self, event: Event, run_id: str, attempt: int, outcome: Outcome, started: float
    ) -> LocalResult:
        fields = outcome_fields(outcome, started) | {
            "logs": outcome.logs,
            "dropped": outcome.dropped,
        }
        status = status_after(outcome, attempts_left=False)
        return LocalResult.of(
            event,
            run_id,
            self.bundle.manifest.name,
            status,
            version=None,
            attempt=attempt,
            **fields,
        )
