"""Installs, updates, pauses and removes an app in a tenant."""

import secrets
from typing import Any

from runner.errors import InvalidInput, NotFound, TooLarge
from runner.model import iparams
from runner.model.base import Page
from runner.model.catalog import Installation, Version
from runner.model.masking import MASK
from runner.model.names import check_tenant
from runner.model.requests import Install
from runner.model.runs import Lane
from runner.model.sandboxes import Explanation
from runner.model.text import dumps
from runner.model.units import show_size
from runner.model.views import InstallationView
from runner.operations.access import Actor
from runner.operations.paging import page_of
from runner.operations.parts import Operation
from runner.store import erasure


class Installations(Operation):
    def private_names(self, installation: Installation) -> set[str]:
        version = self._catalog.version_for(installation)
        declared = iparams.secret_names(version and version.declared)
        return {*installation.secret, *installation.hidden, *declared}

    def _view(self, installation: Installation) -> InstallationView:
        version, private = self._catalog.version_for(installation), self.private_names(installation)
        stored = self._store.keyring.open(installation.sealed, installation.purpose)
        return InstallationView(
            **installation.model_dump(
                include={"tenant", "app", "paused", "created_at", "updated_at"}
            ),
            version=version and version.number,
            pinned=installation.pinned is not None,
            iparams={name: MASK if name in private else value for name, value in stored.items()},
        )

    def page(
        self,
        actor: Actor,
        tenant: str | None = None,
        app: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[InstallationView]:
        actor.require("read a tenant's set-up", tenant=tenant)
        found = (
            each
            for each in self._catalog.installations.all()
            if tenant in (None, each.tenant)
            and app in (None, each.app)
            and actor.scope.covers(each.tenant, each.app)
        )
        page = page_of(found, lambda each: f"{each.tenant} {each.app}", limit, cursor)
        return Page(items=[self._view(each) for each in page.items], next=page.next)

    def _find(self, actor: Actor, action: str, tenant: str, app: str) -> Installation:
        actor.require(action, tenant=tenant)
        return _existing(self._catalog.installations.get(tenant, app), tenant, app)

    def get(self, actor: Actor, tenant: str, app: str) -> InstallationView:
        return self._view(self._find(actor, "read a tenant's set-up", tenant, app))

    async def put(self, actor: Actor, tenant: str, app: str, request: Install) -> InstallationView:
        actor.require("install", tenant=tenant)
        check_tenant(tenant)
        self._version(app, None)
        after = await self._store.events.last_seq()

        def change(old: Installation | None) -> Installation:
            time = self._clock.utc()
            fresh = Installation(
                id=secrets.token_hex(8),
                tenant=tenant,
                app=app,
                after=after,
                sealed="",
                created_at=time,
                updated_at=time,
            )
            return self._changed(old or fresh, request).model_copy(update={"updated_at": time})

        installation = await self._catalog.installations.update(tenant, app, change)
        names = sorted({*(request.iparams or ()), *request.set})[:200]
        await self._audit(
            actor,
            "install",
            tenant,
            app,
            iparams=[x[:100] for x in names],
            pinned=installation.pinned,
        )
        return self._view(installation)

    def _version(self, name: str, number: int | None) -> Version:
        app = self._catalog.app(name)
        if app is None:
            raise NotFound(f"There is no app {name[:80]!r}. Deploy it first.")
        version = self._catalog.versions.get(name, number or app.live)
        if version is None or not version.approved:
            raise NotFound(f"{name} has no approved version {number or 'yet'}.")
        return version

    def _changed(self, old: Installation, request: Install) -> Installation:
        pinned = old.pinned
        if request.version is not None:
            pinned = None if request.version == "live" else request.version
        held = old.held and request.version is None
        if held:  # it follows the live version again as soon as its iparams fit that
            try:
                return self._fitted(old, request, None).model_copy(update={"held": False})
            except InvalidInput:
                pass
        return self._fitted(old, request, pinned).model_copy(update={"held": held})

    def _fitted(self, old: Installation, request: Install, pinned: int | None) -> Installation:
        version = self._version(old.app, pinned)
        version.check_understood()
        declared = version.declared
        stored = self._store.keyring.open(old.sealed, old.purpose) if old.sealed else {}
        private = self.private_names(old) & stored.keys()
        given = (request.iparams or {}) | iparams.from_texts(declared, request.set)
        kept = stored
        if request.iparams is not None:
            still_secret = (
                private - {*old.hidden} if declared is None else private & declared.keys()
            )
            kept = {
                name: stored[name]
                for name in private
                if name in still_secret or given.get(name) == MASK
            }
        given = {
            name: value for name, value in given.items() if not (value == MASK and name in private)
        }
        values = kept | given
        if declared is not None:
            values = {name: value for name, value in values.items() if value is not None}
        unknown = iparams.unknown_names(declared, {k: v for k, v in given.items() if v is not None})
        if faults := unknown + iparams.resolve(declared, values)[1]:
            raise InvalidInput.listing(f"The iparams do not fit {old.app}:", faults)
        _check_size(values)
        unchanged = {name for name in values if name in stored and values[name] == stored[name]}
        declared_secret = iparams.secret_names(declared) & values.keys()
        secret = ((private - {*old.hidden}) & unchanged) | declared_secret
        hidden = set(values) - secret if declared is None else {*old.hidden} & unchanged - secret
        sealed = self._store.keyring.seal(values, old.purpose)
        return old.model_copy(
            update={
                "sealed": sealed,
                "secret": sorted(secret),
                "hidden": sorted(hidden),
                "pinned": pinned,
            }
        )

    async def _update(self, installation: Installation, **changes: Any) -> Installation:
        tenant, app = installation.tenant, installation.app
        return await self._catalog.installations.update(
            tenant,
            app,
            lambda old: _existing(old, tenant, app).model_copy(
                update=changes | {"updated_at": self._clock.utc()}
            ),
        )

    async def hold(self, installation: Installation, version: int | None) -> None:
        await self._update(installation, pinned=version, held=True)

    async def release_held(self, live: Version) -> None:
        for each in self._catalog.installations.all():
            if each.app == live.app and each.held:
                stored = self._store.keyring.open(each.sealed, each.purpose)
                if not iparams.resolve(live.declared, stored)[1]:
                    await self._update(each, pinned=None, held=False)

    async def set_paused(
        self, actor: Actor, tenant: str, app: str, paused: bool
    ) -> InstallationView:
        installation = await self._update(self._find(actor, "install", tenant, app), paused=paused)
        await self._audit(actor, "pause" if paused else "resume", tenant, app)
        return self._view(installation)

    async def uninstall(self, actor: Actor, tenant: str, app: str) -> None:
        await self.remove(self._find(actor, "install", tenant, app))
        await self._audit(actor, "uninstall", tenant, app)

    async def remove(self, installation: Installation) -> None:
        lane = Lane(installation.tenant, installation.app, installation.id)
        await erasure.uninstall(self._store, lane)

    def explain(self, actor: Actor, tenant: str, app: str) -> Explanation:
        installation = self._find(actor, "read a tenant's set-up", tenant, app)
        version = self._version(app, installation.pinned)
        version.check_understood()
        settings = self._settings
        manifest, own = version.manifest, f"app.toml of version {version.number}"
        parts: dict[str, tuple[Any, str]] = {
            "network_mode": ("allowlist" if manifest.network else "none", own),
            "allowed_hosts": ([rule.describe() for rule in manifest.network], own),
            "tools": (manifest.tools, own),
            "packages": (manifest.dependencies, own),
            "private_networks": (
                [str(x) for x in settings.allow_private_networks],
                "operator's settings",
            ),
            "budgets": (self._governor.attached(tenant, app), "attached budgets"),
        }
        for name in ("timeout", "memory", "concurrency"):
            asked, ceiling = getattr(manifest.limits, name), getattr(settings, f"max_{name}")
            origin = "default" if asked == type(manifest.limits).model_fields[name].default else own
            parts[name] = (asked, origin) if asked <= ceiling else (ceiling, "operator's ceiling")
        return Explanation(
            policy={name: value for name, (value, _) in parts.items()},
            origins={name: origin for name, (_, origin) in parts.items()},
        )


def _existing(installation: Installation | None, tenant: str, app: str) -> Installation:
    if installation is None:
        raise NotFound(f"{app[:80]!r} is not installed for {tenant[:140]!r}.")
    return installation


def _check_size(values: dict[str, Any]) -> None:
    if len(dumps(values)) > iparams.MAX_IPARAMS_BYTES:
        raise TooLarge(f"The iparams are over the limit of {show_size(iparams.MAX_IPARAMS_BYTES)}.")
