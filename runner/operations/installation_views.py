"""An installation as people are shown it: its iparams, health, connections and permissions."""

from typing import Any

from runner.model import iparams
from runner.model.catalog import Installation, Version
from runner.model.masking import MASK
from runner.model.permissions import in_plain_words
from runner.model.sandboxes import Explanation
from runner.model.views import ConnectionView, InstallationView, SuspensionView
from runner.operations.parts import Operation
from runner.runtime.accounts.provider import Provider
from runner.store.catalog import Catalog


def suspension_view(catalog: Catalog, tenant: str | None, app: str) -> SuspensionView | None:
    if (found := catalog.suspension_of(tenant, app)) is None:
        return None
    suspension, whole_app = found
    return SuspensionView(reason=suspension.reason, since=suspension.since, whole_app=whole_app)


class InstallationViews(Operation):
    """It checks no access."""

    def private_names(self, installation: Installation) -> set[str]:
        """The iparams whose values are never shown."""
        version = self._catalog.version_for(installation)
        declared_secret = iparams.secret_names(version.declared if version else None)
        return {*installation.secret, *installation.hidden, *declared_secret}

    def view(self, installation: Installation) -> InstallationView:
        version = self._catalog.version_for(installation)
        private = self.private_names(installation)
        stored = self._store.keyring.open(installation.sealed, installation.purpose)
        providers = self._accounts.providers(installation, version) if version else {}
        connections = {
            name: self._connection_view(installation, provider)
            for name, provider in providers.items()
        }
        app = self._catalog.app(installation.app)
        pending = []
        if app is not None and (installation.pinned is None or installation.held):
            pending = self._catalog.releases.unaccepted(app, installation, app.live)
        is_unfit = installation.held and not pending
        return InstallationView(
            **installation.model_dump(
                include={"tenant", "app", "paused", "created_at", "updated_at"}
            ),
            **self._health(installation, connections),
            version=version.number if version else None,
            pinned=installation.pinned is not None,
            iparams={name: MASK if name in private else value for name, value in stored.items()},
            suspended=suspension_view(self._catalog, installation.tenant, installation.app),
            connections=connections,
            permissions=in_plain_words(version.manifest) if version else [],
            pending_permissions=pending,
            pending_version=app.live if app and pending else None,
            unfit_for=app.live if app and is_unfit else None,
            missing_secrets=self._accounts.missing_secrets(version.manifest) if version else [],
            revision=installation.revision,
        )

    def _health(
        self, installation: Installation, connections: dict[str, ConnectionView]
    ) -> dict[str, Any]:
        standing = self._catalog.standings.get(installation.tenant, installation.id)
        holds = self._settings.hold_after_failures is not None
        health: dict[str, Any] = {
            "health": "failing" if standing and standing.failing else "ok",
            "health_since": standing.since if standing else installation.created_at,
            "health_cause": standing and standing.cause,
            "on_hold": bool(holds and standing and standing.on_hold),
        }
        for name, connection in connections.items():
            if connection.status == "needs_connection":
                grant = self._accounts.grants.stored(installation, name)
                return health | {
                    "health": "needs_connection",
                    "health_since": (grant and grant.lost_at) or installation.updated_at,
                    "health_cause": f"{name} is not connected. {connection.reason or ''}".strip(),
                }
        return health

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

    def explain(self, installation: Installation, version: Version) -> Explanation:
        """What the installation's runs are allowed, and where each part of that comes from."""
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
            "budgets": (
                self._governor.attached(installation.tenant, installation.app),
                "attached budgets",
            ),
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
