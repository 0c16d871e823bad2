"""Lists apps and their versions, and deletes them."""

from collections import Counter, defaultdict
from typing import Any

from runner.errors import Conflict, NotFound
from runner.model.base import Page
from runner.model.bundles import Bundle
from runner.model.catalog import ALL, App, Installation, Version
from runner.model.permissions import in_plain_words
from runner.model.requests import PutAudience
from runner.model.views import AppView, VersionView
from runner.operations.access import Actor
from runner.operations.installation_views import suspension_view
from runner.operations.paging import page_of
from runner.operations.parts import Operation
from runner.runtime.governance.approvals import approval_id
from runner.store.catalog import Catalog

_MAX_TENANTS_NAMED = 20


def _requirement(wheel: str) -> str:
    """Turns a stored wheel's name, `hash/name-version-tags.whl`, into `name==version`."""
    _, _, file = wheel.partition("/")
    name_and_version = file.split("-")[:2]
    return "==".join(name_and_version)


def is_offered(catalog: Catalog, app: App, tenant: str) -> bool:
    """A tenant that has an app keeps it, even if it leaves the audience."""
    if app.audience is None or tenant in app.audience or app.is_tested_in(tenant):
        return True
    return catalog.installations.get(tenant, app.name) is not None


class Apps(Operation):
    """The deployed apps and their versions, as each actor may see them."""

    def _view(self, actor: Actor, app: App, installations: list[Installation]) -> AppView:
        version = self._catalog.versions.get(app.name, app.live)
        for_its_makers = {}
        if actor.may("read code"):
            for_its_makers = app.model_dump(include={"audience", "canary", "last_canary"})
        return AppView(
            name=app.name,
            owner=app.owner,
            version=app.live,
            latest=app.latest,
            installations=len(installations),
            manifest=version.manifest if version else None,
            whole_manifest=version.whole_manifest if version else None,
            lone_file=version.lone_file if version else False,
            permissions=in_plain_words(version.manifest) if version else [],
            suspended=suspension_view(self._catalog, None, app.name),
            **self._health([each for each in installations if not app.is_tested_in(each.tenant)]),
            **for_its_makers,
        )

    def _health(self, installations: list[Installation]) -> dict[str, Any]:
        found = (self._catalog.standings.get(each.tenant, each.id) for each in installations)
        standings = [each for each in found if each is not None]
        failing = [each for each in standings if each.failing]
        if not failing:
            return {"health_since": max((each.since for each in standings), default=None)}
        [(cause, _)] = Counter(each.cause for each in failing).most_common(1)
        return {
            "health": "failing" if 2 * len(failing) >= len(installations) else "degraded",
            "health_since": min(each.since for each in failing),
            "health_cause": cause,
            "failing_installations": len(failing),
        }

    def _installations(self, actor: Actor) -> dict[str, list[Installation]]:
        """Those that the actor can see, by app."""
        found = defaultdict(list)
        for each in self._installations_seen_by(actor):
            found[each.app].append(each)
        return found

    def _exists_for(self, actor: Actor, app: App) -> bool:
        if actor.scope.tenant is None:
            return not app.deleted
        return app.live is not None and is_offered(self._catalog, app, actor.scope.tenant)

    def page(self, actor: Actor, limit: int = 100, cursor: str | None = None) -> Page[AppView]:
        """The apps that the actor can see. A tenant sees those that it may install."""
        apps = [
            app
            for app in self._catalog.apps.all()
            if actor.may("read", app=app.name) and self._exists_for(actor, app)
        ]
        page = page_of(apps, lambda app: app.name, limit, cursor)
        installations = self._installations(actor)
        views = [self._view(actor, app, installations[app.name]) for app in page.items]
        return Page(items=views, next=page.next)

    def find(self, actor: Actor, action: str, name: str) -> App:
        actor.require(action, app=name)
        app = self._catalog.app(name)
        if app is None or not self._exists_for(actor, app):
            raise NotFound(f"There is no app {name[:80]!r}. Deploy it first.")
        return app

    def get(self, actor: Actor, name: str) -> AppView:
        return self._view(actor, self.find(actor, "read", name), self._installations(actor)[name])

    async def set_audience(self, actor: Actor, name: str, request: PutAudience) -> AppView:
        app = self.find(actor, "deploy", name)
        tenants = None if request.tenants is None else sorted(set(request.tenants))

        def change(old: App | None) -> App:
            old = old or app
            if "was" in request.model_fields_set and request.was != old.audience:
                raise Conflict(
                    "Nothing was saved: someone else has changed the audience since you read it. "
                    "Look at what it is now, and set it again."
                )
            return old.model_copy(update={"audience": tenants})

        await self._catalog.apps.update(ALL, name, change)
        await self._audit(actor, "set_audience", app=name, tenants=tenants)
        return self.get(actor, name)

    async def _version_view(
        self, app: App, version: Version, bundle: Bundle | None = None
    ) -> VersionView:
        approval = None
        if not version.approved:
            approval = await self._governor.approvals.get(approval_id("deploy", version.bundle))
        return VersionView(
            review=approval.status if approval else None,
            **version.model_dump(include={"app", "approved", "created_at", "created_by"}),
            version=version.number,
            live=version.number == app.live,
            manifest=version.manifest,
            whole_manifest=version.whole_manifest,
            packages=[_requirement(wheel) for wheel in version.wheels],
            files=bundle.files if bundle else None,
            data_files={name: len(data) for name, data in bundle.data.items()} if bundle else None,
        )

    async def versions(
        self, actor: Actor, name: str, limit: int = 100, cursor: str | None = None
    ) -> Page[VersionView]:
        app = self.find(actor, "read code", name)
        every = self._catalog.versions.within(name).values()
        page = page_of(every, lambda each: f"{each.number:09}", limit, cursor, newest_first=True)
        views = [await self._version_view(app, each) for each in page.items]
        return Page(items=views, next=page.next)

    def find_version(self, name: str, number: int) -> Version:
        if (version := self._catalog.versions.get(name, number)) is None:
            raise NotFound(f"{name} has no version {number}.")
        return version

    async def version(self, actor: Actor, name: str, number: int) -> VersionView:
        app = self.find(actor, "read code", name)
        version = self.find_version(name, number)
        return await self._version_view(app, version, await self._parts.programs.bundle(version))

    async def delete(self, actor: Actor, name: str, force: bool = False) -> None:
        app = self.find(actor, "deploy", name)
        installed = [each for each in self._catalog.installations.all() if each.app == name]
        if installed and not (force and actor.may("install")):
            tenants = ", ".join(each.tenant for each in installed[:_MAX_TENANTS_NAMED])
            raise Conflict(
                f"{name} is installed for {tenants}. "
                "Uninstall it first, or have the operator use --force."
            )
        # No uninstall hook runs, since the operator may be removing an app that cannot be trusted.
        for each in installed:
            await self._accounts.disconnect_all(each)
        deleted = app.model_copy(
            update={"deleted": True, "live": None, "canary": None, "consent": None}
        )
        await self._catalog.apps.put(ALL, name, deleted)
        for each in installed:
            await self._accounts.remove(each)
        for number in list(self._catalog.versions.within(name)):
            await self._catalog.versions.delete(name, number)
        for secret in list(self._catalog.secrets.within(name)):
            await self._catalog.secrets.delete(name, secret)
        await self._parts.programs.remove(name)
        await self._audit(actor, "delete_app", app=name)
