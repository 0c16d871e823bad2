"""Gives a version to installations: to all, or first to some as a canary."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runner.errors import Conflict, NotFound, Unavailable
from runner.model.canaries import cut_for, lot_of
from runner.model.catalog import ALL, App, Canary, Consent, EndedCanary, Installation, Version
from runner.model.iparams import Iparam
from runner.model.releases import Releases
from runner.model.requests import Promote
from runner.model.views import CanaryView, Deployment
from runner.operations.access import Actor
from runner.operations.apps import Apps
from runner.operations.installations import Installations
from runner.operations.parts import Operation, Parts

_MAX_MISFITS_LISTED = 50
_WARM_SECONDS = 120
_MAX_IGNORED = 2000
_UNTRIED = (
    "No installation runs this canary. It goes to none that is pinned, lacks an iparam for it, or "
    "would have to accept it."
)


class Rollouts(Operation):
    def __init__(self, parts: Parts, apps: Apps, installations: Installations) -> None:
        super().__init__(parts)
        self._apps = apps
        self._installations = installations

    def _installations_of(self, name: str) -> list[Installation]:
        return [each for each in self._catalog.installations.all() if each.app == name]

    def check(
        self, name: str, declared: dict[str, Iparam] | None, force: bool, canary: float | None
    ) -> list[Installation]:
        """Raises Conflict if such a version could not be released. Gives those it would not fit."""
        app = self._catalog.app(name)
        if canary is not None and (app is None or app.live is None):
            raise Conflict(
                f"{name} has no live version to compare a canary with. Deploy one first."
            )
        misfits = []
        lines = []
        for each in self._installations_of(name) if declared else ():
            if each.pinned is None and (
                faults := self._installations.iparams.faults(each, declared)
            ):
                misfits.append(each)
                lines.append(f"{each.tenant}: {' '.join(faults)}")
        is_only_a_test = app is not None and all(app.is_tested_in(each.tenant) for each in misfits)
        if misfits and not (force or is_only_a_test):
            heading = (
                f"{len(misfits)} installation(s) lack iparams that this version needs. Give each a "
                "default, or force it (--force), which leaves them on their old version:"
            )
            if (unlisted := len(lines) - _MAX_MISFITS_LISTED) > 0:
                lines[_MAX_MISFITS_LISTED:] = [f"and {unlisted:,} more"]
            message = "\n  ".join([heading, *lines])
            raise Conflict(message, tenants=[each.tenant for each in misfits])
        return misfits

    async def release(
        self, version: Version, force: bool, canary: float | None = None, promoting: bool = False
    ) -> Deployment:
        """Make it live, or a canary for this percentage. Either ends any canary that there is."""
        version.check_understood()
        name = version.app
        misfits = self.check(name, version.declared, force, canary)
        if (app := self._catalog.app(name)) is None:
            raise NotFound(f"The app {name!r} has been deleted.")
        for each in misfits:
            if canary is None:
                await self._installations.hold(each, app)
            else:
                await self._installations.keep_out_of_canary(each, version.number)
        # A worker prepares the version now, so that the first run finds its snapshot warm.
        with suppress(Unavailable):
            order = {"app": name, "version": version.number}
            await self._store.calls.call("warm", order, _WARM_SECONDS)
        if canary is None:
            app = await self._change(app, lambda old: self._made_live(old, version, promoting))
            await self._mark_staged(version, False)
            await self._installations.release_held(app, version)
        else:
            await self._mark_staged(version, True)
            app = await self._change(app, lambda old: self._staged(old, version, canary))
        return self._deployment(app, version, misfits)

    async def _change(self, app: App, changes_to: Callable[[App], dict[str, Any]]) -> App:
        def change(old: App | None) -> App:
            if old is None or old.deleted:
                raise NotFound(f"The app {app.name!r} has been deleted.")
            return old.model_copy(update=changes_to(old))

        return await self._catalog.apps.update(ALL, app.name, change)

    async def _mark_staged(self, version: Version, only_staged: bool) -> None:
        if version.only_staged != only_staged:
            marked = version.model_copy(update={"only_staged": only_staged})
            await self._catalog.versions.put(version.app, version.number, marked)

    def _deployment(self, app: App, version: Version, misfits: list[Installation]) -> Deployment:
        following = (each for each in self._installations_of(app.name) if each.pinned is None)
        unaccepted = self._catalog.releases.unaccepted
        running = (self._catalog.version_for(each) for each in self._installations_of(app.name))
        is_untried = app.canary is not None and version.number not in {
            each.number for each in running if each
        }
        return Deployment(
            warnings=[_UNTRIED] if is_untried else [],
            app=app.name,
            version=version.number,
            status="live",
            held=sorted(each.tenant for each in misfits),
            missing_secrets=self._accounts.missing_secrets(version.manifest),
            canary=CanaryView(**app.canary.model_dump()) if app.canary else None,
            awaiting_consent=sum(bool(unaccepted(app, each, version.number)) for each in following),
        )

    def _consent(self, app: App, live: int) -> Consent | None:
        if not self._settings.tenant_consent:
            return None
        first = app.live or live
        old = app.consent or Consent(since=self._clock.now(), version=first, once_live=[first])
        return old.model_copy(update={"once_live": list(dict.fromkeys([live, *old.once_live]))})

    def _ended(self, app: App, outcome: str, reason: str | None = None) -> dict[str, Any]:
        if app.canary is None:
            return {}
        ended = EndedCanary(
            version=app.canary.version, outcome=outcome, ended_at=self._clock.utc(), reason=reason
        )
        return {"canary": None, "last_canary": ended}

    def _made_live(self, app: App, version: Version, promoting: bool) -> dict[str, Any]:
        is_the_canary = app.canary is not None and app.canary.version == version.number
        if promoting and not is_the_canary:
            raise Conflict(f"The canary of {app.name} has just ended. Nothing was promoted.")
        return self._ended(app, "promoted" if is_the_canary else "replaced") | {
            "live": version.number,
            "live_since": self._clock.now(),
            "consent": self._consent(app, version.number),
        }

    def _staged(self, app: App, version: Version, percent: float) -> dict[str, Any]:
        assert app.live is not None
        consent = self._consent(app, app.live)
        app = app.model_copy(update={"consent": consent})
        releases = Releases(self._catalog.versions.get)
        installations = self._installations_of(app.name)
        eligible = [each for each in installations if releases.may_try(app, each, version.number)]
        standings = {
            each.tenant: self._catalog.standings.get(each.tenant, each.id) for each in eligible
        }
        failing = [
            tenant
            for tenant, standing in standings.items()
            if standing and standing.failing and not standing.began_on_a_canary
        ]
        running = [each for each in eligible if not self._catalog.is_stopped(each)]
        canary = Canary(
            version=version.number,
            percent=percent,
            since=self._clock.utc(),
            cut=cut_for([lot_of(app.name, each.tenant) for each in running], percent),
            ignored=failing[:_MAX_IGNORED],
        )
        return self._ended(app, "replaced") | {"consent": consent, "canary": canary}

    async def promote(self, actor: Actor, name: str, request: Promote) -> Deployment:
        app = self._apps.find(actor, "deploy", name)
        if app.canary is None:
            last = app.last_canary
            ending = (
                f" Version {last.version} was {last.outcome.replace('_', ' ')}." if last else ""
            )
            raise Conflict(f"{name} has no canary.{ending}")
        version = self._apps.find_version(name, app.canary.version)
        deployment = await self.release(version, request.force, promoting=True)
        await self._audit(actor, "promote", app=name, version=version.number)
        return deployment

    async def end_canary(self, app: App, reason: str | None) -> Deployment:
        """Its installations go back to the live version. A `reason` says why it ends by itself."""

        def ended(current: App) -> dict[str, Any]:
            if current.canary != app.canary:
                raise Conflict(f"The canary of {app.name} has just ended. Nothing was rolled back.")
            return self._ended(current, "rolled_back", reason)

        changed = await self._change(app, ended)
        return self._deployment(changed, self._apps.find_version(app.name, changed.live or 0), [])
