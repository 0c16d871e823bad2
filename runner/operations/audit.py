"""Reads the audit log. Each operation writes its own entries."""

from runner.model.base import Page
from runner.model.governance import AuditEntry
from runner.model.names import check_tenant
from runner.operations.access import Actor
from runner.operations.paging import number_in, page_of_feed
from runner.operations.parts import Operation
from runner.store.collections import AUDIT


class Audit(Operation):
    async def page(
        self, actor: Actor, tenant: str | None = None, limit: int = 100, cursor: str | None = None
    ) -> Page[AuditEntry]:
        actor.require("read the service's set-up")
        pattern = check_tenant(tenant) if tenant else "*"
        found = await self._store.feed(AUDIT).newest(pattern, limit, number_in(cursor))
        return page_of_feed(AuditEntry, found, limit)
