"""The worker's side of the workbench: it keeps each sandbox's folder, and runs its code."""

import asyncio
import io
import os
import secrets
import shutil
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.capabilities.context import Services
from runner.errors import Conflict, HookrunnerError, LimitReached, NotFound
from runner.model.base import dumps, new_id
from runner.model.documents import read_text
from runner.model.events import PLATFORM, Event, is_credential
from runner.model.outcome import LogEntry, Outcome
from runner.programs.library import Library
from runner.sandbox import folders
from runner.sandbox.job import Files
from runner.settings import Settings
from runner.standalone import Extras, Policy, Sandbox
from runner.store.connection import Store
from runner.store.table import MemoryTable
from runner.workbench import files
from runner.workbench.policy import inside, network_rules, workspace_of

TENANT = "_workbench"
"""What rules and tools see. No real tenant can have this name."""
TRANSFER_SECONDS = 300
_RUNS_AT_ONCE, _RUNS_IN_A_SANDBOX = 64, 8
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
Send = Callable[[Any], Awaitable[None]]


async def hand_over(store: Store, data: bytes) -> str:
    """Content goes between processes by way of the store, since it may not fit in a message."""
    name = f"transfers.{secrets.token_hex(12)}"
    await store.files.put(name, data, TRANSFER_SECONDS)
    return name


async def take_over(store: Store, name: str) -> bytes:
    data = await store.files.get(name)
    await store.files.remove(name)
    return data


@dataclass
class _Place:
    folder: str
    expiry: asyncio.TimerHandle
    runs: set["asyncio.Task[Outcome]"] = field(default_factory=set)


class _WorkerSandbox(Sandbox):
    """`runner.Sandbox`, on the worker's own snapshots, connections, tools and rules."""

    def __init__(self, library: Library, services: Services) -> None:
        super().__init__()
        self._executor = library.executor
        self._shared = services

    def _services_for(self, policy: Policy) -> Services:
        own = replace(self._services, state=MemoryTable(), steps=MemoryTable())
        shared = self._shared
        return replace(
            own, transport=shared.transport, tools=shared.tools, governor=shared.governor
        )

    async def run(
        self, policy: Policy, code: str, event: Event | None, iparams: Any, extras: Extras
    ) -> Outcome:
        call = "script" if event is None else "handler:handler"
        event = event or Event(TENANT, "script", PLATFORM, "", new_id("sbx"))
        hidden = [
            v
            for k, v in (extras.env or {}).items()
            if is_credential(k) or k.upper().endswith("KEY")
        ]
        return await self._run(policy, code, call, event, iparams, hidden, extras)


class Bench:
    def __init__(
        self, store: Store, library: Library, services: Services, settings: Settings, root: Path
    ) -> None:
        self._store, self._library, self._settings = store, library, settings
        self._sandbox = _WorkerSandbox(library, services)
        self._root = str(root.resolve())
        self._address = secrets.token_hex(8)
        self._places: dict[str, _Place] = {}
        self._slots = asyncio.Semaphore(_RUNS_AT_ONCE)

    async def start(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)
        os.makedirs(self._root, mode=0o700)
        await self._store.calls.offer("workbench.any", self._create)
        await self._store.calls.offer(f"workbench.{self._address}", self._answer)

    def stop(self) -> None:
        for id in list(self._places):
            self._drop(id)

    async def _create(self, request: dict[str, Any], _: Send) -> str:
        id = request["id"]
        os.mkdir(folder := os.path.join(self._root, id))
        expiry = asyncio.get_running_loop().call_later(
            request["expires"] - time.time(), self._drop, id
        )
        self._places[id] = _Place(folder, expiry)
        return self._address

    def _drop(self, id: str) -> None:
        if place := self._places.pop(id, None):
            place.expiry.cancel()
            for run in place.runs:
                run.cancel()
            asyncio.get_running_loop().run_in_executor(None, _remove, place.folder)

    async def _answer(self, request: dict[str, Any], send: Send) -> Any:
        if request["do"] == "ping":
            return True
        if request["do"] == "drop":
            return self._drop(request["id"])
        if (place := self._places.get(request["id"])) is None:
            raise NotFound("The sandbox's files are gone: it was deleted, or passed its timeout.")
        match request["do"]:
            case "execute":
                return await self._execute(place, request, send)
            case "stop":
                return [run.cancel() for run in place.runs]
            case "packages":
                return bool(await self._library.packages(request["wheels"]))
            case "list":
                found = await asyncio.to_thread(folders.regular_files, place.folder)
                listed = dumps(
                    [{"path": path, "size": each.st_size} for path, each in found.items()]
                )
                return await hand_over(self._store, listed)
            case "read":
                data = await asyncio.to_thread(files.read, place.folder, request["path"])
                return await hand_over(self._store, data)
            case "write":
                data, quota = (
                    await take_over(self._store, request["blob"]),
                    self._settings.sandbox_quota,
                )
                return await asyncio.to_thread(
                    files.write, place.folder, request["path"], data, quota
                )
            case "delete":
                return await asyncio.to_thread(files.delete, place.folder, request["path"])
        raise Conflict("This worker is of an older release. Upgrade it.")

    def _grant(
        self, folder: str, policy: dict[str, Any], deletes: bool
    ) -> tuple[Files, dict[str, str]]:
        mode, grants, env = "write" if deletes else "keep", [], dict[str, str]()
        shared, limit = [(self._root, "write")], self._settings.sandbox_quota
        link = Path(folder, "workspace")
        if link.is_symlink():
            link.unlink()
        if policy["workspace"] is not None:
            root = workspace_of(self._settings, policy["workspace"]).resolve()
            if not link.exists():
                link.symlink_to(root)
            for name, access in (("read_only_paths", "read"), ("read_write_paths", mode)):
                grants += [(str(inside(root, path, name)), access) for path in policy[name]]
            shared.append((str(root), "write"))
            limit += folders.usage([path for path, access in grants if access != "read"])[0]
            if policy["env_file"]:
                env = _read_env(inside(root, policy["env_file"], "env_file"))
        return Files(folder, ((folder, mode), *grants), tuple(shared), limit), env

    async def _execute(self, place: _Place, request: dict[str, Any], send: Send) -> dict[str, Any]:
        if len(place.runs) >= _RUNS_IN_A_SANDBOX:
            raise LimitReached(f"A sandbox runs at most {_RUNS_IN_A_SANDBOX} executions at once.")
        policy, event = request["policy"], None
        if request["event"] is not None:
            about = request["event"]
            event = Event(TENANT, body=await take_over(self._store, about.pop("blob")), **about)
        granted, env = self._grant(place.folder, policy, request["deletes"])
        lines: asyncio.Queue[LogEntry | None] = asyncio.Queue()
        tools = None if "tools" in policy["capabilities"] else ()
        extras = Extras(
            granted, await self._library.packages(request["wheels"]), env, tools, lines.put_nowait
        )
        limits = Policy(
            timeout=request["timeout"], memory=policy["memory"], network=network_rules(policy)
        )
        before = _pictures(place.folder)

        async def run() -> Outcome:
            async with self._slots:
                return await self._sandbox.run(
                    limits, request["code"], event, request["iparams"], extras
                )

        task = asyncio.create_task(run())
        place.runs.add(task)
        task.add_done_callback(place.runs.discard)
        task.add_done_callback(lambda _: lines.put_nowait(None))
        try:
            while entry := await lines.get():
                await send({"text": entry.message + "\n"})
                await self._log(request["id"], entry)
        finally:
            task.cancel()
        outcome = (
            Outcome.failure("terminated", "The sandbox was stopped.")
            if task.cancelled()
            else task.result()
        )
        return {
            "result": outcome.result,
            "error": outcome.error,
            "exit_code": outcome.exit_code,
            "dropped": outcome.dropped,
            "pictures": [path for path, _ in sorted(_pictures(place.folder) - before)][:20],
        }

    async def _log(self, id: str, entry: LogEntry) -> None:
        try:
            await self._store.feeds.add(f"sandboxes.{id}", entry)
        except HookrunnerError:
            pass  # the caller has the line


def _remove(folder: str) -> None:
    try:
        shutil.rmtree(folder, ignore_errors=True)
    except RecursionError:
        pass  # the root is cleared at the next start


def _pictures(folder: str) -> set[tuple[str, int]]:
    found = folders.regular_files(folder).items()
    return {(path, each.st_mtime_ns) for path, each in found if path.lower().endswith(_PICTURES)}


def _read_env(file: Path) -> dict[str, str]:
    from dotenv import dotenv_values

    text = read_text(file.read_bytes()[: 1 << 20], file.name) if file.is_file() else ""
    # No interpolation: it would read the worker's own environment.
    values = dotenv_values(stream=io.StringIO(text), interpolate=False)
    return {name: value or "" for name, value in values.items()}
