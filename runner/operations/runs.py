"""Replays and terminates runs."""

from dataclasses import replace

from runner.errors import (
    Conflict,
    Forbidden,
    InvalidInput,
    LimitReached,
    NotFound,
    StoreFull,
    TooLarge,
)
from runner.ingress.intake import Intake
from runner.model.events import LIFECYCLE_SOURCE
from runner.model.names import new_id
from runner.model.requests import Replay, ReplayMany
from runner.model.runs import FINAL, Result
from runner.model.views import Replayed, Replays
from runner.operations.access import Actor
from runner.operations.history import History
from runner.operations.parts import Operation, Parts
from runner.store.collections import STEPS
from runner.store.index.search import Row

_PATIENCE_SECONDS = 30


def _require_replay(actor: Actor) -> None:
    """That the actor may replay anywhere at all."""
    actor.require("replay", tenant=actor.scope.test_tenant)


class Runs(Operation):
    def __init__(self, parts: Parts, history: History, intake: Intake) -> None:
        super().__init__(parts)
        self._history = history
        self._intake = intake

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

    async def replay(self, actor: Actor, run_id: str, request: Replay) -> Replayed:
        _require_replay(actor)
        run = await self._history.find_run(actor, run_id)
        replayed = await self._replay(actor, run, request)
        details = {"run_id": run_id, "fresh": request.fresh, "edited": request.event is not None}
        await self._audit(actor, "replay", run["tenant"], run["app"], **details)
        return replayed

    async def _replay(self, actor: Actor, run: Row, request: Replay) -> Replayed:
        """Stores a copy of the run's event for its installation alone, at the end of the queue."""
        tenant = run["tenant"]
        app = run["app"]
        actor.require("replay", tenant=tenant, app=app)
        # An edited event would pass for one that the platform, or a sender, had vouched for.
        if actor.role == "tenant" and (run["status"] != "failed" or request.event is not None):
            raise Forbidden("A tenant can replay only a run that has failed, with the same event.")
        if run["status"] not in FINAL:
            raise Conflict(
                f"This run is {run['status']}. Wait for it to end, or terminate it first."
            )
        if self._catalog.installations.get(tenant, app) is None:
            raise Conflict(f"{app} is no longer installed for {tenant}. Install it first.")
        old = await self._store.events.of_run(run["id"], run["app"])
        if old is None:
            raise NotFound("This run's event is past retention, or was lost.")
        if old.source == LIFECYCLE_SOURCE:
            raise Conflict("A hook runs only with its change. Make that change again instead.")
        steps_scope = new_id("replay")
        event = replace(
            await self._store.events.fetch_body(old),
            replay={"app": app, "of": run["id"], "steps": steps_scope, "first": old.first_seq},
            invocation=None,
        )
        if request.event is not None:
            event = replace(event, body=request.event.encode("utf-8", "replace"))
            if problem := event.unreadable():
                raise InvalidInput(problem)
        await self._intake.check_quota(tenant, len(event.body))
        if not request.fresh:
            await self._copy_steps(tenant, old.steps_scope(run["id"]), steps_scope)
        stored, _ = await self._store.events.append(event, once=False)
        return Replayed(
            run_id=stored.run_id(app), replay_of=run["id"], correlation_id=event.correlation_id
        )

    async def _copy_steps(self, tenant: str, old_scope: str, new_scope: str) -> None:
        """Gives a replay the steps that the old run finished, so that it does not repeat them."""
        steps = self._store.table(STEPS)
        async for entry in steps.entries(f"{tenant}.{old_scope}.*"):
            name = entry.key.rpartition(".")[2]
            await steps.put(f"{tenant}.{new_scope}.{name}", entry.record)

    async def replay_many(self, actor: Actor, request: ReplayMany) -> Replays:
        _require_replay(actor)
        if request.version is not None and request.app is None:
            raise InvalidInput("app: give it with `version`.")
        if actor.role != "operator":
            tenant = request.tenant or actor.scope.tenant or actor.scope.test_tenant
            actor.require("replay", tenant=tenant, app=request.app)
            if actor.role == "tenant" and request.status != "failed":
                raise Forbidden("A tenant can replay only runs that have failed.")
            request = request.model_copy(update={"tenant": tenant})
        if request.dry_run:
            return await self._replay_matching(actor, request)
        # In turn, so that each sees what the one before has replayed.
        async with self._store.locks.held(
            f"the replays of {request.tenant or 'all tenants'}", _PATIENCE_SECONDS
        ):
            return await self._replay_matching(actor, request)

    async def _replay_matching(self, actor: Actor, request: ReplayMany) -> Replays:
        await self._search.index.catch_up()
        rows, skipped = await self._matching(actor, request)
        matched = [run["id"] for run in rows]
        if request.dry_run:
            return Replays(matched=matched, replayed=[], skipped=skipped)
        replayed = []
        for run in rows:
            try:
                replayed.append(await self._replay(actor, run, Replay(fresh=request.fresh)))
            except (Conflict, Forbidden, NotFound, TooLarge, LimitReached, StoreFull) as error:
                skipped[run["id"]] = error.message
        if replayed:
            chosen = request.model_dump(
                mode="json", exclude_defaults=True, exclude={"tenant", "app"}
            )
            await self._audit(
                actor, "replay", request.tenant, request.app, count=len(replayed), **chosen
            )
        return Replays(matched=matched, replayed=replayed, skipped=skipped)

    async def _matching(
        self, actor: Actor, request: ReplayMany
    ) -> tuple[list[Row], dict[str, str]]:
        """The runs to replay, oldest first, and a reason for each ID that names no run."""
        if request.run_ids is not None:
            found = []
            missing = {}
            for id in sorted(set(request.run_ids)):
                if rows := await self._search.runs(actor.scope, 1, run_id=id):
                    found.append(rows[0])
                else:
                    missing[id] = "There is no such run."
            return found, missing
        rows = await self._search.runs(
            actor.scope,
            request.limit,
            **request.model_dump(include={"tenant", "app", "version", "status", "cause"}),
            since=request.since.timestamp() if request.since else None,
            until=request.until.timestamp() if request.until else None,
            not_replayed=not request.again,
        )
        return rows[::-1], {}
