"""Lists tenants, and erases one with all its data."""

import asyncio

from runner.model.base import Page
from runner.model.catalog import ALL, TenantOptions
from runner.model.names import check_tenant
from runner.model.views import TenantView
from runner.operations.access import Actor
from runner.operations.paging import page_of
from runner.operations.parts import Operation
from runner.store.erasure import erase_tenant


class Tenants(Operation):
    def _view(self, name: str) -> TenantView:
        options = self._catalog.tenants.get(ALL, name) or TenantOptions()
        return TenantView(
            name=name,
            installations=len(self._catalog.installations.within(name)),
            stored_bytes=self._search.index.usage[name],
            quota_bytes=self._settings.tenant_quota,
            record=options.record,
        )

    async def page(
        self, actor: Actor, limit: int = 100, cursor: str | None = None
    ) -> Page[TenantView]:
        actor.require("read a tenant's set-up")
        await self._search.index.catch_up()
        names = {name for name, size in self._search.index.usage.items() if size > 0}
        names |= {each.tenant for each in self._catalog.installations.all()}
        names |= {each.tenant for each in self._catalog.sources.all()}
        visible = [name for name in names if actor.scope.covers(name, None)]
        page = page_of(visible, lambda name: name, limit, cursor)
        return Page(items=[self._view(name) for name in page.items], next=page.next)

    async def set_recording(self, actor: Actor, name: str, record: bool) -> TenantView:
        actor.require("install", tenant=name)
        await self._catalog.tenants.put(ALL, check_tenant(name), TenantOptions(record=record))
        await self._audit(actor, "set_recording", name, record=record)
        return self._view(name)

    async def erase(self, actor: Actor, name: str) -> None:
        """Erases the tenant and all its data. It is safe to repeat."""
        actor.require("operate")
        installed = list(self._catalog.installations.within(check_tenant(name)).values())
        await asyncio.gather(*map(self._accounts.disconnect_all, installed))
        await self._search.index.catch_up()
        await self._parts.ledger.store_new()  # or some of its usage would be stored afterwards
        await erase_tenant(self._store, name)
        await self._search.index.catch_up()
        await self._audit(actor, "erase_tenant", name=name)
