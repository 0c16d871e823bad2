"""Lists handlers' logs, and follows logs and results as they come."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Any

from runner.model.base import Page
from runner.model.names import check_name, check_tenant
from runner.model.runs import Logs
from runner.model.text import loads
from runner.operations.access import Actor
from runner.operations.history import History
from runner.operations.paging import number_in, page_of_feed
from runner.operations.parts import Operation, Parts
from runner.store.nats import streams


class HandlerLogs(Operation):
    def __init__(self, parts: Parts, history: History) -> None:
        super().__init__(parts)
        self._history = history

    def _subject(self, actor: Actor, kind: str, tenant: str | None, app: str | None) -> str:
        actor.require("read", tenant=tenant, app=app)
        tenant = check_tenant(tenant) if tenant else actor.scope.tenant
        subject = f"hooks.{kind}.{tenant or '*'}.{check_name(app, 'app') if app else '*'}"
        return subject + (".*" if kind == "results" else "")

    async def page(
        self,
        actor: Actor,
        tenant: str | None = None,
        app: str | None = None,
        run_id: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[Logs]:
        """Newest first."""
        subject = self._subject(actor, "logs", tenant, app)
        if run_id:
            attempts = await self._history.attempts_of(await self._history.find_run(actor, run_id))
            logs = await self._history.logs_of(attempts)
            return Page(items=logs[::-1])
        subjects = [subject]
        if actor.scope.apps is not None and not app:
            subjects = [subject.removesuffix("*") + each for each in actor.scope.apps]
        found = [
            x
            for each in subjects
            for x in await self._store.logs.newest(each, limit, number_in(cursor))
        ]
        found = sorted(found, key=lambda each: -each[0])[:limit]
        return page_of_feed(Logs, found, limit)

    async def follow(
        self,
        actor: Actor,
        tenant: str | None = None,
        app: str | None = None,
        position: str | None = None,
    ) -> AsyncIterator[list[tuple[str, str, Any]]]:
        """Endless batches, some empty. An item is its kind, a position, and the record."""
        wire = self._store.wire
        feeds = {"log": streams.LOGS, "result": streams.RESULTS}
        subjects = {kind: self._subject(actor, kind + "s", tenant, app) for kind in feeds}
        if position and re.fullmatch(r"[0-9]{1,17}-[0-9]{1,17}", position):
            seen = dict(zip(feeds, map(int, position.split("-")), strict=True))
        else:
            seen = {kind: (await wire.state(stream))["last_seq"] for kind, stream in feeds.items()}

        async def batches() -> AsyncIterator[list[tuple[str, str, Any]]]:
            while True:
                batch, before = [], dict(seen)
                for kind, stream in feeds.items():
                    for message in await wire.page(stream, subjects[kind], seen[kind] + 1):
                        seen[kind] = message.seq
                        if actor.scope.covers(*message.subject.split(".")[2:4]):
                            batch.append(
                                (kind, "{log}-{result}".format(**seen), loads(message.data))
                            )
                yield batch
                if seen == before:
                    await asyncio.sleep(0.1)

        return batches()
