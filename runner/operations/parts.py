"""What every operation works with."""

from dataclasses import dataclass
from typing import Any

from runner.model.catalog import Installation
from runner.model.governance import AuditEntry
from runner.operations.access import Actor
from runner.operations.health import Health
from runner.runtime.accounts.accounts import Accounts
from runner.runtime.governance.governor import Governor
from runner.runtime.programs import Programs
from runner.settings import Settings
from runner.store.collections import AUDIT
from runner.store.connection import Store
from runner.store.index.search import Search
from runner.store.ledger import Ledger
from runner.store.retention import Retention


@dataclass
class Parts:
    """The parts of the service that are passed to every operation."""

    store: Store
    search: Search
    retention: Retention
    ledger: Ledger
    health: Health
    programs: Programs
    governor: Governor
    accounts: Accounts
    settings: Settings
    tools: frozenset[str]
    """The names of the tools that the operator offers."""


class Operation:
    """The base of each group of operations: it holds the parts, and writes audit entries."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._store = parts.store
        self._catalog = parts.store.catalog
        self._clock = parts.store.clock
        self._search = parts.search
        self._settings = parts.settings
        self._governor = parts.governor
        self._accounts = parts.accounts

    def _installations_seen_by(
        self, actor: Actor, tenant: str | None = None, app: str | None = None
    ) -> list[Installation]:
        return [
            each
            for each in self._catalog.installations.all()
            if tenant in (None, each.tenant)
            and app in (None, each.app)
            and actor.scope.covers(each.tenant, each.app)
        ]

    def _public_url(self, base: str) -> str:
        """`base` is the URL that the caller reached us at."""
        return (self._settings.public_url or base).rstrip("/")

    async def _audit(
        self,
        actor: Actor,
        action: str,
        tenant: str | None = None,
        app: str | None = None,
        **details: Any,
    ) -> None:
        await self._audit_as(actor.name, actor.token.id, action, tenant, app, details)

    async def _audit_as(
        self,
        name: str,
        token_id: str,
        action: str,
        tenant: str | None,
        app: str | None,
        details: dict[str, Any],
    ) -> None:
        entry = AuditEntry(
            time=self._clock.utc(),
            actor=name,
            token_id=token_id,
            action=action,
            tenant=tenant,
            app=app,
            details=details,
        )
        await self._store.feed(AUDIT).add(tenant or "_", entry)
