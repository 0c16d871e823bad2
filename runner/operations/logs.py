"""Lists handlers' logs, and follows logs and results as they come."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Any

from runner.model.base import Page
from runner.model.names import check_name, check_tenant
from runner.model.runs import Logs, Result
from runner.operations.access import Actor
from runner.operations.history import History, logs_for, result_for
from runner.operations.paging import number_in, page_of_feed
from runner.operations.parts import Operation, Parts
from runner.store.collections import LOGS, RESULTS

_POLL_SECONDS = 0.1
_POSITION = re.compile(r"[0-9]{1,17}-[0-9]{1,17}")
"""How far a follower has read: its place in the logs, then its place in the results."""


def _shown(actor: Actor, kind: str, record: Any) -> Any:
    if actor.may("read code"):
        return record
    if kind == "log":
        return logs_for(actor, Logs.model_validate(record))
    return result_for(actor, Result.model_validate(record))


class HandlerLogs(Operation):
    def __init__(self, parts: Parts, history: History) -> None:
        super().__init__(parts)
        self._history = history

    def _pattern(self, actor: Actor, tenant: str | None, app: str | None) -> str:
        """The keys of the logs that were asked for, within the actor's tenant."""
        actor.require("read", tenant=tenant, app=app)
        tenant = check_tenant(tenant) if tenant else actor.scope.tenant
        app = check_name(app, "app") if app else "*"
        return f"{tenant or '*'}.{app}"

    async def page(
        self,
        actor: Actor,
        tenant: str | None = None,
        app: str | None = None,
        run_id: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[Logs]:
        """The logs of each attempt, newest first."""
        pattern = self._pattern(actor, tenant, app)
        if run_id:
            run = await self._history.find_run(actor, run_id)
            attempts = await self._history.attempts_of(run)
            logs = await self._history.logs_of(actor, attempts)
            return Page(items=logs[::-1])
        patterns = [pattern]
        if actor.scope.apps is not None and not app:
            patterns = [pattern.removesuffix("*") + each for each in actor.scope.apps]
        found = []
        for each in patterns:
            found += await self._store.feed(LOGS).newest(each, limit, number_in(cursor))
        found.sort(key=lambda item: item[0], reverse=True)
        page = page_of_feed(Logs, found[:limit], limit)
        return Page(items=[logs_for(actor, logs) for logs in page.items], next=page.next)

    async def follow(
        self,
        actor: Actor,
        tenant: str | None = None,
        app: str | None = None,
        position: str | None = None,
    ) -> AsyncIterator[list[tuple[str, str, Any]]]:
        """Endless batches, some empty. An item is its kind, a position, and the record."""
        pattern = self._pattern(actor, tenant, app)
        feeds = {"log": self._store.feed(LOGS), "result": self._store.feed(RESULTS)}
        patterns = {"log": pattern, "result": f"{pattern}.*"}
        if position and _POSITION.fullmatch(position):
            log_seq, result_seq = position.split("-")
            seen = {"log": int(log_seq), "result": int(result_seq)}
        else:
            seen = {kind: await feed.last_seq() for kind, feed in feeds.items()}

        async def batches() -> AsyncIterator[list[tuple[str, str, Any]]]:
            while True:
                batch = []
                before = dict(seen)
                for kind, feed in feeds.items():
                    for seq, key, record in await feed.after(patterns[kind], seen[kind]):
                        seen[kind] = seq
                        its_tenant, its_app, *_ = key.split(".")
                        if actor.scope.covers(its_tenant, its_app):
                            place = f"{seen['log']}-{seen['result']}"
                            batch.append((kind, place, _shown(actor, kind, record)))
                yield batch
                if seen == before:
                    await asyncio.sleep(_POLL_SECONDS)

        return batches()
