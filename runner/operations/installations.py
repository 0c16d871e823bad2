"""Installs, updates, pauses and removes an app in a tenant."""

import logging
import secrets
from collections.abc import Callable
from typing import Any

from runner.errors import Conflict, HookrunnerError, InvalidInput, NotFound, TooLarge
from runner.model import iparams
from runner.model.base import Page
from runner.model.catalog import HookOrder, Installation, Version
from runner.model.masking import MASK
from runner.model.names import check_tenant
from runner.model.requests import Install
from runner.model.sandboxes import Explanation
from runner.model.text import dumps
from runner.model.units import show_size
from runner.model.views import ConnectionView, InstallationView
from runner.operations.access import Actor
from runner.operations.hooks import HookCalls
from runner.operations.paging import page_of
from runner.operations.parts import Operation, Parts
from runner.runtime.accounts.provider import Provider

log = logging.getLogger(__name__)

_MAX_AUDITED_NAMES = 200
_MAX_AUDITED_NAME_LENGTH = 100
_TRIES = 20


class _HookIsDue(Exception):
    def __init__(self, order: HookOrder) -> None:
        self.order = order


class Installations(Operation):
    """Keeps each tenant's installations, and decides which of their iparams are shown."""

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._hooks = HookCalls(parts)

    def private_names(self, installation: Installation) -> set[str]:
        """The iparams whose values are never shown."""
        version = self._catalog.version_for(installation)
        declared_secret = iparams.secret_names(version.declared if version else None)
        return {*installation.secret, *installation.hidden, *declared_secret}

    def _view(self, installation: Installation) -> InstallationView:
        version = self._catalog.version_for(installation)
        private = self.private_names(installation)
        stored = self._store.keyring.open(installation.sealed, installation.purpose)
        providers = self._accounts.providers(installation, version) if version else {}
        connections = {
            name: self._connection_view(installation, provider)
            for name, provider in providers.items()
        }
        needs_connection = any(each.status == "needs_connection" for each in connections.values())
        return InstallationView(
            **installation.model_dump(
                include={"tenant", "app", "paused", "created_at", "updated_at"}
            ),
            version=version.number if version else None,
            pinned=installation.pinned is not None,
            iparams={name: MASK if name in private else value for name, value in stored.items()},
            health="needs_connection" if needs_connection else "ok",
            connections=connections,
        )

    def _connection_view(self, installation: Installation, provider: Provider) -> ConnectionView:
        spec = provider.spec
        label = spec.label or provider.name
        grants = self._accounts.grants
        if not spec.needs_the_tenant:
            return ConnectionView(label=label, status="automatic", scopes=spec.scopes)
        if (grant := grants.usable(installation, provider)) is None:
            old = grants.stored(installation, provider.name)
            reason = old and (old.lost or "The app now uses another provider or client.")
            return ConnectionView(
                label=label, status="needs_connection", reason=reason, scopes=spec.scopes
            )
        return ConnectionView(
            label=label,
            status="connected",
            connected_at=grant.connected_at,
            scopes=grant.scopes,
            new_scopes=[scope for scope in spec.scopes if scope not in grant.scopes],
            account=grant.account,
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
        found = self._installations_seen_by(actor, tenant, app)
        page = page_of(found, lambda each: f"{each.tenant} {each.app}", limit, cursor)
        return Page(items=[self._view(each) for each in page.items], next=page.next)

    def find(self, actor: Actor, action: str, tenant: str, app: str) -> Installation:
        actor.require(action, tenant=tenant)
        return _existing(self._catalog.installations.get(tenant, app), tenant, app)

    def get(self, actor: Actor, tenant: str, app: str) -> InstallationView:
        return self._view(self.find(actor, "read a tenant's set-up", tenant, app))

    async def put(
        self, actor: Actor, base: str, tenant: str, app: str, request: Install
    ) -> InstallationView:
        actor.require("install", tenant=tenant)
        check_tenant(tenant)
        self._version(app, None)  # raises NotFound unless the app has a live version
        end = await self._store.events.end()

        def change(old: Installation | None) -> Installation:
            time = self._clock.utc()
            fresh = Installation(
                id=secrets.token_hex(8),
                tenant=tenant,
                app=app,
                after=end.seq,
                after_time=end.time,
                sealed="",
                created_at=time,
                updated_at=time,
            )
            new = self._changed(old or fresh, request).model_copy(update={"updated_at": time})
            version = self._version(app, new.pinned)
            if hook := self._hooks.due(old, new, version):
                raise _HookIsDue(self._hooks.order(hook, old, new, version, base))
            return new

        installation = await self._apply(tenant, app, change)
        names = sorted({*(request.iparams or ()), *request.set})
        audited = [name[:_MAX_AUDITED_NAME_LENGTH] for name in names[:_MAX_AUDITED_NAMES]]
        await self._audit(
            actor, "install", tenant, app, iparams=audited, pinned=installation.pinned
        )
        return self._view(installation)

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

    def _version(self, name: str, number: int | None) -> Version:
        """The approved version with this number, or the live one if `number` is None."""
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
        if held:  # a held installation follows the live version again once its iparams fit it
            try:
                return self._fitted(old, request, None).model_copy(update={"held": False})
            except InvalidInput:
                pass
        return self._fitted(old, request, pinned).model_copy(update={"held": held})

    def _fitted(self, old: Installation, request: Install, pinned: int | None) -> Installation:
        """The installation with the request's iparams, checked against the version it will use."""
        version = self._version(old.app, pinned)
        version.check_understood()
        declared = version.declared
        stored = self._store.keyring.open(old.sealed, old.purpose) if old.sealed else {}
        # A private iparam is never shown. It is either hidden, as a lone file's are, or a secret.
        was_private = self.private_names(old) & stored.keys()
        was_hidden = set(old.hidden)
        was_secret = was_private - was_hidden

        given = (request.iparams or {}) | iparams.from_texts(declared, request.set)
        # A private value is shown as the mask, so the mask sent back means "leave it as it is".
        masked = {name for name in was_private if given.get(name) == MASK}
        given = {name: value for name, value in given.items() if name not in masked}

        if request.iparams is None:
            kept = stored
        else:
            # The request replaces all the iparams, but its sender cannot read the private ones.
            if declared is None:
                kept_names = masked | was_secret
            else:
                kept_names = masked | (was_private & declared.keys())
            kept = {name: stored[name] for name in was_private if name in kept_names}
        values = kept | given
        if declared is not None:
            values = _without_nulls(values)

        iparams.checked(
            f"The iparams do not fit {old.app}:", declared, values, _without_nulls(given)
        )
        _check_size(values)
        self._check_stays_unreadable(old, version, kept.keys() - given.keys())

        # A value that has not changed stays private, whatever this version declares about it.
        unchanged = {name for name in values if name in stored and values[name] == stored[name]}
        still_secret = was_secret & unchanged
        still_hidden = was_hidden & unchanged
        if declared is None:
            # A lone file does not say which of its iparams are secrets, so none is shown.
            secret = still_secret
            hidden = set(values) - secret
        else:
            declared_secret = iparams.secret_names(declared) & values.keys()
            secret = still_secret | declared_secret
            hidden = still_hidden - secret

        sealed = self._store.keyring.seal(values, old.purpose)
        return old.model_copy(
            update={
                "sealed": sealed,
                "secret": sorted(secret),
                "hidden": sorted(hidden),
                "pinned": pinned,
            }
        )

    def _check_stays_unreadable(self, old: Installation, new: Version, kept: set[str]) -> None:
        """A value that was given on the promise that no code would see it must be given again."""
        before = self._catalog.version_for(old)
        hidden = iparams.unreadable_names(before.declared if before else None)
        exposed = (kept & hidden) - iparams.unreadable_names(new.declared)
        fields = {
            name: f"The code of version {new.number} can read {name}. To allow that, give it again."
            for name in sorted(exposed)
            if new.declared is None or name in new.declared
        }
        if fields:
            raise InvalidInput.listing("Nothing has changed:", list(fields.values()), fields=fields)

    async def _update(self, installation: Installation, **changes: Any) -> Installation:
        tenant = installation.tenant
        app = installation.app

        def change(old: Installation | None) -> Installation:
            old = _existing(old, tenant, app)
            return old.model_copy(update=changes | {"updated_at": self._clock.utc()})

        return await self._catalog.installations.update(tenant, app, change)

    async def hold(self, installation: Installation, version: int | None) -> None:
        """Pins the installation to `version`, until its iparams fit the live one."""
        await self._update(installation, pinned=version, held=True)

    async def release_held(self, live: Version) -> None:
        """Unpins each held installation whose iparams fit the new live version."""
        for each in self._catalog.installations.all():
            if each.app == live.app and each.held:
                stored = self._store.keyring.open(each.sealed, each.purpose)
                _, faults = iparams.resolve(live.declared, stored)
                if not faults:
                    await self._update(each, pinned=None, held=False)

    async def set_paused(
        self, actor: Actor, tenant: str, app: str, paused: bool
    ) -> InstallationView:
        installation = self.find(actor, "install", tenant, app)
        resumes = installation.paused and not paused
        resumed = {"resumed_at": self._clock.now()} if resumes else {}
        installation = await self._update(installation, paused=paused, **resumed)
        await self._audit(actor, "pause" if paused else "resume", tenant, app)
        return self._view(installation)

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
            if await self._hooks.run(
                self._hooks.order("uninstall", current, current, version, base)
            ):
                return

    def explain(self, actor: Actor, tenant: str, app: str) -> Explanation:
        """What the installation's runs are allowed, and where each part of that comes from."""
        installation = self.find(actor, "read a tenant's set-up", tenant, app)
        version = self._version(app, installation.pinned)
        version.check_understood()
        settings = self._settings
        manifest = version.manifest
        app_toml = f"app.toml of version {version.number}"
        private_networks = [str(network) for network in settings.allow_private_networks]
        parts: dict[str, tuple[Any, str]] = {
            "network_mode": ("allowlist" if manifest.network else "none", app_toml),
            "allowed_hosts": ([rule.describe() for rule in manifest.network], app_toml),
            "tools": (manifest.tools, app_toml),
            "packages": (manifest.dependencies, app_toml),
            "private_networks": (private_networks, "operator's settings"),
            "budgets": (self._governor.attached(tenant, app), "attached budgets"),
        }
        for name in ("timeout", "memory", "concurrency"):
            asked = getattr(manifest.limits, name)
            ceiling = getattr(settings, f"max_{name}")
            default = type(manifest.limits).model_fields[name].default
            if asked > ceiling:
                parts[name] = (ceiling, "operator's ceiling")
            elif asked == default:
                parts[name] = (asked, "default")
            else:
                parts[name] = (asked, app_toml)
        return Explanation(
            policy={name: value for name, (value, _) in parts.items()},
            origins={name: origin for name, (_, origin) in parts.items()},
        )


def _existing(installation: Installation | None, tenant: str, app: str) -> Installation:
    if installation is None:
        raise NotFound(f"{app[:80]!r} is not installed for {tenant[:140]!r}.")
    return installation


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _check_size(values: dict[str, Any]) -> None:
    if len(dumps(values)) > iparams.MAX_IPARAMS_BYTES:
        raise TooLarge(f"The iparams are over the limit of {show_size(iparams.MAX_IPARAMS_BYTES)}.")
