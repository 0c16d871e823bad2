"""Keeps track of what is wrong, for /readyz, the log, the metrics and the console."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import get_args

from runner.errors import HookrunnerError, Unavailable
from runner.model.health import BLOCKING, MAX_SKEW, Pulse, Trouble, describe_skew
from runner.store.connection import Store
from runner.store.healer import Healer, OwnServer
from runner.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_NAMES = {"all": "service", "api": "API process", "worker": "worker"}
_BEAT_SECONDS = 2
_FIRST_BEAT_TRIES = 10
_LAST_WORD_SECONDS = 1


class Health:
    def __init__(
        self, store: Store, role: str, own_server: OwnServer | None, metrics: Metrics
    ) -> None:
        self._store = store
        self._name = f"{_NAMES[role]} on {socket.gethostname()}"
        self._serves_people = role != "worker"
        self._healer = Healer(store, own_server, surveys=self._serves_people)
        self._metrics = metrics
        self._watched: dict[Trouble, Callable[[], str | None]] = {}
        self._logged: dict[Trouble, str] = {}
        self._others: list[Pulse] = []

    def watch(self, kind: Trouble, ask: Callable[[], str | None]) -> None:
        """`ask` gives what is wrong with a part of this process, if anything is."""
        self._watched[kind] = ask

    @property
    def troubles(self) -> dict[Trouble, str]:
        """This process's own."""
        troubles = dict(self._healer.troubles)
        troubles |= {kind: trouble for kind, ask in self._watched.items() if (trouble := ask())}
        if abs(skew := self._store.pulses.skew) > MAX_SKEW:
            troubles["clock"] = (
                f"The machine's clock is {describe_skew(skew)}. Due times follow the "
                "store's, but signed webhooks may be refused. Set both clocks by NTP."
            )
        return troubles

    @property
    def everyones(self) -> list[str]:
        """The troubles of every process that can still tell of them."""
        own = list(self.troubles.values())
        return own + [
            f"The {pulse.name}: {message}"
            for pulse in self._others
            for kind, message in pulse.troubles.items()
            if message not in own or kind in ("backlog", "index", "clock")
        ]

    @property
    def obstacle(self) -> str | None:
        """Why this process is not ready, if it is not."""
        troubles = self.troubles
        return next((troubles[kind] for kind in BLOCKING if kind in troubles), None)

    async def start(self) -> None:
        """Nothing may be timed before the clock has been set."""
        for _ in range(_FIRST_BEAT_TRIES):
            if await self._beat():
                return
            await self._healer.look()
            await asyncio.sleep(_BEAT_SECONDS)
        raise Unavailable(self.obstacle or "NATS takes no writes. Read its log.")

    async def run(self) -> None:
        """Ends only with an error, if this process cannot heal."""
        while True:
            self._report()
            await asyncio.sleep(self._store.clock.until_pulse(_BEAT_SECONDS))
            await self._beat()
            await self._healer.look()

    async def stop(self) -> None:
        with suppress(HookrunnerError, TimeoutError):  # the pulse also lapses by itself
            await asyncio.wait_for(self._store.pulses.end(), _LAST_WORD_SECONDS)

    async def _beat(self) -> bool:
        try:
            await self._store.pulses.beat(self._name, self.troubles)
            if self._serves_people:
                self._others = await self._store.pulses.of_others()
        except HookrunnerError:
            return False
        return True

    def _report(self) -> None:
        troubles = self.troubles
        for kind in get_args(Trouble):
            self._metrics.record("trouble", int(kind in troubles), kind)
            if kind in troubles and kind not in self._logged:
                log.log(
                    logging.ERROR if kind in BLOCKING else logging.WARNING, "%s", troubles[kind]
                )
            elif kind in self._logged and kind not in troubles:
                log.info("The trouble with the %s is over.", kind)
        self._logged = troubles
