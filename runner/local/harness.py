"""What the `app` fixture of `runner.testing` is made of."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator, MutableMapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from runner.capabilities.memory import in_memory
from runner.capabilities.state import live_record, state_prefix
from runner.capabilities.toolbox import collect
from runner.capabilities.transport import framed_reply
from runner.errors import InvalidInput
from runner.local import files
from runner.local.app import LocalApp, LocalResult, local_executor
from runner.model.base import FORMAT
from runner.model.bundles import MANIFEST
from runner.model.documents import suggestion
from runner.model.events import Event
from runner.model.manifest import matches_any
from runner.model.names import digest
from runner.model.text import dumps, loads
from runner.sandbox.job import Interruption, Refusal
from runner.settings import load_settings
from runner.store.table import MemoryTable, Table

T = TypeVar("T")
Wait = Callable[[Coroutine[Any, Any, Any]], Any]
_STATE = state_prefix("local", "local")
_UNSET: Any = object()


@dataclass(frozen=True)
class HttpCall:
    method: str
    url: str
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes

    @property
    def json(self) -> Any:
        return loads(self.body)


class FakeHttp:
    """Replies for one method and URL are given in order, and the last one repeats."""

    def __init__(self) -> None:
        self.calls: list[HttpCall] = []
        self._replies: dict[tuple[str, str], list[Any]] = {}
        self._repeating: set[tuple[str, str]] = set()

    def respond(
        self,
        method: str,
        url: str,
        *,
        status: int = 200,
        json: Any = _UNSET,
        text: str = "",
        headers: dict[str, str] | None = None,
    ) -> None:
        """`url` may be a shell-style pattern, and may leave out the query."""
        body, kind = (
            (text.encode(), "text/plain; charset=utf-8")
            if json is _UNSET
            else (dumps(json), "application/json")
        )
        given = {"content-type": kind} | {
            name.lower(): value for name, value in (headers or {}).items()
        }
        self._add(method, url, framed_reply(method.upper(), status, "", list(given.items()), body))

    def fail(self, method: str, url: str, *, timeout: bool = False) -> None:
        """The call meets a refused connection, or a timeout."""
        self._add(
            method,
            url,
            Refusal("read_timeout" if timeout else "connect", "The fake network failed."),
        )

    def _add(self, method: str, url: str, reply: Any) -> None:
        route = (method.upper(), url)
        if route in self._repeating:  # it has had its turn
            self._repeating.remove(route)
            del self._replies[route]
        self._replies.setdefault(route, []).append(reply)

    async def send(
        self, method: str, url: str, headers: list[tuple[str, str]], body: bytes, timeout: float
    ) -> dict[str, Any]:
        self.calls.append(
            HttpCall(method, url, {name.lower(): value for name, value in headers}, body)
        )
        for route, replies in reversed(self._replies.items()):
            if route[0] == method and any(
                matches_any(x, [route[1]]) for x in (url, url.partition("?")[0])
            ):
                if len(replies) == 1:
                    self._repeating.add(route)
                reply = replies.pop(0) if len(replies) > 1 else replies[0]
                if isinstance(reply, Refusal):
                    raise reply
                return dict(reply)
        raise Interruption(
            "internal", f'No reply is set up. Add app.http.respond("{method}", "{url}").'
        )


class FakeState(MutableMapping[str, Any]):
    """The installation's state, as a dict."""

    def __init__(self, table: Table, wait: Wait) -> None:
        self._table, self._wait = table, wait

    def _values(self) -> dict[str, Any]:
        async def read() -> list[Any]:
            return [live_record(data) async for _, data, _ in self._table.items(">")]

        return {record["key"]: record["value"] for record in self._wait(read()) if record}

    def __getitem__(self, key: str) -> Any:
        return self._values()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        record = {"format": FORMAT, "key": key, "value": value, "expires": None, "secret": False}
        self._wait(self._table.put(f"{_STATE}.{digest(key)}", record))

    def __delitem__(self, key: str) -> None:
        self._wait(self._table.remove(f"{_STATE}.{digest(key)}"))

    def __iter__(self) -> Iterator[str]:
        return iter(self._values())

    def __len__(self) -> int:
        return len(self._values())

    def __repr__(self) -> str:
        return repr(self._values())


@dataclass(frozen=True)
class Emitted:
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
        self._state, self._steps = MemoryTable(), MemoryTable()
        self._last: tuple[Event, dict[str, Any], LocalResult] | None = None
        self.state = FakeState(self._state, self._harness.wait)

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
        return self._loaded().event(type, *self._sample(type)).parsed()

    def _sample(self, type: str) -> tuple[bytes, str]:
        found = files.samples(self._loaded().path)
        if type not in found:
            raise InvalidInput(f"There is no events/{type}.json. {suggestion(type, list(found))}")
        return files.read_event(found[type])

    def run(
        self,
        type: str,
        event: Any = _UNSET,
        *,
        iparams: dict[str, Any] | None = None,
        source: str | None = None,
        content_type: str = "",
    ) -> LocalResult:
        """One attempt. The defaults are `events/<type>.json` and `iparams.json`."""
        app = self._loaded()
        body = (
            (event if isinstance(event, bytes) else dumps(event), content_type)
            if event is not _UNSET
            else self._sample(type)
        )
        return self._attempt(app.event(type, *body, source), app.iparams(iparams), None, 1)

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
        services.state, services.steps = self._state, self._steps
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
        root = next((folder for folder in test.parents if files.named(folder, MANIFEST)), None)
        return App(self, test.parent, self.load(root) if root else None)
