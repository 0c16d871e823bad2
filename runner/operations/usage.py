"""Usage by tenant, app and hour."""

import asyncio
import logging
from datetime import datetime

from runner.errors import HookrunnerError, InvalidInput, Unavailable
from runner.model.base import Page
from runner.model.names import check_name, check_tenant
from runner.model.usage import HOUR, Usage, hours_of
from runner.operations.access import Actor
from runner.operations.paging import page_of
from runner.operations.parts import Operation

log = logging.getLogger(__name__)

_STORE_SECONDS = 30
_PATIENCE_SECONDS = 20


def _sort_key(usage: Usage) -> str:
    return f"{usage.hour:%Y%m%d%H} {usage.tenant} {usage.app}"


class UsageReports(Operation):
    async def all(
        self,
        actor: Actor,
        tenant: str | None = None,
        app: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[Usage]:
        """Each hour that overlaps the span, oldest first."""
        actor.require("read", tenant=tenant, app=app)
        if since and until and until <= since:
            raise InvalidInput("until: give a time after `since`.")
        tenant = check_tenant(tenant) if tenant else actor.scope.tenant
        app = check_name(app, "app") if app else None
        start = max(0, since.timestamp()) if since else 0
        end = until.timestamp() if until else self._clock.now() + HOUR
        await self._search.index.catch_up(_PATIENCE_SECONDS)
        if self._search.index.rebuilding:  # a sum that is too low must not be billed by
            raise Unavailable("The index is catching up, so usage is not whole. Try again shortly.")
        weeks = await self._parts.ledger.weeks(tenant, app, start, end)
        found = (
            usage
            for key, week in weeks.items()
            for usage in hours_of(key, week)
            if tenant in (None, usage.tenant)
            and app in (None, usage.app)
            and actor.scope.covers(usage.tenant, usage.app)
            and start - HOUR < usage.hour.timestamp() < end
        )
        return sorted(found, key=_sort_key)

    def page_of(self, items: list[Usage], limit: int, cursor: str | None) -> Page[Usage]:
        return page_of(items, _sort_key, limit, cursor)

    async def keep_storing(self) -> None:
        """Well before any result can pass `retention`."""
        while True:
            period = min(_STORE_SECONDS, self._settings.retention / 4)
            await asyncio.sleep(self._clock.until_pulse(period))
            try:
                await self._parts.ledger.store_new()
            except HookrunnerError as error:
                log.debug("Usage is not stored yet: %s", error)
