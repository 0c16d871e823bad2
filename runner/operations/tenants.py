"""Lists tenants, and erases one with all its data."""

from runner.model.base import Page
from runner.model.catalog import ALL, TenantOptions
from runner.model.names import check_tenant
from runner.model.views import TenantView
from runner.operations.access import Actor
from runner.operations.backtests import Backtests
from runner.operations.paging import page_of
from runner.operations.parts import Operation, Parts
from runner.operations.retention import note_trim
from runner.store import events
from runner.store.nats import streams
from runner.store.nats.streams import prefix


class Tenants(Operation):
    def __init__(self, parts: Parts, backtests: Backtests) -> None:
        super().__init__(parts)
        self._backtests = backtests

    def _view(self, name: str) -> TenantView:
        return TenantView(
            name=name,
            installations=len(self._catalog.installations.within(name)),
            stored_bytes=self._search.index.tables.usage[name],
            quota_bytes=self._settings.tenant_quota,
            record=(self._catalog.tenants.get(ALL, name) or TenantOptions()).record,
        )

    async def page(
        self, actor: Actor, limit: int = 100, cursor: str | None = None
    ) -> Page[TenantView]:
        actor.require("read a tenant's set-up")
        await self._search.index.catch_up()
        names = {name for name, size in self._search.index.tables.usage.items() if size > 0}
        names |= {each.tenant for each in self._catalog.installations.all()}
        names |= {each.tenant for each in self._catalog.sources.all()}
        page = page_of((x for x in names if actor.scope.covers(x, None)), str, limit, cursor)
        return Page(items=[self._view(name) for name in page.items], next=page.next)

    async def set_recording(self, actor: Actor, name: str, record: bool) -> TenantView:
        actor.require("install", tenant=name)
        await self._catalog.tenants.put(ALL, check_tenant(name), TenantOptions(record=record))
        await self._audit(actor, "set_recording", name, record=record)
        return self._view(name)

    async def erase(self, actor: Actor, name: str) -> None:
        """First what brings in work, then the work, then what it left. Safe to repeat."""
        actor.require("operate")
        catalog, store, governor = self._catalog, self._store, self._governor
        check_tenant(name)
        for key, token in list(catalog.tokens.within(ALL).items()):
            if token.tenant == name:
                await catalog.tokens.delete(ALL, key)
        for attachment in list(catalog.attachments.within(name).values()):
            await governor.budgets.delete(attachment.budget)
        for shelf in (catalog.sources, catalog.installations, catalog.attachments):
            for key in list(shelf.within(name)):
                await shelf.delete(name, key)
        if catalog.tenants.get(ALL, name) is not None:
            await catalog.tenants.delete(ALL, name)
        await store.call_partition(name, {"do": "erase"}, timeout=120)
        for approval in await governor.approvals.all():
            if approval.tenant == name:
                await governor.approvals.remove(approval.id)
        await self._backtests.forget_tenant(name)
        before = (await store.wire.state(streams.EVENTS))["last_seq"] + 1
        for stream, subject in (
            (streams.LATER, f"{prefix(streams.LATER)}.waiting.{name}.*"),
            (streams.LATER, f"{events.DUE}.{name}"),
            (streams.EVENTS, events.tenant_subject(name)),
            (streams.EVENTS, f"hooks.events.{name}.>"),  # those in no partition
            (streams.RESULTS, f"hooks.results.{name}.>"),
            (streams.LOGS, f"hooks.logs.{name}.*"),
            (streams.FEEDS, f"{prefix(streams.FEEDS)}.refusals.{name}.*"),
            *((x, f"{prefix(x)}.{name}.>") for x in (streams.BODIES, streams.STATE, streams.STEPS)),
            *((x, f"{prefix(x)}.{name}") for x in (streams.RECORDINGS, streams.AUDIT)),
        ):
            await store.wire.purge(stream, subject)
        await note_trim(store, name, before, erased=True)
        await self._search.index.catch_up()
        await self._audit(actor, "erase_tenant", name=name)
