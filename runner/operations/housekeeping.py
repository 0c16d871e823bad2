"""The store's routine work: retention, eviction, and the last erasure after each uninstall."""

import asyncio
import logging
import math
from collections.abc import Awaitable

from runner.errors import HookrunnerError
from runner.operations.parts import Operation, Parts
from runner.store.erasure import finish_removals
from runner.store.eviction import Eviction
from runner.store.retention import REST_FACTOR
from runner.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2
_THOROUGH_SECONDS = 60
_LONGEST_REST_SECONDS = 15


class Housekeeping(Operation):
    def __init__(self, parts: Parts, metrics: Metrics) -> None:
        super().__init__(parts)
        self._metrics = metrics
        self._retention = parts.retention
        self._eviction = Eviction(parts.store, parts.search.index, parts.retention, parts.settings)
        self._last_thorough = -math.inf

    async def start(self) -> None:
        await self._store.room.offer(self._eviction.make_room, self._retention.make_room)

    async def run(self) -> None:
        """Sweeps the store until cancelled: often by size, and seldom by age."""
        period = min(_LOOK_SECONDS, self._settings.retention / 2)
        while True:
            await asyncio.sleep(self._clock.until_pulse(period))
            await _unless_unavailable(self._eviction.sweep())
            await _unless_unavailable(self._sweep_events())
            self._metrics.record("store_used_ratio", self._retention.fullness)

    async def _sweep_events(self) -> None:
        since = abs(self._clock.now() - self._last_thorough)  # the clock may have been set back
        thorough = since > min(_THOROUGH_SECONDS, self._settings.retention / 4)
        began = self._clock.monotonic()
        removed = await self._retention.sweep(by_age=thorough)
        took = self._clock.monotonic() - began
        if thorough and not self._retention.is_behind:
            await finish_removals(self._store)
            self._last_thorough = self._clock.now()
        if not removed:  # a store that is full of waiting events takes long to look through
            await asyncio.sleep(min(took * REST_FACTOR, _LONGEST_REST_SECONDS))


async def _unless_unavailable(work: Awaitable[None]) -> None:
    try:
        await work
    except HookrunnerError as error:
        log.debug("Housekeeping waits: %s", error)
