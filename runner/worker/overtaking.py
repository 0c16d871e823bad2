"""Lets a quiet tenant's new events pass another tenant's burst in the same partition.

While the consumer is far behind, this watches the partition's count for each subject, and reads
ahead for a tenant whose count has grown by only a few. That tenant's own order is kept.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from runner.errors import HookrunnerError
from runner.model.names import is_tenant
from runner.store import events
from runner.store.nats.streams import EVENTS
from runner.store.nats.wire import Message, Wire

_LOOK_SECONDS = 0.02
_FEW = 16
"""The most new events of a quiet tenant, and the most such tenants, in one look."""


class Overtaking:
    """`dispatch` takes events that lie past the cursor."""

    def __init__(
        self, wire: Wire, partition: int, dispatch: Callable[[list[Message]], Awaitable[None]]
    ) -> None:
        self._wire, self._partition, self._dispatch = wire, partition, dispatch
        self._read: dict[str, int] = {}
        self._marks: list[tuple[int, int]] = []
        self._subjects = 0

    def has_read(self, tenant: str, seq: int) -> bool:
        return seq <= self._read.get(tenant, 0)

    def note_read(self, tenant: str, seq: int, results_mark: int) -> None:
        self._read[tenant] = seq
        self._marks.append((seq, results_mark))

    def results_mark(self, cursor: int, otherwise: int) -> int:
        """A takeover reads these events again, so it must also be shown their results."""
        self._marks = [each for each in self._marks if each[0] > cursor]
        if not self._marks:
            self._read.clear()
        return min([otherwise, *(mark for _, mark in self._marks)])

    async def watch(self, cursor: Callable[[], int]) -> None:
        before: Counter[str] | None = None
        busy: set[str] = set()
        while True:
            try:
                counts = await self._counts()
                # At the first look, any tenant may have a few events behind the burst.
                grown = Counter(counts.keys()) if before is None else counts - before
                busy |= {tenant for tenant, count in grown.items() if count > _FEW}
                quiet = [tenant for tenant in grown if tenant not in busy and is_tenant(tenant)]
                if len(quiet) <= _FEW:
                    for tenant in quiet:
                        if not await self._read_ahead(tenant, cursor()):
                            busy.add(tenant)
                before = counts
            except HookrunnerError:
                pass  # the consumer reads these events in any case
            await asyncio.sleep(_LOOK_SECONDS * (1 + self._subjects / 50))  # more take longer

    async def _counts(self) -> Counter[str]:
        request = {"subjects_filter": events.partition_subject(self._partition)}
        subjects = (await self._wire.api(f"STREAM.INFO.{EVENTS}", request))["state"].get("subjects")
        counts = Counter[str]()
        for subject, count in (subjects or {}).items():
            counts[subject.split(".")[2]] += count
        self._subjects = len(subjects or ())
        return counts

    async def _read_ahead(self, tenant: str, cursor: int) -> bool:
        """False if the tenant turns out to have a backlog of its own."""
        start = max(cursor, self._read.get(tenant, 0)) + 1
        subject = f"events.{self._partition}.{tenant}.>"
        page = await self._wire.page(EVENTS, subject, start, 2 * _FEW)
        if page:
            await self._dispatch(page)
        return len(page) < 2 * _FEW
