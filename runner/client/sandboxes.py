"""The calls about workbench sandboxes, and a sandbox as an object that cleans up after itself."""

from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar

from runner.client.calls import Awaiting, Blocking, Call, call, delete, endpoint, raw
from runner.errors import NotFound
from runner.model import sandboxes as models
from runner.model.base import Page
from runner.model.outcome import LogEntry
from runner.model.sandboxes import Explanation, FileView, SandboxView
from runner.model.text import dumps, loads

if TYPE_CHECKING:
    from runner.client.clients import AsyncClient, Client

T = TypeVar("T")
_ONE = "/sandboxes/{}"


class SandboxEndpoints:
    @endpoint
    def create_sandbox(self, /, **options: Any) -> Call[SandboxView]:
        """`options` are the fields of `POST /v1/sandboxes`, such as `timeout` and `policy`."""
        return call(SandboxView, "POST", "/sandboxes").sending(**options)

    @endpoint
    def explain_sandbox(self, /, **options: Any) -> Call[Explanation]:
        return call(Explanation, "POST", "/sandboxes/explain").sending(**options)

    @endpoint
    def sandboxes(
        self,
        *,
        status: str | None = None,
        task_id: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Call[Page[SandboxView]]:
        return call(Page[SandboxView], "GET", "/sandboxes").where(
            status=status, task_id=task_id, limit=limit, cursor=cursor
        )

    @endpoint
    def sandbox_stats(self) -> Call[models.SandboxStats]:
        return call(models.SandboxStats, "GET", "/sandboxes/stats")

    @endpoint
    def clean_up_sandboxes(self, *, older_than: float | str = 3600) -> Call[int]:
        return (
            call(models.Removed, "POST", "/sandboxes/cleanup")
            .sending(older_than=older_than)
            .then(lambda x: x.removed)
        )


class _OneSandbox:
    def __init__(self, id: str | None, options: dict[str, Any]) -> None:
        self.id, self._options = id or "", options

    @endpoint
    def get(self) -> Call[SandboxView]:
        return call(SandboxView, "GET", _ONE, self.id)

    @endpoint
    def is_alive(self) -> Call[bool]:
        return call(models.Liveness, "GET", _ONE + "/alive", self.id).then(lambda x: x.alive)

    @endpoint
    def start(self) -> Call[SandboxView]:
        return call(SandboxView, "PUT", _ONE + "/start", self.id)

    @endpoint
    def complete(self, result: Any = None) -> Call[SandboxView]:
        return call(SandboxView, "PUT", _ONE + "/complete", self.id).sending(result=result)

    @endpoint
    def fail(self, error: str | None = None) -> Call[SandboxView]:
        return call(SandboxView, "PUT", _ONE + "/fail", self.id).sending(error=error)

    @endpoint
    def delete(self) -> Call[SandboxView]:
        return call(SandboxView, "DELETE", _ONE, self.id)

    @endpoint
    def add_log(self, message: str, *, level: str = "info") -> Call[LogEntry]:
        return call(LogEntry, "POST", _ONE + "/logs", self.id).sending(message=message, level=level)

    @endpoint
    def logs(self, *, limit: int = 1000) -> Call[list[LogEntry]]:
        return (
            call(Page[LogEntry], "GET", _ONE + "/logs", self.id)
            .where(limit=limit)
            .then(lambda x: x.items)
        )

    @endpoint
    def files(self) -> Call[list[FileView]]:
        return call(Page[FileView], "GET", _ONE + "/files", self.id).then(lambda x: x.items)

    @endpoint
    def upload(self, path: str, content: bytes | str) -> Call[FileView]:
        data = content.encode() if isinstance(content, str) else content
        return call(FileView, "PUT", _ONE + "/files/{}", self.id, path).carrying(
            data, "application/octet-stream"
        )

    @endpoint
    def download(self, path: str) -> Call[bytes]:
        return raw("GET", _ONE + "/files/{}", self.id, path)

    @endpoint
    def delete_file(self, path: str) -> Call[None]:
        return delete(_ONE + "/files/{}", self.id, path)

    @endpoint
    def install(self, *packages: str) -> Call[SandboxView]:
        return call(SandboxView, "POST", _ONE + "/packages", self.id).sending(packages=packages)

    @endpoint
    def explain_permissions(self, /, **constraints: Any) -> Call[Explanation]:
        return call(Explanation, "POST", _ONE + "/permissions/explain", self.id).sending(
            constraints=constraints
        )

    @endpoint
    def apply_permissions(self, /, **constraints: Any) -> Call[Explanation]:
        return call(Explanation, "POST", _ONE + "/permissions/apply", self.id).sending(
            constraints=constraints
        )

    def _execution(
        self, code: str, timeout: float | str | None, event: Any, iparams: Any
    ) -> Call[bytes]:
        body = None if event is None else dumps(event).decode()
        return raw("POST", _ONE + "/execute", self.id).sending(
            code=code, timeout=timeout, event=body, iparams=iparams
        )


class RemoteSandbox(_OneSandbox, Blocking):
    """Entering it creates the sandbox, unless it was given an ID. Leaving deletes it."""

    def __init__(self, client: "Client", id: str | None, options: dict[str, Any]) -> None:
        super().__init__(id, options)
        self._client = client

    def _perform(self, call: Call[T]) -> T:
        return self._client._perform(call)

    def execute(
        self,
        code: str,
        *,
        timeout: float | str | None = None,
        event: Any = None,
        iparams: Any = None,
    ) -> Iterator[dict[str, Any]]:
        """The lines as they happen, once you iterate. With `event`, it calls `handler`."""
        return map(loads, self._client._lines(self._execution(code, timeout, event, iparams)))

    def __enter__(self) -> Self:
        self.id = self.id or self._client.create_sandbox(**self._options).id
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.delete()
        except NotFound:
            pass


class AsyncRemoteSandbox(_OneSandbox, Awaiting):
    """As RemoteSandbox, for `async with`."""

    def __init__(self, client: "AsyncClient", id: str | None, options: dict[str, Any]) -> None:
        super().__init__(id, options)
        self._client = client

    def _perform(self, call: Call[T]) -> Awaitable[T]:
        return self._client._perform(call)

    def execute(
        self,
        code: str,
        *,
        timeout: float | str | None = None,
        event: Any = None,
        iparams: Any = None,
    ) -> AsyncIterator[dict[str, Any]]:
        return (
            loads(line)
            async for line in self._client._lines(self._execution(code, timeout, event, iparams))
        )

    async def __aenter__(self) -> Self:
        self.id = self.id or (await self._client.create_sandbox(**self._options)).id
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.delete()
        except NotFound:
            pass
