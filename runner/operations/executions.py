"""What is done inside a workbench sandbox: running code, moving files, installing packages."""

import asyncio
import base64
import mimetypes
import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from runner.devtools.workbench.bench import TENANT
from runner.devtools.workbench.files import names_in
from runner.devtools.workbench.layers import check_ceiling
from runner.devtools.workbench.transfers import hand_over, take_over
from runner.errors import Conflict, Forbidden, HookrunnerError, InvalidInput, Unavailable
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


def _last_lines(ending: dict[str, Any], handled: bool) -> Iterator[dict[str, Any]]:
    if dropped := ending.get("dropped"):
        yield {"text": f"[{dropped:,} more lines were dropped, past the log limits]\n"}
    fault = ending["error"]
    if fault is None:
        if handled:
            yield {"result": ending["result"]}
    elif handled or not re.fullmatch(r"SystemExit: -?\d+", fault["message"]):
        yield {
            "error": fault["message"],
            "kind": fault["kind"],
            "traceback": fault.get("traceback"),
        }
    timed_out = fault is not None and fault["kind"] == "timeout"
    yield {"exit_code": ending["exit_code"], "timed_out": timed_out}


class Executions(Operation):
    def __init__(self, parts: Parts, sandboxes: Sandboxes, history: History) -> None:
        super().__init__(parts)
        self._sandboxes, self._history = sandboxes, history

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
        """The kernel cannot ask about each path, so any rule against deleting stops it all."""
        rules = read_rules(self._governor.rules_text)
        guarded = any(
            x.action == "delete_files" and x.effect != "allow" and x.covers(TENANT, "sandbox")
            for x in rules
        )
        return "delete_files" in sandbox.policy["capabilities"] and not guarded

    async def _event(self, actor: Actor, request: Execute) -> dict[str, Any] | None:
        if request.event_number is not None:
            event = await self._history.event(actor, request.event_number)
        elif request.event is not None:
            event = Event(
                TENANT,
                "sample",
                PLATFORM,
                new_id("evt"),
                "",
                request.event.encode("utf-8", "replace"),
            )
        else:
            return None
        about = {
            name: getattr(event, name)
            for name in ("type", "source", "id", "content_type", "headers")
        }
        return about | {
            "correlation_id": new_id("sbx"),
            "blob": await hand_over(self._store, event.body),
        }

    async def execute(
        self, actor: Actor, id: str, request: Execute
    ) -> AsyncIterator[dict[str, Any]]:
        """Checks all that it can first, and then gives the lines as they happen."""
        sandbox = await self._usable(actor, id)
        if request.timeout > self._settings.max_timeout:
            raise InvalidInput(f"timeout: at most {show_duration(self._settings.max_timeout)}.")
        check_size("iparams", request.iparams)
        check_ceiling(self._settings, Explanation(policy=sandbox.policy, origins=sandbox.origins))
        await self._enforce(actor, "execute_code", command=request.code)
        order = request.model_dump(include={"code", "timeout", "iparams"}) | {
            "execution": new_id("exe"),
            "event": await self._event(actor, request),
            "policy": sandbox.policy,
            "wheels": sandbox.wheels,
            "deletes": self._code_may_delete(sandbox),
        }
        if sandbox.status == "ready":
            await self._sandboxes.change(sandbox, _USABLE, status="running")
        lines = self._lines(sandbox, order)
        await anext(lines)  # the worker's own refusals come first, and so can be a status
        return lines

    async def _lines(
        self, sandbox: StoredSandbox, order: dict[str, Any]
    ) -> AsyncIterator[dict[str, Any]]:
        lines: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        call = asyncio.create_task(self._call(sandbox, order, lines.put_nowait))
        call.add_done_callback(lambda _: lines.put_nowait(None))
        begun = False
        try:
            while (line := await self._next(sandbox, lines)) is not None:
                begun = True
                yield line
            ending = call.result()
        except HookrunnerError as error:
            if not begun:
                raise
            ending = {"error": {"kind": "internal", "message": error.message}, "exit_code": 1}
        finally:
            call.cancel()
        for path in ending.get("pictures", ()):
            yield await self._picture(sandbox, path)
        for line in _last_lines(ending, handled=order["event"] is not None):
            yield line

    async def _call(
        self, sandbox: StoredSandbox, order: dict[str, Any], on_line: Callable[[Any], None]
    ) -> Any:
        try:
            patience = order["timeout"] + 120
            return await self._sandboxes.ask(sandbox, "execute", patience, on_line, **order)
        except asyncio.CancelledError:  # the caller hung up
            await self._sandboxes.tell(sandbox, "stop", execution=order["execution"])
            raise

    async def _next(self, sandbox: StoredSandbox, lines: "asyncio.Queue[Any]") -> Any:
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
        return await take_over(self._store, await self._sandboxes.ask(sandbox, "read", path=path))

    async def _with_files(self, actor: Actor, id: str) -> StoredSandbox:
        sandbox = await self._sandboxes.find(actor, id, "read code")
        dropped = sandbox.status == "terminated" or sandbox.expires_at <= self._clock.utc()
        if dropped or not (
            sandbox.status in _USABLE or await self._sandboxes.tell(sandbox, "ping")
        ):
            raise Conflict(f"The sandbox is {sandbox.status}, and its files are gone.")
        return sandbox

    async def files(self, actor: Actor, id: str) -> Page[FileView]:
        blob = await self._sandboxes.ask(await self._with_files(actor, id), "list")
        return Page(items=[FileView(**each) for each in loads(await take_over(self._store, blob))])

    async def download(self, actor: Actor, id: str, path: str) -> bytes:
        return await self._read(await self._with_files(actor, id), path)

    async def upload(self, actor: Actor, id: str, path: str, data: bytes) -> FileView:
        sandbox, path = await self._usable(actor, id), "/".join(names_in(path))
        await self._sandboxes.ask(
            sandbox, "write", path=path, blob=await hand_over(self._store, data)
        )
        return FileView(path=path, size=len(data))

    async def delete_file(self, actor: Actor, id: str, path: str) -> None:
        sandbox, path = await self._usable(actor, id, "delete_files"), "/".join(names_in(path))
        inside = [
            x.path for x in (await self.files(actor, id)).items if x.path.startswith(path + "/")
        ]
        paths = [path, *inside]
        await self._enforce(
            actor,
            "delete_files",
            path=paths if inside else path,
            count=len(inside) or 1,
            sandbox=id,
        )
        await self._sandboxes.ask(sandbox, "delete", path=path)

    async def install(self, actor: Actor, id: str, packages: list[str]) -> SandboxView:
        sandbox = await self._usable(actor, id, "install_packages")
        changes = await self._sandboxes.with_packages(sandbox, packages)
        return (await self._sandboxes.change(sandbox, _USABLE, **changes)).view()
