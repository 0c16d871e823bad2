"""The worker's side of the workbench: it keeps each sandbox's folder, and runs its code."""

import asyncio
import io
import os
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.devtools.workbench import files
from runner.devtools.workbench.layers import inside, network_rules, workspace_of
from runner.devtools.workbench.transfers import hand_over, take_over
from runner.errors import Conflict, HookrunnerError, LimitReached, NotFound
from runner.model.documents import read_text
from runner.model.events import PLATFORM, Event, is_credential
from runner.model.names import new_id
from runner.model.outcome import LogEntry, Outcome
from runner.model.text import dumps
from runner.runtime.context import Services
from runner.runtime.memory import in_memory
from runner.runtime.programs import Programs
from runner.runtime.standalone.permissions import Policy
from runner.runtime.standalone.snippets import HANDLER, SCRIPT, Snippet, Snippets
from runner.sandbox import folders
from runner.sandbox.job import Files
from runner.settings import Settings
from runner.store.collections import SANDBOX_LOGS
from runner.store.connection import Store

TENANT = "_workbench"
"""What rules and tools see. No real tenant can have this name."""
_RUNS_AT_ONCE, _RUNS_IN_A_SANDBOX = 64, 8
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
Send = Callable[[Any], Awaitable[None]]


@dataclass
class _Place:
    folder: str
    expiry: asyncio.TimerHandle
    runs: dict[str, "asyncio.Task[Outcome]"] = field(default_factory=dict)
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)

    def stop(self, only: str | None = None) -> None:
        for id, run in self.runs.items():
            if only in (None, id):
                run.cancel()


class Bench:
    def __init__(
        self, store: Store, programs: Programs, services: Services, settings: Settings, root: Path
    ) -> None:
        self._store, self._programs, self._settings = store, programs, settings
        self._snippets, self._services = Snippets(programs.executor), services
        self._root, self._quota = str(root.resolve()), settings.sandbox_quota
        self._address = secrets.token_hex(8)
        self._places: dict[str, _Place] = {}
        self._slots = asyncio.Semaphore(_RUNS_AT_ONCE)

    async def start(self) -> None:
        files.discard(self._root)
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
            request["expires"] - self._store.clock.now(), self._drop, id
        )
        self._places[id] = _Place(folder, expiry)
        return self._address

    def _drop(self, id: str) -> None:
        if place := self._places.pop(id, None):
            place.expiry.cancel()
            place.stop()
            asyncio.get_running_loop().run_in_executor(None, files.discard, place.folder)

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
                return place.stop(request.get("execution"))
            case "packages":
                return bool(await self._programs.packages(request["wheels"]))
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
                data, quota = await take_over(self._store, request["blob"]), self._quota
                async with place.writing:  # or racing uploads would pass the quota together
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
        shared, limit = [(self._root, "write")], self._quota
        workspace = policy["workspace"]
        root = None if workspace is None else workspace_of(self._settings, workspace).resolve()
        _link(Path(folder, "workspace"), root)
        if root is not None:
            for name, access in (("read_only_paths", "read"), ("read_write_paths", mode)):
                grants += [(str(inside(root, path, name)), access) for path in policy[name]]
            shared.append((str(root), "write"))
            limit += folders.usage([path for path, access in grants if access != "read"])[0]
            if policy["env_file"]:
                env = _read_env(inside(root, policy["env_file"], "env_file"))
        return Files(folder, ((folder, mode), *grants), tuple(shared), limit), env

    async def _execute(self, place: _Place, request: dict[str, Any], send: Send) -> dict[str, Any]:
        """Raises any refusal, or else sends an empty item, and then the lines."""
        if len(place.runs) >= _RUNS_IN_A_SANDBOX:
            raise LimitReached(f"A sandbox runs at most {_RUNS_IN_A_SANDBOX} executions at once.")
        # A run is stopped only once it is over the quota, so each further one could add to that.
        files.check_quota(place.folder, self._quota)
        before = _pictures(place.folder)
        lines: asyncio.Queue[LogEntry | None] = asyncio.Queue()
        task = asyncio.create_task(self._run(place.folder, request, lines.put_nowait))
        place.runs[request["execution"]] = task
        task.add_done_callback(lambda _: place.runs.pop(request["execution"]))
        task.add_done_callback(lambda _: lines.put_nowait(None))
        try:
            await send({})
            while entry := await lines.get():
                await send({"text": entry.message + "\n"})
                await self._log(request["id"], entry)
        finally:
            task.cancel()
        stopped = Outcome.failure("terminated", "The sandbox was stopped.")
        outcome = stopped if task.cancelled() else task.result()
        return {
            "result": outcome.result,
            "error": outcome.error,
            "exit_code": outcome.exit_code,
            "dropped": outcome.dropped,
            "pictures": [path for path, _ in sorted(_pictures(place.folder) - before)][:20],
        }

    async def _run(
        self, folder: str, request: dict[str, Any], watcher: Callable[[LogEntry], None]
    ) -> Outcome:
        policy, call = request["policy"], SCRIPT
        event = Event(TENANT, "script", PLATFORM, "", new_id("sbx"))
        if (about := request["event"]) is not None:
            body = await take_over(self._store, about.pop("blob"))
            event, call = Event(TENANT, body=body, **about), HANDLER
        packages = await self._programs.packages(request["wheels"])
        # The worker's own connections, tools and rules, with state that lasts for this run.
        tools = self._services.tools if "tools" in policy["capabilities"] else {}
        services = in_memory(self._services.transport, tools, clock=self._store.clock)
        services = replace(services, governor=self._services.governor)
        limits = Policy(
            timeout=request["timeout"], memory=policy["memory"], network=network_rules(policy)
        )
        async with self._slots:
            granted, env = self._grant(folder, policy, request["deletes"])
            hidden = [env[x] for x in env if is_credential(x) or x.upper().endswith("KEY")]
            snippet = Snippet(
                request["code"],
                call,
                event,
                request["iparams"],
                hidden,
                granted,
                packages,
                env,
                watcher,
            )
            return await self._snippets.run(snippet, limits, services)

    async def _log(self, id: str, entry: LogEntry) -> None:
        try:
            await self._store.feed(SANDBOX_LOGS).add(id, entry)
        except HookrunnerError:
            pass  # the caller has the line


def _link(link: Path, root: Path | None) -> None:
    """A link that is right stays, since another execution may be using it."""
    if link.is_symlink() and link.readlink() != root:
        link.unlink()
    if root is not None and not os.path.lexists(link):
        link.symlink_to(root)


def _pictures(folder: str) -> set[tuple[str, int]]:
    found = folders.regular_files(folder).items()
    return {(path, each.st_mtime_ns) for path, each in found if path.lower().endswith(_PICTURES)}


def _read_env(file: Path) -> dict[str, str]:
    from dotenv import dotenv_values

    text = read_text(file.read_bytes()[: 1 << 20], file.name) if file.is_file() else ""
    # No interpolation: it would read the worker's own environment.
    values = dotenv_values(stream=io.StringIO(text), interpolate=False)
    return {name: value or "" for name, value in values.items()}
