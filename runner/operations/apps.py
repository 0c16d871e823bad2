"""Lists apps and their versions, and deletes them."""

from collections import Counter

from runner.errors import Conflict, NotFound
from runner.model.base import Page
from runner.model.bundles import Bundle
from runner.model.catalog import ALL, App, Version
from runner.model.views import AppView, VersionView
from runner.operations.access import Actor
from runner.operations.paging import page_of
from runner.operations.parts import Operation

_MAX_TENANTS_NAMED = 20


def _requirement(wheel: str) -> str:
    """Turns a stored wheel's name, `hash/name-version-tags.whl`, into `name==version`."""
    _, _, file = wheel.partition("/")
    name_and_version = file.split("-")[:2]
    return "==".join(name_and_version)


class Apps(Operation):
    """The deployed apps and their versions, as each actor may see them."""

    def _view(self, app: App, counts: Counter[str]) -> AppView:
        version = self._catalog.versions.get(app.name, app.live)
        return AppView(
            name=app.name,
            owner=app.owner,
            version=app.live,
            latest=app.latest,
            installations=counts[app.name],
            manifest=version.manifest if version else None,
            whole_manifest=version.whole_manifest if version else None,
            lone_file=version.lone_file if version else False,
        )

    def _counts(self, actor: Actor) -> Counter[str]:
        """How many installations of each app the actor can see."""
        return Counter(each.app for each in self._installations_seen_by(actor))

    def page(self, actor: Actor, limit: int = 100, cursor: str | None = None) -> Page[AppView]:
        """The apps that the actor can see. A tenant sees every live one, as it may install any."""
        apps = [
            app
            for app in self._catalog.apps.all()
            if not app.deleted and actor.may("read", app=app.name)
        ]
        if not actor.may("read code"):
            apps = [app for app in apps if app.live]
        page = page_of(apps, lambda app: app.name, limit, cursor)
        counts = self._counts(actor)
        return Page(items=[self._view(app, counts) for app in page.items], next=page.next)

    def find(self, actor: Actor, action: str, name: str) -> App:
        actor.require(action, app=name)
        app = self._catalog.app(name)
        if app is None or not (app.live or actor.may("read code")):
            raise NotFound(f"There is no app {name[:80]!r}. Deploy it first.")
        return app

    def get(self, actor: Actor, name: str) -> AppView:
        return self._view(self.find(actor, "read", name), self._counts(actor))

    def _version_view(
        self, app: App, version: Version, bundle: Bundle | None = None
    ) -> VersionView:
        return VersionView(
            **version.model_dump(include={"app", "approved", "created_at", "created_by"}),
            version=version.number,
            live=version.number == app.live,
            manifest=version.manifest,
            whole_manifest=version.whole_manifest,
            packages=[_requirement(wheel) for wheel in version.wheels],
            files=bundle.files if bundle else None,
            data_files={name: len(data) for name, data in bundle.data.items()} if bundle else None,
        )

    def versions(
        self, actor: Actor, name: str, limit: int = 100, cursor: str | None = None
    ) -> Page[VersionView]:
        app = self.find(actor, "read code", name)
        views = [
            self._version_view(app, each) for each in self._catalog.versions.within(name).values()
        ]
        return page_of(views, lambda each: f"{each.version:09}", limit, cursor, newest_first=True)

    def find_version(self, name: str, number: int) -> Version:
        if (version := self._catalog.versions.get(name, number)) is None:
            raise NotFound(f"{name} has no version {number}.")
        return version

    async def version(self, actor: Actor, name: str, number: int) -> VersionView:
        app = self.find(actor, "read code", name)
        version = self.find_version(name, number)
        return self._version_view(app, version, await self._parts.programs.bundle(version))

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
        deleted = app.model_copy(update={"deleted": True, "live": None})
        await self._catalog.apps.put(ALL, name, deleted)
        for each in installed:
            await self._accounts.remove(each)
        for number in list(self._catalog.versions.within(name)):
            await self._catalog.versions.delete(name, number)
        for secret in list(self._catalog.secrets.within(name)):
            await self._catalog.secrets.delete(name, secret)
        await self._parts.programs.remove(name)
        await self._audit(actor, "delete_app", app=name)
