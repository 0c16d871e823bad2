"""Makes room among results, logs and recordings: the tenant that holds most loses its oldest."""

import asyncio
import heapq
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Iterable

from runner.settings import Settings
from runner.store.connection import Store
from runner.store.index.follower import Index
from runner.store.index.holdings import Stretch
from runner.store.nats import streams
from runner.store.retention import Retention
from runner.store.room import HIGH, HISTORY, LOW

log = logging.getLogger(__name__)

_LOWER_SHARES = (0.4, 0.2, 0.1)
_LOOKS_AT_THE_JOURNAL = 20
_BETWEEN_LOOKS_SECONDS = 0.05


def choose(stretches: Iterable[Stretch], keep: float) -> dict[str, list[Stretch]]:
    """What to take from each tenant, so that `keep` bytes are left. They come oldest first."""
    lines = defaultdict[str, deque[Stretch]](deque)
    held = Counter[str]()
    for stretch in stretches:
        lines[stretch.tenant].append(stretch)
        held[stretch.tenant] += stretch.bytes
    excess = held.total() - keep
    largest_first = [(-size, tenant) for tenant, size in held.items()]
    heapq.heapify(largest_first)
    chosen = defaultdict[str, list[Stretch]](list)
    while excess > 0:
        _, tenant = heapq.heappop(largest_first)
        stretch = lines[tenant].popleft()
        chosen[tenant].append(stretch)
        excess -= stretch.bytes
        held[tenant] -= stretch.bytes
        if lines[tenant]:
            heapq.heappush(largest_first, (-held[tenant], tenant))
    return dict(chosen)


def _subjects(stream: str, tenant: str) -> str:
    return streams.subject_prefix(stream) + tenant + ("" if stream == streams.RECORDINGS else ".>")


class Eviction:
    def __init__(
        self, store: Store, index: Index, retention: Retention, settings: Settings
    ) -> None:
        self._store = store
        self._wire = store.wire
        self._index = index
        self._retention = retention
        self._settings = settings
        self._turns = {stream: asyncio.Lock() for stream in HISTORY}
        self._first_seqs: dict[str, int] = {}

    async def sweep(self) -> None:
        for stream in HISTORY:
            await self.make_room(stream)

    async def make_room(self, stream: str) -> None:
        limit = streams.share_of(self._settings, stream)
        async with self._turns[stream]:
            state = await self._wire.state(stream)
            if self._first_seqs.get(stream) != state["first_seq"]:  # some have passed `retention`
                self._forget(stream, None, state["first_seq"])
                self._first_seqs[stream] = state["first_seq"]
            # The index lacks the sizes of the first release's logs and recordings. They go with
            # their tenant's later ones, so while the stream stays full, less of those is kept.
            for share in (LOW, *_LOWER_SHARES):
                if state["bytes"] <= limit * HIGH:
                    return
                await self._index.catch_up()
                chosen = await self._choose(stream, limit * share, state["last_seq"] + 1)
                evicted = [await self._evict(stream, *each) for each in chosen.items()]
                if not all(evicted):
                    return  # and no other tenant is to pay for that
                state = await self._wire.state(stream)

    def _forget(self, stream: str, tenant: str | None, before: int) -> None:
        with self._index.guarded():
            self._index.tables.holdings.forget_before(stream, tenant, before)

    async def _choose(self, stream: str, keep: float, end: int) -> dict[str, list[Stretch]]:
        """Another API process may have evicted some, so each loser's holding is looked up first."""
        looked_up: set[str] = set()
        while True:
            with self._index.guarded():
                chosen = choose(self._index.tables.holdings.of(stream), keep)
            if looked_up.issuperset(chosen):
                return chosen
            for tenant in chosen.keys() - looked_up:
                oldest = await self._wire.first(stream, _subjects(stream, tenant))
                self._forget(stream, tenant, oldest.seq if oldest else end)
                looked_up.add(tenant)

    async def _evict(self, stream: str, tenant: str, stretches: list[Stretch]) -> bool:
        before = stretches[-1].last + 1
        if stream == streams.RESULTS and not await self._is_journaled(tenant, before - 1):
            return False
        await self._wire.purge(stream, _subjects(stream, tenant), before)
        self._forget(stream, tenant, before)
        log.info(
            "%s is nearly full, so the tenant that holds most of it loses its oldest %d kB.",
            stream,
            sum(stretch.bytes for stretch in stretches) // 1000,
            extra={"tenant": tenant},
        )
        if stream == streams.RESULTS:  # an event is no use without its results
            last_event = max(stretch.last_event for stretch in stretches)
            await self._retention.trim_tenant(tenant, last_event + 1)
        return True

    async def _is_journaled(self, tenant: str, seq: int) -> bool:
        """Until a checkpoint reflects a result, a takeover would run its handler again."""
        journal = self._store.journal(self._store.layout.partition_of(tenant))
        for _ in range(_LOOKS_AT_THE_JOURNAL):
            checkpoint, _ = await journal.last()
            if checkpoint.marks.results >= seq:
                return True
            await asyncio.sleep(_BETWEEN_LOOKS_SECONDS)
        return False
