"""Publishes a notice when something begins that the platform should know of.

It compares how things stand with what was last told, so a restart misses nothing. A notice's ID
follows from that record, so several processes, or one that crashes half-way, publish it once.
"""

import asyncio
import logging
from typing import Any, NamedTuple

from runner.errors import HookrunnerError, Outdated
from runner.model import notices
from runner.model.base import FORMAT
from runner.model.catalog import Installation
from runner.model.names import digest
from runner.model.notices import NONE, Notice, Told
from runner.operations.installation_views import InstallationViews
from runner.operations.parts import Operation, Parts
from runner.store.collections import NOTICES, TOLD

log = logging.getLogger(__name__)

_NEAR_QUOTA = 0.7
_RETRY_SECONDS = 1


class _News(NamedTuple):
    mark: str
    """The same for as long as it is the same news."""
    message: str
    details: dict[str, Any]


class Herald(Operation):
    """A *topic* is a tenant and an app, either of which may be NONE."""

    def __init__(self, parts: Parts, views: InstallationViews) -> None:
        super().__init__(parts)
        self._views = views
        self._told = parts.store.table(TOLD)
        self._changed: dict[tuple[str, str], None] = {}
        self._has_work = asyncio.Event()
        self._shares: dict[str, float] = {}

    def _note(self, tenant: str, app: str) -> None:
        self._changed[tenant, app] = None
        self._has_work.set()

    def _on_installation(self, tenant: str, app: str) -> None:
        installation = self._catalog.installations.get(tenant, app)
        if installation is None or self._may_have_news(installation):
            self._note(tenant, app)

    def _may_have_news(self, installation: Installation) -> bool:
        app = self._catalog.app(installation.app)
        version = self._catalog.version_for(installation)
        standing = self._catalog.standings.get(installation.tenant, installation.id)
        return bool(standing or (app and app.consent) or (version and version.manifest.connections))

    def _on_part_of_installation(self, tenant: str, id: str) -> None:
        for each in self._catalog.installations.within(tenant).values():
            if each.id == id:
                self._note(tenant, each.app)

    def _on_app(self, _: str, name: str) -> None:
        self._note(NONE, name)
        for each in self._catalog.installations.all():
            if each.app == name:
                self._on_installation(each.tenant, name)

    async def note_quotas(self, shares: dict[str, float]) -> None:
        """For each tenant whose waiting events take over half of its quota: how much."""
        told = [entry.key.split(".")[0] async for entry in self._told.entries(f"*.{NONE}")]
        self._shares = shares
        for tenant in {*shares, *told}:
            self._note(tenant, NONE)

    async def keep_telling(self) -> None:
        catalog = self._catalog
        catalog.installations.watch(self._on_installation)
        catalog.standings.watch(self._on_part_of_installation)
        catalog.grants.watch(self._on_part_of_installation)
        catalog.apps.watch(self._on_app)
        for each in catalog.installations.all():
            self._on_installation(each.tenant, each.app)
        for app in catalog.apps.all():
            if app.last_canary is not None:
                self._note(NONE, app.name)
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            topics = list(self._changed)
            self._changed.clear()
            for topic in topics:
                await self._tell_or_put_off(*topic)

    async def _tell_or_put_off(self, tenant: str, app: str) -> None:
        try:
            await self._tell(tenant, app)
        except Outdated:
            self._note(tenant, app)
        except HookrunnerError as error:
            log.debug("A notice is not published yet: %s", error)
            self._note(tenant, app)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _tell(self, tenant: str, app: str) -> None:
        entry = await self._told.read(f"{tenant}.{app}")
        await self._catalog.sync()  # afterwards, so that it is no older than what was told
        told = entry.record["marks"] if entry.record else {}
        standing = self._news_of(tenant, app, told)
        new = {kind: news for kind, news in standing.items() if told.get(kind) != news.mark}
        for kind, news in (self._recovery(tenant, app, told, standing) | new).items():
            notice = Notice(
                id=f"ntc_{digest(entry.key, entry.revision, kind, news.mark)[:24]}",
                kind=kind,
                time=self._clock.utc(),
                tenant=None if tenant == NONE else tenant,
                app=None if app == NONE else app,
                message=news.message,
                details=news.details,
            )
            await self._store.feed(NOTICES).add(f"{entry.key}.{kind}", notice, once_by=notice.id)
        marks = {kind: news.mark for kind, news in standing.items()}
        if marks != told:
            await self._told.replace(entry, Told(format=FORMAT, marks=marks) if marks else None)

    def _news_of(self, tenant: str, app: str, told: dict[str, str]) -> dict[str, _News]:
        """All that holds of a topic now, by kind."""
        if app == NONE:
            return self._of_quota(tenant, was_told=bool(told))
        if tenant == NONE:
            return self._of_canary(app)
        installation = self._catalog.installations.get(tenant, app)
        return self._of_installation(installation) if installation else {}

    def _of_quota(self, tenant: str, was_told: bool) -> dict[str, _News]:
        share = self._shares.get(tenant, 0)
        if not (share >= _NEAR_QUOTA or (share and was_told)):
            return {}
        message = f"Waiting events take {share:.0%} of the quota of {tenant}. At 100% it gets 429."
        return {notices.NEAR_QUOTA: _News("near", message, {"share": round(share, 3)})}

    def _of_canary(self, name: str) -> dict[str, _News]:
        app = self._catalog.app(name)
        last = app.last_canary if app else None
        if last is None or last.outcome != "rolled_back":
            return {}
        reason = last.reason or "It was rolled back by hand."
        message = f"The canary of {name}, version {last.version}, is rolled back. {reason}"
        details = {"version": last.version, "automatic": last.reason is not None}
        return {notices.CANARY_ROLLED_BACK: _News(str(last.version), message, details)}

    def _of_installation(self, installation: Installation) -> dict[str, _News]:
        view = self._views.view(installation)
        whose = f"{view.app} for {view.tenant}"
        news = {}
        standing = self._catalog.standings.get(installation.tenant, installation.id)
        if standing is not None and standing.failing:
            news[notices.FAILING] = _News(
                f"{installation.id} {standing.since.timestamp()}",
                f"{whose} is failing. {standing.cause}",
                {"since": standing.since, "cause": standing.cause},
            )
        statuses = {name: connection.status for name, connection in view.connections.items()}
        if names := [name for name in statuses if statuses[name] == "needs_connection"]:
            news[notices.NEEDS_CONNECTION] = _News(
                installation.id, f"{whose} waits for a connection.", {"connections": names}
            )
        if view.pending_permissions:
            news[notices.NEEDS_CONSENT] = _News(
                digest(installation.id, view.pending_permissions),
                f"{whose} stays on version {view.version} until the tenant accepts more.",
                {"version": view.pending_version, "permissions": view.pending_permissions},
            )
        return news

    def _recovery(
        self, tenant: str, app: str, told: dict[str, str], standing: dict[str, _News]
    ) -> dict[str, _News]:
        """An installation that is gone has not recovered."""
        installation = self._catalog.installations.get(tenant, app)
        mark = told.get(notices.FAILING, "")
        still = standing.get(notices.FAILING)
        if not (installation and mark.startswith(installation.id)) or (
            still and still.mark == mark
        ):
            return {}
        return {notices.RECOVERED: _News(mark, f"{app} for {tenant} has recovered.", {})}
