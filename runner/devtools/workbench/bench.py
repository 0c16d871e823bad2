"""The worker's side of the workbench: it keeps each sandbox's folder, and runs its code."""

import asyncio
import io
import os
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from runner.devtools.workbench import files
from runner.devtools.workbench.layers import inside, network_rules, workspace_of
from runner.devtools.workbench.messages import (
    Command,
    Ending,
    EndingError,
    ExecuteOrder,
    OrderEvent,
)
from runner.devtools.workbench.transfers import hand_over, take_over
from runner.devtools.workbench.trials import try_app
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
"""The tenant that rules and tools see for workbench code. No real tenant can have this name."""
_RUNS_AT_ONCE = 64
_RUNS_IN_A_SANDBOX = 8
_MAX_ENV_FILE = 1 << 20
_MAX_PICTURES = 20
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
Send = Callable[[Any], Awaitable[None]]


@dataclass
class _Place:
    """What the worker holds for one sandbox: its folder, and the executions under way."""

    folder: str
    expiry: asyncio.TimerHandle
    runs: dict[str, "asyncio.Task[Outcome]"] = field(default_factory=dict)
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)

    def stop(self, only: str | None = None) -> None:
        """Cancels every execution, or the one that `only` names."""
        for id, run in self.runs.items():
            if only in (None, id):
                run.cancel()


class Bench:
    """Answers the API processes' requests about the sandboxes that live on this worker."""

    def __init__(
        self, store: Store, programs: Programs, services: Services, settings: Settings, root: Path
    ) -> None:
        self._store = store
        self._programs = programs
        self._settings = settings
        self._services = services
        self._snippets = Snippets(programs.executor)
        self._root = str(root.resolve())
        self._quota = settings.sandbox_quota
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
        """Makes a sandbox's folder, and answers with the address for later requests about it."""
        id = request["id"]
        folder = os.path.join(self._root, id)
        os.mkdir(folder)
        seconds_left = request["expires"] - self._store.clock.now()
        expiry = asyncio.get_running_loop().call_later(seconds_left, self._drop, id)
        self._places[id] = _Place(folder, expiry)
        return self._address

    def _drop(self, id: str) -> None:
        if place := self._places.pop(id, None):
            place.expiry.cancel()
            place.stop()
            asyncio.get_running_loop().run_in_executor(None, files.discard, place.folder)

    async def _answer(self, request: dict[str, Any], send: Send) -> Any:
        command: Command = request["do"]
        if command == "ping":
            return True
        if command == "drop":
            return self._drop(request["id"])
        place = self._places.get(request["id"])
        if place is None:
            raise NotFound("The sandbox's files are gone: it was deleted, or passed its timeout.")
        match command:
            case "execute":
                return await self._execute(request["id"], place, cast(ExecuteOrder, request), send)
            case "stop":
                return place.stop(request.get("execution"))
            case "packages":
                return bool(await self._programs.packages(request["wheels"]))
            case "list":
                found = await asyncio.to_thread(folders.regular_files, place.folder)
                listed = [{"path": path, "size": stat.st_size} for path, stat in found.items()]
                return await hand_over(self._store, dumps(listed))
            case "read":
                data = await asyncio.to_thread(files.read, place.folder, request["path"])
                return await hand_over(self._store, data)
            case "write":
                data = await take_over(self._store, request["blob"])
                async with place.writing:  # or racing uploads would pass the quota together
                    return await asyncio.to_thread(
                        files.write, place.folder, request["path"], data, self._quota
                    )
            case "delete":
                return await asyncio.to_thread(files.delete, place.folder, request["path"])
        raise Conflict("This worker is of an older release. Upgrade it.")

    def _grant(
        self, folder: str, policy: dict[str, Any], deletes: bool
    ) -> tuple[Files, dict[str, str]]:
        """The files that the policy lets the code use, and the variables of its env file."""
        write_access = "write" if deletes else "keep"
        root = None
        if policy["workspace"] is not None:
            root = workspace_of(self._settings, policy["workspace"]).resolve()
        _link(Path(folder, "workspace"), root)

        grants = [(folder, write_access)]
        shared = [(self._root, "write")]
        limit = self._quota
        env: dict[str, str] = {}
        if root is not None:
            readable = _real_paths(root, policy, "read_only_paths")
            writable = _real_paths(root, policy, "read_write_paths")
            grants += [(path, "read") for path in readable]
            grants += [(path, write_access) for path in writable]
            shared.append((str(root), "write"))
            # What the workspace already holds does not count against the sandbox's quota.
            workspace_bytes, _ = folders.usage(writable)
            limit += workspace_bytes
            if policy["env_file"]:
                env = _read_env(inside(root, policy["env_file"], "env_file"))
        return Files(folder, tuple(grants), tuple(shared), limit), env

    async def _execute(self, id: str, place: _Place, order: ExecuteOrder, send: Send) -> Ending:
        """Runs the order. An empty item says that it was accepted, and the output follows."""
        if len(place.runs) >= _RUNS_IN_A_SANDBOX:
            raise LimitReached(f"A sandbox runs at most {_RUNS_IN_A_SANDBOX} executions at once.")
        # A run is stopped only once it is over the quota, so each further one could add to that.
        files.check_quota(place.folder, self._quota)
        pictures_before = _pictures(place.folder)
        lines: asyncio.Queue[LogEntry | None] = asyncio.Queue()
        task = asyncio.create_task(self._run(place.folder, order, lines.put_nowait))
        place.runs[order["execution"]] = task
        task.add_done_callback(lambda _: place.runs.pop(order["execution"]))
        task.add_done_callback(lambda _: lines.put_nowait(None))
        try:
            await send({})
            while entry := await lines.get():
                await send({"text": entry.message + "\n"})
                await self._log(id, entry)
        finally:
            task.cancel()
        if task.cancelled():
            outcome = Outcome.failure("terminated", "The sandbox was stopped.")
        else:
            outcome = task.result()
        new_pictures = sorted(_pictures(place.folder) - pictures_before)
        return _ending(outcome, [path for path, _ in new_pictures[:_MAX_PICTURES]])

    async def _take_event(self, sent: OrderEvent) -> Event:
        return Event(
            tenant=TENANT,
            type=sent["type"],
            source=sent["source"],
            id=sent["id"],
            correlation_id=sent["correlation_id"],
            body=await take_over(self._store, sent["blob"]),
            content_type=sent["content_type"],
            headers=sent["headers"],
            query=sent.get("query", {}),
        )

    async def _run(
        self, folder: str, order: ExecuteOrder, watcher: Callable[[LogEntry], None]
    ) -> Outcome:
        policy = order["policy"]
        if order["event"] is None:
            call = SCRIPT
            event = Event(TENANT, "script", PLATFORM, "", new_id("sbx"))
        else:
            call = HANDLER
            event = await self._take_event(order["event"])
        packages = await self._programs.packages(order["wheels"])
        # The code uses the worker's connections, tools and rules, but its state lasts for one run.
        tools = self._services.tools if "tools" in policy["capabilities"] else {}
        if trial := order.get("app"):
            offered = self._services.tools
            tools = {name: offered[name] for name in trial["tools"] if name in offered}
        services = in_memory(self._services.transport, tools, clock=self._store.clock)
        services = replace(services, governor=self._services.governor)
        limits = Policy(
            timeout=order["timeout"], memory=policy["memory"], network=network_rules(policy)
        )
        async with self._slots:
            if trial:
                given = (order["code"], event, order["iparams"])
                return await try_app(self._programs, trial, *given, limits, services, watcher)
            granted, env = self._grant(folder, policy, order["deletes"])
            snippet = Snippet(
                code=order["code"],
                call=call,
                event=event,
                iparams=order["iparams"],
                secrets=[value for name, value in env.items() if _names_a_secret(name)],
                files=granted,
                packages=packages,
                env=env,
                watcher=watcher,
            )
            return await self._snippets.run(snippet, limits, services)

    async def _log(self, id: str, entry: LogEntry) -> None:
        try:
            await self._store.feed(SANDBOX_LOGS).add(id, entry)
        except HookrunnerError:
            pass  # the caller has been sent the line, so only the stored copy is lost


def _ending(outcome: Outcome, pictures: list[str]) -> Ending:
    fault = outcome.error
    error = None
    if fault is not None:
        error = EndingError(kind=fault.kind, message=fault.message, traceback=fault.traceback)
    return Ending(
        result=outcome.result,
        error=error,
        exit_code=outcome.exit_code,
        dropped=outcome.dropped,
        pictures=pictures,
    )


def _real_paths(root: Path, policy: dict[str, Any], field: str) -> list[str]:
    return [str(inside(root, path, field)) for path in policy[field]]


def _names_a_secret(variable: str) -> bool:
    return is_credential(variable) or variable.upper().endswith("KEY")


def _link(link: Path, root: Path | None) -> None:
    """Points the link at `root`, or removes it if there is none.

    A link that is already right is left alone, since another execution may be using it.
    """
    if link.is_symlink() and link.readlink() != root:
        link.unlink()
    if root is not None and not os.path.lexists(link):
        link.symlink_to(root)


def _pictures(folder: str) -> set[tuple[str, int]]:
    """Each picture's path, with the time at which it last changed."""
    found = folders.regular_files(folder).items()
    return {(path, stat.st_mtime_ns) for path, stat in found if path.lower().endswith(_PICTURES)}


def _read_env(file: Path) -> dict[str, str]:
    from dotenv import dotenv_values

    text = read_text(file.read_bytes()[:_MAX_ENV_FILE], file.name) if file.is_file() else ""
    # No interpolation: it would read the worker's own environment.
    values = dotenv_values(stream=io.StringIO(text), interpolate=False)
    return {name: value or "" for name, value in values.items()}
