"""A workbench sandbox's record and its states. Any API process can serve any sandbox."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, get_args

from runner.devtools.workbench import layers
from runner.devtools.workbench.messages import Command
from runner.errors import Conflict, HookrunnerError, LimitReached, NotFound, TooLarge, Unavailable
from runner.model.base import Page
from runner.model.names import new_id
from runner.model.outcome import LogEntry
from runner.model.sandboxes import (
    ACTIVE,
    AddLog,
    CreateSandbox,
    Explanation,
    Finish,
    PolicyRequest,
    SandboxPolicy,
    SandboxStats,
    SandboxStatus,
    SandboxView,
    StoredSandbox,
)
from runner.model.text import dumps
from runner.model.units import show_duration
from runner.operations.access import Actor
from runner.operations.paging import page_of
from runner.operations.parts import Operation, Parts
from runner.store.calls import Progress
from runner.store.collections import LIVE_SANDBOXES, SANDBOX_LOGS, SANDBOXES
from runner.store.feeds import FEED_LENGTH

# For each move, the statuses that it may start from, and the status that it leads to.
_MOVES = {
    "start": (("ready",), "running"),
    "complete": (("running",), "completed"),
    "fail": (ACTIVE, "failed"),
}
ORPHANED = "The worker that held this sandbox stopped, and its files are gone. Create a new one."
_MAX_NOTE = 64 << 10
_KEPT_SECONDS = 8 * 86400
_ASK_SECONDS = 30
_TELL_SECONDS = 15
_INSTALL_SECONDS = 330
_SANDBOX_ID = re.compile(r"sbx_[0-9a-f]{25}")


def _missing(id: str) -> NotFound:
    return NotFound(f"There is no sandbox {id[:80]!r}.")


def check_size(name: str, value: object) -> None:
    if len(dumps(value)) > _MAX_NOTE:
        raise TooLarge(f"{name} is over the limit of {_MAX_NOTE >> 10}KiB.")


class Sandboxes(Operation):
    """Creates workbench sandboxes, moves them between states, and talks to their workers."""

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._records = parts.store.table(SANDBOXES)
        self._live = parts.store.table(LIVE_SANDBOXES)
        self._logs = parts.store.feed(SANDBOX_LOGS)

    def explain(self, actor: Actor, request: PolicyRequest) -> Explanation:
        actor.require("use sandboxes")
        return layers.resolve(self._settings, request)

    async def create(self, actor: Actor, request: CreateSandbox) -> SandboxView:
        explained = self.explain(actor, request)
        check_size("metadata", request.metadata)
        sandbox = StoredSandbox(
            **request.model_dump(include={"lang", "timeout", "task_id", "metadata"}),
            **explained.model_dump(include={"policy", "origins"}),
            id=new_id("sbx"),
            status="initializing",
            owner=actor.owner_name,
            token_id=actor.token.id,
            created_at=self._clock.utc(),
            expires_at=self._clock.utc() + timedelta(seconds=request.timeout),
        )
        await self._count_in(actor, sandbox)
        await self._records.put(sandbox.id, sandbox, ttl=_KEPT_SECONDS)
        try:
            order = {"id": sandbox.id, "expires": sandbox.expires_at.timestamp()}
            worker = await self._store.calls.call("workbench.any", order)
            sandbox = sandbox.model_copy(update={"worker": worker})
            changes = {"worker": worker, "status": "ready"}
            template = layers.template_of(self._settings, request.template)
            if template.packages:
                changes |= await self.with_packages(sandbox, template.packages)
            ready = await self.change(sandbox, ("initializing",), **changes)
            return ready.view()
        except HookrunnerError as error:
            await self.tell(sandbox, "drop")
            await self._fail(sandbox, error.message)
            raise

    async def _count_in(self, actor: Actor, sandbox: StoredSandbox) -> None:
        """Counts a new sandbox against its token's cap.

        It is counted first and checked after, so that racing requests cannot pass the cap together.
        """
        token = actor.token.id
        cap = self._settings.sandboxes_per_token
        async with self._live.lock(token):
            await self._live.put(f"{token}.{sandbox.id}", 1, ttl=sandbox.timeout)
            if await self._live.count(f"{token}.*") > cap:
                await self._all(actor)  # listing ends the sandboxes that have lost their worker
            if await self._live.count(f"{token}.*") > cap:
                await self._live.remove(f"{token}.{sandbox.id}")
                raise LimitReached(
                    f"This token has {cap} live sandboxes, which is its cap "
                    "(`sandboxes_per_token`). Delete some."
                )

    async def with_packages(self, sandbox: StoredSandbox, packages: list[str]) -> dict[str, Any]:
        """Has the worker unpack more packages, and gives the changes to make to the record."""
        packages = list(dict.fromkeys([*sandbox.packages, *packages]))
        wheels = await self._parts.programs.store_wheels(packages)
        await self.ask(sandbox, "packages", _INSTALL_SECONDS, wheels=wheels)
        return {"packages": packages, "wheels": wheels}

    async def ask(
        self,
        sandbox: StoredSandbox,
        do: Command,
        patience: float = _ASK_SECONDS,
        on_item: Progress | None = None,
        **request: Any,
    ) -> Any:
        """Sends a request to the sandbox's worker, and waits `patience` seconds for the answer."""
        if not sandbox.worker:
            raise Conflict(f"The sandbox is {sandbox.status}, and has no worker.")
        request |= {"do": do, "id": sandbox.id}
        return await self._store.calls.call(
            f"workbench.{sandbox.worker}", request, patience, on_item
        )

    async def tell(self, sandbox: StoredSandbox, do: Command, **request: Any) -> bool:
        """Sends a request to the sandbox's worker, and says whether the worker heard.

        A dead worker is noticed at once, so the wait matters only for a busy one.
        """
        try:
            await self.ask(sandbox, do, _TELL_SECONDS, **request)
        except (Unavailable, NotFound, Conflict):
            return False
        return True

    async def change(
        self, sandbox: StoredSandbox, allowed: Sequence[str], **changes: Any
    ) -> StoredSandbox:
        """Updates the record, provided that its status is one of `allowed`.

        Of two racing changes, the second finds the new status, and so may get a Conflict.
        """
        ends = "status" in changes and changes["status"] not in ACTIVE

        def move(old: StoredSandbox | None) -> StoredSandbox:
            if old is None:
                raise _missing(sandbox.id)
            if old.status not in allowed:
                raise Conflict(
                    f"The sandbox is {old.status}, and this needs it {' or '.join(allowed)}."
                )
            finish = {"finished_at": old.finished_at or self._clock.utc()} if ends else {}
            return old.model_copy(update=finish | changes)

        moved = await self._records.update(sandbox.id, move, _KEPT_SECONDS)
        if ends:
            await self._live.remove(f"{moved.token_id}.{moved.id}")
        return moved

    async def _current(self, sandbox: StoredSandbox, alive: dict[str, bool]) -> StoredSandbox:
        """The sandbox as it is now, after failing it if it has timed out or lost its worker.

        Nothing watches for either, so whoever looks next notices. `alive` remembers each worker's
        answer, so that a listing pings it only once.
        """
        if sandbox.status not in ACTIVE:
            return sandbox
        if sandbox.expires_at <= self._clock.utc():
            error = f"The sandbox passed its timeout of {show_duration(sandbox.timeout)}."
            return await self._fail(sandbox, error, finished_at=sandbox.expires_at)
        if not sandbox.worker:
            return sandbox
        if sandbox.worker not in alive:
            alive[sandbox.worker] = await self.tell(sandbox, "ping")
        if not alive[sandbox.worker]:
            return await self._fail(sandbox, ORPHANED)
        return sandbox

    async def _fail(self, sandbox: StoredSandbox, error: str, **changes: Any) -> StoredSandbox:
        """Marks the sandbox as failed, unless it has ended in the meantime."""
        try:
            return await self.change(sandbox, ACTIVE, status="failed", error=error, **changes)
        except Conflict:
            return await self._records.get(sandbox.id) or sandbox

    async def find(self, actor: Actor, id: str, action: str = "use sandboxes") -> StoredSandbox:
        actor.require(action)
        sandbox = await self._records.get(id) if _SANDBOX_ID.fullmatch(id) else None
        if sandbox is None or not actor.owns(sandbox.owner):
            raise _missing(id)
        return await self._current(sandbox, {})

    async def get(self, actor: Actor, id: str) -> SandboxView:
        return (await self.find(actor, id, "read code")).view()

    async def _all(self, actor: Actor) -> list[StoredSandbox]:
        actor.require("read code")
        every = await self._records.all()
        alive: dict[str, bool] = {}
        return [await self._current(each, alive) for each in every if actor.owns(each.owner)]

    async def page(
        self,
        actor: Actor,
        status: str | None = None,
        task_id: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[SandboxView]:
        found = (
            sandbox.view()
            for sandbox in await self._all(actor)
            if status in (None, sandbox.status) and task_id in (None, sandbox.task_id)
        )
        return page_of(found, lambda each: each.id, limit, cursor, newest_first=True)

    async def stats(self, actor: Actor) -> SandboxStats:
        counts = Counter[str](each.status for each in await self._all(actor))
        by_status = {status: counts[status] for status in get_args(SandboxStatus)}
        active = sum(counts[status] for status in ACTIVE)
        return SandboxStats(total=counts.total(), active=active, by_status=by_status)

    async def move(
        self, actor: Actor, id: str, move: str, finish: Finish | None = None
    ) -> SandboxView:
        allowed, status = _MOVES[move]
        ending = {}
        if finish is not None:
            check_size("result", finish.result)
            ending = finish.model_dump()
        sandbox = await self.find(actor, id)
        sandbox = await self.change(sandbox, allowed, status=status, **ending)
        if status not in ACTIVE:
            await self.tell(sandbox, "stop")
        return sandbox.view()

    async def delete(self, actor: Actor, id: str) -> SandboxView:
        sandbox = await self.find(actor, id)
        sandbox = await self.change(sandbox, get_args(SandboxStatus), status="terminated")
        await self.tell(sandbox, "drop")
        return sandbox.view()

    async def cleanup(self, actor: Actor, older_than: float) -> int:
        actor.require("use sandboxes")
        every = await self._all(actor)
        before = self._clock.utc() - timedelta(seconds=older_than)
        old = [
            each for each in every if each.finished_at is not None and each.finished_at <= before
        ]
        for sandbox in old:
            await self.tell(sandbox, "drop")
            await self._logs.remove(sandbox.id)
            await self._records.remove(sandbox.id)
        return len(old)

    async def add_log(self, actor: Actor, id: str, request: AddLog) -> LogEntry:
        entry = LogEntry(
            time=self._clock.utc(), level=request.level, message=request.message, fields={}
        )
        sandbox = await self.find(actor, id)
        await self._logs.add(sandbox.id, entry)
        return entry

    async def logs(self, actor: Actor, id: str, limit: int = FEED_LENGTH) -> Page[LogEntry]:
        """The sandbox's last entries, oldest first."""
        sandbox = await self.find(actor, id, "read code")
        found = await self._logs.newest(sandbox.id, limit)
        return Page(items=[LogEntry.model_validate(item) for _, item in reversed(found)])

    async def change_policy(
        self, actor: Actor, id: str, constraints: SandboxPolicy, apply: bool
    ) -> Explanation:
        """Works out the policy that `constraints` would give, and applies it if asked to.

        Applying stops what is running. The files stay, and the next run has the new policy.
        """
        sandbox = await self.find(actor, id)
        current = Explanation(policy=sandbox.policy, origins=sandbox.origins)
        new = layers.change(self._settings, current, constraints)
        if apply:
            await self.change(sandbox, ACTIVE, policy=new.policy, origins=new.origins)
            await self.tell(sandbox, "stop")
        return new
