"""Compares each canary with its app's live version, and rolls back one that is clearly worse."""

import asyncio
import logging
from contextlib import suppress

from runner.errors import Conflict, HookrunnerError, NotFound
from runner.model.canaries import Tally, is_clearly_worse, total_of
from runner.model.catalog import App
from runner.model.views import Comparison, Side
from runner.operations.access import Actor
from runner.operations.apps import Apps
from runner.operations.parts import Operation, Parts
from runner.operations.rollouts import Rollouts

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2


class Canaries(Operation):
    def __init__(self, parts: Parts, apps: Apps, rollouts: Rollouts) -> None:
        super().__init__(parts)
        self._apps = apps
        self._rollouts = rollouts
        self._suspected: set[tuple[str, int]] = set()

    async def _sides(self, app: App, ignored: set[str]) -> list[tuple[Side, list[Tally]]]:
        """The canary's, and then the live version's."""
        assert app.canary is not None and app.live is not None
        rows = await self._search.trials(app.name, app.canary.version)
        releases = self._catalog.releases
        running = [
            releases.running(app, each)
            for each in self._catalog.installations.all()
            if each.app == app.name
            and each.tenant not in ignored
            and releases.may_try(app, each, app.canary.version)
        ]
        sides = []
        for version in (app.canary.version, app.live):
            own = (
                row for row in rows if row["version"] == version and row["tenant"] not in ignored
            )
            tallies = [Tally(row["attempts"], row["failing"]) for row in own]
            total = total_of(tallies)
            side = Side(
                version=version,
                installations=running.count(version),
                attempts=total.attempts,
                failing_attempts=total.failing,
            )
            sides.append((side, tallies))
        return sides

    async def compare(self, actor: Actor, name: str) -> Comparison:
        await self._search.index.catch_up()
        app = self._apps.find(actor, "read code", name)
        if app.canary is None:
            raise NotFound(f"{name} has no canary. Start one with `hookrunner deploy --canary`.")
        (canary, _), (live, _) = await self._sides(app, set())
        return Comparison(canary=canary, live=live)

    async def keep_watching(self) -> None:
        while True:
            await asyncio.sleep(self._clock.until_pulse(_LOOK_SECONDS))
            try:
                await self._look()
            except HookrunnerError as error:
                log.debug("The canaries were not compared: %s", error)

    async def _look(self) -> None:
        """Two looks in a row must agree, since the first signs of an outage may be one side's."""
        staged = [app for app in self._catalog.apps.all() if app.canary is not None]
        if staged:
            await self._search.index.catch_up()
        suspected = set()
        for app in staged:
            assert app.canary is not None
            (canary, its), (live, lives) = await self._sides(app, set(app.canary.ignored))
            if is_clearly_worse(its, lives, canary.installations):
                suspected.add((app.name, canary.version))
                if (app.name, canary.version) in self._suspected:
                    await self._roll_back(app, canary, live)
        self._suspected = suspected

    async def _roll_back(self, app: App, canary: Side, live: Side) -> None:
        reason = (
            f"{canary.failing_attempts:,} of its {canary.attempts:,} attempts failed, against "
            f"{live.failing_attempts:,} of {live.attempts:,} on version {live.version}."
        )
        with suppress(Conflict):  # a person, or another process, has ended it
            await self._rollouts.end_canary(app, reason)
            log.warning("A canary is rolled back: %s", reason, extra={"app": app.name})
            details = {"canary": canary.version, "reason": reason}
            await self._audit_as("hookrunner", "", "rollback", None, app.name, details)
