"""What the `app` fixture of `runner.testing` is made of."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from runner.clock import SYSTEM_CLOCK
from runner.devtools.local import files
from runner.devtools.local.app import LocalApp, LocalResult, local_executor
from runner.devtools.local.fakes import UNSET, FakeHttp, FakeState
from runner.errors import InvalidInput
from runner.model.bundles import MANIFEST
from runner.model.documents import suggestion
from runner.model.events import Event
from runner.model.text import dumps, loads
from runner.runtime.memory import in_memory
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

    def __post_init__(self) -> None:
        self._events: list[tuple[Event, float]] = []
        self._state = MemoryTable(STATE)
        self._steps = MemoryTable(STEPS)
        self._last: tuple[Event, dict[str, Any], LocalResult] | None = None
        self.state = FakeState(self._state, SYSTEM_CLOCK, self._harness.wait)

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
    ) -> LocalResult:
        """One attempt. The defaults are `events/<type>.json` and `iparams.json`."""
        app = self._loaded()
        if event is UNSET:
            body, content_type = self._sample(type)
        elif isinstance(event, bytes):
            body = event
        else:
            body = dumps(event)
        sent = app.event(type, body, content_type, source)
        return self._attempt(sent, app.iparams(iparams), run_id=None, attempt=1)

    def retry(self) -> LocalResult:
        """The last run's next attempt, which keeps its finished steps."""
        if self._last is None:
            raise InvalidInput("Call app.run() first.")
        event, iparams, result = self._last
        return self._attempt(event, iparams, result.run_id, result.attempt + 1)

    def play(self, fixture: str | PathLike[str]) -> LocalResult:
        """Run against a file from `hookrunner pull`. The path is from the test or the app."""
        places = [self._folder / fixture, self._loaded().path / fixture, Path(fixture)]
        path = next((each for each in places if each.exists()), places[0])
        return self._harness.wait(self._loaded().play(files.read_fixture(path)))

    def _attempt(
        self, event: Event, iparams: dict[str, Any], run_id: str | None, attempt: int
    ) -> LocalResult:
        services = in_memory(self.http, collect(self.tools), self.rules, self._events)
        services = replace(services, state=self._state, steps=self._steps)
        result = self._harness.wait(self._loaded().run(event, iparams, services, run_id, attempt))
        self._last = (event, iparams, result)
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
