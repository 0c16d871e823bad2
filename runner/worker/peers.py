"""Which other workers are alive, and so how many partitions fall to this one."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from runner.clock import Clock
from runner.errors import Unavailable
from runner.store.signals import Signals

_DOUBT_SECONDS = 1.5
_SILENCE_SECONDS = 4.0
_ANSWER_SECONDS = 0.02


class Peers:
    """The other workers. `on_change` is called when one joins, leaves or frees a partition."""

    def __init__(
        self, worker_id: str, signals: Signals, clock: Clock, on_change: Callable[[], None]
    ) -> None:
        self._worker_id = worker_id
        self._signals = signals
        self._clock = clock
        self._on_change = on_change
        self._last_heard: dict[str, float] = {}

    async def join(self) -> None:
        await self._signals.listen(self._hear)
        await self._signals.tell(f"joins {self._worker_id}")
        await self._signals.flush()
        await asyncio.sleep(_ANSWER_SECONDS)

    async def say(self, news: Literal["beats", "frees", "leaves"]) -> None:
        with suppress(Unavailable):
            await self._signals.tell(f"{news} {self._worker_id}")

    async def _hear(self, signal: str) -> None:
        news, _, peer = signal.partition(" ")
        if peer == self._worker_id:
            return
        if news != "beats" or peer not in self._last_heard:
            self._on_change()
        if news == "leaves":
            self._last_heard.pop(peer, None)
        else:
            self._last_heard[peer] = self._clock.monotonic()
        if news == "joins":
            await self.say("beats")

    def share_of(self, partitions: int) -> int:
        """What does not divide evenly goes to the workers whose IDs sort first."""
        since = self._clock.monotonic() - _SILENCE_SECONDS
        self._last_heard = {peer: at for peer, at in self._last_heard.items() if at > since}
        workers = sorted([self._worker_id, *self._last_heard])
        each, left_over = divmod(partitions, len(workers))
        return each + 1 if workers.index(self._worker_id) < left_over else each

    @property
    def in_doubt(self) -> bool:
        """One has missed a beat, and may be dead."""
        now = self._clock.monotonic()
        return any(now - at > _DOUBT_SECONDS for at in self._last_heard.values())
