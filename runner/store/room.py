"""Has a worker ask for room before it writes much, since only an API process can make room.

The API's side is in `eviction.py` and `retention.py`. Its routine sweeps are too slow for a handler
that writes megabytes in a moment. A worker asks once for each small part of a limit that it uses.
"""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from runner.clock import Clock
from runner.errors import HookrunnerError, LimitReached
from runner.model.units import show_size
from runner.settings import Settings
from runner.store.calls import Calls
from runner.store.nats import streams
from runner.store.nats.wire import Wire

log = logging.getLogger(__name__)

HIGH = 0.8
LOW = 0.6
"""Removal starts at the first share of a limit, and goes down to the second."""
HISTORY = (streams.RESULTS, streams.LOGS, streams.RECORDINGS)
_ASK_EVERY = 0.01
"""Of a limit."""
_ANSWER_SECONDS = 5
_REFUSAL_SECONDS = 0.2
_QUOTA_RETRY_SECONDS = 30


def quota_reached(quota: int) -> LimitReached:
    return LimitReached(
        f"This tenant's events are at its quota of {show_size(quota)} (`tenant_quota`). "
        "It takes more once its waiting runs have finished.",
        retry_after=_QUOTA_RETRY_SECONDS,
    )


@dataclass(slots=True)
class _Account:
    """A stream's bytes or a tenant's, as far as this process knows."""

    answered: int = 0
    since_asking: int = 0
    refused_at: float = -math.inf
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)


class Room:
    def __init__(self, wire: Wire, calls: Calls, settings: Settings, clock: Clock) -> None:
        self._clock = clock
        self._wire = wire
        self._calls = calls
        self._settings = settings
        self._streams = {stream: _Account() for stream in HISTORY}
        self._tenants = defaultdict[str, _Account](_Account)

    async def offer(
        self, evict: Callable[[str], Awaitable[None]], trim: Callable[[str, int], Awaitable[int]]
    ) -> None:
        """`evict` takes a stream. `trim` takes a tenant and a size, and gives the usage."""

        async def answer(request: dict[str, Any], _: object) -> int | None:
            if "stream" in request:
                await evict(request["stream"])
                return None
            return await trim(request["tenant"], request["size"])

        await self._calls.offer("room", answer)

    async def for_history(self, stream: str, size: int) -> None:
        """Never refuses: with no room made, JetStream drops the stream's oldest, whosever it is."""
        account = self._streams[stream]
        limit = streams.share_of(self._settings, stream)
        account.since_asking += size
        if account.since_asking < limit * _ASK_EVERY:
            return
        async with account.asking:
            account.since_asking = 0
            try:
                if (await self._wire.state(stream))["bytes"] > limit * HIGH:
                    await self._calls.call("room", {"stream": stream}, _ANSWER_SECONDS)
            except HookrunnerError as error:
                log.debug("No room was made in %s: %s", stream, error)

    async def for_event(self, tenant: str, size: int, stands: float = _REFUSAL_SECONDS) -> None:
        """Count an emitted event against its tenant's quota, or raise LimitReached.

        A refusal `stands` for so many seconds, in which nobody is asked again.
        """
        account = self._tenants[tenant]
        quota = self._settings.tenant_quota
        size += streams.EVENT_OVERHEAD
        async with account.asking:
            if self._clock.monotonic() - account.refused_at < stands:
                raise quota_reached(quota)
            more = account.since_asking + size
            if more > quota * _ASK_EVERY or account.answered + more > quota:
                account.since_asking = 0
                account.answered = await self._usage(tenant, size)
                if account.answered + size > quota:
                    account.refused_at = self._clock.monotonic()
                    raise quota_reached(quota)
            account.since_asking += size

    async def _usage(self, tenant: str, size: int) -> int:
        """With no answer nothing is refused, since an older API process trims and says nothing."""
        try:
            request = {"tenant": tenant, "size": size}
            return int(await self._calls.call("room", request, _ANSWER_SECONDS))
        except HookrunnerError as error:
            log.debug("A tenant's usage is not known: %s", error)
            return 0
