"""Keeps usage for good. The index notes what each result adds, and this moves that to the store.

Each stored sum says how far it has counted, so any number of processes may do this at once, and
one that dies half-way or rebuilds its index counts nothing twice.
"""

import asyncio
from collections import defaultdict
from functools import partial

from runner.model.usage import Used, Week, added, counted_through, week_of
from runner.store.collections import CURSORS, USAGE
from runner.store.connection import Store
from runner.store.index.search import Search

_CURSOR = "usage"
_RESULTS_AT_ONCE = 20_000
_WRITES_AT_ONCE = 16
_WEEKS_ONE_BY_ONE = 12


def _by_week(used: list[Used]) -> dict[str, list[Used]]:
    weeks = defaultdict(list)
    for each in used:
        weeks[each.key].append(each)
    return weeks


class Ledger:
    def __init__(self, store: Store, search: Search) -> None:
        self._search = search
        self._weeks = store.table(USAGE)
        self._cursors = store.table(CURSORS)
        self._turn = asyncio.Lock()

    async def store_new(self) -> None:
        """All that the index has read."""
        async with self._turn:
            counted = await self._cursors.get(_CURSOR)
            while used := await self._search.used_after(counted, _RESULTS_AT_ONCE):
                weeks = list(_by_week(used).items())
                for start in range(0, len(weeks), _WRITES_AT_ONCE):
                    some = weeks[start : start + _WRITES_AT_ONCE]
                    await asyncio.gather(
                        *(self._weeks.update(key, partial(added, used=new)) for key, new in some)
                    )
                counted = counted_through(counted, used)
                await self._cursors.put(_CURSOR, counted)
                if len(used) < _RESULTS_AT_ONCE:
                    break
            if counted is not None:
                self._search.index.forget_used(counted)

    async def weeks(
        self, tenant: str | None, app: str | None, since: float, until: float
    ) -> dict[str, Week]:
        """By key, with what is not stored yet. It may give more than was asked for."""
        # The index is read first: whatever it has let go of by then is in the store.
        recent = _by_week(await self._search.used_after(None))
        numbers = range(week_of(since), week_of(until) + 1)
        wanted = numbers if len(numbers) <= _WEEKS_ONE_BY_ONE else ["*"]
        found: dict[str, Week] = {}
        for number in wanted:
            async for entry in self._weeks.entries(f"{tenant or '*'}.{app or '*'}.{number}"):
                if entry.record is not None:
                    found[entry.key] = entry.record
        return found | {key: added(found.get(key), used) for key, used in recent.items()}
