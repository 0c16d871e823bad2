"""What is done inside a workbench sandbox: running code, moving files, installing packages."""

import asyncio
import base64
import mimetypes
import re
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from runner.devtools.workbench.bench import TENANT
from runner.devtools.workbench.files import names_in
from runner.devtools.workbench.layers import check_ceiling
from runner.devtools.workbench.messages import (
    AppTrial,
    Ending,
    EndingError,
    ExecuteOrder,
    OrderEvent,
)
from runner.devtools.workbench.transfers import hand_over, take_over
from runner.errors import Conflict, Forbidden, HookrunnerError, InvalidInput, NotFound, Unavailable
from runner.model.base import Page
from runner.model.events import PLATFORM, Event
from runner.model.names import new_id
from runner.model.rules import read_rules
from runner.model.sandboxes import Execute, Explanation, FileView, SandboxView, StoredSandbox
from runner.model.text import loads
from runner.model.units import show_duration
from runner.operations.access import Actor
from runner.operations.history import History
from runner.operations.parts import Operation, Parts
from runner.operations.sandboxes import ORPHANED, Sandboxes, check_size
from runner.runtime.governance.governor import Asker

_USABLE = ("ready", "running")
_PING_SECONDS = 3
_GRACE_SECONDS = 120
"""How long past an execution's own timeout the worker's answer is waited for."""
_EXIT_WITH_CODE = re.compile(r"SystemExit: -?\d+")


@dataclass(frozen=True)
class AppModule:
    """Says that an execution's code is an edit of one file of a deployed app."""

    app: str
    version: int
    file: str
    call: str
    event_type: str
    """Of a sample event."""


def _last_lines(ending: Ending, called_handler: bool) -> Iterator[dict[str, Any]]:
    """The lines that close an execution's output."""
    if dropped := ending.get("dropped"):
        yield {"text": f"[{dropped:,} more lines were dropped, past the log limits]\n"}
    fault = ending["error"]
    if fault is None:
        if called_handler:
            yield {"result": ending["result"]}
    # When a script exits with a number, the exit code says it all.
    elif called_handler or not _EXIT_WITH_CODE.fullmatch(fault["message"]):
        yield {
            "error": fault["message"],
            "kind": fault["kind"],
            "traceback": fault.get("traceback"),
        }
    timed_out = fault is not None and fault["kind"] == "timeout"
    yield {"exit_code": ending["exit_code"], "timed_out": timed_out}


class Executions(Operation):
    """Checks what a caller wants done in a sandbox, and has the sandbox's worker do it."""

    def __init__(self, parts: Parts, sandboxes: Sandboxes, history: History) -> None:
        super().__init__(parts)
        self._sandboxes = sandboxes
        self._history = history

    async def _usable(self, actor: Actor, id: str, capability: str | None = None) -> StoredSandbox:
        sandbox = await self._sandboxes.find(actor, id)
        if sandbox.status not in _USABLE:
            raise Conflict(
                f"The sandbox is {sandbox.status}. {sandbox.error or 'Create a new one.'}"
            )
        if capability is not None and capability not in sandbox.policy["capabilities"]:
            raise Forbidden(f"This sandbox's policy lacks the capability {capability!r}.")
        return sandbox

    async def _enforce(self, actor: Actor, action: str, **context: Any) -> None:
        await self._governor.enforce(action, context, Asker(actor.name, TENANT, "sandbox"))

    def _code_may_delete(self, sandbox: StoredSandbox) -> bool:
        """Whether code in the sandbox may delete files.

        The kernel cannot ask about each path, so any rule against deleting forbids all of it.
        """
        guarded = any(
            rule.action == "delete_files"
            and rule.effect != "allow"
            and rule.covers(TENANT, "sandbox")
            for rule in read_rules(self._governor.rules_text)
        )
        return "delete_files" in sandbox.policy["capabilities"] and not guarded

    def _trial(self, actor: Actor, module: AppModule) -> AppTrial:
        """The code may use the tools that a review has granted the app, as in a test tenant."""
        actor.require("read code", app=module.app)
        versions = self._catalog.versions
        if (version := versions.get(module.app, module.version)) is None:
            raise NotFound(f"{module.app} has no version {module.version}.")
        version.check_understood()
        reviewed = [each for each in versions.within(module.app).values() if each.approved]
        granted = {tool for each in reviewed for tool in each.manifest.tools}
        ceiling = self._settings.sandbox_ceiling.capabilities
        if ceiling is not None and "tools" not in ceiling:
            granted = set()
        return AppTrial(
            version=version.model_dump(mode="json", exclude_unset=True),
            file=module.file,
            call=module.call,
            tools=[tool for tool in version.manifest.tools if tool in granted],
        )

    async def _event(self, actor: Actor, request: Execute, type: str) -> OrderEvent | None:
        """The stored or sample event that the request gives, if it gives one."""
        if request.event_number is not None:
            event = await self._history.event(actor, request.event_number)
        elif request.event is not None:
            event = Event(
                tenant=TENANT,
                type=type,
                source=PLATFORM,
                id=new_id("evt"),
                correlation_id="",
                body=request.event.encode("utf-8", "replace"),
            )
        else:
            return None
        return OrderEvent(
            type=event.type,
            source=event.source,
            id=event.id,
            content_type=event.content_type,
            headers=event.headers,
            query=event.query,
            correlation_id=new_id("sbx"),
            blob=await hand_over(self._store, event.body),
        )

    async def execute(
        self, actor: Actor, id: str, request: Execute, module: AppModule | None = None
    ) -> AsyncIterator[dict[str, Any]]:
        """Runs code, and gives its output as it comes. Refusals are raised before any line."""
        sandbox = await self._usable(actor, id)
        if request.timeout > self._settings.max_timeout:
            raise InvalidInput(f"timeout: at most {show_duration(self._settings.max_timeout)}.")
        check_size("iparams", request.iparams)
        check_ceiling(self._settings, Explanation(policy=sandbox.policy, origins=sandbox.origins))
        await self._enforce(actor, "execute_code", command=request.code)
        order = ExecuteOrder(
            code=request.code,
            timeout=request.timeout,
            iparams=request.iparams,
            execution=new_id("exe"),
            event=await self._event(actor, request, module.event_type if module else "sample"),
            policy=sandbox.policy,
            wheels=sandbox.wheels,
            deletes=self._code_may_delete(sandbox),
        )
        if module is not None:
            order["app"] = self._trial(actor, module)
        if sandbox.status == "ready":
            await self._sandboxes.change(sandbox, _USABLE, status="running")
        lines = self._lines(sandbox, order)
        # The worker's first item is empty, and says that it accepted the order. Waiting for it
        # here lets a refusal become the response's HTTP status.
        await anext(lines)
        return lines

    async def _lines(
        self, sandbox: StoredSandbox, order: ExecuteOrder
    ) -> AsyncIterator[dict[str, Any]]:
        lines: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        call = asyncio.create_task(self._call(sandbox, order, lines.put_nowait))
        call.add_done_callback(lambda _: lines.put_nowait(None))
        begun = False
        try:
            while (line := await self._next_line(sandbox, lines)) is not None:
                begun = True
                yield line
            ending = call.result()
        except HookrunnerError as error:
            if not begun:
                raise
            fault = EndingError(kind="internal", message=error.message)
            ending = Ending(result=None, error=fault, exit_code=1)
        finally:
            call.cancel()
        for path in ending.get("pictures", ()):
            yield await self._picture(sandbox, path)
        for line in _last_lines(ending, called_handler=order["event"] is not None):
            yield line

    async def _call(
        self, sandbox: StoredSandbox, order: ExecuteOrder, on_line: Callable[[Any], None]
    ) -> Ending:
        patience = order["timeout"] + _GRACE_SECONDS
        try:
            ending: Ending = await self._sandboxes.ask(
                sandbox, "execute", patience, on_line, **order
            )
        except asyncio.CancelledError:  # the caller hung up
            await self._sandboxes.tell(sandbox, "stop", execution=order["execution"])
            raise
        return ending

    async def _next_line(
        self, sandbox: StoredSandbox, lines: "asyncio.Queue[dict[str, Any] | None]"
    ) -> dict[str, Any] | None:
        """Waits for a line, and pings the worker meanwhile so that its death is noticed."""
        while True:
            try:
                async with asyncio.timeout(_PING_SECONDS):
                    return await lines.get()
            except TimeoutError:
                if not await self._sandboxes.tell(sandbox, "ping"):
                    raise Unavailable(ORPHANED) from None

    async def _picture(self, sandbox: StoredSandbox, path: str) -> dict[str, Any]:
        try:
            picture = base64.b64encode(await self._read(sandbox, path)).decode()
        except HookrunnerError as error:
            return {"text": f"[{path} is not shown. {error.message}]\n"}
        return {"image": picture, "path": path, "media_type": mimetypes.guess_type(path)[0]}

    async def _read(self, sandbox: StoredSandbox, path: str) -> bytes:
        blob = await self._sandboxes.ask(sandbox, "read", path=path)
        return await take_over(self._store, blob)

    async def _with_files(self, actor: Actor, id: str) -> StoredSandbox:
        """The sandbox, provided that its files can still be read. They can outlast its end."""
        sandbox = await self._sandboxes.find(actor, id, "read code")
        if not await self._has_files(sandbox):
            raise Conflict(f"The sandbox is {sandbox.status}, and its files are gone.")
        return sandbox

    async def _has_files(self, sandbox: StoredSandbox) -> bool:
        if sandbox.status == "terminated" or sandbox.expires_at <= self._clock.utc():
            return False
        if sandbox.status in _USABLE:
            return True
        return await self._sandboxes.tell(sandbox, "ping")

    async def files(self, actor: Actor, id: str) -> Page[FileView]:
        sandbox = await self._with_files(actor, id)
        blob = await self._sandboxes.ask(sandbox, "list")
        listed = loads(await take_over(self._store, blob))
        return Page(items=[FileView(**file) for file in listed])

    async def download(self, actor: Actor, id: str, path: str) -> bytes:
        sandbox = await self._with_files(actor, id)
        return await self._read(sandbox, path)

    async def upload(self, actor: Actor, id: str, path: str, data: bytes) -> FileView:
        sandbox = await self._usable(actor, id)
        path = "/".join(names_in(path))
        blob = await hand_over(self._store, data)
        await self._sandboxes.ask(sandbox, "write", path=path, blob=blob)
        return FileView(path=path, size=len(data))

    async def delete_file(self, actor: Actor, id: str, path: str) -> None:
        sandbox = await self._usable(actor, id, "delete_files")
        path = "/".join(names_in(path))
        listed = await self.files(actor, id)
        # If the path is a folder, the rules are asked about each file beneath it too.
        beneath = [file.path for file in listed.items if file.path.startswith(path + "/")]
        await self._enforce(
            actor,
            "delete_files",
            path=[path, *beneath] if beneath else path,
            count=len(beneath) or 1,
            sandbox=id,
        )
        await self._sandboxes.ask(sandbox, "delete", path=path)

    async def install(self, actor: Actor, id: str, packages: list[str]) -> SandboxView:
        sandbox = await self._usable(actor, id, "install_packages")
        changes = await self._sandboxes.with_packages(sandbox, packages)
        sandbox = await self._sandboxes.change(sandbox, _USABLE, **changes)
        return sandbox.view()
