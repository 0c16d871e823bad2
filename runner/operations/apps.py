"""Lists apps and their versions, and deletes them."""

from collections import Counter

from runner.errors import Conflict, NotFound
from runner.model.base import Page
from runner.model.catalog import ALL, App, Version
from runner.model.views import AppView, VersionView
from runner.operations.access import Actor
from runner.operations.installations import Installations
from runner.operations.paging import page_of
from runner.operations.parts import Operation, Parts


class Apps(Operation):
    def __init__(self, parts: Parts, installations: Installations) -> None:
        super().__init__(parts)
        self._installations = installations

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
            lone_file=bool(version and version.lone_file),
        )

    def _counts(self, actor: Actor) -> Counter[str]:
        every = self._catalog.installations.all()
        return Counter(each.app for each in every if actor.scope.covers(each.tenant, each.app))

    def page(self, actor: Actor, limit: int = 100, cursor: str | None = None) -> Page[AppView]:
        """A tenant sees every live app, since it may install any."""
        apps = [
            x for x in self._catalog.apps.all() if not x.deleted and actor.may("read", app=x.name)
        ]
        page = page_of(
            (x for x in apps if x.live or actor.may("read code")), lambda x: x.name, limit, cursor
        )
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
        self, app: App, version: Version, files: dict[str, str] | None = None
    ) -> VersionView:
        return VersionView(
            **version.model_dump(include={"app", "approved", "created_at", "created_by"}),
            version=version.number,
            live=version.number == app.live,
            manifest=version.manifest,
            whole_manifest=version.whole_manifest,
            packages=["==".join(x.partition("/")[2].split("-")[:2]) for x in version.wheels],
            files=files,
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
        app, version = self.find(actor, "read code", name), self.find_version(name, number)
        return self._version_view(app, version, await self._parts.programs.files(version))

    async def delete(self, actor: Actor, name: str, force: bool = False) -> None:
        app = self.find(actor, "deploy", name)
        installed = [each for each in self._catalog.installations.all() if each.app == name]
        if installed and not (force and actor.may("install")):
            raise Conflict(
                f"{name} is installed for {', '.join(x.tenant for x in installed[:20])}. "
                "Uninstall it first, or have the operator use --force."
            )
        await self._catalog.apps.put(
            ALL, name, app.model_copy(update={"deleted": True, "live": None})
        )
        for each in installed:
            await self._installations.remove(each)
        for number in list(self._catalog.versions.within(name)):
            await self._catalog.versions.delete(name, number)
        await self._parts.programs.remove(name)
        await self._audit(actor, "delete_app", app=name)
