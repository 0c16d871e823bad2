"""One workbench sandbox, as an object that cleans up after itself."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Self, TypeVar

from runner.client.calls import Awaiting, Blocking, Call, call, delete, endpoint, raw
from runner.errors import NotFound
from runner.model import sandboxes as models
from runner.model.base import Page
from runner.model.outcome import LogEntry
from runner.model.sandboxes import Explanation, FileView, SandboxView
from runner.model.text import dumps, loads

T = TypeVar("T")
_SANDBOX = "/sandboxes/{}"


class _OneSandbox:
    """The calls about one sandbox, which the sync and the async class share."""

    def __init__(self, id: str | None) -> None:
        self.id = id or ""

    @endpoint
    def get(self) -> Call[SandboxView]:
        return call(SandboxView, "GET", _SANDBOX, self.id)

    @endpoint
    def is_alive(self) -> Call[bool]:
        liveness = call(models.Liveness, "GET", _SANDBOX + "/alive", self.id)
        return liveness.then(lambda answer: answer.alive)

    @endpoint
    def start(self) -> Call[SandboxView]:
        return call(SandboxView, "PUT", _SANDBOX + "/start", self.id)

    @endpoint
    def complete(self, result: Any = None) -> Call[SandboxView]:
        return call(SandboxView, "PUT", _SANDBOX + "/complete", self.id).sending(result=result)

    @endpoint
    def fail(self, error: str | None = None) -> Call[SandboxView]:
        return call(SandboxView, "PUT", _SANDBOX + "/fail", self.id).sending(error=error)

    @endpoint
    def delete(self) -> Call[SandboxView]:
        return call(SandboxView, "DELETE", _SANDBOX, self.id)

    @endpoint
    def add_log(self, message: str, *, level: str = "info") -> Call[LogEntry]:
        return call(LogEntry, "POST", _SANDBOX + "/logs", self.id).sending(
            message=message, level=level
        )

    @endpoint
    def logs(self, *, limit: int = 1000) -> Call[list[LogEntry]]:
        listing = call(Page[LogEntry], "GET", _SANDBOX + "/logs", self.id)
        return listing.where(limit=limit).then(lambda page: page.items)

    @endpoint
    def files(self) -> Call[list[FileView]]:
        listing = call(Page[FileView], "GET", _SANDBOX + "/files", self.id)
        return listing.then(lambda page: page.items)

    @endpoint
    def upload(self, path: str, content: bytes | str) -> Call[FileView]:
        data = content.encode() if isinstance(content, str) else content
        return call(FileView, "PUT", _SANDBOX + "/files/{}", self.id, path).carrying(
            data, "application/octet-stream"
        )

    @endpoint
    def download(self, path: str) -> Call[bytes]:
        return raw("GET", _SANDBOX + "/files/{}", self.id, path)

    @endpoint
    def delete_file(self, path: str) -> Call[None]:
        return delete(_SANDBOX + "/files/{}", self.id, path)

    @endpoint
    def install(self, *packages: str) -> Call[SandboxView]:
        return call(SandboxView, "POST", _SANDBOX + "/packages", self.id).sending(packages=packages)

    @endpoint
    def explain_permissions(self, /, **constraints: Any) -> Call[Explanation]:
        return call(Explanation, "POST", _SANDBOX + "/permissions/explain", self.id).sending(
            constraints=constraints
        )

    @endpoint
    def apply_permissions(self, /, **constraints: Any) -> Call[Explanation]:
        return call(Explanation, "POST", _SANDBOX + "/permissions/apply", self.id).sending(
            constraints=constraints
        )

    def _execute_call(
        self, code: str, timeout: float | str | None, event: Any, iparams: Any
    ) -> Call[bytes]:
        body = None if event is None else dumps(event).decode()
        return raw("POST", _SANDBOX + "/execute", self.id).sending(
            code=code, timeout=timeout, event=body, iparams=iparams
        )


class RemoteSandbox(_OneSandbox, Blocking):
    """A sandbox on the server.

    Entering it creates the sandbox, unless it was given an ID. Leaving deletes it.
    """

    def __init__(self, client: Blocking, id: str | None, create: Callable[[], SandboxView]) -> None:
        super().__init__(id)
        self._create = create
        self._client = client

    def _perform(self, call: Call[T]) -> T:
        return self._client._perform(call)

    def _stream_lines(self, call: Call[bytes]) -> Iterator[bytes]:
        return self._client._stream_lines(call)

    def execute(
        self,
        code: str,
        *,
        timeout: float | str | None = None,
        event: Any = None,
        iparams: Any = None,
    ) -> Iterator[dict[str, Any]]:
        """Run the code once you iterate, and yield each line of the answer as it comes.

        With `event`, it calls the code's `handler`.
        """
        lines = self._stream_lines(self._execute_call(code, timeout, event, iparams))
        return map(loads, lines)

    def __enter__(self) -> Self:
        if not self.id:
            created = self._create()
            self.id = created.id
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.delete()
        except NotFound:
            pass


class AsyncRemoteSandbox(_OneSandbox, Awaiting):
    """As RemoteSandbox, for `async with`."""

    def __init__(
        self, client: Awaiting, id: str | None, create: Callable[[], Awaitable[SandboxView]]
    ) -> None:
        super().__init__(id)
        self._create = create
        self._client = client

    def _perform(self, call: Call[T]) -> Awaitable[T]:
        return self._client._perform(call)

    def _stream_lines(self, call: Call[bytes]) -> AsyncIterator[bytes]:
        return self._client._stream_lines(call)

    def execute(
        self,
        code: str,
        *,
        timeout: float | str | None = None,
        event: Any = None,
        iparams: Any = None,
    ) -> AsyncIterator[dict[str, Any]]:
        lines = self._stream_lines(self._execute_call(code, timeout, event, iparams))
        return (loads(line) async for line in lines)

    async def __aenter__(self) -> Self:
        if not self.id:
            created = await self._create()
            self.id = created.id
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.delete()
        except NotFound:
            pass
