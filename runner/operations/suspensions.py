"""The operator's pause, of one installation or of a whole app, which no tenant can lift."""

from runner.model.catalog import Suspension
from runner.model.names import check_tenant
from runner.model.notices import NONE
from runner.model.views import AppView, InstallationView
from runner.operations.access import Actor
from runner.operations.apps import Apps
from runner.operations.installations import Installations
from runner.operations.parts import Operation, Parts


class Suspensions(Operation):
    def __init__(self, parts: Parts, apps: Apps, installations: Installations) -> None:
        super().__init__(parts)
        self._apps = apps
        self._installations = installations

    async def suspend(self, actor: Actor, tenant: str, app: str, reason: str) -> InstallationView:
        self._installations.find(actor, "operate", tenant, app)
        await self._set(actor, tenant, app, reason)
        return self._installations.get(actor, tenant, app)

    async def unsuspend(self, actor: Actor, tenant: str, app: str) -> InstallationView | None:
        """None if it has been uninstalled since it was suspended."""
        actor.require("operate")
        if self._catalog.suspensions.get(check_tenant(tenant), app) is None:
            self._installations.find(actor, "operate", tenant, app)
        await self._set(actor, tenant, app, None)
        installation = self._catalog.installations.get(tenant, app)
        return self._installations.views.view(installation) if installation else None

    async def of_app(self, actor: Actor, app: str, reason: str | None) -> AppView:
        """A `reason` of None lifts it."""
        self._apps.find(actor, "operate", app)
        await self._set(actor, None, app, reason)
        return self._apps.get(actor, app)

    async def _set(self, actor: Actor, tenant: str | None, app: str, reason: str | None) -> None:
        old = self._catalog.suspensions.get(tenant or NONE, app)
        in_force = old if old is not None and old.lifted_at is None else None
        if reason is not None:
            since = in_force.since if in_force else self._clock.utc()
            new = Suspension(reason=reason.strip(), since=since)
        elif in_force is not None:
            new = in_force.model_copy(update={"lifted_at": self._clock.now()})
        else:
            return
        await self._catalog.suspensions.put(tenant or NONE, app, new)
        action = "unsuspend" if reason is None else "suspend"
        await self._audit(actor, action, tenant, app, reason=new.reason)
