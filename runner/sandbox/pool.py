"""Shares snapshots by their recipes, and closes those that are not used."""

import asyncio
import math
import time

from runner.sandbox.fork import Fork
from runner.sandbox.recipe import Recipe
from runner.sandbox.snapshot import Snapshot

MAX_SNAPSHOTS = 24
_KEPT_AT_ANY_SIZE = 4
"""So many stay whatever memory they take, or a small budget would have each start anew."""


class SnapshotPool:
    """Keeps one snapshot for each recipe in use. Idle ones go once all take more than `memory`."""

    def __init__(self, idle_seconds: float, memory: float = math.inf) -> None:
        self._memory = memory
        self._idle_seconds = idle_seconds
        self._snapshots: dict[Recipe, Snapshot] = {}
        self._timer: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return sum(1 for snapshot in self._snapshots.values() if snapshot.alive)

    def start(self, recipe: Recipe) -> Snapshot:
        """The recipe's snapshot, started if need be. It may not be ready yet."""
        snapshot = self._snapshots.get(recipe)
        if snapshot is None or not snapshot.alive:
            self._evict(room=1)
            snapshot = self._snapshots[recipe] = Snapshot(recipe)
        return snapshot

    async def warm(self, recipe: Recipe) -> Snapshot:
        """The recipe's snapshot, once it is ready."""
        snapshot = self.start(recipe)
        if not snapshot.ready.done():
            await asyncio.shield(snapshot.ready)
        return snapshot

    async def fork(self, recipe: Recipe) -> Fork:
        snapshot = await self.warm(recipe)
        while not snapshot.alive:  # evicted, or dead, between being ready and this turn
            snapshot = await self.warm(recipe)
        return snapshot.fork()

    def _is_crowded(self, room: int) -> bool:
        count = len(self._snapshots) + room
        held = sum(snapshot.memory for snapshot in self._snapshots.values())
        return count > MAX_SNAPSHOTS or (count > _KEPT_AT_ANY_SIZE and held > self._memory)

    def _evict(self, room: int = 0) -> None:
        """Close the snapshots that are dead or long idle.

        Past the limits, or to make `room` for more, close other idle ones too, the oldest first.
        """
        stale_before = time.monotonic() - self._idle_seconds
        oldest_first = sorted(self._snapshots.items(), key=lambda item: item[1].last_used)
        for recipe, snapshot in oldest_first:
            crowded = self._is_crowded(room)
            idle = snapshot.ready.done() and not snapshot.running and not snapshot.rewinders
            stale = snapshot.last_used < stale_before
            if not snapshot.alive or (idle and (crowded or stale)):
                self._snapshots.pop(recipe).close()
        if self._timer is not None:
            self._timer.cancel()
        if self._snapshots or room:
            self._timer = asyncio.get_running_loop().call_later(self._idle_seconds / 4, self._evict)

    async def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        snapshots = list(self._snapshots.values())
        self._snapshots = {}
        for snapshot in snapshots:
            snapshot.ready.cancel()
        await asyncio.gather(*(snapshot.ready for snapshot in snapshots), return_exceptions=True)
        for snapshot in snapshots:
            snapshot.close()
