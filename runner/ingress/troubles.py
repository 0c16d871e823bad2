"""Writes down what a tenant should know of a source: what it refused, and what it had to guess."""

import logging
from typing import Any

from runner.errors import HookrunnerError
from runner.ingress.buckets import Buckets
from runner.model.base import FORMAT
from runner.model.catalog import Source
from runner.model.times import stamp
from runner.store.collections import REFUSALS, SOURCE_WARNINGS, Collection
from runner.store.connection import Store

log = logging.getLogger(__name__)

_REFUSALS_A_SECOND = 10
_REFUSALS_BURST = 5 * _REFUSALS_A_SECOND
_SECONDS_BETWEEN_WARNINGS = 10


class Troubles:
    """Each kind is recorded at a rate that a flood cannot turn into load."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._buckets = Buckets()

    async def note_refusal(self, source: Source, error: HookrunnerError) -> None:
        key = (source.tenant, source.name)
        if self._buckets.take(key, _REFUSALS_A_SECOND, _REFUSALS_BURST):
            await self._add(REFUSALS, source, status=error.status, reason=error.message)

    async def warn(self, source: Source, reason: str, correlation_id: str | None) -> None:
        """About a delivery that was not refused. `reason` must not vary from one to the next."""
        key = (source.tenant, source.name, reason)
        if self._buckets.take(key, 1 / _SECONDS_BETWEEN_WARNINGS, 1):
            await self._add(SOURCE_WARNINGS, source, reason=reason, correlation_id=correlation_id)

    async def _add(self, feed: Collection[Any], source: Source, **fields: object) -> None:
        item = {
            "format": FORMAT,
            "time": stamp(self._store.clock.now()),
            "tenant": source.tenant,
            "source": source.name,
            **fields,
        }
        try:
            await self._store.feed(feed).add(f"{source.tenant}.{source.name}", item)
        except HookrunnerError:
            log.debug("One of the %s was not recorded.", feed.name)
