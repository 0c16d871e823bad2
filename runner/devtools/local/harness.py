"""What the `app` fixture of `runner.testing` is made of."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import urlencode

from runner.devtools.local import files
from runner.devtools.local.app import LocalApp, LocalResult, local_executor, wait_of
from runner.devtools.local.fakes import UNSET, FakeHttp, FakeState
from runner.devtools.local.supplies import fake_sources, fake_token, supplies_of
from runner.devtools.local.timeline import LocalRun, MovedClock, Timeline
from runner.errors import InvalidInput
from runner.guest.body import FORM, media_type
from runner.guest.exceptions import seconds
from runner.model.bundles import MANIFEST
from runner.model.documents import suggestion
from runner.model.events import PLATFORM, Event
from runner.model.text import dumps, loads
from runner.model.waits import fingerprint_at
from runner.runtime.awaited import AwaitedEvents
from runner.runtime.memory import MemoryEvents, in_memory
from runner.runtime.toolbox import collect
from runner.settings import load_settings
from runner.store.collections import STATE, STEPS
from runner.store.table import MemoryTable

T = TypeVar("T")


@dataclass(frozen=True)
class Emitted:
    """An event that the handler emitted."""

    type: str
    data: Any
    delay: float


@dataclass
class App:
    """One installation of the app, for one test."""

    _harness: "Harness"
    _folder: Path
    _app: LocalApp | None
    http: FakeHttp = field(default_factory=FakeHttp)
    tools: dict[str, Callable[..., Any]] = field(default_factory=dict)
    rules: str = ""
    """The operator's rules, in TOML."""
    secrets: dict[str, str] = field(default_factory=dict)
    """It starts with a fake for each that the app lists."""
    connections: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each starts connected, with a fake `access_token`. Add its `account` fields here."""
    sources: dict[str, str] = field(default_factory=dict)
    """The URLs that a hook is given."""

    def __post_init__(self) -> None:
        self._events: list[tuple[Event, float]] = []
        self._state = MemoryTable(STATE)
        self._steps = MemoryTable(STEPS)
        self._last: LocalRun | None = None
        self._clock = MovedClock()
        self._history = MemoryEvents()
        self._timeline = Timeline(self._clock, self._resume)
        self.state = FakeState(self._state, self._clock, self._harness.wait)
        self._installed: dict[str, Any] | None = None
        """The iparams that the last hook has passed."""
        if self._app is not None:
            self._make_fakes()

    def _make_fakes(self) -> None:
        manifest = self._loaded().bundle.manifest
        self.secrets = {name: f"fake-{name}" for name in manifest.secrets}
        self.connections = {
            name: {"access_token": fake_token(name)} for name in manifest.connections
        }
        self.sources = fake_sources(manifest)

    @property
    def emitted(self) -> list[Emitted]:
        return [Emitted(event.type, loads(event.body), delay) for event, delay in self._events]

    def _loaded(self) -> LocalApp:
        if self._app is None:
            raise InvalidInput(
                f"There is no {MANIFEST} beside or above this test. Call app.load(path)."
            )
        return self._app

    def load(self, path: str | PathLike[str]) -> Self:
        """Test this file or folder. The path is from the test's own folder."""
        self._app = self._harness.load(self._folder / path)
        self._make_fakes()
        return self

    def sample(self, type: str) -> Any:
        """The parsed `events/<type>.json`, to change and pass to `run`."""
        body, content_type = self._sample(type)
        return self._loaded().event(type, body, content_type).parsed()

    def _sample(self, type: str) -> tuple[bytes, str]:
        found = files.samples(self._loaded().path)
        if type not in found:
            raise InvalidInput(f"There is no events/{type}.json. {suggestion(type, list(found))}")
        return files.read_event(found[type])

    def run(
        self,
        type: str,
        event: Any = UNSET,
        *,
        iparams: dict[str, Any] | None = None,
        source: str | None = None,
        content_type: str = "",
        query: dict[str, Any] | None = None,
    ) -> LocalResult:
        """One attempt. The defaults are `events/<type>.json` and `iparams.json`."""
        sent = self._store(type, event, source, content_type, urlencode(query or {}, doseq=True))
        values = self._iparams(iparams)
        self._wake_for(sent)
        return self._attempt(sent, values)

    def _iparams(self, given: dict[str, Any] | None) -> dict[str, Any]:
        return self._loaded().iparams(self._installed if given is None else given)

    def install(self, iparams: dict[str, Any] | None = None) -> LocalResult:
        """Run the install hook. If it passes, later runs get these iparams by default."""
        return self._hook("install", self._iparams(iparams), {})

    def update(
        self, iparams: dict[str, Any], *, previous: dict[str, Any] | None = None
    ) -> LocalResult:
        """Run the update hook, for these changes to the `previous` iparams."""
        before = self._iparams(previous)
        return self._hook("update", self._iparams(before | iparams), before)

    def uninstall(self, iparams: dict[str, Any] | None = None) -> LocalResult:
        """Run the uninstall hook. The state stays, for the test to look at."""
        values = self._iparams(iparams)
        return self._hook("uninstall", values, values)

    def _hook(self, name: str, iparams: dict[str, Any], previous: dict[str, Any]) -> LocalResult:
        result = self._attempt(self._loaded().hook(name, previous, self.sources), iparams)
        if result.success:
            self._installed = iparams
        return result

    def _store(
        self, type: str, event: Any, source: str | None, content_type: str, query: str = ""
    ) -> Event:
        if event is UNSET:
            body, content_type = self._sample(type)
        elif isinstance(event, bytes):
            body = event
        elif isinstance(event, dict) and media_type(content_type) == FORM:
            body = urlencode(event, doseq=True).encode()
        else:
            body = dumps(event)
        sent = self._loaded().event(type, body, content_type, source, query)
        return self._history.add(sent, self._clock.now())

    def retry(self) -> LocalResult:
        """The last run's next attempt, which keeps its finished steps."""
        if self._last is None:
            raise InvalidInput("Call app.run() first.")
        last = self._last
        return self._attempt(last.event, last.iparams, last.result.run_id, last.result.attempt + 1)

    def fire(self, schedule: str, *, iparams: dict[str, Any] | None = None) -> LocalResult:
        """One attempt for the schedule's latest tick."""
        values = self._iparams(iparams)
        now = self._clock.now()
        tick = self._history.add(self._loaded().tick(schedule, values, now), now)
        return self._attempt(tick, values)

    def advance(self, duration: float | timedelta | str) -> list[LocalResult]:
        """Move time on. Gives the latest result of each run whose wait ended meanwhile."""
        return self._timeline.advance(seconds(duration, "duration") or 0)

    def deliver(
        self, type: str, event: Any = UNSET, *, source: str | None = None, content_type: str = ""
    ) -> list[LocalResult]:
        """An event for waits to find, now or later. Gives the result of each run that it woke."""
        return self._wake_for(self._store(type, event, source or PLATFORM, content_type))

    def _wake_for(self, sent: Event) -> list[LocalResult]:
        if not self._loaded().bundle.manifest.may_await(sent):
            return []

        def matches(run: LocalRun) -> bool:
            wait = run.wait
            if wait is None or wait.event_type != sent.type:
                return False
            return fingerprint_at(sent, wait.paths) == wait.values

        return self._timeline.wake_for(matches)

    def play(self, fixture: str | PathLike[str]) -> LocalResult:
        """Run against a file from `hookrunner pull`. The path is from the test or the app."""
        places = [self._folder / fixture, self._loaded().path / fixture, Path(fixture)]
        path = next((each for each in places if each.exists()), places[0])
        return self._harness.wait(self._loaded().play(files.read_fixture(path)))

    def _resume(self, run: LocalRun) -> LocalResult:
        result = run.result
        return self._attempt(run.event, run.iparams, result.run_id, result.attempt, run.waits)

    def _attempt(
        self,
        event: Event,
        iparams: dict[str, Any],
        run_id: str | None = None,
        attempt: int = 1,
        waits: int = 0,
    ) -> LocalResult:
        emitted: list[Event] = []

        async def send_event(sent: Event, delay: float, _: str) -> None:
            self._events.append((sent, delay))
            if not delay:
                emitted.append(self._history.add(sent, self._clock.now()))

        services = in_memory(self.http, collect(self.tools), self.rules, self._clock)
        awaited = AwaitedEvents(self._history)
        services = replace(
            services, state=self._state, steps=self._steps, awaited=awaited, send_event=send_event
        )
        moved_to = self._clock.now() if self._clock.ahead >= 1 else None
        supplies = supplies_of(self._loaded().bundle.manifest, self.secrets, self.connections)
        running = self._loaded().run(
            event,
            iparams,
            services,
            run_id,
            attempt,
            waits=waits,
            clock=moved_to,
            supplies=supplies,
        )
        result = self._harness.wait(running)
        run = LocalRun(event, iparams, result, wait_of(result), waits)
        self._timeline.note(run)
        for sent in emitted:
            self._wake_for(sent)
        self._last = run
        return result


class Harness:
    """Keeps snapshots warm across tests. Its own loop serves sync and async tests alike."""

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._executor = local_executor(load_settings())
        return self

    def __exit__(self, *_: object) -> None:
        self.wait(self._executor.snapshots.close())
        self.wait(self._loop.shutdown_default_executor())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def load(self, path: Path) -> LocalApp:
        return LocalApp.read(path, self._executor)

    def app_near(self, test: Path) -> App:
        for folder in test.parents:
            if files.named(folder, MANIFEST):
                return App(self, test.parent, self.load(folder))
        return App(self, test.parent, None)
