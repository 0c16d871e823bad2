"""The store's routine work: retention, and the last erasure after each uninstall."""

import asyncio
import logging
import math

from runner.errors import HookrunnerError
from runner.operations.parts import Operation, Parts
from runner.store.erasure import finish_removals
from runner.store.retention import Retention
from runner.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2
_THOROUGH_SECONDS = 60


class Housekeeping(Operation):
    def __init__(self, parts: Parts, metrics: Metrics) -> None:
        super().__init__(parts)
        self._metrics = metrics
        self._retention = Retention(parts.store, parts.search, parts.settings)

    async def run(self) -> None:
        """Sweeps the store until cancelled: often by size, and seldom by age."""
        kept_for = self._settings.retention
        last_thorough = -math.inf
        while True:
            await asyncio.sleep(self._clock.until_pulse(min(_LOOK_SECONDS, kept_for / 2)))
            since = abs(self._clock.now() - last_thorough)  # the clock may have been set back
            thorough = since > min(_THOROUGH_SECONDS, kept_for / 4)
            try:
                await self._retention.sweep(by_age=thorough)
                if thorough:
                    await finish_removals(self._store)
                    last_thorough = self._clock.now()
            except HookrunnerError as error:
                log.debug("Housekeeping waits: %s", error)
            self._metrics.record("store_used_ratio", self._retention.fullness)
