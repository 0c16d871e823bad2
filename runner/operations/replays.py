"""Runs finished runs again.

A replay is a copy of the run's event, which is stored under the name "replay N of this run". The
store keeps only the first event with a name. So storing it is also the claim to it, whichever
process asks, and there is no state in between for a crash to leave behind.
"""

from collections import Counter
from dataclasses import replace

from runner.errors import (
    Conflict,
    Forbidden,
    InvalidInput,
    LimitReached,
    NotFound,
    StoreFull,
    TooLarge,
    Unavailable,
)
from runner.ingress.intake import Intake
from runner.model.events import LIFECYCLE_SOURCE, Event
from runner.model.names import new_id
from runner.model.requests import Replay, ReplayMany
from runner.model.runs import FINAL
from runner.model.views import Replayed, Replays
from runner.operations.access import Actor
from runner.operations.history import History
from runner.operations.parts import Operation, Parts
from runner.operations.runs import audit_details, choose, held_to
from runner.store.collections import STEPS
from runner.store.index.search import Row

_PATIENCE_SECONDS = 30
_AUDITED_EVERY = 1000
"""A long replay is written to the audit log in parts, so that a crash loses little of that."""


class AlreadyReplayed(Conflict):
    """The run has a replay that the caller did not know of. Has `replayed_as`."""

    def __init__(self, replay_id: str) -> None:
        message = f"This run has been replayed already, as {replay_id}. Nothing more was started."
        super().__init__(message, replayed_as=replay_id)


class Replayer(Operation):
    def __init__(self, parts: Parts, history: History, intake: Intake) -> None:
        super().__init__(parts)
        self._history = history
        self._intake = intake
        self._steps = parts.store.table(STEPS)

    async def replay(self, actor: Actor, run_id: str, request: Replay) -> Replayed:
        actor.require("replay", tenant=actor.scope.test_tenant)
        if request.expected_replays is not None:
            await self._know_every_replay()
        run = await self._history.find_run(actor, run_id)
        earlier = (await self._search.replays_of([run_id]))[run_id]
        replayed = await self._replay(actor, run, request, earlier)
        details = {"run_id": run_id, "fresh": request.fresh, "edited": request.event is not None}
        await self._audit(actor, "replay", run["tenant"], run["app"], **details)
        return replayed

    async def _know_every_replay(self) -> None:
        """The store remembers a claim for some days. After that, only the index knows of it."""
        await self._search.index.catch_up(_PATIENCE_SECONDS)
        if self._search.index.rebuilding:
            raise Unavailable(
                "The index is being rebuilt, so it cannot yet tell which runs have been replayed. "
                "Try again shortly."
            )

    async def _replay(
        self, actor: Actor, run: Row, request: Replay, earlier: list[str]
    ) -> Replayed:
        """Stores a copy of the run's event for its installation alone, at the end of the queue."""
        self._check_replayable(actor, run, request)
        if request.expected_replays not in (None, len(earlier)):
            if earlier:
                raise AlreadyReplayed(earlier[-1])
            raise Conflict("This run has no replay. Send `expected_replays` as 0.")
        old = await self._store.events.of_run(run["id"], run["app"])
        if old is None:
            raise NotFound("This run's event is past retention, or was lost.")
        if old.source == LIFECYCLE_SOURCE:
            raise Conflict("A hook runs only with its change. Make that change again instead.")
        steps_scope = new_id("replay")
        event = replace(
            await self._store.events.fetch_body(old),
            replay={
                "app": run["app"],
                "of": run["id"],
                "steps": steps_scope,
                "first": old.first_seq,
            },
            invocation=None,
        )
        if request.event is not None:
            event = replace(event, body=request.event.encode("utf-8", "replace"))
            if problem := event.unreadable():
                raise InvalidInput(problem)
        await self._intake.check_quota(event.tenant, len(event.body))
        has_steps = False
        if not request.fresh:
            has_steps = await self._copy_steps(old.tenant, old.steps_scope(run["id"]), steps_scope)
        number = len(earlier) + 1
        stored = await self._claim(event, run["id"], number)
        while stored.replay != event.replay:
            if request.expected_replays is not None:
                if has_steps:
                    await self._steps.remove(f"{event.tenant}.{steps_scope}.*")
                raise AlreadyReplayed(stored.run_id(run["app"]))
            number += 1
            stored = await self._claim(event, run["id"], number)
        return Replayed(
            run_id=stored.run_id(run["app"]),
            replay_of=run["id"],
            correlation_id=event.correlation_id,
        )

    def _check_replayable(self, actor: Actor, run: Row, request: Replay) -> None:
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

    async def _claim(self, event: Event, run_id: str, number: int) -> Event:
        """Gives the event that is this replay of the run: the one given, or an earlier one."""
        events = self._store.events
        stored, is_duplicate = await events.append(event, once=f"replay {number} of {run_id}")
        # If retention has removed the earlier one, `append` has only our own to give back.
        if is_duplicate and not stored.stored_at:
            return replace(stored, replay=None)
        return stored

    async def _copy_steps(self, tenant: str, old_scope: str, new_scope: str) -> bool:
        """Gives a replay the steps that the old run finished. Says whether there were any."""
        has_steps = False
        async for entry in self._steps.entries(f"{tenant}.{old_scope}.*"):
            name = entry.key.rpartition(".")[2]
            await self._steps.put(f"{tenant}.{new_scope}.{name}", entry.record)
            has_steps = True
        return has_steps

    async def replay_many(self, actor: Actor, request: ReplayMany) -> Replays:
        request, runs, replays = await self.plan(actor, request)
        if not request.dry_run:
            await self.replay_each(actor, request, runs, replays)
        return replays

    async def plan(
        self, actor: Actor, request: ReplayMany
    ) -> tuple[ReplayMany, list[Row], Replays]:
        """The request as the actor may make it, its runs, and the report for `replay_each`."""
        request = held_to(actor, request)
        if actor.role == "tenant" and request.status != "failed":
            raise Forbidden("A tenant can replay only runs that have failed.")
        if _is_once(request):
            await self._know_every_replay()
        else:
            await self._search.index.catch_up()
        chosen = await choose(
            self._search, actor, request, status=request.status, not_replayed=not request.again
        )
        replays = Replays(
            matched=[run["id"] for run in chosen.runs],
            replayed=[],
            skipped=dict.fromkeys(chosen.missing, "There is no such run."),
            already_replayed=[],
        )
        return request, chosen.runs, replays

    async def replay_each(
        self, actor: Actor, request: ReplayMany, runs: list[Row], replays: Replays
    ) -> None:
        """Fills `replays` as it goes."""
        each = Replay(fresh=request.fresh, expected_replays=0 if _is_once(request) else None)
        earlier = await self._search.replays_of(replays.matched)
        for start in range(0, len(runs), _AUDITED_EVERY):
            counts = Counter[str]()
            try:
                for run in runs[start : start + _AUDITED_EVERY]:
                    if await self._try(actor, run, each, earlier[run["id"]], replays):
                        counts[run["tenant"]] += 1
            finally:
                details = audit_details(request)
                for tenant, count in counts.items():
                    await self._audit(actor, "replay", tenant, request.app, count=count, **details)

    async def _try(
        self, actor: Actor, run: Row, request: Replay, earlier: list[str], replays: Replays
    ) -> bool:
        try:
            replays.replayed.append(await self._replay(actor, run, request, earlier))
        except AlreadyReplayed:
            replays.already_replayed.append(run["id"])
        except (Conflict, Forbidden, NotFound, TooLarge, LimitReached, StoreFull) as error:
            replays.skipped[run["id"]] = error.message
        else:
            return True
        return False


def _is_once(request: ReplayMany) -> bool:
    """Whether only runs with no replay may get one."""
    return not request.again and (request.run_ids is None or request.once)
