"""Installs, updates, pauses and removes an app in a tenant."""

import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from runner.errors import Conflict, Forbidden, HookrunnerError, InvalidInput, NotFound
from runner.model.base import Page
from runner.model.catalog import App, HookOrder, Installation, Version
from runner.model.names import check_tenant
from runner.model.permissions import unreviewed
from runner.model.requests import Accept, Install
from runner.model.sandboxes import Explanation
from runner.model.views import InstallationView
from runner.operations.access import Actor
from runner.operations.apps import Apps, is_offered
from runner.operations.hooks import HookCalls
from runner.operations.installation_views import InstallationViews, suspension_view
from runner.operations.iparam_changes import IparamChanges
from runner.operations.paging import page_of
from runner.operations.parts import Operation, Parts

log = logging.getLogger(__name__)

_MAX_AUDITED_NAMES = 200
_MAX_AUDITED_NAME_LENGTH = 100
_TRIES = 20


class _HookIsDue(Exception):
    def __init__(self, order: HookOrder) -> None:
        self.order = order


class Installations(Operation):
    """Keeps each tenant's installations, and decides which version each may have."""

    def __init__(self, parts: Parts, apps: Apps) -> None:
        super().__init__(parts)
        self._apps = apps
        self._hooks = HookCalls(parts)
        self.views = InstallationViews(parts)
        self.iparams = IparamChanges(parts, self.views)

    def page(
        self,
        actor: Actor,
        tenant: str | None = None,
        app: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[InstallationView]:
        actor.require("read a tenant's set-up", tenant=tenant)
        found = self._installations_seen_by(actor, tenant, app)
        page = page_of(found, lambda each: f"{each.tenant} {each.app}", limit, cursor)
        return Page(items=[self.views.view(each) for each in page.items], next=page.next)

    def find(self, actor: Actor, action: str, tenant: str, app: str) -> Installation:
        actor.require(action, tenant=tenant, app=app)
        return _existing(self._catalog.installations.get(tenant, app), tenant, app)

    def get(self, actor: Actor, tenant: str, app: str) -> InstallationView:
        return self.views.view(self.find(actor, "read a tenant's set-up", tenant, app))

    async def put(
        self, actor: Actor, base: str, tenant: str, app: str, request: Install
    ) -> InstallationView:
        actor.require("install", tenant=tenant, app=app)
        found = self._installable(check_tenant(tenant), app)
        end = await self._store.events.end()
        chosen = request.version if isinstance(request.version, int) else found.live

        def change(old: Installation | None) -> Installation:
            _check_revision(old, request.revision, tenant, app)
            time = self._clock.utc()
            fresh = Installation(
                id=secrets.token_hex(8),
                tenant=tenant,
                app=app,
                after=end.seq,
                after_time=end.time,
                sealed="",
                pinned=None if found.live else found.latest,
                accepted=[chosen] if chosen else [],
                accepted_at=time.timestamp(),
                created_at=time,
                updated_at=time,
            )
            new = self._changed(old or fresh, request).model_copy(update={"updated_at": time})
            version = self._running(new)
            if hook := self._hooks.due(old, new, version):
                self._check_not_suspended(tenant, app, f"Its {hook} hook cannot run.")
                raise _HookIsDue(self._hooks.order(hook, old, new, version, base))
            return new

        installation = await self._apply(tenant, app, change)
        names = sorted({*(request.iparams or ()), *request.change, *request.set})
        audited = [name[:_MAX_AUDITED_NAME_LENGTH] for name in names[:_MAX_AUDITED_NAMES]]
        await self._audit(
            actor, "install", tenant, app, iparams=audited, pinned=installation.pinned
        )
        return self.views.view(installation)

    async def _apply(
        self, tenant: str, app: str, change: Callable[[Installation | None], Installation]
    ) -> Installation:
        """A change that needs a hook is made by the worker that runs the hook."""
        for _ in range(_TRIES):
            try:
                return await self._catalog.installations.update(tenant, app, change)
            except _HookIsDue as due:
                order = due.order
            if (installation := await self._hooks.run(order)) is not None:
                return installation
        raise Conflict(f"Other changes of {app} for {tenant} keep coming first. Try again.")

    def _installable(self, tenant: str, name: str) -> App:
        """Outside its audience an app does not exist, whoever asks on the tenant's behalf."""
        app = self._catalog.app(name)
        is_usable = app is not None and (app.live is not None or app.is_tested_in(tenant))
        if app is None or not (is_usable and is_offered(self._catalog, app, tenant)):
            raise NotFound(
                f"There is no app {name[:80]!r} for {tenant}. Deploy it first, have it approved, "
                "or add the tenant to its audience."
            )
        return app

    def _running(self, installation: Installation) -> Version:
        if (version := self._catalog.version_for(installation)) is None:
            raise NotFound(f"The app {installation.app!r} has been deleted.")
        return version

    def _version(self, app: App, tenant: str, number: int | None) -> Version:
        """An approved one. A test tenant may have any that asks for nothing unreviewed."""
        version = self._catalog.versions.get(app.name, number)
        if version is None or not (version.approved or app.is_tested_in(tenant)):
            raise NotFound(f"{app.name} has no approved version {number or 'yet'}.")
        if not version.approved:
            every = self._catalog.versions.within(app.name).values()
            reviewed = [each.manifest for each in every if each.approved]
            if asked := unreviewed(version.manifest, reviewed):
                raise Forbidden(
                    f"Version {number} asks for {', '.join(asked)}. Have the operator approve it, "
                    "or try a version without."
                )
        return version

    def version_to_fit(
        self, actor: Actor, tenant: str | None, name: str, asked: int | Literal["live"] | None
    ) -> Version:
        """The version whose iparams a form must ask for, with `asked` as in an Install."""
        app = self._apps.find(actor, "read", name)
        old = self._catalog.installations.get(tenant, name) if tenant else None
        number = app.live or app.latest
        if isinstance(asked, int):
            number = asked
        elif old is not None and old.pinned and asked is None:
            number = old.pinned
        elif old is not None:
            number = self._catalog.releases.followed(app, old) or number
        return self._version(app, tenant or actor.scope.test_tenant or "", number)

    def _may_move(self, app: App, installation: Installation) -> bool:
        """Whether only its iparams keep it from the live version."""
        unaccepted = self._catalog.releases.unaccepted(app, installation, app.live)
        return installation.held and not unaccepted

    def _accepting(self, app: App, installation: Installation, version: int) -> dict[str, Any]:
        accepted = self._catalog.releases.accepting(app, installation, version)
        return {"accepted": accepted, "accepted_at": self._clock.now()}

    def _changed(self, old: Installation, request: Install) -> Installation:
        app = self._installable(old.tenant, old.app)
        releases = self._catalog.releases
        changes: dict[str, Any] = {}
        if request.version is not None:
            changes = {
                "pinned": None if request.version == "live" else request.version,
                "held": False,
            }
        elif self._may_move(app, old):
            with suppress(InvalidInput):
                new = self.iparams.fitted(old, request, self._version(app, old.tenant, app.live))
                return self._beside_canary(
                    app, new.model_copy(update={"pinned": None, "held": False})
                )
        pinned = changes.get("pinned", old.pinned)
        # Choosing a version is accepting it.
        if isinstance(request.version, int) and releases.unaccepted(app, old, request.version):
            changes |= self._accepting(app, old, request.version)
        version = self._version(app, old.tenant, pinned or releases.followed(app, old))
        new = self.iparams.fitted(old, request, version)
        return self._beside_canary(app, new.model_copy(update=changes))

    def _beside_canary(self, app: App, installation: Installation) -> Installation:
        """Iparams need only fit the live version. Those that do not fit a canary stay out of it."""
        canary = app.canary and self._catalog.versions.get(app.name, app.canary.version)
        if canary is None:
            return installation
        is_unfit = bool(self.iparams.faults(installation, canary.declared))
        return installation.model_copy(update={"unfit_for": canary.number if is_unfit else None})

    async def accept(
        self, actor: Actor, tenant: str, app: str, request: Accept
    ) -> InstallationView:
        """Accept the live version's permissions. Doing it again changes nothing."""
        installation = self.find(actor, "install", tenant, app)
        found = self._installable(tenant, app)
        live = self._version(found, tenant, found.live)
        if request.version not in (None, live.number):
            raise Conflict(f"Version {live.number} is live by now. Read what it asks for first.")
        permissions = self._catalog.releases.unaccepted(found, installation, live.number)
        is_following = installation.pinned is None or installation.held
        if permissions and is_following:
            # It moves at once if its iparams fit, and else when they are given.
            is_unfit = bool(self.iparams.faults(installation, live.declared))
            installation = await self._update(
                installation,
                **self._accepting(found, installation, live.number),
                pinned=self._running(installation).number if is_unfit else None,
                held=is_unfit,
            )
            await self._audit(
                actor, "accept", tenant, app, version=live.number, permissions=permissions
            )
        return self.views.view(installation)

    def _check_not_suspended(self, tenant: str, app: str, consequence: str) -> None:
        if suspension := suspension_view(self._catalog, tenant, app):
            reason = f" The reason: {suspension.reason}" if suspension.reason else ""
            raise Forbidden(f"The operator has suspended {app}. {consequence}{reason}")

    async def _update(self, installation: Installation, **changes: Any) -> Installation:
        tenant = installation.tenant
        app = installation.app

        def change(old: Installation | None) -> Installation:
            old = _existing(old, tenant, app)
            return old.model_copy(update=changes | {"updated_at": self._clock.utc()})

        return await self._catalog.installations.update(tenant, app, change)

    async def hold(self, installation: Installation, app: App) -> None:
        """Pins it to the version that it follows, until its iparams fit the live one."""
        version = self._catalog.releases.followed(app, installation)
        await self._update(installation, pinned=version, held=True)

    async def keep_out_of_canary(self, installation: Installation, version: int) -> None:
        await self._update(installation, unfit_for=version)

    async def release_held(self, app: App, live: Version) -> None:
        """Unpins each held installation whose iparams fit the new live version."""
        for each in self._catalog.installations.all():
            may_move = each.app == app.name and self._may_move(app, each)
            if may_move and not self.iparams.faults(each, live.declared):
                await self._update(each, pinned=None, held=False)

    async def set_paused(
        self, actor: Actor, tenant: str, app: str, paused: bool
    ) -> InstallationView:
        installation = self.find(actor, "install", tenant, app)
        if not paused:
            self._check_not_suspended(tenant, app, "Only `unsuspend` lifts that.")
            await self._end_hold(installation)
        resumes = installation.paused and not paused
        resumed = {"resumed_at": self._clock.now()} if resumes else {}
        installation = await self._update(installation, paused=paused, **resumed)
        await self._audit(actor, "pause" if paused else "resume", tenant, app)
        return self.views.view(installation)

    async def _end_hold(self, installation: Installation) -> None:
        standings = self._catalog.standings
        standing = standings.get(installation.tenant, installation.id)
        if standing is not None and standing.on_hold:
            await standings.update(
                installation.tenant,
                installation.id,
                lambda old: (old or standing).model_copy(update={"on_hold": False}),
            )

    async def uninstall(self, actor: Actor, base: str, tenant: str, app: str) -> None:
        installation = self.find(actor, "install", tenant, app)
        details: dict[str, Any] = {}
        try:
            await self._run_uninstall_hook(installation, base)
        except HookrunnerError as error:
            details["hook_not_run"] = error.message
            about = {"tenant": tenant, "app": app}
            log.warning("An app is uninstalled without its hook. %s", error, extra=about)
        await self._accounts.remove(installation)
        await self._audit(actor, "uninstall", tenant, app, **details)

    async def _run_uninstall_hook(self, installation: Installation, base: str) -> None:
        """The worker then removes the installation, so that a second uninstall finds it gone."""
        for _ in range(_TRIES):
            installed = self._catalog.installed(installation.lane)
            if installed is None or installed[1].manifest.hooks.uninstall is None:
                return
            current, version = installed
            self._check_not_suspended(current.tenant, current.app, "Its code may not run.")
            if await self._hooks.run(
                self._hooks.order("uninstall", current, current, version, base)
            ):
                return

    def explain(self, actor: Actor, tenant: str, app: str) -> Explanation:
        installation = self.find(actor, "read a tenant's set-up", tenant, app)
        return self.views.explain(installation, self._running(installation))


def _check_revision(old: Installation | None, revision: str | None, tenant: str, app: str) -> None:
    if revision is None or revision == (old.revision if old else ""):
        return
    if not revision:
        raise Conflict(f"{app} is already installed for {tenant}. Change that installation.")
    _existing(old, tenant, app)
    raise Conflict(
        f"Nothing was saved: someone else has changed {app} for {tenant} since you read it. "
        "Look at what it has now, and save again."
    )


def _existing(installation: Installation | None, tenant: str, app: str) -> Installation:
    if installation is None:
        raise NotFound(f"{app[:80]!r} is not installed for {tenant[:140]!r}.")
    return installation
