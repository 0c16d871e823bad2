"""Terminates runs, retries them ahead of their time, and chooses them by a filter."""

from collections import defaultdict
from typing import Any, NamedTuple, TypeVar

from runner.errors import Conflict, InvalidInput
from runner.model.requests import RunFilter
from runner.model.runs import FINAL, Result
from runner.model.views import Retries
from runner.operations.access import Actor
from runner.operations.history import History
from runner.operations.parts import Operation, Parts
from runner.store.index.search import Row, Search

F = TypeVar("F", bound=RunFilter)

_RETRIES_AT_ONCE = 1000


class Chosen(NamedTuple):
    runs: list[Row]
    """Oldest first."""
    missing: list[str]
    """The IDs that name no run."""


def held_to(actor: Actor, request: F) -> F:
    """The filter, narrowed to the tenant whose runs the actor may start again."""
    actor.require("replay", tenant=actor.scope.test_tenant)
    if request.version is not None and request.app is None:
        raise InvalidInput("app: give it with `version`.")
    if actor.role == "operator":
        return request
    tenant = request.tenant or actor.scope.tenant or actor.scope.test_tenant
    actor.require("replay", tenant=tenant, app=request.app)
    return request.model_copy(update={"tenant": tenant})


async def choose(search: Search, actor: Actor, request: RunFilter, **more: Any) -> Chosen:
    """`more` are conditions for the runs that are not named."""
    if request.run_ids is None:
        rows = await search.runs(actor.scope, request.limit, **request.conditions(), **more)
        return Chosen(rows[::-1], [])
    chosen = Chosen([], [])
    for id in sorted(set(request.run_ids)):
        if rows := await search.runs(actor.scope, 1, run_id=id):
            chosen.runs.append(rows[0])
        else:
            chosen.missing.append(id)
    return chosen


def audit_details(request: RunFilter) -> dict[str, Any]:
    """What a tenant's audit log may say of a filter, whose IDs could be other tenants'."""
    return request.model_dump(
        mode="json", exclude_defaults=True, exclude={"tenant", "app", "run_ids"}
    )


class Runs(Operation):
    def __init__(self, parts: Parts, history: History) -> None:
        super().__init__(parts)
        self._history = history

    async def terminate(self, actor: Actor, run_id: str) -> Result:
        actor.require("operate")
        run = await self._history.find_run(actor, run_id)
        terminated = False
        if run["status"] not in FINAL:
            terminated = await self._store.partitions.terminate(run["tenant"], run_id)
        if not terminated:
            raise Conflict("This run has already ended.")
        await self._audit(actor, "terminate", run["tenant"], run["app"], run_id=run_id)
        return await self._history.run(actor, run_id)

    async def retry_now(
        self, actor: Actor, request: RunFilter, after_attempt: int | None = None
    ) -> Retries:
        """Starts the next attempt of runs that wait for one. It counts as any other attempt.

        `after_attempt` is the one that the caller saw fail. A run that is past it is left alone.
        """
        request = held_to(actor, request)
        await self._search.index.catch_up()
        chosen = await choose(self._search, actor, request, status="retrying")
        if chosen.missing:
            await self._history.find_run(actor, chosen.missing[0])  # which says that it is missing
        by_tenant = defaultdict(list)
        for run in chosen.runs:
            actor.require("replay", tenant=run["tenant"], app=run["app"])
            if run["status"] == "retrying" and after_attempt in (None, run["attempt"]):
                by_tenant[run["tenant"]].append(run)
        retried = []
        if not request.dry_run:
            for tenant, runs in by_tenant.items():
                retried += await self._retry_in(actor, tenant, runs, request)
        stopped = {run["id"] for run in chosen.runs if self._is_stopped(run)}
        return Retries(
            matched=[run["id"] for run in chosen.runs],
            retried=sorted(retried),
            stopped=sorted(stopped.intersection(retried)),
        )

    def _is_stopped(self, run: Row) -> bool:
        installation = self._catalog.installations.get(run["tenant"], run["app"])
        return installation is not None and self._catalog.is_stopped(installation)

    async def _retry_in(
        self, actor: Actor, tenant: str, runs: list[Row], request: RunFilter
    ) -> list[str]:
        retried: list[str] = []
        try:
            for start in range(0, len(runs), _RETRIES_AT_ONCE):
                some = runs[start : start + _RETRIES_AT_ONCE]
                attempts = {run["id"]: run["attempt"] for run in some}
                retried += await self._store.partitions.retry_now(tenant, attempts)
        finally:
            if retried:
                details = audit_details(request)
                await self._audit(
                    actor, "retry", tenant, request.app, count=len(retried), **details
                )
        return retried
